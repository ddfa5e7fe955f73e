"""Small sources and option sets, for comparing with what a release gave. Add cases, and never change one.

Every value comes from integer arithmetic, so none depends on a library's version. This module runs against the
release too, so it imports nothing of ours.
"""

import dataclasses
import gzip
import json
import math
import pickle
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset

NODES = (4, 6, 3, 7, 5, 8, 3)
Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Record:
    features: torch.Tensor
    label: int


class PairData(Data):
    def __inc__(self, key, value, *arguments, **options):
        sides = {"edge_index_s": "x_s", "edge_index_t": "x_t"}
        return len(self[sides[key]]) if key in sides else super().__inc__(key, value, *arguments, **options)


class BipartiteData(Data):
    def __inc__(self, key, value, *arguments, **options):
        if key == "edge_index":
            return torch.tensor([[len(self.x_s)], [len(self.x_t)]])
        return super().__inc__(key, value, *arguments, **options)


class StackingData(Data):
    def __cat_dim__(self, key, value, *arguments, **options):
        return None if key == "summary" else super().__cat_dim__(key, value, *arguments, **options)

    def __inc__(self, key, value, *arguments, **options):
        return self.num_nodes if key == "anchors" else super().__inc__(key, value, *arguments, **options)


def ints(seed, below, *shape):
    steps = torch.arange(math.prod(shape)) + 31 * seed + 1
    return ((steps * steps * 7919 + steps * 104729) % 1000003 % below).reshape(shape)


def floats(seed, *shape):
    return (ints(seed, 2001, *shape) - 1000).float() / 16


def edges(at, nodes):
    """More than there are nodes, never 2, and the last node has one."""
    index = ints(at, nodes, 2, nodes + 2 + at % 3)
    index[0, 0] = nodes - 1
    return index


def graph(at, nodes):
    return {"x": floats(at, nodes, 3), "edge_index": edges(at, nodes), "y": ints(at, 5, 1)}


def each(make):
    return [make(at, nodes) for at, nodes in enumerate(NODES)]


def graphs(more=lambda at, n: {}, kind=dict):
    return each(lambda at, n: kind(**graph(at, n) | more(at, n)))


def edge_data(at, n):
    return {"edge_attr": floats(at, edges(at, n).shape[1], 2)}


def sparse(at, n):
    return (torch.eye(n).roll(1 + at % 2, 1) * (at + 1)).to_sparse()


def hetero(at, n):
    data = HeteroData()
    data["drug"].x, data["protein"].x = floats(at, n, 3), floats(at + 1, n + 2, 2)
    data["drug", "bond", "drug"].edge_index = edges(at, n)
    binds = data["drug", "binds", "protein"]
    binds.edge_index, binds.edge_attr = torch.stack([ints(at, n, n + 1), ints(at, n + 2, n + 1)]), floats(at, n + 1)
    data.y = floats(at, 1)
    return data


def two_sided(at, n):
    sides = {"x_s": floats(at, n, 2), "x_t": floats(at, n + 2, 3)}
    return sides | {"edge_index_s": edges(at, n), "edge_index_t": edges(at + 1, n + 2)}


def bipartite(at, n):
    index = torch.stack([ints(at, n, n + 3), ints(at, n + 2, n + 3)])
    return {"x_s": floats(at, n, 2), "x_t": floats(at, n + 2, 3), "edge_index": index}


def as_lists(samples):
    return [{key: value.tolist() for key, value in sample.items()} for sample in samples]


def sentence(at, n):
    return {"tokens": ints(at, 30000, n).tolist(), "text": "é" * n, "intent": f"intent{at * at % 3}", "id": at}


def columns(count=7):
    return {"features": floats(1, count, 4), "label": ints(2, 3, count)}


def with_bad_samples():
    samples = graphs()
    samples[1]["edge_index"][1, 1] = 99
    samples[4]["x"] = floats(4, 5, 2)
    del samples[6]["y"]
    return samples


def every_dtype(at, n):
    kinds = [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
    ]
    return {kind: ints(at, 100, 3).to(getattr(torch, kind)) for kind in kinds}


def views(at, n):
    whole = floats(0, 9, 9)
    return {"turned": whole[at : at + 2].T, "strided": whole[at, ::2], "repeated": whole[at, :1].expand(3)}


def shared_rows():
    proteins = [floats(at, 20 + at, 4) for at in range(2)]
    return each(lambda at, n: {"protein": proteins[at % 2], "affinity": at / 4})


class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 9

    def __getitem__(self, at):
        return None if at == 4 else (floats(at % 3, 16), at * at)


def generated():
    yield from graphs(kind=Data)


def add_degree(sample):
    if len(sample["x"]) == 6:
        return None
    return sample | {"weight": sample["x"].sum(1), "double": 2.5 * len(sample["x"])}


@dataclasses.dataclass
class Case:
    files: dict  # each file's name, and a function that writes it at a path
    sources: tuple
    options: dict = dataclasses.field(default_factory=dict)  # of the load, as on the command line
    client: dict = dataclasses.field(default_factory=dict)

    def write(self, folder):
        """Returns the SOURCE arguments."""
        for name, write in self.files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            write(Path(folder, name))
        return [source.format(folder) for source in self.sources]


def torch_file(content, **options):
    return lambda path: torch.save(content, path, **options)


def text_file(text, encoding="utf-8"):
    def write(path):
        data = text.encode(encoding)
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)

    return write


def lines_file(samples, encoding="utf-8"):
    return text_file("\n".join(map(json.dumps, samples)), encoding)


def pickle_file(*parts, protocol=4):
    return lambda path: path.write_bytes(b"".join(pickle.dumps(part, protocol) for part in parts))


def one(name, write, client=None, **options):
    return Case({name: write}, ("data={}/" + name,), options, client or {})


def pt(content, **options):
    return one("data.pt", torch_file(content), **options)


def jsonl(samples, **options):
    return one("data.jsonl", lines_file(samples), **options)


def tu(place, separator=", ", suffix="", **tables):
    starts = np.cumsum((0, *NODES)).tolist()
    pairs = [pair for at, n in enumerate(NODES) for pair in (edges(at, n).T + starts[at] + 1).tolist()]
    rows = {"node": starts[-1], "edge": len(pairs), "graph": len(NODES)}
    content = {"A": pairs, "graph_indicator": [[at + 1] for at, n in enumerate(NODES) for _ in range(n)]}
    for part, width in tables.items():
        count = rows[part.partition("_")[0]]
        content[part] = (ints(3, 3, count, width) * 2 - 1 if "labels" in part else floats(5, count, width)).tolist()
    files = {
        f"TOY/{place}TOY_{part}.txt{suffix}": text_file("".join(separator.join(map(str, row)) + "\n" for row in table))
        for part, table in content.items()
    }
    return Case(files, ("data={}/TOY",))


def several(options=None, **datasets):
    files = {f"{name}.jsonl": lines_file(samples) for name, samples in datasets.items()}
    return Case(files, tuple(f"{name}={{}}/{name}.jsonl" for name in datasets), options or {})


def _collated():
    data, slices = InMemoryDataset.collate(graphs(edge_data, Data))
    return data, slices


def _arrays(samples):
    return [{key: value.numpy() for key, value in sample.items()} for sample in samples]


_PYTHON_FILE = "def samples():\n    return [{'tokens': list(range(n)), 'score': n / 3} for n in (3, 1, 4, 2)]\n"
_ODD_JSON = '{"v": NaN, "w": [Infinity, -Infinity]}\r\n\r\n{"v": 1E-3, "w": [-0.0, 5]}\r\n{"v": -7, "w": [1e-50, 0.1]}'
_BAD_LINES = (
    '{"a": 1}\n{"a": 2}\n{"a": 1, "a": 2}\n{"a": 4}\n{"a": \n'
    '{"a": 6}\n{"a": 7, "b": 1}\n{"a": 99999999999999999999}\n{"a": 9}\n'
)

READERS = {
    "pt-dict-graphs": pt(graphs(edge_data)),
    "pt-old-format": one("data.pth", torch_file(graphs(), _use_new_zipfile_serialization=False)),
    "pt-under-another-name": one("data.bin", torch_file(graphs())),
    "pt-dtypes": pt(each(every_dtype)),
    "pt-views": pt(each(views)),
    "pt-shared-tensors": pt(shared_rows()),
    "pt-numpy-values": pt(
        each(lambda at, n: {"a": floats(at, n).double().numpy(), "b": np.int16(at), "c": np.float64(n / 3)})
    ),
    "pt-dict-of-ids": pt({f"id{9 - at}": sample for at, sample in enumerate(graphs())}),
    "pt-dict-of-columns": pt(columns()),
    "pt-tuple-of-columns": pt(tuple(columns().values())),
    "pt-one-key": pt({"graphs": graphs()}),
    "pt-in-memory-dataset": pt((_collated()[0].to_dict(), _collated()[1], Data)),
    "pt-data-and-slices": pt(_collated()),
    "pt-lone-data": pt(Data(**graph(0, 5))),
    "pt-lone-hetero": pt(hetero(0, 5)),
    "glob-chunks": Case(
        {"part10.pt": torch_file(graphs()[:3]), "part2.pt": torch_file(graphs()[3:])}, ("data={}/part*.pt",)
    ),
    "glob-one-graph-each": Case({f"g{at}.pt": torch_file(g) for at, g in enumerate(graphs())}, ("data={}/g*.pt",)),
    "pickle-arrays": one("data.pkl", pickle_file(_arrays(graphs()), protocol=5)),
    "pickle-tensors": one("data.pickle", pickle_file(graphs(), protocol=2)),
    "pickle-chunks": one("data.pkl", pickle_file(each(sentence)[:4], each(sentence)[4:])),
    "pickle-one-by-one": one("data.pkl", pickle_file(*each(sentence))),
    "jsonl-graphs": jsonl(as_lists(graphs(edge_data))),
    "jsonl-gzip": one("data.jsonl.gz", lines_file(each(sentence))),
    "jsonl-utf16": one("data.ndjson", lines_file(each(sentence), "utf-16")),
    "jsonl-bom-crlf-nan": one("data.jsonl", text_file(_ODD_JSON, "utf-8-sig")),
    "json-array": one("data.json", text_file(json.dumps(as_lists(graphs()), indent=1))),
    "json-values-in-a-row": one("data.JSON", text_file(" ".join(json.dumps(s, indent=1) for s in each(sentence)))),
    "json-columns": one("data.json", text_file(json.dumps(as_lists([columns()])[0]))),
    "json-one-key": one("data.json", text_file(json.dumps({"data": each(sentence)}))),
    "json-dict-of-ids": one("data.json", text_file(json.dumps({f"k{s['id']}": s for s in each(sentence)}))),
    "npz": one("data.npz", lambda path: np.savez(path, **_arrays([columns()])[0], name=np.array(list("abcabca")))),
    "npz-compressed": one(
        "data.npz",
        lambda path: np.savez_compressed(
            path, a=np.asfortranarray(floats(1, 7, 2, 3).numpy()), b=ints(1, 99, 7).numpy().astype(">i4")
        ),
    ),
    "npy": one("data.npy", lambda path: np.save(path, floats(1, 7, 5).double().numpy() / 3)),
    "tu-everything": tu("", node_labels=1, node_attributes=2, edge_labels=1, edge_attributes=1, graph_labels=1),
    "tu-bare-gzip": tu("raw/", "\t", ".gz", graph_attributes=2),
    "python-dataset": Case({}, ("data=released.sources:Squares",)),
    "python-generator": Case({}, ("data=released.sources:generated",)),
    "python-file": Case({"made_here.py": text_file(_PYTHON_FILE)}, ("data={}/made_here.py:samples",)),
}

CONTAINERS = {
    "bare-tensors": pt(each(lambda at, n: floats(at, n, 2))),
    "bare-values": jsonl([0.1, 2, -3.5, 4, 1e10]),
    "tuples": pt(each(lambda at, n: (floats(at, 2, 2), at, f"name{at}"))),
    "tuple-of-graphs": pt(each(lambda at, n: (graph(at, n), Data(**graph(at + 1, n + 1)), at / 7))),
    "lists-of-tensors": pt(each(lambda at, n: [floats(at, 3), ints(at, 9, 2)])),
    "nested": pt(each(lambda at, n: OrderedDict(a={"b": floats(at, 2), "c": (at, n / 3)}, g=graph(at, n)))),
    "integer-keys": pt(each(lambda at, n: {0: floats(at, 2), 1: at})),
    "named-tuples": pt(each(lambda at, n: Pair(graph(at, n), floats(at, 2))), trust=True),
    "dataclasses": pt(each(lambda at, n: Record(floats(at, 2), at)), trust=True),
}

VALUES = {
    "python-floats": jsonl(each(lambda at, n: {"energy": -420123.456789 + at, "row": [at / 7, 1e-9, 0.1]})),
    "python-floats-in-pt": pt(graphs(lambda at, n: {"energy": at / 7, "charges": [k / 3 for k in range(n)]})),
    "ints-among-floats": jsonl(
        each(lambda at, n: {"a": at if at % 2 else at / 3, "b": [1, 2.5, n], "c": [at] * n if at < 5 else [0.1]})
    ),
    "floats-after-the-first-chunk": jsonl([{"v": at if at < 1100 else at + 0.1} for at in range(1103)]),
    "bools": jsonl(each(lambda at, n: {"flag": at % 2 == 0, "flags": [k % 2 == 0 for k in range(n)]})),
    "bools-among-numbers": jsonl(each(lambda at, n: {"ints": [True, at, 3], "floats": [False, n / 3]})),
    "large-ints": jsonl(each(lambda at, n: {"id": 2**62 + at, "low": -(2**63) + n, "small": [-1, 255, 65536]})),
    "none-and-ragged": jsonl(
        each(lambda at, n: {"maybe": None if at % 3 == 0 else "s", "ragged": [[0.1] * n, [at]], "words": ["w"] * n})
    ),
    "bytes-and-objects": pt(
        each(lambda at, n: {"raw": bytes([at] * n), "spans": [{"from": k} for k in range(n)], "n": n})
    ),
    "empty-lists": jsonl(each(lambda at, n: {"tokens": list(range(at % 3)), "weights": [0.1] * (at % 2), "never": []})),
    "empty-edges-in-json": jsonl(
        [g | {"edge_index": [[], []]} if at % 3 == 0 else g for at, g in enumerate(as_lists(graphs()))]
    ),
    "empty-edges-of-floats": pt(graphs(lambda at, n: {"edge_index": torch.empty(2, 0)} if at == 2 else {})),
    "empty-graph": pt(
        graphs(
            lambda at, n: (
                {"x": torch.empty(0, 3), "edge_index": torch.empty(2, 0, dtype=torch.int64)} if at == 3 else {}
            )
        )
    ),
    "empty-of-another-rank": pt(each(lambda at, n: {"boxes": floats(at, n, 4) if at % 3 else torch.empty(0)})),
    "zero-dimensional": pt(
        graphs(lambda at, n: {"y": torch.tensor(at / 4), "count": torch.tensor(n, dtype=torch.int32)})
    ),
}

GRAPHS = {
    "index-int32": pt(graphs(lambda at, n: {"edge_index": edges(at, n).int()})),
    "index-int16": pt(graphs(lambda at, n: {"edge_index": edges(at, n).short()})),
    "index-uint8": pt(graphs(lambda at, n: {"edge_index": edges(at, n).byte()})),
    "index-past-255": pt([graph(at, n) for at, n in enumerate((3, 300, 5))]),
    "index-past-65535": pt(
        [{"num_nodes": n, "edge_index": torch.tensor([[0, 1, n - 1], [n - 1, 2, 0]])} for n in (3, 70000)]
    ),
    "edge-index-in-rows": pt(graphs(lambda at, n: {"edge_index": edges(at, n).T.contiguous()} | edge_data(at, n))),
    "edge-index-in-rows-json": jsonl(as_lists(graphs(lambda at, n: {"edge_index": edges(at, n).T}))),
    "edges-in-rows": pt(each(lambda at, n: {"node_features": floats(at, n, 2), "edges": edges(at, n).T.int()})),
    "edge-list": pt(each(lambda at, n: {"node_feat": ints(at, 2, n, 3), "edge_list": edges(at, n)})),
    "senders-receivers": pt(
        each(lambda at, n: {"features": floats(at, n, 2), "senders": edges(at, n)[0], "receivers": edges(at, n)[1]})
    ),
    "face": pt(each(lambda at, n: {"pos": floats(at, n, 3), "face": ints(at, n, 3, n + 1)})),
    "triangles-in-rows": pt(
        graphs(lambda at, n: {"triangle_indices": ints(at, n, n + 1, 3)}), rule="triangle_indices=index"
    ),
    "num-nodes": pt(each(lambda at, n: {"num_nodes": n + 1, "edge_index": edges(at, n)})),
    "point-clouds": pt(
        each(lambda at, n: {"pos": floats(at, n, 3), "z": ints(at, 90, n), "cell": floats(at, 3, 3), "name": f"m{at}"})
    ),
    "two-kinds-of-node": pt(each(two_sided)),
    "sparse-adjacency": pt(
        each(lambda at, n: {"x": floats(at, n, 2), "adj": sparse(at, n), "adj_t": sparse(at, n).to_sparse_csr()})
    ),
    "sparse-features": pt(graphs(lambda at, n: {"bag": (floats(at, n, 5) > 30).float().to_sparse()})),
    "sparse-outside-a-graph": pt(each(lambda at, n: {"a": sparse(at, 4), "b": sparse(at, 4).to_sparse_csc()})),
    "pyg": pt(graphs(lambda at, n: edge_data(at, n) | {"name": f"g{at}", "weight": at / 3, "fold": at}, Data)),
    "pyg-as-dicts": pt(graphs(edge_data, Data), client={"format": "dict"}),
    "dicts-as-pyg": pt(graphs(edge_data), client={"format": "pyg"}),
    "pyg-num-nodes": pt(each(lambda at, n: Data(edge_index=edges(at, n), num_nodes=n + 2))),
    "pyg-face-and-lists": pt(graphs(lambda at, n: {"face": ints(at, n, 3, n + 1), "scores": [at / 3, 1.0]}, Data)),
    "pyg-edges-in-rows": pt(graphs(lambda at, n: {"edge_index": edges(at, n).T.contiguous()}, Data)),
    "pyg-edges-and-indices": pt(
        graphs(lambda at, n: {"edges": edges(at, n).T, "ring_indices": ints(at, n, n + 1, 2)}, Data)
    ),
    "pyg-sparse-adjacency": pt(each(lambda at, n: Data(x=floats(at, n, 2), adj=sparse(at, n)))),
    "hetero": pt(each(hetero)),
    "hetero-as-dicts": pt(each(hetero), client={"format": "dict"}),
    "subclass-pair": pt(each(lambda at, n: PairData(**two_sided(at, n))), trust=True),
    "subclass-bipartite": pt(each(lambda at, n: BipartiteData(**bipartite(at, n))), trust=True),
    "subclass-stacking": pt(
        graphs(lambda at, n: {"summary": floats(at, 4), "anchors": ints(at, n, 2)}, StackingData), trust=True
    ),
}

OPTIONS = {
    "rule-pad": jsonl(
        each(lambda at, n: {"tokens": ints(at, 99, n).tolist(), "labels": ints(at, 4, n).tolist(), "w": [0.1] * n}),
        rule="labels=pad:-100,w=pad:0.5",
    ),
    "pad-in-two-dimensions": pt(each(lambda at, n: {"image": ints(at, 256, 3, n, 10 - n).byte()})),
    "rule-pad-and-stack-in-a-graph": pt(
        graphs(lambda at, n: {"tokens": ints(at, 99, at + 1), "cell": floats(at, 3, 3)}), rule="tokens=pad,cell=stack"
    ),
    "rule-stack-in-pyg": pt(graphs(lambda at, n: {"cell": floats(at, 3, 3)}, Data), rule="cell=stack"),
    "rule-concat": pt(each(lambda at, n: {"rows": floats(at, n, 2), "id": at}), rule="rows=concat"),
    "rule-concat-on-edges": pt(graphs(lambda at, n: {"pair_index": ints(at, n, at + 3, 2)}), rule="pair_index=concat"),
    "rule-list": pt(
        graphs(lambda at, n: {"mask": ints(at, 2, n).bool(), "energy": at / 7, "row": [0.1, at]}),
        rule="mask=list,energy=list,row=list",
    ),
    "rule-category": jsonl(
        each(lambda at, n: sentence(at, n) | {"code": 100 - 7 * (at % 3), "tags": ["O", "B", "I", "O"][: 1 + at % 4]}),
        rule="intent=category,code=category,tags=category",
    ),
    "rule-category-in-a-graph": pt(
        graphs(lambda at, n: {"symbols": ["C", "N", "O", "H", "C", "C", "S", "H"][:n]}), rule="symbols=category"
    ),
    "rule-index": pt(
        each(
            lambda at, n: {"x": floats(at, n, 2), "src": edges(at, n)[0], "dst": edges(at, n)[1], "root_index": at % n}
        ),
        rule="src=index,dst=index,root_index=index",
    ),
    "rule-index-of-nodes": pt(
        each(lambda at, n: {"atoms": floats(at, n, 2), "bonds": edges(at, n)}), rule="bonds=index:atoms"
    ),
    "rule-index-between-two": pt(each(bipartite), rule="edge_index=index:x_s+x_t"),
    "rule-index-in-a-tuple": pt(each(lambda at, n: (floats(at, n, 3), edges(at, n))), rule="1=index:0"),
    "rule-index-on-a-pair": pt(
        graphs(lambda at, n: {"edge_index": tuple(edges(at, n))}), rule="edge_index.0=index,edge_index.1=index"
    ),
    "rule-index-two-by-two": pt(graphs(lambda at, n: {"edge_index": ints(at, n, 2, 2)}), rule="edge_index=index"),
    "drop-and-rename": pt(
        graphs(lambda at, n: {"batch": at} | ({"rare": {1}} if at % 2 else {})),
        drop="rare",
        rename="batch=plate,y=target",
    ),
    "rename-to-a-role": pt(
        each(lambda at, n: {"atoms": floats(at, n, 2), "bonds": edges(at, n).T}), rename="atoms=x,bonds=edge_index"
    ),
    "drop-in-hetero": pt(each(hetero), drop="drug__binds__protein.edge_attr"),
    "preprocess": pt(graphs(), preprocess="released.sources:add_degree"),
    "skip-bad": pt(with_bad_samples(), skip_bad=True),
    "skip-bad-lines": one(
        "data.jsonl",
        text_file(_BAD_LINES),
        skip_bad=True,
    ),
    "chosen-fields": pt(graphs(), client={"fields": ["edge_index", "y", "ptr"]}),
    "several-categories": several(
        {"rule": "intent=category"}, train=each(sentence)[1:], val=[sentence(0, 4), sentence(0, 2) | {"intent": "a"}]
    ),
    "several-widths": several(train=each(lambda at, n: {"tokens": [at] * n}), val=[{"tokens": [1, 2]}] * 3),
    "several-ints-and-floats": several(train=[{"y": at} for at in range(4)], val=[{"y": at / 3} for at in range(4)]),
    "several-graphs": several(train=as_lists(graphs()), val=as_lists([graph(1, 300), graph(2, 300)])),
    "several-scoped": several(
        {"drop": "val/text", "rename": "other/y=z"}, train=each(sentence), val=each(sentence), other=as_lists(graphs())
    ),
}

CASES = READERS | CONTAINERS | VALUES | GRAPHS | OPTIONS


def molecules():
    """For states, pickled datasets and splits."""

    def molecule(at, n):
        return {"pos": floats(at, n, 3), "edge_index": edges(at, n), "energy": at / 7, "scaffold": f"s{at * at % 23}"}

    return pt([molecule(at, 3 + at * at % 7) for at in range(41)])
