"""OGB's and PyG's folders, against what those libraries make of the same files."""

import errno
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch, Data, Dataset, HeteroData, InMemoryDataset
from torch_geometric.datasets import Planetoid, TUDataset

from graphfeed_common.source_key import files_read_in
from graphfeed_server.readers import chunks, text
from graphfeed_server.readers.downloads import ogb_catalog, spool
from support.collect import exactly
from support.data import shared_file
from support.loads import assert_says, live, refusal, whole
from support.outlines import assert_gives, expanded, loaded, outline
from support.servers import load_with_loader, serve_here

# With `outdated`, importing ogb would ask PyPI for a newer version.
sys.modules["outdated"] = types.SimpleNamespace(check_outdated=lambda _name, version: (False, version))
import ogb  # noqa: E402
from ogb import graphproppred, nodeproppred  # noqa: E402
from ogb.io import DatasetSaver  # noqa: E402

SPLITS = {"train": [5, 0, 3, 1], "valid": [6], "test": [2, 4]}
NODES, EDGES = [3, 1, 4, 2, 300, 2, 3], [2, 0, 5, 1, 9, 1, 0]
CITES, WRITES = ("paper", "cites", "paper"), ("author", "writes", "paper")


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    for module in (graphproppred.dataset, graphproppred.dataset_pyg, nodeproppred.dataset):
        monkeypatch.setattr(module, "decide_download", pytest.fail)


def write(folder, tables):
    """As OGB's own files were written. Text goes in as it is, and None removes a file."""
    for name, rows in tables.items():
        (path := folder / f"{name}.csv.gz").parent.mkdir(parents=True, exist_ok=True)
        if rows is None:
            path.unlink(missing_ok=True)
        elif isinstance(rows, str):
            path.write_bytes(gzip.compress(rows.encode()))
        else:
            pd.DataFrame(rows).to_csv(path, header=False, index=False)
    (folder / "processed").mkdir(exist_ok=True)
    for version in (1, 2):
        (folder / f"RELEASE_v{version}.txt").touch()
    return folder


def tables_of(scheme="scaffold", nodes=NODES, edges=EDGES):
    random = np.random.default_rng(0)
    node_feat = random.integers(0, 9, (sum(nodes), 3))
    node_feat[-1] = [-129, 70_000, 2**40]  # so that earlier blocks were too narrow
    return {
        "raw/num-node-list": nodes,
        "raw/num-edge-list": edges,
        "raw/edge": random.integers(0, np.repeat(nodes, edges)[:, None], (sum(edges), 2)),
        "raw/node-feat": node_feat,
        "raw/edge-feat": random.random((sum(edges), 2)).round(6),
        "raw/graph-label" if len(nodes) > 1 else "raw/node-label": np.arange(len(nodes) if nodes[1:] else nodes[0]) % 3,
    } | {f"split/{scheme}/{name}": positions for name, positions in SPLITS.items()}


def molecules(root, name="ogbg_molhiv", **changes):
    return write(root / name, tables_of() | {f"raw/{key.replace('_', '-')}": rows for key, rows in changes.items()})


def as_ours(graph, label):
    if isinstance(label, np.ndarray):
        label = np.atleast_2d(label.astype(np.float32) if label.dtype == np.float64 else label)
    fields = {key: value for key, value in graph.items() if value is not None}
    return fields | {"num_nodes": int(graph["num_nodes"]), "y": label}


def ogb_parts(dataset, splits=None):
    splits = splits or dataset.get_idx_split()
    return exactly({name: [as_ours(*dataset[at]) for at in positions] for name, positions in splits.items()})


def ours(folder, **options):
    return exactly(expanded(outline(folder, **options)))


def warnings_of(folder):
    return "\n".join(loaded(folder, samples_only=True).held[0].notes)


GRAPH_SETS = {
    "ogbg-molhiv": tables_of(),
    "ogbg-molesol": tables_of() | {"raw/graph-label": [0.5, -1.25, np.nan, 3, 4, 5, 6.1]},
    "ogbg-moltox21": tables_of() | {"raw/graph-label": "1,0,1\n" * 4 + ",,\n,1,\n0,,1\n"},
    "ogbg-mollipo": tables_of() | {"raw/graph-label": "1\n2\n3\n4\n5\n70000\n0.5\n"},
    "ogbg-ppa": tables_of("species") | {"raw/node-feat": None},
    "ogbg-code2": tables_of("project")
    | {"raw/edge-feat": None, "raw/graph-label": ["get name", "a", "to utf 8", "x y", "b", "c", "d,e"]}
    | {f"raw/node_{name}": np.arange(sum(NODES)) for name in ("is_attributed", "dfs_order", "depth")},
}


@pytest.mark.parametrize("is_in_pieces", [False, True])
@pytest.mark.parametrize("name", GRAPH_SETS)
def test_a_graph_dataset_equals_ogbs(tmp_path, monkeypatch, name, is_in_pieces):
    folder = write(tmp_path / name.replace("-", "_"), GRAPH_SETS[name])
    for module, constant in [(text, "BLOCK_BYTES"), (spool, "BLOCK_BYTES"), (chunks, "CHUNK_BYTES")]:
        if is_in_pieces:
            monkeypatch.setattr(module, constant, 13 if module is text else 500)
    assert ours(folder) == ogb_parts(graphproppred.GraphPropPredDataset(name, tmp_path))
    assert [dataset.warnings for dataset in loaded(folder).datasets.values()] == [[]] * 3


def test_batches_equal_those_of_ogbs_pyg_dataset_and_its_processed_folder_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    folder = write(tmp_path / "ogbg_moltox21", GRAPH_SETS["ogbg-moltox21"])
    dataset = graphproppred.PygGraphPropPredDataset("ogbg-moltox21", str(tmp_path))
    batch = whole(folder, drop="valid,test", rename="node_feat=x,edge_feat=edge_attr")
    for found, graphs in [(batch, dataset[SPLITS["train"]]), (whole(folder / "processed"), dataset)]:
        expected = Batch.from_data_list(list(graphs))
        for key in ("x", "edge_index", "edge_attr", "y", "batch"):
            assert exactly(found[key]) == exactly(expected[key]), key


def test_the_catalog_is_ogbs():
    masters = [Path(ogb.__file__).with_name(f"{level}proppred") / "master.csv" for level in ("graph", "node")]
    assert {name: (in_zip, *facts) for name, in_zip, facts in ogb_catalog.CATALOG} == {
        name: (row["download_name"], row["add_inverse_edge"] == "True", row["split"], "subtoken" in row["task type"])
        for master in masters
        for name, row in pd.read_csv(master, index_col=0).items()
    }


def edge_count(folder):
    return expanded(outline(folder))["train"][0]["edge_index"].shape[1]


@pytest.mark.parametrize("name", ["ogbg-molhiv", "ogbg_molhiv_pyg", "hiv"])
def test_a_dataset_is_known_under_its_other_names_and_through_a_link(tmp_path, name):
    (tmp_path / "link").symlink_to(folder := molecules(tmp_path, name))
    assert edge_count(folder) == edge_count(tmp_path / "link") == 2


@pytest.mark.parametrize("name", ["mine", "arxiv", "ogbg_molhiv_directed"])
def test_inverse_edges_are_never_guessed(tmp_path, name):
    assert_says(refusal(folder := molecules(tmp_path, name)), f"which dataset {name} is", "add_inverse_edge.txt")
    for answer, count in [("True\n", 2), ("false", 1)]:
        (folder / "add_inverse_edge.txt").write_text(answer)
        assert edge_count(folder) == count
    (folder / "add_inverse_edge.txt").write_text("perhaps")
    assert_says(refusal(folder), "add_inverse_edge.txt: it holds 'perhaps'")


def test_release_notes_name_a_renamed_dataset_and_must_agree_with_its_name(tmp_path):
    ((folder := molecules(tmp_path, "mine")) / "RELEASE_v1.txt").write_text("# Release note for ogbg-molhiv\n")
    assert edge_count(folder) == 2
    assert "ogbg-molhiv, ogbn-arxiv" in refusal(folder.rename(tmp_path / "ogbn_arxiv"))


def test_the_official_split_wins_and_otherwise_each_scheme_gives_parts(tmp_path):
    folder = write(molecules(tmp_path), {f"split/random/{name}": [1, 1] for name in SPLITS})
    assert {name: len(part) for name, part in expanded(outline(folder)).items()} == {"train": 4, "valid": 1, "test": 2}
    (folder / "split/scaffold").rename(folder / "split/old")
    assert list(outline(folder)) == [f"{scheme}_{name}" for scheme in ("old", "random") for name in SPLITS]


def test_graphs_in_no_split_draw_a_warning_whose_remedy_works(tmp_path):
    folder = write(molecules(tmp_path), {"split/scaffold/train": [0]})
    assert "3 of its 7 graphs are in no split" in warnings_of(folder)
    shutil.rmtree(folder / "split")
    assert whole(folder)["ptr"].diff().tolist() == NODES


def test_limit_and_preprocess_apply_to_each_part(tmp_path):
    step = live(lambda graph: {"size": len(graph["node_feat"])})
    datasets, _ = load_with_loader(folder := molecules(tmp_path), limit=2)
    assert [len(dataset) for dataset in datasets] == [2, 1, 2]
    assert expanded(outline(folder, preprocess=step))["test"] == [{"size": 4}, {"size": 300}]


def one_graph(scheme):
    return tables_of(scheme, [300], [40])


NODE_SETS = {
    "ogbn-arxiv": one_graph("time") | {"raw/node_year": np.arange(300) + 1900},
    "ogbn-products": one_graph("sales_ranking") | {"raw/edge-feat": None},
    "ogbn-proteins": one_graph("species")
    | {"raw/node-feat": None, "raw/species": np.arange(300), "raw/node-label": np.eye(300, 4, dtype=int)},
}


def with_splits(graph, splits):
    return graph | {f"{name}_idx": np.array(positions) for name, positions in splits.items()}


@pytest.mark.parametrize("name", NODE_SETS)
def test_a_node_dataset_is_ogbs_graph_with_its_splits(tmp_path, monkeypatch, name):
    monkeypatch.setattr(spool, "BLOCK_BYTES", 200)
    found = ours(folder := write(tmp_path / name.replace("-", "_"), NODE_SETS[name]))
    batch, [dataset] = whole(folder), load_with_loader(folder, limit=1)[0]
    preprocessed = ours(folder, preprocess=live(lambda graph: graph))
    theirs = nodeproppred.NodePropPredDataset(name, tmp_path)
    expected = exactly(with_splits(as_ours(*theirs[0]), theirs.get_idx_split()))
    assert [found] == preprocessed == [expected]
    assert {key: exactly(batch[key]) for key in expected} == expected | {"num_nodes": exactly(torch.tensor([300]))}
    assert (len(dataset), dataset.warnings) == (1, [])


def mag(root):
    tables = {
        "raw/num-node-dict": "paper,author\n7,300\n",
        "raw/triplet-type-list": [CITES, WRITES],
        "raw/nodetype-has-label": "author,paper\nFalse,True\n",
        "raw/node-label/paper/node-label": np.arange(7),
        "raw/node-feat/paper/node-feat": np.arange(14).reshape(7, 2) / 4,
        "raw/node-feat/paper/node_year": np.arange(7) + 2000,
        "split/time/nodetype-has-split": "author,paper\nFalse,True\n",
    } | {f"split/time/paper/{name}": positions for name, positions in SPLITS.items()}
    for at, (kind, pairs) in enumerate({CITES: [[0, 1], [6, 2]], WRITES: [[299, 0], [1, 6], [0, 0]]}.items()):
        files = {"edge": pairs, "num-edge-list": [len(pairs)], "edge_reltype": [at] * len(pairs)}
        tables |= {f"raw/relations/{'___'.join(kind)}/{name}": rows for name, rows in files.items()}
    return write(root / "ogbn_mag", tables)


def by_type(graph, labels, splits):
    stores = {}
    for key, values in (graph | {"y": labels} | {f"{name}_idx": each for name, each in splits.items()}).items():
        for kind, value in (values or {}).items():
            stores.setdefault(kind, {})[key.removesuffix("_dict")] = (
                int(value) if "num_nodes" in key else exactly(value)
            )
    return stores


def assert_typed_graph(folder, expected):
    assert {kind: exactly(dict(store)) for kind, store in outline(folder).items()} == expected
    batch = whole(folder)
    assert isinstance(batch, HeteroData)
    assert exactly(batch[WRITES].edge_index) == expected[WRITES]["edge_index"]
    assert exactly(batch["paper"].train_idx) == expected["paper"]["train_idx"]


def test_a_graph_with_types_equals_ogbs(tmp_path):
    folder = mag(tmp_path)
    theirs = nodeproppred.NodePropPredDataset("ogbn-mag", tmp_path)
    assert_typed_graph(folder, by_type(*theirs[0], theirs.get_idx_split()))


def test_a_node_dataset_is_sampled_from_its_splits(tmp_path):
    name = next(iter(NODE_SETS))
    with serve_here(write(tmp_path / name.replace("-", "_"), NODE_SETS[name]), f"mag={mag(tmp_path)}") as served:
        graph, labels = nodeproppred.NodePropPredDataset(name, tmp_path)[0]
        (batch,) = served.dataset(name.replace("-", "_"), 99).neighbors([3, 3], "train_idx")
        (typed,) = served.dataset("mag", 99).neighbors([-1], ("paper", "train_idx"))
    assert batch["n_id"][: batch["batch_size"]].tolist() == batch["train_idx"].tolist()
    assert np.array_equal(batch["n_id"][batch["edge_index"]], graph["edge_index"][:, batch["e_id"]])
    assert np.array_equal(batch["y"], labels[batch["n_id"]])
    assert typed["paper"].y[: typed["paper"].batch_size, 0].tolist() == list(SPLITS["train"])


def saved_by_ogb(root, name, graphs, labels, splits):
    saver = DatasetSaver(name, is_hetero="num_nodes_dict" in graphs[0], version=1, root=str(root / "saved"))
    saver.save_graph_list(graphs)
    saver.save_target_labels(labels)
    saver.save_split(splits, "random")
    return Path(saver.dataset_dir)


def binary_molecules(root, order="C"):
    dataset = graphproppred.GraphPropPredDataset("ogbg-molhiv", molecules(root).parent)
    labels = np.where(dataset.labels, dataset.labels, np.nan).astype(np.float32)
    splits = {name: np.array(positions) for name, positions in SPLITS.items()}
    folder = saved_by_ogb(root, "ogbg-mine", dataset.graphs, labels, splits)
    with np.load(folder / "raw/data.npz") as arrays:
        ordered = {name: np.asarray(array, order=order) for name, array in arrays.items()}
    np.savez_compressed(folder / "raw/data.npz", **ordered)
    return folder, ogb_parts(list(zip(dataset.graphs, labels)), SPLITS)


@pytest.mark.parametrize("order", "CF")
def test_a_binary_graph_dataset_gives_what_was_saved(tmp_path, order):
    folder, expected = binary_molecules(tmp_path, order)
    assert ours(folder) == expected
    torch.save({name: torch.tensor(each) for name, each in SPLITS.items()}, folder / "split/random/split_dict.pt")
    assert ours(folder) == expected


def test_binary_node_datasets_give_what_was_saved(tmp_path):
    write(tmp_path / "ogbn_arxiv", NODE_SETS["ogbn-arxiv"])
    plain, typed = (nodeproppred.NodePropPredDataset(name, mag(tmp_path).parent) for name in ("ogbn-arxiv", "ogbn-mag"))
    folder = saved_by_ogb(tmp_path, "ogbn-plain", [plain.graph], plain.labels, plain.get_idx_split())
    assert ours(folder) == exactly(with_splits(as_ours(*plain[0]), SPLITS))
    folder = saved_by_ogb(tmp_path, "ogbn-typed", [typed.graph], typed.labels, typed.get_idx_split())
    assert_typed_graph(folder, by_type(*typed[0], typed.get_idx_split()))


SPELLINGS = {
    "Windows": lambda content: "\ufeff" + content.replace("\n", "\r\n"),
    "semicolons": lambda content: content.replace(",", ";"),
    "tabs": lambda content: content.replace(",", "\t"),
    "spaces after commas": lambda content: content.replace(",", ", "),
    "quotes": lambda content: re.sub(r"(?m)(?<![^,\n])(?!\Z)([^,\n]*)", r'"\1"', content),
    "blank lines": lambda content: "\n" + content.replace("\n", "\n \n", 2),
    "notes above": lambda content: "sep=,\n# exported today\n" + content,
    "bare separators below": lambda content: content + ",,\n,,\n",
    "no last newline": lambda content: content[:-1],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_unpacked_files_as_people_save_them(tmp_path, spelling):
    tables = GRAPH_SETS["ogbg-moltox21"] | {"raw/graph-label": "1,0,1\n" * 5 + ",1,\n0,,\n"}
    clean = ours(folder := write(tmp_path / "ogbg_moltox21", tables))
    for path in list(folder.rglob("*.gz")):
        path.with_suffix("").write_bytes(SPELLINGS[spelling](gzip.decompress(path.read_bytes()).decode()).encode())
        path.unlink()
    assert ours(folder) == clean


def test_a_separator_at_the_end_of_each_line_is_ignored_or_warned_of(tmp_path):
    clean = ours(molecules(tmp_path))
    assert ours(molecules(tmp_path, num_node_list="".join(f"{count}.0,\n" for count in NODES) + ",\n")) == clean
    assert "the last column of raw/graph-label.csv.gz is empty" in warnings_of(
        molecules(tmp_path, graph_label="1,\n" * 7)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge": "0,1\n" * 17}, "raw/edge.csv.gz: it has 17 rows, but there are 18 edges"),
        ({"edge": "0,0\n" * 19}, "raw/edge.csv.gz: it has more than 18 rows"),
        ({"edge": "0,0,0\n" * 18}, "raw/edge.csv.gz: its edges are not pairs"),
        ({"edge": "0,0\n" * 9 + "\n0,0.5\n"}, "raw/edge.csv.gz, line 11: '0.5' is not a whole number"),
        ({"edge": "0,0\n" * 9 + "0\n"}, "raw/edge.csv.gz, line 10: '0' is not 2 numbers"),
        ({"edge": "0,0\n" * 9 + ",0\n"}, "raw/edge.csv.gz, line 10: '' is not a number"),
        ({"edge": "\nfrom,to\n0,0\n"}, "raw/edge.csv.gz, line 2: 'from' is not a number"),
        ({"edge": "0,0\n" * 17 + "0,2\n"}, "part train, sample 0, field edge_index"),
        ({"edge": None}, "raw/edge.csv.gz: No such file"),
        ({"edge_feat": "1,5;2,5\n" * 18}, "raw/edge-feat.csv.gz, line 1: '1,5' is not a number"),
        ({"node_feat": ""}, "raw/node-feat.csv.gz: it has 0 rows, but there are 315 nodes"),
        ({"graph_label": [1] * 6}, "raw/graph-label.csv.gz: it has 6 rows, but there are 7 graphs"),
        ({"graph_label": None}, "link datasets are not read"),
        ({"num_edge_list": [*EDGES, 0]}, "are not of one length ([7, 8])"),
        ({"num_node_list": [3, -1]}, "raw/num-node-list.csv.gz: row 2 holds -1"),
        ({"num_node_list": [10**12] * 7}, "it has 315 rows, but there are 7,000,000,000,000 nodes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("block_bytes", [4, text.BLOCK_BYTES])
def test_bad_csv_files_are_named_with_a_remedy(tmp_path, monkeypatch, changes, message, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    problem, remedy = refusal(molecules(tmp_path, **changes)).split("\n")
    assert message in problem and remedy


def test_bad_splits_and_types_are_named(tmp_path):
    folder = write(molecules(tmp_path), {"split/scaffold/test": [2, 7]})
    assert_says(refusal(folder), "split/scaffold: row 2 of test is 7, but the positions are 0 to 6")
    for saved in ({name: np.ones(7, bool) for name in SPLITS}, [[1], [2]] * 5000, {"train": Path()}):
        torch.save(saved, folder / "split/scaffold/split_dict.pt")
        assert_says(refusal(folder, trust=True), "split_dict.pt: it is not a dict of train, valid and test")
    assert "no name of a folder" in refusal(write(mag(tmp_path), {"raw/num-node-dict": "../paper\n7\n"}))
    assert "no relation between" in refusal(write(mag(tmp_path), {"raw/triplet-type-list": "paper,in,venue\n"}))


def test_damaged_files_are_named(tmp_path):
    folder, _ = binary_molecules(tmp_path)
    sound = (path := folder / "raw/data.npz").read_bytes()
    for content in (sound[:-30], sound[:90] + bytes(9) + sound[99:]):
        path.write_bytes(content)
        assert_says(refusal(folder), "raw/data.npz", "damaged")
    np.savez(path, node_feat=np.array([Path()]))
    assert "raw/data.npz, array node_feat: it holds object" in refusal(folder)
    path = tmp_path / "ogbg_molhiv/raw/node-feat.csv.gz"
    path.write_bytes(path.read_bytes()[:-9])
    assert "raw/node-feat.csv.gz: the gzip data is cut off" in refusal(path.parents[1])


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    assert_says(refusal(molecules(tmp_path)), tempfile.gettempdir(), "Set TMPDIR")


GRAPHS = [Data(x=torch.rand(nodes, 2), edge_index=torch.tensor([[0], [nodes - 1]]), y=nodes) for nodes in range(1, 13)]


class Special(Data):
    pass


def processed_by_pyg(root, files):
    """A list is saved joined."""

    class Mine(Dataset):
        raw_file_names, processed_file_names = (), list(files)

        def process(self):
            for path, content in zip(self.processed_paths, files.values()):
                InMemoryDataset.save(content, path) if type(content) is list else torch.save(content, path)

    Mine(str(root), log=False)
    return root


def series(name, graphs=GRAPHS, first=0):
    return {name.format(at): graph for at, graph in enumerate(graphs, first)}


@pytest.mark.parametrize(
    "files",
    [{"data_v3.pt": GRAPHS}, series("data_{}.pt"), series("{:03}.pt"), series("qm9_{}_graph.pt")],
    ids=lambda files: next(iter(files)),
)
@pytest.mark.parametrize("source", [".", "QM9", "QM9/processed"])
def test_a_pyg_folder_gives_its_graphs(tmp_path, files, source):
    processed_by_pyg(tmp_path / "QM9", files)
    assert whole(tmp_path / source).y.tolist() == list(range(1, 13))
    expected = GRAPHS if len(files) > 1 else [graph.clone().update({"y": torch.tensor([graph.y])}) for graph in GRAPHS]
    assert_gives(outline(tmp_path / source), expected)


def test_planetoid_equals_pyg(tmp_path):
    pytest.importorskip("scipy")
    shutil.copytree(shared_file("planetoid"), tmp_path / "Cora/raw")
    expected = Planetoid(tmp_path, "Cora")[0].to_dict()
    assert exactly([dict(graph) for graph in expanded(outline(tmp_path))]) == exactly([expected])


@pytest.mark.parametrize(
    "files",
    [
        {"train.pt": GRAPHS[:11], "val.pt": GRAPHS[11:]},
        {"LINUX_train_6.pt": GRAPHS[:11], "LINUX_val_6.pt": GRAPHS[11:]},
        series("data_train_{}.pt", GRAPHS[:11]) | series("data_val_{}.pt", GRAPHS[11:]),
    ],
)
def test_the_files_of_splits_are_parts(tmp_path, files):
    parts = expanded(outline(processed_by_pyg(tmp_path, files)))
    sizes = {name: [len(graph["x"]) for graph in graphs] for name, graphs in parts.items()}
    assert sizes == {"train": list(range(1, 12)), "val": [12]}


@pytest.mark.parametrize(
    ("files", "problem", "sizes"),
    [
        (series("data_{}.pt", GRAPHS[:2]) | {"data_3.pt": GRAPHS[3]}, "data_3.pt: number 2 is missing", [1, 2, 4]),
        (series("data_{}.pt", GRAPHS[:2], first=2), "data_2.pt: number 1 is missing", [1, 2]),
        ({"0.pt": GRAPHS[0], "00.pt": GRAPHS[1]}, "00.pt: another file has its number", [1, 2]),
        (series("c{}.pt", [GRAPHS[:2], GRAPHS[2:4]]), "processed/c0.pt: it holds several graphs", [1, 2, 3, 4]),
    ],
)
def test_a_doubtful_series_is_refused_with_a_glob_that_works(tmp_path, files, problem, sizes):
    assert problem in (message := refusal(processed_by_pyg(tmp_path / "a [copy]", files)))
    assert whole(re.search("'(.*)'", message)[1]).ptr.diff().tolist() == sizes


def test_graphs_that_wait_for_a_chunk_keep_their_order_and_their_checksums(tmp_path):
    graphs = [graph.clone().update({"more": [graph.x] if at % 5 == 3 else None}) for at, graph in enumerate(GRAPHS)]
    assert_gives(outline(root := processed_by_pyg(tmp_path, series("data_{}.pt", graphs))), graphs)
    path, values = root / "processed/data_6.pt", graphs[6].x.numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(values, values[::-1]))
    assert_says(refusal(root), "processed/data_6.pt", "checksum")


def test_versions_of_a_dataset_are_not_joined(tmp_path):
    message = refusal(processed_by_pyg(tmp_path, series("data_v{}.pt", [GRAPHS[:2]] * 2, first=2)))
    assert len(whole(re.search("such as (.*)[.]$", message)[1]).ptr) == 3


def test_a_series_from_1_draws_a_warning(tmp_path):
    assert "sample 0 is data_1.pt" in warnings_of(processed_by_pyg(tmp_path, series("data_{}.pt", first=1)))


@pytest.mark.parametrize("is_joined", [False, True])
def test_a_subclass_needs_trust_also_in_a_later_file(tmp_path, is_joined):
    graphs = [Special(**graph.to_dict()) for graph in GRAPHS]
    files = {"data_5.pt": graphs} if is_joined else series("data_{}.pt", GRAPHS[:5] + graphs[5:])
    assert_says(refusal(root := processed_by_pyg(tmp_path, files)), "processed/data_5.pt", "--trust")
    assert [len(graph["x"]) for graph in expanded(outline(root, trust=True))] == list(range(1, 13))


def test_a_damaged_or_bad_graph_file_is_named(tmp_path):
    root = processed_by_pyg(tmp_path, series("data_{}.pt") | {"data_7.pt": GRAPHS[7].clone().update({"x": None})})
    assert "sample 7" in refusal(root)
    assert len(whole(root, skip_bad=True).y) == 11
    for size in (200, 0):
        os.truncate(root / "processed/data_3.pt", size)
        assert "processed/data_3.pt: the file is" in refusal(root)


def test_a_root_with_tu_files_is_still_read_from_those(tmp_path):
    shutil.copytree(shared_file("tu/MUTAG"), tmp_path / "MUTAG/raw")
    before = ours(tmp_path)
    TUDataset(tmp_path, "MUTAG", pre_filter=lambda graph: graph.num_nodes < 12)
    assert ours(tmp_path) == ours(tmp_path / "MUTAG") == before
    assert 0 < len(ours(tmp_path / "MUTAG/processed")) < len(before)


def counted(folder):
    return {str(path.relative_to(folder)) for path in files_read_in(folder)}


@pytest.mark.parametrize(
    "make",
    [
        molecules,
        mag,
        lambda root: binary_molecules(root)[0],
        lambda root: processed_by_pyg(root, series("data_{}.pt")),
    ],
)
def test_a_folders_key_covers_the_files_that_are_opened_and_no_jobs_output(tmp_path, monkeypatch, make):
    folder, opened = make(tmp_path), set()
    before = counted(folder)
    for name in ("train.log", "raw/train.log", "checkpoints/epoch_1.pt", "best.pt", "logs/0/metrics.csv"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    for name in ("open", "FileIO"):
        real = getattr(io, name)
        monkeypatch.setattr(
            io, name, lambda path, *more, _real=real, **keywords: opened.add(path) or _real(path, *more, **keywords)
        )
    outline(folder)
    inside = {os.path.relpath(path, folder) for path in map(str, opened) if path.startswith(str(folder))}
    assert len(inside) > 3 and inside <= counted(folder) == before


@pytest.mark.parametrize(
    ("data", "others"),
    [
        ("en/train/0000.parquet en/test/0000.parquet", "train.log en/model.pt"),
        ("state.json dataset_info.json data-0.arrow", "cache-1a.arrow results.json"),
        ("dataset_dict.json train/state.json train/dataset_info.json train/data-0.arrow", "train/cache-1a.arrow"),
        ("0/data.mdb 1/data.mdb", "0/lock.mdb 1/lock.mdb 0/train.log"),
        ("data.0.lmdb data.1.aselmdb", "data.0.lmdb-lock best.pt"),
        ("data.mdb", "lock.mdb"),
    ],
)
def test_the_key_of_other_folders_covers_their_data_alone(tmp_path, data, others):
    for name in f"{data} {others}".split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text('{"_data_files": [{"filename": "data-0.arrow"}]}')
    assert counted(tmp_path) == set(data.split())
