"""Batches equal those of torch.cat and of PyG, bit for bit, on both transports."""

import pytest
import torch
from torch_geometric.data import Batch, Data

from support.graphs import assert_right, assert_same, graph, indices_of, random_graphs, save
from support.servers import TRANSPORTS, Server

GENERATOR = torch.Generator().manual_seed(1)
EDGE_CASES = [graph(nodes, edges, GENERATOR) for nodes, edges in [(0, 0), (4, 0), (1, 0), (1, 1), (0, 0), (300, 900)]]
HUGE = graph(70_000, 50, GENERATOR)
HUGE["edge_index"][:, 0] = torch.tensor([69_999, 65_536])
DATASETS = {
    "small": [*EDGE_CASES[:5], *random_graphs(20), EDGE_CASES[0]],
    "medium": [*random_graphs(9), *EDGE_CASES],
    "large": [*random_graphs(150), HUGE, *EDGE_CASES],  # late, so that the first ring is too small for it
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collation")
    with Server(*(save(graphs, folder / f"{name}.pt") for name, graphs in DATASETS.items())) as running:
        yield running


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize(("batch_size", "shuffle"), [(1, False), (4, True), (1000, True)])
def test_batches_equal_both_references(server, transport, name, batch_size, shuffle):
    graphs = DATASETS[name]
    dataset = server.dataset(name, batch_size, shuffle=shuffle, transport=transport)
    batches = []
    for batch in dataset:
        assert_right(batch, graphs)
        theirs = Batch.from_data_list([Data(**graphs[index]) for index in batch["sample_index"]]).to_dict()
        assert_same({key: batch[key] for key in theirs}, theirs)
        assert batch["batch_size"] == theirs["ptr"].numel() - 1
        batches.append(batch)
    assert len(batches) == len(dataset)
    assert sorted(indices_of(batches)) == list(range(len(graphs)))


def test_both_transports_give_the_same_epochs(server):
    ring, grpc = (server.dataset("large", 7, shuffle=True, seed=3, transport=each) for each in TRANSPORTS)
    for _ in range(3):
        assert_same(list(grpc), list(ring))


def test_a_batch_has_just_the_documented_keys(server):
    batch = next(iter(server.dataset("small", 3)))
    assert list(batch) == ["sample_index", "x", "edge_index", "y", "batch", "ptr", "sample_mask", "batch_size"]
    assert_same(batch["sample_index"], torch.tensor([0, 1, 2]))
    assert_same(batch["sample_mask"], torch.tensor([True, True, True]))
    assert_same(batch["ptr"], torch.tensor([0, 0, 4, 5]))
    assert_same(batch["batch_size"], 3)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("fields", [["x", "edge_index", "batch"], ["y"], ["batch_size"], ["ptr", "sample_mask"]])
def test_fields_gives_exactly_those_keys(server, transport, fields):
    whole = list(server.dataset("small", 4))
    chosen = list(server.dataset("small", 4, fields=fields, transport=transport))
    assert_same(chosen, [{key: batch[key] for key in fields} for batch in whole])


def test_transform_sees_each_batch_on_its_device(server):
    dataset = server.dataset("small", 10, device="meta", transform=lambda batch: batch["x"].device.type)
    assert list(dataset) == ["meta"] * 3


def test_info_describes_the_fields(server):
    info = server.dataset("small").info
    assert info.num_samples == 26
    assert {name: (field.rule, field.dtype, field.shape) for name, field in info.fields.items()} == {
        "x": ("concat", torch.float32, (None, 3)),
        "edge_index": ("index", torch.int64, (2, None)),
        "y": ("concat", torch.int64, (None,)),
    }
