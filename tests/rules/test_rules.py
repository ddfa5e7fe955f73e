"""Each rule gives what its name says, and a doubtful field stops the load."""

import collections
import json

import numpy as np
import pytest
import torch
from torch import tensor

from support.graphs import assert_right, assert_same, random_graphs
from support.loads import assert_holds, assert_says, batches, live, own, refusal, saved, whole, written
from support.servers import load

GRAPHS = random_graphs(8)
Example = collections.namedtuple("Example", "tokens label")


def with_field(name, make):
    return [graph | {name: make(graph)} for graph in GRAPHS]


def json_lines(rows):
    return written("\n".join(map(json.dumps, rows)), "data.jsonl")


def test_pad_fills_every_dimension_that_varies():
    samples = [{"grid": torch.ones(shape)} for shape in [(1, 2, 3), (2, 2, 1), (0, 2, 2)]]
    expected = torch.full((3, 2, 2, 3), -1.5)
    expected[0, :1], expected[1, :, :, :1] = 1, 1
    batch = whole(saved(samples), rule="grid=pad:-1.5")
    assert_same(own(batch), {"grid": expected, "grid_lengths": tensor([[1, 3], [2, 1], [0, 2]])})


def test_each_batch_is_padded_to_its_own_longest():
    first, second = batches(json_lines([{"in": {"ids": ids}} for ids in ([1], [], [2, 3, 4], [5])]), 2)
    assert_same(own(first), {"in": {"ids": tensor([[1], [0]])}, "in.ids_lengths": tensor([1, 0])})
    assert_same(second["in"]["ids"], tensor([[2, 3, 4], [5, 0, 0]]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8, torch.complex64])
def test_the_padding_value_takes_the_fields_dtype(dtype):
    batch = whole(saved([{"a": torch.ones(n, dtype=dtype)} for n in (1, 2)]), rule="a=pad:-100")
    assert_same(batch["a"], tensor([[1, -100], [1, 1]], dtype=dtype))


def test_categories_are_codes_of_the_sorted_names():
    rows = [{"kind": "b", "tags": ["z", "x"], "id": tensor(70)}, {"kind": "a", "tags": [], "id": tensor(-5)}]
    source, rule = saved(rows), "kind=category,tags=category,id=category"
    assert_holds(whole(source, rule=rule), kind=tensor([1, 0]), tags=tensor([[1, 0], [-100, -100]]), id=tensor([1, 0]))
    assert [field.categories for field in load(source, rule=rule)[0].fields] == [["a", "b"], ["x", "z"], [-5, 70]]


def test_list_keeps_values_and_subtrees_as_they_are():
    samples = [
        {"text": "é\ud800", "maybe": None, "ragged": [[1], [2, 3]], "tree": {"a": (1, tensor([2.0])), 3: b"x"}},
        {"text": "", "maybe": 2**63, "ragged": [], "tree": {}},
    ]
    batch = whole(saved(samples), rule="tree=list")
    assert_same(own(batch), {key: [sample[key] for sample in samples] for key in samples[0]})


def test_python_numbers_become_tensors():
    rows = [{"i": 2**62 + 1, "f": 1, "b": True, "m": [[1, 2]]}, {"m": [[0.5, 3]], "b": False, "f": 0.5, "i": -1}]
    expected = {"i": tensor([2**62 + 1, -1]), "f": tensor([1, 0.5]), "b": tensor([True, False])}
    assert_holds(whole(json_lines(rows)), **expected, m=tensor([[[1, 2]], [[0.5, 3]]]))
    late_float = whole(json_lines([{"f": 1}] * 2500 + [{"f": 0.5}]))
    assert_same(late_float["f"], tensor([1] * 2500 + [0.5]))


def test_tuples_named_tuples_and_bare_samples_keep_their_shape():
    batch = whole(saved([(graph, tensor([at, 1.0]), [graph["y"][:1], "s"]) for at, graph in enumerate(GRAPHS)]))
    assert_right(batch[0], GRAPHS)
    firsts = torch.stack([graph["y"][:1] for graph in GRAPHS])
    assert_same(batch[1:], (tensor([[at, 1.0] for at in range(8)]), [firsts, ["s"] * 8]))
    named = whole(live([Example([1, 2], 0), Example([3], 1)]), rule="0=pad:9")
    assert_same((named.tokens, named.label), (tensor([[1, 2], [3, 9]]), tensor([0, 1])))
    assert_same(whole(saved([[1, 2], [3]]), rule="sample=pad:-1"), tensor([[1, 2], [3, -1]]))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("make", [saved, live])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors(layout, make):
    dense = [{"x": torch.randn(n, 4).relu(), "adj": torch.randn(n, n).relu()} for n in (2, 1, 3)]
    samples = [{"graph": {key: value.to_sparse(layout=layout) for key, value in graph.items()}} for graph in dense]
    samples = [sample | {"bag": torch.eye(3).mul(at).to_sparse(layout=layout)} for at, sample in enumerate(samples)]
    batch = whole(make(samples))
    assert batch["graph"]["adj"].layout == layout
    assert_same(batch["graph"]["adj"].to_dense(), torch.block_diag(*(graph["adj"] for graph in dense)))
    assert_same(batch["graph"]["x"].to_dense(), torch.cat([graph["x"] for graph in dense]))
    assert_same(batch["graph"]["ptr"], tensor([0, 2, 3, 6]))
    assert_same(batch["bag"].to_dense(), torch.stack([torch.eye(3) * at for at in range(3)]))
    assert_same(whole(make(samples), rule="bag=list")["bag"], [sample["bag"] for sample in samples])


@pytest.mark.filterwarnings(r"ignore:.*saved as \[E, 2\]")
def test_each_index_counts_its_own_nodes():
    pairs = tensor([[0, 1, 1], [2, 0, 1]])
    sample = {"x_s": torch.ones(2, 1), "x_t": torch.ones(3, 1), "edge_index_s": pairs % 2, "edge_index_t": pairs}
    batch = whole(
        saved([sample | {"links": pairs.T, "root": tensor([1])}] * 2), rule="links=index:x_s+x_t,root=index:x_t"
    )
    assert_holds(
        batch,
        edge_index_s=torch.cat([pairs % 2, pairs % 2 + 2], 1),
        edge_index_t=torch.cat([pairs, pairs + 3], 1),
        links=torch.cat([pairs, pairs + tensor([[2], [3]])], 1),
        root=tensor([1, 4]),
        x_t_batch=tensor([0, 0, 0, 1, 1, 1]),
    )


def test_senders_and_receivers_are_indexes_and_num_nodes_counts():
    rows = [{"num_nodes": n, "senders": [0, 1], "receivers": [1, 0], "edges": [[7, 7], [8, 8]]} for n in (3, 2)]
    batch = whole(json_lines(rows), rule="edges=concat")
    assert_holds(batch, senders=tensor([0, 1, 3, 4]), receivers=tensor([1, 0, 4, 3]), ptr=tensor([0, 3, 5]))


@pytest.mark.parametrize(("dtype", "batched"), [(torch.uint8, torch.int64), (torch.int32, torch.int32)])
def test_a_narrow_index_cannot_overflow(dtype, batched):
    graph = {"x": torch.zeros(200, 1), "edge_index": tensor([[199], [0]], dtype=dtype)}
    assert_same(whole(saved([graph] * 2))["edge_index"], tensor([[199, 399], [0, 200]], dtype=batched))


CLEAN = [
    *GRAPHS,
    GRAPHS[0] | {"edge_index": tensor([[0, 1], [2, 2]])},
    GRAPHS[1] | {"edge_index": torch.zeros(2, 0).long()},
]
HABITS = {
    "[E, 2] edges": lambda at, graph: graph | {"edge_index": graph["edge_index"].T},
    "empty float edges": lambda at, graph: graph | {"edge_index": tensor([])} if at == 9 else graph,
    "an empty list of edges": lambda at, graph: graph | {"edge_index": []} if at == 9 else graph,
    "keys in another order": lambda at, graph: dict(reversed(graph.items())) if at % 2 else graph,
    "numpy": lambda at, graph: {key: value.numpy() for key, value in graph.items()} if at % 2 else graph,
    "lists": lambda at, graph: {key: value.tolist() for key, value in graph.items()},
    "a tuple of lists": lambda at, graph: graph | {"edge_index": tuple(graph["edge_index"].tolist())},
    "gradients": lambda at, graph: graph | {"x": graph["x"].clone().requires_grad_()},
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("make", [saved, live])
@pytest.mark.filterwarnings(r"ignore:.*saved as \[E, 2\]")
def test_files_as_people_save_them_give_the_same_batches(habit, make):
    source = make([HABITS[habit](at, graph) for at, graph in enumerate(CLEAN)])
    assert_same(batches(source, 3), batches(saved(CLEAN), 3))
    assert load(source)[0].fingerprint == load(saved(CLEAN))[0].fingerprint


def test_rows_of_edges_warn_under_pygs_name_and_stay_under_others():
    expected = whole(saved(GRAPHS))["edge_index"]
    path = saved(with_field("edge_index", lambda graph: graph["edge_index"].T))
    with pytest.warns(UserWarning, match=r"saved as \[E, 2\]"):
        assert_same(whole(path)["edge_index"], expected)
    assert_same(whole(path, rename="edge_index=edges")["edges"], expected.T)


def neighbours(graph):
    return torch.zeros(len(graph["x"]), 3).long()


def without_edges(**fields):
    return [{"x": graph["x"]} | {key: make(graph["edge_index"]) for key, make in fields.items()} for graph in GRAPHS]


DOUBTS = {
    "src": (without_edges(src=lambda pairs: pairs[0], dst=lambda pairs: pairs[1]), "src=index"),
    "bonds": (without_edges(bonds=lambda pairs: pairs.T), "bonds=index"),
    "links": (without_edges(links=lambda pairs: pairs), "links=index"),
    "ring": (without_edges(ring=lambda pairs: pairs[:, :5]), "ring=index"),
    "edge_index.0": (without_edges(edge_index=tuple), "edge_index.0=index"),
    "hops_index.0": (with_field("hops_index", lambda graph: [graph["edge_index"][0]]), "hops_index.0=index"),
    "senders": (without_edges(senders=lambda pairs: pairs[0].float()), "senders=concat"),
    "cluster_index": (with_field("cluster_index", lambda graph: graph["y"] * 0), "cluster_index=concat"),
    "knn_index": (with_field("knn_index", neighbours), "knn_index=index"),
    "nbr_fea_idx": (with_field("nbr_fea_idx", neighbours), "nbr_fea_idx=index"),
    "faces": (with_field("faces", neighbours), "faces=index"),
    "edge_senders": (without_edges(edge_senders=lambda e: e[0], edge_receivers=lambda e: e[1]), "edge_senders=index"),
    "edge_index.a": (without_edges(edge_index=lambda pairs: dict(zip("ab", pairs))), "edge_index.a=index"),
    "labels.ner": ([{"labels": {"ner": [1] * n}} for n in (1, 2)], "labels.ner=pad:-100"),
    "labels": ([{"labels": [1] * n} for n in (1, 2)], "labels=pad:-100"),
    "edge_index": ([{"edge_index": graph["edge_index"]} for graph in GRAPHS], "edge_index=index:NODES"),
    "edges": ([{"x": torch.ones(3, 1), "edges": tensor([[0, 1], [2, 0]])}] * 2, "edges=index"),
    "1": ([(graph["x"], graph["edge_index"]) for graph in GRAPHS], "1=index"),
}


@pytest.mark.parametrize("field", DOUBTS)
def test_a_doubtful_field_stops_the_load_and_names_the_rule(field):
    samples, rule = DOUBTS[field]
    assert_says(refusal(saved(samples), skip_bad=True), "data.pt", f"field {field}:", f"--rule {rule}")


def test_a_table_of_neighbours_is_never_guessed_or_transposed():
    from torch_geometric.data import Data

    source = live([Data(**graph) for graph in with_field("knn_index", neighbours)])
    assert "--rule knn_index=index" in refusal(source)
    batch = whole(source, rule="knn_index=index")
    assert_same(batch.knn_index, batch.ptr[batch.batch, None].expand(-1, 3))


def test_the_parts_of_a_tuple_of_edges_can_be_indexes():
    batch = whole(saved(without_edges(edge_index=tuple)), rule="edge_index.0=index,edge_index.1=index")
    assert_same(batch["edge_index"], tuple(whole(saved(GRAPHS))["edge_index"]))


def test_a_vector_about_the_whole_graph_does_not_pass_for_its_nodes():
    from torch_geometric.data import Data

    samples = [{"z": torch.ones(50), "node_attr": graph["x"], "edge_index": graph["edge_index"]} for graph in GRAPHS]
    source, ptr = live([Data(**sample) for sample in samples]), whole(saved(GRAPHS))["ptr"]
    assert_says(refusal(source), "field node_attr", "50 nodes")
    assert_holds(whole(source, rename="node_attr=x"), ptr=ptr)
    assert_holds(whole(source, rule="edge_index=index:node_attr"), ptr=ptr)


def test_edges_that_are_missing_from_one_graph_do_not_make_a_list_of_all():
    samples = without_edges(edges=lambda pairs: pairs.T.tolist())
    assert "sample 8, field edges" in refusal(saved([*samples, samples[0] | {"edges": None}]))


def test_pairs_of_integers_for_each_node_or_edge_are_no_doubt():
    samples = [graph | {"atom": neighbours(graph)[:, :2], "bond": graph["edge_index"].T} for graph in GRAPHS]
    assert_right(whole(saved(samples)), samples)


FAULTS = {
    "edge past the end": ("edge_index", tensor([[0], [99]]), "refers to node 99"),
    "negative edge": ("edge_index", tensor([[0], [-1]]), "refers to node -1"),
    "other layout": ("edge_index", torch.zeros(5, 2).long(), "[5, 2]"),
    "other width": ("x", torch.zeros(len(GRAPHS[0]["x"]), 4), "4]"),
    "other dtype": ("x", GRAPHS[0]["x"].double(), "float64"),
    "other rank": ("y", GRAPHS[0]["y"][:, None], "1-D"),
    "a row short": ("y", GRAPHS[0]["y"][1:], "nodes"),
    "None": ("y", None, "not a tensor"),
    "a fraction": ("y", [0.5] * len(GRAPHS[0]["y"]), "int64"),
    "missing": ("y", ..., "is missing"),
    "extra": ("more", 1, "missing from sample"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("position", [0, 5])
def test_a_bad_sample_is_named_or_skipped_and_counted(fault, position):
    field, value, problem = FAULTS[fault]
    bad = {key: item for key, item in (GRAPHS[0] | {field: value}).items() if item is not ...}
    path = saved(samples := [*GRAPHS[:position], bad, *GRAPHS[position:]])
    assert_says(refusal(path), f"{path}, sample {position}, field {field}: ", problem, "--skip-bad")
    with pytest.warns(UserWarning, match="skipped 1 bad"):
        batch = whole(path, skip_bad=True)
    assert batch["sample_index"].tolist() == [at for at in range(9) if at != position]
    assert_right(batch, samples)


@pytest.mark.parametrize("key", ["batch", "ptr", "sample_index", "sample_mask", "batch_size"])
def test_a_field_with_one_of_our_names_needs_a_new_one(key):
    path = saved(with_field(key, lambda _: 7))
    assert_says(refusal(path), path, f"field {key}", f"--rename {key}=")
    assert_same(whole(path, rename=f"{key}=mine")["mine"], tensor([7] * 8))


@pytest.mark.parametrize(
    ("value", "rule", "problem"),
    [
        (np.array(["2020-01-01"], "datetime64[ns]"), "", "datetime64"),
        (np.timedelta64(3, "ns"), "a=list", "timedelta64"),
        (np.ones(2, np.longdouble), "", "longdouble"),
        (2**63, "", "int64"),
        (2**70, "", "64 bits"),
        (1e300, "", "float32"),
        ({1, 2}, "", "set"),
        ("\ud800", "a=category", "valid strings"),
        (0.5, "a=category", "no category"),
        (torch.ones(2, dtype=torch.uint8), "a=pad:-100", "cannot hold -100"),
        (torch.ones(2, dtype=torch.bfloat16), "a=pad:1e300", "cannot hold 1e+300"),
    ],
    ids=ascii,
)
def test_a_value_that_a_batch_cannot_hold_is_named(value, rule, problem):
    message = refusal(live([{"a": value}]), rule=rule)
    assert_says(message, "field a", problem)
    assert message.encode()


def test_a_key_that_is_not_unicode_is_named():
    assert_says(refusal(json_lines([{"a\ud800": 1}] * 2)).encode().decode(), "not valid Unicode")


def atoms_beside(**fields):
    return [{"atoms": graph["x"], "edge_index": graph["edge_index"], **fields} for graph in GRAPHS]


@pytest.mark.parametrize("guess", ["x", "z", "features"])
def test_edges_that_fit_another_field_stop_the_load_and_their_rule_sets_the_batch_vector(guess):
    path = saved(atoms_beside(**{guess: torch.ones(50)}))
    assert_says(refusal(path), "field edge_index", "--rule edge_index=index:atoms", f"index:{guess}")
    batch, expected = whole(path, rule="edge_index=index:atoms"), whole(saved(GRAPHS))
    assert_holds(batch, **{key: expected[key] for key in ("edge_index", "batch", "ptr")})
    assert (f"{guess}_batch" in batch) == (guess == "x")
    assert_holds(whole(path, rule=f"edge_index=index:{guess}"), ptr=torch.arange(9) * 50)


@pytest.mark.parametrize("rule", ["edge_index=index:x,root=index:x", "edge_index=index:y,root=index:y", "root=index:x"])
def test_two_fields_with_the_same_nodes_count_them_once(rule):
    samples = [graph | {"num_nodes": len(graph["x"]), "root": tensor([0])} for graph in GRAPHS]
    (store,) = load(saved(samples), rule=rule)
    assert store.total(store.node_counts).tolist() == [len(graph["x"]) for graph in GRAPHS]


def test_a_table_of_neighbours_is_joined_along_its_nodes_also_when_all_graphs_have_one_size():
    table = torch.arange(30).view(6, 5) % 6
    batch = whole(saved([{"pos": torch.ones(6, 3), "knn_index": table}] * 2), rule="knn_index=index")
    assert_same(batch["knn_index"], torch.cat([table, table + 6]))


def test_a_short_field_is_blamed_also_when_all_graphs_have_one_size():
    graph = {"x": torch.ones(4, 1), "edge_index": tensor([[0], [3]]), "y": torch.ones(4)}
    assert_says(refusal(saved([graph, graph, graph | {"y": torch.ones(3)}])), "sample 2, field y", "4 nodes")


def test_a_short_list_of_categories_is_blamed():
    samples = with_field("atom", lambda graph: ["C"] * len(graph["x"]))
    samples[5]["atom"].pop()
    assert_says(refusal(saved(samples), rule="atom=category"), "sample 5, field atom", "nodes")


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_adjacency_that_misses_isolated_nodes_is_blamed():
    pairs = (tensor([[0, 2], [2, 0]]), tensor([[0, 1], [1, 0]]))
    samples = [{"x": torch.ones(3, 1), "adj": torch.sparse_coo_tensor(each, torch.ones(2))} for each in pairs]
    assert_says(refusal(saved(samples)), "sample 1, field adj", "[2, 2]", "3 nodes")
    assert whole(saved(samples), rule="adj=index")["adj"].shape == (5, 5)


def test_the_labels_of_a_named_tuple_are_not_padded_with_0():
    assert "--rule 1=pad:-100" in refusal(live([Example([1] * n, [1] * n) for n in (1, 2)]))


def test_two_fields_cannot_have_one_dotted_name():
    assert "field a.b: two fields" in refusal(saved([{"a.b": 1, "a": {"b": [1] * n}} for n in (1, 2)]))


def test_a_file_may_hold_one_split_under_its_name():
    assert_right(whole(saved({"train": GRAPHS})), GRAPHS)
