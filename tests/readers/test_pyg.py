"""PyG's files give the batches that PyG gives, as real `Batch` objects."""

import copy
import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.nn import GCNConv, HeteroConv, SAGEConv, global_mean_pool

from graphfeed import GraphFeedError
from support.data import shared_file
from support.graphs import assert_same, random_graphs
from support.loads import GAINED, assert_holds, assert_says, batches, live, refusal, saved, whole, written
from support.servers import load

SIZES = [(3, 4, 5), (1, 2, 0), (5, 2, 2), (4, 4, 7)]
IDENTITY = "def same(sample):\n    return sample\n"


def edges(sources, targets, count):
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])


def plain_graphs():
    return [
        Data(
            x=torch.randn(nodes, 3),
            edge_index=edges(nodes, nodes, count),
            edge_attr=torch.randn(count, 2),
            face=torch.randint(nodes, (3, other)),
            y=torch.tensor([nodes]),
            weight=torch.tensor(0.5),
            name=f"graph {nodes}",
            extra={"charge": torch.randn(nodes)},
            layers=[torch.randn(nodes, 1), torch.randn(2)],
        )
        for nodes, other, count in SIZES
    ]


def counted_graphs():
    return [Data(edge_index=edges(nodes, nodes, count), num_nodes=nodes + 1, y=1.5) for nodes, _, count in SIZES]


def hetero_graphs():
    graphs = []
    for papers, authors, count in SIZES:
        graphs.append(graph := HeteroData())
        graph["paper"].x, graph["author"].x = torch.randn(papers, 3), torch.randn(authors, 3)
        graph["venue"].num_nodes = count + 1
        graph["author", "writes", "paper"].edge_index = edges(authors, papers, count)
        graph["author", "writes", "paper"].edge_attr = torch.randn(count)
        graph["paper", "cites", "paper"].edge_index = edges(papers, papers, 2)
        graph["paper", "in", "venue"].edge_index = edges(papers, count + 1, 3)
        graph.y, graph.name = torch.tensor([papers]), "a name"
    return graphs


def in_memory_file(graphs):
    InMemoryDataset.save(graphs, str(path := written(b"", "data.pt")))
    return path


WRITERS = {
    "list": saved,
    "old format": lambda graphs: saved(graphs, _use_new_zipfile_serialization=False),
    "pickle": lambda graphs: written(pickle.dumps(graphs), "data.pkl"),
    "ids": lambda graphs: saved({f"P{at}": graph for at, graph in enumerate(graphs)}),
    "data, slices": lambda graphs: saved(InMemoryDataset.collate(graphs)),
    "dict, slices, class": in_memory_file,
    "live": live,
}


def contents(data):
    return {store._key: {key: store[key] for key in store if key not in GAINED} for store in data.stores}


def assert_like_pyg(batch, graphs):
    theirs = Batch.from_data_list(graphs)
    assert isinstance(batch, Batch) and isinstance(batch, HeteroData) == isinstance(theirs, HeteroData)
    assert batch.num_graphs == len(batch) == len(graphs)
    assert_same(contents(batch), contents(theirs))
    # PyG cannot separate its own batch where a node type has only a count.
    separated = graphs if isinstance(theirs, HeteroData) else theirs.to_data_list()
    assert_same(list(map(contents, batch.to_data_list())), list(map(contents, separated)))


@pytest.mark.parametrize("make", [plain_graphs, counted_graphs, hetero_graphs])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_kind_of_file_gives_pygs_batches(make, writer):
    graphs = make()
    for batch in batches(WRITERS[writer](graphs), 3, {"shuffle": True}):
        assert_like_pyg(batch, [graphs[at] for at in batch.sample_index])
    assert_like_pyg(whole(WRITERS[writer](graphs[:1])), graphs[:1])


@pytest.mark.parametrize("make", [plain_graphs, counted_graphs, hetero_graphs])
def test_a_batch_can_be_indexed_moved_copied_and_pickled(make):
    graphs = make()
    batch = whole(saved(graphs), preprocess=f"{written(IDENTITY, 'same.py')}:same")
    for other in (batch.to("cpu"), batch.clone(), copy.copy(batch), pickle.loads(pickle.dumps(batch))):
        assert_like_pyg(other, graphs)
    assert_same(list(map(contents, batch[[3, 0]])), list(map(contents, batch.to_data_list()[::-3])))
    assert batch.validate() and batch.num_nodes == sum(graph.num_nodes for graph in graphs)
    assert batch.to("meta").y.is_meta


def test_layers_give_what_they_give_on_pygs_batch():
    convolution = GCNConv(3, 4)
    graphs = plain_graphs()
    pooled = [
        global_mean_pool(convolution(batch.x, batch.edge_index), batch.batch)
        for batch in (whole(saved(graphs)), Batch.from_data_list(graphs))
    ]
    assert_same(*pooled)
    layer = HeteroConv({("author", "writes", "paper"): SAGEConv(3, 4)})
    graphs = hetero_graphs()
    assert_same(*(layer(b.x_dict, b.edge_index_dict) for b in (whole(saved(graphs)), Batch.from_data_list(graphs))))


def test_format_converts_both_ways():
    dicts = random_graphs(5)
    graphs = [Data(**graph) for graph in dicts]
    assert_like_pyg(whole(saved(dicts), {"format": "pyg"}), graphs)
    assert_same(whole(saved(graphs), {"format": "dict"}), whole(saved(dicts)))


def test_slices_of_an_in_memory_dataset_and_the_dataset_itself():
    dataset = InMemoryDataset()
    dataset.load(str(in_memory_file(graphs := plain_graphs())))
    assert_like_pyg(whole(saved(list(dataset[[2, 0]]))), [graphs[2], graphs[0]])
    assert_like_pyg(whole(live(dataset)), graphs)
    assert_like_pyg(whole(saved(dataset), trust=True), graphs)


def test_a_short_list_is_not_taken_for_samples_unseen():
    graphs = plain_graphs()
    assert_like_pyg(whole(saved(list(InMemoryDataset.collate(graphs)))), graphs)
    assert "2 long lists of graphs" in refusal(saved([graphs * 10, graphs * 10]))


def test_an_edge_index_object_is_an_index():
    graphs = [Data(**graph) for graph in random_graphs(4)]
    wrapped = [Data(x=graph.x, edge_index=EdgeIndex(graph.edge_index), y=graph.y) for graph in graphs]
    assert_like_pyg(whole(saved(wrapped), trust=True), graphs)


def test_fields_with_other_rules_can_still_be_separated():
    graphs = [Data(x=torch.randn(n, 2), emb=torch.randn(4), index=torch.tensor(n), tag="ab"[n % 2]) for n in (2, 3)]
    batch = whole(saved(graphs), rule="emb=stack,tag=category")
    assert_holds(batch, emb=torch.stack([graph.emb for graph in graphs]), index=torch.tensor([2, 3]))
    assert_holds(pickle.loads(pickle.dumps(batch))[1], emb=graphs[1].emb, index=torch.tensor([3]))


def test_sparse_adjacency_lies_on_the_diagonal_and_is_never_split_wrongly():
    dense = [torch.randn(nodes, nodes).relu() for nodes in (2, 3)]
    path = saved([Data(x=torch.randn(len(adj), 1), adj=adj.to_sparse()) for adj in dense])
    assert_same((batch := whole(path)).adj.to_dense(), torch.block_diag(*dense))
    with pytest.raises(GraphFeedError, match="FIELD=list"):
        batch.to_data_list()
    assert_same(whole(path, rule="adj=list")[1].adj.to_dense(), dense[1])


class PairData(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == "links":
            return torch.tensor([[len(self.left)], [len(self.right)]])
        if key in ("edge_index_l", "chosen"):
            return len(self.left)
        return 0 if key == "type_index" else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        return {"links": 1, "emb": None}.get(key, super().__cat_dim__(key, value, *args, **kwargs))


class OddData(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return -100 if key == "cluster" else super().__inc__(key, value, *args, **kwargs)


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("preprocess", [False, True])
def test_a_subclass_is_honoured(writer, preprocess):
    graphs = [
        PairData(
            left=torch.randn(left, 2),
            right=torch.randn(right, 2),
            links=edges(left, right, count),
            edge_index_l=edges(left, left, 3),
            chosen=torch.randint(left, (2,)),
            type_index=torch.randint(9, (left,)),
            emb=torch.randn(4),
        )
        for left, right, count in SIZES
    ]
    source = WRITERS[writer](graphs)
    if writer != "live":
        assert_says(refusal(source), "PairData", "--trust")
    batch = whole(source, trust=True, preprocess=f"{written(IDENTITY, 'same.py')}:same" * preprocess)
    theirs = Batch.from_data_list(graphs, follow_batch=["left", "right"])
    assert_holds(batch, **{key: theirs[key] for key in [*graphs[0].keys(), "left_batch", "right_batch"]})
    assert_same([each.to_dict() for each in batch.to_data_list()], [each.to_dict() for each in graphs])


def test_a_subclass_that_no_rule_matches_is_refused():
    cluster = torch.tensor([0, 1])
    flat = [OddData(x=torch.randn(2, 1), cluster=cluster)] * 2
    for source in (live(flat), in_memory_file(flat)):
        assert_says(refusal(source, trust=True), "field cluster", "__inc__", "--rule cluster=")
    assert_holds(whole(live(flat), rule="cluster=concat"), cluster=cluster.repeat(2))
    assert_says(refusal(live([OddData(x=torch.randn(2, 1), parts={"cluster": cluster})])), "field parts", "__inc__")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("tu/MUTAG", (188, 3371, 7442)),
        ("tu/PROTEINS", (1113, 43471, 162088)),
        ("pt/mutag_pyg1.pt", (188, 3371, 7442)),
        ("pt/mutag_pyg2.pt", (188, 3371, 7442)),
        ("pt/imdb_binary_pyg2.pt", (1000, 19773, 193062)),
        ("jsonl/slurp_devel.jsonl", (2033, 0, 0)),
    ],
)
def test_public_data_loads_with_its_counts(name, counts):
    (store,) = load(shared_file(name))
    assert (len(store), store.total(store.node_counts).sum(), store.total(store.edge_counts).sum()) == counts


@pytest.mark.parametrize(
    ("name", "reference"),
    [("mutag_pyg1", "mutag_pyg2"), ("mutag_pyg2", "mutag_pyg2"), ("imdb_binary_pyg2", "imdb_binary_pyg2")],
)
def test_public_files_give_pygs_batches(name, reference):
    dataset = InMemoryDataset()
    dataset._data, dataset.slices = torch.load(shared_file(f"pt/{reference}.pt"), weights_only=False)[:2]
    for batch in batches(shared_file(f"pt/{name}.pt"), 128, {"shuffle": True}):
        assert_like_pyg(batch, [dataset[at] for at in batch.sample_index.tolist()])
