import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.data.separate import separate

from graphfeed_protos.errors import LoadError
from graphfeed_server.readers.layouts import add_container
from graphfeed_server.readers.samples import Graph, HeteroGraph, LateTensor, SparseTensor
from support.collect import Collector, exactly

X = np.arange(6, dtype=np.float32).reshape(3, 2)
Y = np.arange(3)
EDGES = np.array([[0, 1, 2], [1, 2, 0]])
A, B = {"x": X}, {"x": X + 1}


def samples_of(container):
    sink = Collector()
    add_container(container, sink)
    return sink.samples


def ours(value):
    """A PyG object as the readers hand it on."""
    if isinstance(value, HeteroData):
        stores = ours(value.to_dict())
        return HeteroGraph(stores.pop("_global_store") | {key: Graph(store) for key, store in stores.items()})
    if isinstance(value, Data):
        return Graph(ours(value.to_dict()))
    if isinstance(value, dict):
        return {key: ours(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(ours, value))
    return value.numpy() if isinstance(value, torch.Tensor) else value


def plain_graph(n):
    return Data(
        x=torch.rand(n, 3),
        edge_index=torch.randint(9, (2, 2 * n)),
        face=torch.randint(9, (3, n)),
        y=torch.tensor(n),
        weight=n / 3,
        smiles="C" * n,
        names=["a"] * (n + 1),
        nested={"hop_index": torch.randint(9, (2, n)), "name": str(n)},
        levels=[torch.rand(n), torch.rand(2 * n, 2)],
        num_nodes=n,
    )


def hetero_graph(n):
    graph = HeteroData(y=torch.tensor([n]), title=str(n), notes={"a": torch.rand(n)})
    graph["drug"].x = torch.rand(n, 2)
    graph["drug"].row_index = torch.randint(9, (n, 2))
    graph["gene"].kind = torch.arange(n + 1)
    graph["gene"].num_nodes = n + 1
    graph["drug", "binds", "gene"].edge_index = torch.randint(9, (2, n))
    return graph


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ([A, None, B], [A, None, B]),
        ((A, B), [A, B]),
        (({"edge_index": EDGES},) * 2, [{"edge_index": EDGES}] * 2),
        ((Graph(A), Graph(B)), [Graph(A), Graph(B)]),
        (((X, 1), (X, 2)), [(X, 1), (X, 2)]),
        (np.array([A, B]), [A, B]),
        (X, list(X)),
        (Graph(A), [Graph(A)]),
        ({"b": B, "a": A}, [B, A]),
        ({7: X, 3: X + 1}, [X, X + 1]),
        ({"P1": X, "P2": X[:2]}, [X, X[:2]]),
        ({"P1": (A, 1), "P2": (B, 0)}, [(A, 1), (B, 0)]),
        ({f"g{n}": np.ones((2, n)) for n in range(40)}, [np.ones((2, n)) for n in range(40)]),
        ({"graphs": [A, B]}, [A, B]),
        ({"x": X, "s": np.array(list("abc"))}, [{"x": x, "s": s} for x, s in zip(X, "abc")]),
        ({"question": ["a"], "answer": ["b"]}, [{"question": "a", "answer": "b"}]),
        (
            {"x": X, "train_mask": Y, "test_mask": Y},
            [{"x": X[y], "train_mask": y, "test_mask": y} for y in Y],
        ),
        ({"edge_index": [EDGES], "y": [1]}, [{"edge_index": EDGES, "y": 1}]),
        ((X, Y), list(zip(X, Y))),
        (([A, B], [0, 1]), [(A, 0), (B, 1)]),
        ((X,) * 20, [X] * 20),
    ],
)
def test_layouts(container, expected):
    assert exactly(samples_of(container)) == exactly(expected)


def test_stored_tensors_are_loaded_only_to_be_cut():
    class Storages:
        loads = 0

        def array(self, _tensor):
            self.loads += 1
            return X

    storages = Storages()
    tensor = LateTensor(storages, "float32", (3, 2))
    shorter = tensor._replace(shape=(2, 2))
    for container in ([tensor, shorter], {"P1": tensor, "P2": shorter}, {1: tensor, 2: shorter}):
        assert samples_of(container) == [tensor, shorter]
    assert storages.loads == 0
    assert exactly(samples_of(tensor)) == exactly(list(X))
    assert exactly(samples_of((tensor, Y))) == exactly(list(zip(X, Y)))


@pytest.mark.parametrize(
    ("container", "cause"),
    [
        ({"train": [A], "val": [B]}, "splits"),
        ({"train": A, "test": B}, "splits"),
        ({"Training set": X, "validation-set": X}, "splits"),
        ({"dev": X}, "splits"),
        ({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y}, "splits"),
        (([A], [B]), "2 lists of samples"),
        ([[Graph(A)] * 50] * 2, "2 long lists"),
        ({"x": X[:2], "edge_index": EDGES}, "one graph"),
        ({"x": X.tolist(), "edges": EDGES.T.tolist()}, "one graph"),
        ({"nodes": X, "senders": Y, "receivers": Y}, "one graph"),
        ({"conv.weight": X, "conv.bias": Y}, "checkpoint"),
        ({"epoch": 3, "model_state_dict": A}, "checkpoint"),
        ({"P1": X, "P2": X}, "a sample or a column"),
        ({"aspirin": X, "caffeine": X}, "a sample or a column"),
        ({f"P{n}": X for n in range(99)}, "a sample or a column"),
        ({"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}, "pandas"),
        ({"x": X, "y": X[:2]}, "x: 3 rows, y: 2 rows"),
        ({"version": 1, "data": [A, B]}, "version: no rows"),
        ((X, Y[:2]), "different lengths"),
        ("text", "a single str"),
        (np.array(1.0), "a single number"),
    ],
)
def test_a_doubtful_layout_stops_with_a_remedy(container, cause):
    with pytest.raises(LoadError, match=rf"{cause}.*\n.*FILE\.py:NAME"):
        samples_of(container)


@pytest.mark.parametrize("sizes", [[3, 0, 1, 2], [2]])
@pytest.mark.parametrize(("make", "kind"), [(plain_graph, Graph), (hetero_graph, HeteroGraph)])
def test_collated_graphs_equal_those_of_pyg(make, kind, sizes):
    data, slices = InMemoryDataset.collate([make(n) for n in sizes])
    graphs = [data]
    if slices:
        graphs = [separate(type(data), data, row, slices, decrement=False) for row in range(len(sizes))]
    expected = exactly(ours(graphs))
    slices, as_dict, counts = ours(slices), ours(data.to_dict()), {"num_node_labels": 0}
    assert exactly(samples_of((ours(data), slices))) == expected
    assert exactly(samples_of((ours(data), slices, counts))) == expected
    assert exactly(samples_of((as_dict, slices, kind))) == expected
    assert exactly(samples_of((as_dict, slices, counts, kind))) == expected


def test_a_node_type_may_have_only_a_count():
    data = HeteroGraph(gene=Graph(num_nodes=5, _num_nodes=[2, 3]), y=Y[:2])
    assert [sample["gene"] for sample in samples_of((data, {"y": Y}))] == [{"num_nodes": 2}, {"num_nodes": 3}]


def test_a_subclass_and_sparse_attributes_are_kept():
    class Pair(Graph):
        pass

    matrices = [SparseTensor("coo", EDGES, Y, (n, n)) for n in (3, 4)]
    samples = samples_of(({"adj": matrices}, {"adj": np.arange(3)}, Pair))
    assert [type(sample) for sample in samples] == [Pair, Pair]
    assert [sample["adj"].shape for sample in samples] == [(3, 3), (4, 4)]


@pytest.mark.parametrize(
    ("data", "slices", "message"),
    [
        ({"x": X}, {"x": [0, 2, 1, 3]}, "field x: its slices do not rise"),
        ({"x": X}, {"x": [1, 3]}, "field x: its slices do not rise"),
        ({"x": X}, {"x": [0, 1, 4]}, "field x: its slices end at 4"),
        ({"x": X}, {"x": [0, 1, 2]}, "field x: .* own __cat_dim__"),
        ({"x": X}, {"x": [0.0, 3.0]}, "field x: its slices do not match"),
        ({"x": X, "y": Y}, {"x": [0, 3], "y": [0, 1, 3]}, "field y: it is cut into 2 graphs, but x into 1"),
        ({"x": X, "_num_nodes": [1, 2]}, {"x": [0, 3]}, "field _num_nodes: it is cut into 2 graphs"),
        ({"name": ["a", "b", "c"]}, {"name": [0, 1, 2]}, "field name: its slices do not match"),
        ({"x": X}, {}, "name none of the attributes"),
    ],
)
def test_wrong_slices_are_refused(data, slices, message):
    with pytest.raises(LoadError, match=message):
        samples_of((Graph(data), {key: np.array(bounds) for key, bounds in slices.items()}))
