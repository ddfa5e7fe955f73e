"""A PyG graph is batched as PyG batches it, or else a warning or a question names the field and a --rule."""

import re
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, HeteroData, TemporalData

from graphfeed import Budget, GraphFeedError
from graphfeed_common import pyg_names
from support.effort import tries
from support.graphs import assert_same
from support.loads import GAINED, assert_holds, assert_says, batches, live, refusal, saved, whole
from support.told import batch_and_warnings
from support.versions import has, needs

pytestmark = pytest.mark.filterwarnings("ignore:Unable to accurately infer", "ignore:Sparse")
NAMES = [
    *("edges", "edge_list", "face", "faces", "senders", "src", "ring_indices", "ring_index", "index", "Edge_Index"),
    *("edge_label_index", "x_batch", "batch_id", "node_attr", "feat", "z", "pos", "cells", "adj", "nbr_idx", "weight"),
]
SIZES = ["nodes", "edges", "any", 1, 2, 3]
EDGE = ("a", "to", "b")
IS_OLD_PYG = not has("torch-geometric", "2.6")  # see docs/reference/versions.md
FIELDS = st.dictionaries(
    st.sampled_from(NAMES),
    st.tuples(
        st.sampled_from(["tensor"] * 6 + ["numpy", "list", "in a dict", "in a list", "sparse"]),
        st.sampled_from([torch.int64, torch.int64, torch.int64, torch.int32, torch.float32, torch.bool]),
        st.lists(st.sampled_from(SIZES), max_size=3),
        st.sampled_from(["nodes", "nodes", 2, 50]),
    ),
    min_size=1,
    max_size=2,
)
if IS_OLD_PYG:  # it takes whatever has batch in its name for an array, and fails on a list
    FIELDS = FIELDS.filter(lambda fields: not any("batch" in name and fields[name][0] == "list" for name in fields))


def pairs(sources, targets, count):
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])


def value_of(kind, nodes, edges):
    holder, dtype, shape, bound = kind
    sizes = {"nodes": nodes, "edges": edges, "any": int(torch.randint(1, 6, ()))}
    tensor = torch.randint(sizes.get(bound, bound), [sizes.get(size, size) for size in shape]).to(dtype)
    if holder == "sparse":
        return torch.eye(nodes).to_sparse()
    holders = {
        "numpy": tensor.numpy(),
        "list": tensor.tolist(),
        "in a dict": {"inner_index": tensor},
        "in a list": [tensor],
    }
    return holders.get(holder, tensor)


class Stacking(Data):
    def __cat_dim__(self, key, value, *args, **kwargs):
        return None if key == "weight" else -1 if key == "cells" else super().__cat_dim__(key, value, *args, **kwargs)

    def __inc__(self, key, value, *args, **kwargs):
        return {"src": self.num_edges, "nbr_idx": 50}.get(key) or super().__inc__(key, value, *args, **kwargs)


def graph_of(place, fields, nodes, edges):
    extra = {name: value_of(kind, nodes, edges) for name, kind in fields.items()}
    if place in (Data, Stacking):
        return place(x=torch.rand(nodes, 2), edge_index=pairs(nodes, nodes, edges), **extra)
    graph = HeteroData({"a": {"x": torch.rand(nodes, 2)}, "b": {"x": torch.rand(nodes + 1, 2)}})
    graph[EDGE].edge_index = pairs(nodes, nodes + 1, edges)
    (graph[place] if place else graph._global_store).update(extra)
    return graph


def flat(batch):
    def leaves(name, value):
        if isinstance(value, dict) or (isinstance(value, list) and torch.is_tensor(value[0])):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from leaves(f"{name}.{key}", inner)
        else:
            yield name, value

    prefixes = {None: "", "a": "a.", "b": "b.", EDGE: "a__to__b."}
    stores = [(prefixes[store._key], store) for store in batch.stores]
    return dict(
        pair
        for prefix, store in stores
        for key in store
        if key not in GAINED
        for pair in leaves(prefix + key, store[key])
    )


def is_same(ours, theirs):
    if not torch.is_tensor(ours) or not torch.is_tensor(theirs):
        return not torch.is_tensor(ours) and not torch.is_tensor(theirs) and len(ours) == len(theirs)
    # PyG's offsets turn int32 into int64 here and there.
    return ours.shape == theirs.shape and torch.equal(ours.to_dense().double(), theirs.to_dense().double())


OUTCOMES = []
HETERO_PLACES = [Data] * 3 if IS_OLD_PYG else ["a", EDGE, None]  # the subclass keeps its share


@settings(max_examples=tries(400))
@given(st.sampled_from([Data, Data, Data, Stacking, *HETERO_PLACES]), FIELDS, st.integers(0, 99))
def check_generated_graphs(place, fields, seed):
    torch.manual_seed(seed)
    graphs = [graph_of(place, fields, nodes, edges) for nodes, edges in [(4, 7), (6, 5), (5, 9), (7, 4)]]
    try:
        theirs = flat(Batch.from_data_list(graphs))
    except (
        RuntimeError,
        IndexError,
        ValueError,
        NotImplementedError,
        AssertionError,
        TypeError,
    ):
        return  # PyG cannot batch them
    try:
        batch, said = batch_and_warnings(saved(graphs) if place is not Stacking and seed % 2 else live(graphs))
    except GraphFeedError as error:
        assert re.search(r"field (\S+: .*\n.*--(rule|dtype)|face: refers to node)", str(error), re.DOTALL), error
        OUTCOMES.append("asked")
        return
    ours = flat(batch)
    differing = [name for name in theirs if name not in ours or not is_same(ours[name], theirs[name])]
    for name in differing:
        assert any(name in each and "--rule" in each for each in said) or (said and name.endswith(("batch", "ptr"))), (
            name
        )
    OUTCOMES.append("told" if differing else "same")


def test_generated_graphs_are_batched_as_pyg_does_or_the_trainer_is_told():
    check_generated_graphs()
    assert OUTCOMES.count("same") > len(OUTCOMES) / 2 > tries(100) and OUTCOMES.count("asked") < len(OUTCOMES) / 4


@needs("torch-geometric", "2.6")
@pytest.mark.parametrize("name", NAMES)
def test_our_account_of_pygs_names_is_right(name):
    value, graph = torch.tensor([[0, 1], [8, 0]]), graph_of("a", {}, 3, 2)
    places = {"data": (Data(num_nodes=3), None), "nodes": (graph, graph["a"]), "edges": (graph, graph[EDGE])}
    for place, (data, store) in places.items():
        assert pyg_names.is_index(name, place) == (data.__cat_dim__(name, value, store) == -1)
        assert pyg_names.is_diagonal(name) == (data.__cat_dim__(name, value.to_sparse(), store) == (0, 1))
        first = torch.as_tensor(data.__inc__(name, value, store)).flatten()[0]
        assert {"nodes": 3, "largest": 9, "": 0}[pyg_names.offset_by(name, place, is_tensor=True)] == first


def rings(**makers):
    def ring(nodes):
        edges = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
        edges = torch.cat([edges, edges.flip(0)], 1)
        return {"x": torch.rand(nodes, 2), "edge_index": edges} | {
            key: make(nodes, edges) for key, make in makers.items()
        }

    return [ring(nodes) for nodes in (4, 7, 5)]


def assert_as_pyg(batch, graphs):
    theirs = Batch.from_data_list(graphs)
    assert_holds(batch, **theirs.to_dict())


@pytest.mark.parametrize(
    "makers",
    [
        {"ring_index": lambda nodes, edges: edges[0, 1:]},
        {"angle_index": lambda nodes, edges: edges.expand(3, 2, -1).clone()},
        {"hops_index": lambda nodes, edges: [edges, edges[:, :2]]},
        {"parts": lambda nodes, edges: {"edge_index": edges[:, 1:]}},
        {"motif_batch": lambda nodes, edges: torch.arange(nodes) // 2},
        {"type_indices": lambda nodes, edges: torch.full((nodes, 2), 9)},
        {"y": lambda nodes, edges: torch.tensor([2.5 if nodes == 7 else 1])},
    ],
    ids=lambda makers: next(iter(makers)),
)
def test_what_pyg_does_needs_no_question_or_warning(makers):
    graphs = [Data(**graph) for graph in rings(**makers)]
    batch, said = batch_and_warnings(saved(graphs))
    assert_as_pyg(batch, graphs)
    assert said == []


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("edges", lambda nodes, edges: edges.T),
        ("pair_indices", lambda nodes, edges: edges.T[1:]),
        ("senders", lambda nodes, edges: edges[0]),
        ("extras", lambda nodes, edges: [1.5, 2.5]),
        ("weights", lambda nodes, edges: np.ones(nodes)),
    ],
)
def test_each_rule_in_a_warning_gives_its_reading_and_ends_the_warning(name, make):
    graphs = [Data(**graph) for graph in rings(**{name: make})]
    released, (warning,) = batch_and_warnings(source := saved(graphs))
    assert "PyG would" in warning and "as PyG does" not in warning
    (kept, said), (theirs, also_said) = (
        batch_and_warnings(source, rule=rule) for rule in re.findall(r"--rule (\S+=\w+)", warning)
    )
    assert said == also_said == []
    assert_same(kept[name], released[name])
    assert [np.array(each).tolist() for each in theirs[name]] == [
        np.array(each).tolist() for each in Batch.from_data_list(graphs)[name]
    ]


def test_a_scalar_that_could_be_a_node_is_offset_with_a_warning_and_one_that_cannot_is_kept_with_one():
    graphs = [Data(**graph) for graph in rings(root_index=lambda n, _: torch.tensor(n - 1), file_index=lambda n, _: 50)]
    batch, said = batch_and_warnings(live(graphs))
    assert_holds(batch, root_index=Batch.from_data_list(graphs).root_index, file_index=torch.tensor([50] * 3))
    assert_says("\n".join(said), "--rule root_index=index", "--rule root_index=stack", "--rule file_index=stack")
    batch, said = batch_and_warnings(live(graphs), rule="root_index=stack,file_index=stack")
    assert (batch.root_index.tolist(), said) == ([3, 6, 4], [])


def test_nodes_are_counted_as_pyg_does_where_our_names_find_none():
    named = [Data(node_attr=graph["x"]) for graph in rings()]
    assert_as_pyg(whole(saved(named)), named)
    bare = [Data(edge_index=graph["edge_index"]) for graph in rings()]
    batch, (warning,) = batch_and_warnings(saved(bare))
    assert_as_pyg(batch, bare)
    assert_says(warning, "isolated nodes", "--rule edge_index=index:NODES")


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("kind", [dict, Data])
def test_a_sparse_edge_index_lies_on_the_diagonal(layout, kind):
    dense = [torch.rand(nodes, nodes).round() for nodes in (2, 4, 3)]
    graphs = [kind(x=torch.rand(len(each), 1), edge_index=each.to_sparse(layout=layout)) for each in dense]
    assert_same(whole(saved(graphs))["edge_index"].to_dense(), torch.block_diag(*dense))


class Directed(Data):
    def __inc__(self, key, value, *args, **kwargs):
        steps = {"reverse": self.num_edges, "line_index": self.num_edges, "cluster": 100, "center": self.num_nodes}
        return steps.get(key) or super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        return {"pair_index": 0, "signals": 1}.get(key, super().__cat_dim__(key, value, *args, **kwargs))


DIRECTED = rings(
    reverse=lambda nodes, edges: torch.arange(2 * nodes).roll(nodes),
    line_index=lambda nodes, edges: pairs(2 * nodes, 2 * nodes, 3 * nodes),
    pair_index=lambda nodes, edges: edges.T.clone(),
    signals=lambda nodes, edges: torch.rand(2, nodes, 3),
    cluster=lambda nodes, edges: torch.arange(nodes) * 30,
    center=lambda nodes, edges: nodes // 2,
)
CLASSES = {
    "subclass": [Directed(**graph) for graph in DIRECTED],
    "temporal": [
        TemporalData(src=g["edge_index"][0], dst=g["edge_index"][1], t=g["edge_index"][0] * 9) for g in rings()
    ],
}
if has("torch-geometric", "2.5"):
    from torch_geometric.data.hypergraph_data import HyperGraphData

    CLASSES["hypergraph"] = [
        HyperGraphData(x=torch.rand(n, 2), edge_index=torch.stack([torch.arange(n), torch.arange(n) // 3]))
        for n in (4, 7, 5)
    ]


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("make", [saved, live])
def test_a_class_is_batched_as_its_own_methods_say(kind, make):
    graphs = CLASSES[kind]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        served = batches(make(graphs), 2, {"shuffle": True}, trust=True)
    for batch in served:
        chosen = [graphs[at] for at in batch.sample_index]
        assert_as_pyg(batch, chosen)
        for ours, saved_graph in zip(batch.to_data_list(), chosen):
            assert all(
                ours[key].flatten().tolist() == torch.as_tensor(value).flatten().tolist()
                for key, value in saved_graph._store.items()
            )


def hetero(with_rings):
    graph = HeteroData({"atom": {"x": torch.rand(3, 2)}})
    if with_rings:
        graph["ring"].x, graph["site"].num_nodes = torch.rand(2, 4), 5
        graph["atom", "in", "ring"].edge_index = torch.tensor([[0, 2, 1], [1, 1, 0]])
        graph["atom", "in", "ring"].edge_attr = torch.rand(3, 1)
    return graph


@pytest.mark.parametrize("pattern", ["0101", "1000", "1110"])
def test_a_type_that_a_graph_lacks_is_empty_there(pattern):
    graphs = [hetero(digit == "1") for digit in pattern]
    spelled_out = [graph.clone() for graph in graphs]
    for graph in spelled_out:
        if "ring" not in graph.node_types:
            graph["ring"].x, graph["site"].num_nodes = torch.empty(0, 4), 0
            graph["atom", "in", "ring"].update({"edge_index": torch.empty(2, 0).long(), "edge_attr": torch.empty(0, 1)})
    for size in (1, 4, Budget(nodes=30, static=True)):
        client = {"format": "dict"}
        assert_same(batches(saved(graphs), size, client), batches(saved(spelled_out), size, client))
    ours, theirs = whole(saved(graphs)), Batch.from_data_list(spelled_out)
    assert_same(ours.edge_index_dict, theirs.edge_index_dict)


def test_what_has_no_rows_cannot_be_empty_in_a_type_that_a_graph_lacks():
    graphs = [hetero(True), hetero(False), hetero(True)]
    graphs[0]["ring"].size_class = graphs[2]["ring"].size_class = 6
    assert_says(refusal(saved(graphs)), "sample 1, field ring.size_class", "--fill ring.size_class=0")
    assert whole(saved(graphs), fill="ring.size_class=0")["ring"].size_class.tolist() == [6, 0, 6]


def test_a_subclass_with_edges_in_rows_has_them_turned_like_any_graph():
    graphs = rings(weight=lambda nodes, edges: torch.ones(2))
    batch, (warning,) = batch_and_warnings(live([Stacking(**g | {"edge_index": g["edge_index"].T}) for g in graphs]))
    assert_as_pyg(batch, [Stacking(**graph) for graph in graphs])
    assert "[E, 2]" in warning


def test_one_number_with_node_in_its_name_is_no_count_of_nodes():
    graphs = [Data(edge_index=graph["edge_index"], root_node=torch.tensor([9])) for graph in rings()]
    batch, said = batch_and_warnings(saved(graphs))
    assert batch.ptr.tolist() == [0, 4, 11, 16] and "root_node" in "".join(said)


def test_ragged_numpy_arrays_stay_a_list_as_in_pyg():
    graphs = [Data(**graph) for graph in rings(distances=lambda nodes, edges: np.eye(nodes))]
    distances = whole(saved(graphs)).distances
    assert [each.tolist() for each in distances] == [each.distances.tolist() for each in graphs]
    assert all(map(torch.is_tensor, distances))  # where PyG leaves numpy's arrays
