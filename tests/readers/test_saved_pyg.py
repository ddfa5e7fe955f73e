"""What PyG leaves in its files beside the graphs: caches, index classes, and batches that are already joined."""

import pickle
from collections import defaultdict

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

from graphfeed_server.readers.pt import read_pickles
from graphfeed_server.readers.samples import Graph, SparseTensor
from support.collect import collect, exactly
from support.loads import assert_says, live, refusal, saved, whole, written
from support.servers import load

SIZES = (5, 8, 6)


def ring(nodes):
    return torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])


def plain(nodes):
    return Data(
        x=torch.rand(nodes, 3),
        pos=torch.rand(nodes, 3),
        edge_index=ring(nodes),
        edge_attr=torch.rand(nodes, 2),
        y=torch.tensor([nodes]),
    )


def rich(nodes):
    return Data(
        edge_index=EdgeIndex(ring(nodes), sparse_size=(nodes, nodes), sort_order="row").fill_cache_(),
        face=torch.randint(nodes, (3, 2), dtype=torch.int32),
        root_index=torch.tensor([[1], [2]]),
        kinds=torch.arange(nodes) % 3,
        name=f"ring {nodes}",
        nested={"hop_index": ring(nodes)[:, :2]},
        levels=[torch.rand(nodes), torch.rand(2)],
        num_nodes=nodes,
    )


def hetero(nodes):
    graph = HeteroData(y=torch.tensor([nodes]))
    graph["atom"].x, graph["site"].num_nodes = torch.rand(nodes, 3), 2
    graph["atom", "bond", "atom"].edge_index = ring(nodes)
    graph["atom", "bond", "atom"].edge_attr = torch.rand(nodes, 2)
    graph["atom", "in", "site"].edge_index = torch.stack([torch.arange(nodes), torch.arange(nodes) % 2])
    return graph


def values(item):
    """Of PyG's graphs and of ours alike."""
    if isinstance(item, HeteroData):
        return values(item._global_store.to_dict()) | {
            key: values(s.to_dict()) for key, s in item.node_items() + item.edge_items()
        }
    if isinstance(item, Data | dict):
        return {key: values(inner) for key, inner in (item.to_dict() if isinstance(item, Data) else item).items()}
    if isinstance(item, list):
        return list(map(values, item))
    if isinstance(item, SparseTensor):
        indices, entries = (torch.tensor(loaded(part)) for part in (item.indices, item.values))
        item = torch.sparse_coo_tensor(indices, entries, item.shape, check_invariants=True)
    if isinstance(item, torch.Tensor):
        return exactly(item.as_tensor() if isinstance(item, EdgeIndex | Index) else item.to_dense())
    return exactly(loaded(item))


def loaded(item):
    return item.source.array(item) if hasattr(item, "source") else item


def read(content):
    return collect(read_pickles, written(pickle.dumps(content), "data.pkl"))


def cached(graph):
    graph.node_attrs(), graph.edge_attrs(), graph.validate()
    return graph


def in_graph_store(graph):
    graph.put_edge_index(tuple(graph.edge_index), layout="coo", size=(graph.num_nodes,) * 2)
    return graph


def with_index_classes(graph):
    graph.edge_index = EdgeIndex(graph.edge_index).sort_by("col")[0].fill_cache_()
    graph.cluster = Index(torch.arange(graph.num_nodes) // 2, is_sorted=True).fill_cache_()
    return graph


FOR_BOTH = [
    T.ToUndirected(),
    T.AddSelfLoops(),
    T.AddRemainingSelfLoops(),
    T.RemoveSelfLoops(),
    T.RemoveDuplicatedEdges(),
    T.RemoveIsolatedNodes(),
    T.NormalizeFeatures(),
    T.ToDevice("cpu"),
    T.ToSparseTensor(),
    T.Constant(),
    T.Pad(9, 20),
]
FOR_PLAIN = [
    T.VirtualNode(),
    T.TwoHop(),
    T.Distance(),
    T.Cartesian(),
    T.Center(),
    T.LineGraph(),
    T.OneHotDegree(3),
    T.LocalDegreeProfile(),
    T.AddRandomWalkPE(2),
    T.GCNNorm(),
    T.RandomNodeSplit(num_val=1, num_test=1),
    T.SIGN(1),
    lambda graph: T.RandomLinkSplit(0.2, 0.2)(graph)[0],
    lambda graph: graph.subgraph(torch.arange(3)),
    lambda graph: graph.sort(),
    lambda graph: Batch.from_data_list([with_index_classes(graph)] * 2)[1],
    cached,
    in_graph_store,
    with_index_classes,
]
FOR_HETERO = [lambda graph: graph.to_homogeneous(), lambda graph: graph.subgraph({"atom": torch.arange(3)})]


@pytest.mark.parametrize(("make", "transforms"), [(plain, FOR_BOTH + FOR_PLAIN), (hetero, FOR_BOTH + FOR_HETERO)])
def test_transformed_graphs_need_no_trust(make, transforms, tmp_path):
    for transform in transforms:
        graphs = [transform(make(nodes)) for nodes in SIZES]
        assert values(read(graphs)) == values(graphs), transform
        InMemoryDataset.save(graphs, str(path := tmp_path / "data.pt"))
        (dataset := InMemoryDataset()).load(str(path))
        dataset.slices = defaultdict(dict, dataset.slices)  # PyG cannot separate a node type that has only a count
        assert values(collect(read_pickles, path)) == values(list(dataset)), transform


@pytest.mark.parametrize("old_format", [False, True])
def test_index_classes_in_torch_files(old_format):
    graphs = [with_index_classes(T.ToUndirected()(plain(nodes))) for nodes in SIZES]
    batch = whole(saved(graphs, _use_new_zipfile_serialization=not old_format))
    assert batch.edge_index.tolist() == Batch.from_data_list(graphs).edge_index.tolist()


def sparse(nodes):
    return Data(x=torch.rand(nodes, 2).to_sparse(), adj=torch.rand(nodes, nodes).round().to_sparse())


@pytest.mark.parametrize("make", [plain, rich, hetero, sparse])
def test_a_saved_batch_gives_back_its_graphs(make):
    graphs = [make(nodes) for nodes in SIZES]
    samples = read(Batch.from_data_list(graphs, follow_batch=["pos"]))
    assert all(isinstance(sample, Graph) for sample in samples)
    assert values(samples) == values(graphs)


class Rooted(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return self.num_nodes if key == "root" else super().__inc__(key, value, *args, **kwargs)


@pytest.mark.parametrize("make", [plain, hetero])
@pytest.mark.parametrize("source", [saved, live])
def test_batches_alone_or_in_a_list_are_the_dataset_of_their_graphs(make, source):
    graphs = [make(nodes) for nodes in SIZES * 4]
    expected = load(saved(graphs))[0].fingerprint
    for content in (
        Batch.from_data_list(graphs),
        [Batch.from_data_list(graphs[:5]), Batch.from_data_list(graphs[5:])],
        [Batch.from_data_list([graph]) for graph in graphs],
    ):
        assert load(source(content))[0].fingerprint == expected


def test_a_batch_of_a_subclass_is_split_under_trust():
    batch = Batch.from_data_list([Rooted(x=torch.rand(nodes, 2), root=torch.tensor([1])) for nodes in SIZES])
    path = saved(batch)
    assert "--trust" in refusal(path)
    assert whole(live(batch), {"shuffle": False}).root.tolist() == [1, 6, 14]


@pytest.mark.parametrize("source", [saved, live])
def test_a_batch_stays_one_sample_where_the_options_made_it_one(source):
    pairs = source([Batch.from_data_list([plain(2), plain(nodes)]) for nodes in SIZES])
    with pytest.warns(UserWarning, match="to_data_list"):
        assert whole(pairs, drop="batch,ptr").ptr.tolist() == [0, 7, 17, 25]
    function = written("def count(batch):\n    return batch.num_graphs\n", "count.py")
    with pytest.warns(UserWarning, match="to_data_list"):
        assert whole(pairs, trust=True, preprocess=f"{function}:count").tolist() == [2, 2, 2]


@pytest.mark.parametrize("source", [saved, live])
def test_what_changed_after_joining_is_never_lost_in_silence(source):
    batch = Batch.from_data_list([plain(nodes) for nodes in SIZES])
    batch.score = torch.rand(3)
    with pytest.warns(UserWarning, match="was given score"):
        assert "score" not in whole(source(batch))
    batch.edge_index = torch.cat([batch.edge_index, batch.edge_index.flip(0)], 1)
    assert_says(refusal(source(batch)), "field edge_index", "slices")
