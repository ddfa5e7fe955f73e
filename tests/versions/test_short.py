"""One use of each package that we lean on. CI runs this in the older environments too."""

import pytest
import torch
from torch.utils.data import DataLoader
from torch_geometric.data import Batch, Data, HeteroData

import graphfeed
from support import launched
from support.forked import on_ranks
from support.graphs import assert_same, random_graphs, save
from support.lightning_runs import fit
from support.resume import assert_exactly_once
from support.servers import TRANSPORTS, Server


def pyg_graphs():
    return [Data(x=graph["x"], edge_index=graph["edge_index"], energy=torch.ones(1)) for graph in random_graphs(5)]


def typed_graphs():
    return [HeteroData(atom={"x": graph.x}, atom__to__atom={"edge_index": graph.edge_index}) for graph in pyg_graphs()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    sources = {
        "train": random_graphs(46),
        "val": random_graphs(10, seed=1),
        "pyg": pyg_graphs(),
        "typed": typed_graphs(),
    }
    files = [save(samples, folder / f"{name}.pt") for name, samples in sources.items()]
    with Server(*files) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHFEED_ADDRESS", server.address)
        yield folder


def test_two_ranks_share_an_epoch_and_notice_when_they_drift_apart(folder):
    ranks = on_ranks(2, launched.resume_in_group, [None], [None])
    assert_exactly_once([[samples for ((samples, _),) in ranks]], range(46))
    for in_step, apart in on_ranks(2, launched.warnings_of_epochs):
        assert (len(in_step), ["their shares overlap" in each for each in apart]) == (0, [True])


@pytest.mark.parametrize("case", [{}, {"loader": "plain"}, {"cycle": True}, {"limit_train_batches": 5}], ids=str)
def test_lightning_resumes_with_the_very_next_batch(folder, case, tmp_path):
    def steps(**options):
        return [event for event in fit(**case, **options)["events"] if event[0] == "train"]

    whole = steps(save=tmp_path)
    for stop in (1, 5, 7):
        assert steps(resume=tmp_path / f"batch_end-{stop}.ckpt") == whole[stop:]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(("name", "make"), [("pyg", pyg_graphs), ("typed", typed_graphs)])
def test_a_pyg_batch_comes_apart_as_pygs_own_does(folder, name, make, transport):
    with graphfeed.RemoteGraphDataset(name, 5, device="cpu", transport=transport) as dataset:
        (batch,) = dataset
    expected = Batch.from_data_list(make()).to_data_list()
    assert_same([graph.to_dict() for graph in batch.to_data_list()], [graph.to_dict() for graph in expected])


def test_loaded_samples_reach_a_loaders_workers(folder):
    loader = DataLoader(graphfeed.load(folder / "pyg.pt"), 2, num_workers=2, collate_fn=Batch.from_data_list)
    expected = DataLoader(pyg_graphs(), 2, collate_fn=Batch.from_data_list)
    assert_same([batch.to_dict() for batch in loader], [batch.to_dict() for batch in expected])
