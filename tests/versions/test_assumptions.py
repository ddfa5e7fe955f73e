"""What we assume of other packages holds in this environment, and is noticed where it does not."""

import importlib
import re

import pytest
from torch.utils.data import DataLoader

from graphfeed import GraphFeedError, RemoteGraphDataset
from graphfeed._integrations import pyg_internals
from graphfeed_common import assumptions
from support.graphs import random_graphs, save
from support.lightning_runs import PACKAGES, SAVES_LOADERS, fit
from support.servers import ROOT, serve_here

ALL = {name: each for name, each in vars(assumptions).items() if isinstance(each, assumptions.Assumption)}
LIGHTNING = PACKAGES[0]


@pytest.fixture(scope="module", autouse=True)
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("assumptions")
    files = save(random_graphs(46), folder / "train.pt"), save(random_graphs(10), folder / "val.pt")
    with serve_here(*files) as served, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHFEED_ADDRESS", served.address)
        yield


@pytest.fixture(autouse=True)
def look_anew():
    looks = assumptions._missing_name, pyg_internals.check_graphs, pyg_internals.check_batches
    for look in looks:
        look.cache_clear()
    yield
    for look in looks:
        look.cache_clear()


@pytest.mark.parametrize("name", ALL)
def test_an_assumption_finds_its_names_is_used_and_is_listed(name):
    assumption = ALL[name]
    sources = [path.read_text() for path in (ROOT / "client").rglob("*.py")]
    assert any(f"{name}." in source for source in sources)
    row = rf"\| `?{assumption.package.partition('.')[0]}`?[^|]* \| {' to '.join(assumption.tested)} \|"
    assert re.search(row, (ROOT / "docs/reference/versions.md").read_text())
    package = LIGHTNING if assumption.package.startswith("lightning") else assumption.package
    pytest.importorskip(package)
    assumption._replace(package=package).require_names()


def test_a_lightning_with_other_loops_is_refused(monkeypatch):
    monkeypatch.delattr(f"{LIGHTNING}.loops.prediction_loop._PredictionLoop.run")
    with pytest.raises(GraphFeedError, match=rf"In {LIGHTNING} \d.*no \S+_PredictionLoop.run.*use {LIGHTNING} 2.0 to"):
        fit()


@pytest.mark.skipif(not SAVES_LOADERS, reason="this Lightning has no such state")
def test_a_lightning_that_keeps_its_states_elsewhere_is_refused(monkeypatch):
    def hide(loop):
        del loop._combined_loader_states_to_load

    monkeypatch.setattr(f"{LIGHTNING}.loops.fit_loop._FitLoop.on_run_start", hide)
    with pytest.raises(GraphFeedError, match=r"counts of batches.*_combined_loader_states_to_load"):
        fit()


def test_a_newer_lightning_warns_only_on_a_resume(monkeypatch, tmp_path):
    newest = assumptions.LIGHTNING_COUNTS.tested[1]
    if not importlib.import_module(LIGHTNING).__version__.startswith(f"{newest}."):
        pytest.skip("only the newest tested one can stand in for its successor")
    monkeypatch.setattr(f"{LIGHTNING}.__version__", "2.40.0")
    assert fit(save=tmp_path, max_epochs=1)["warnings"] == []
    (warning,) = fit(resume=tmp_path / "batch_end-3.ckpt")["warnings"]
    assert "2.40.0" in warning and "untested" in warning


def test_a_torch_with_another_loader_warns(monkeypatch):
    monkeypatch.delattr("torch.utils.data._utils.fetch._IterableDatasetFetcher")
    with pytest.warns(UserWarning, match=r"no torch.utils.data._utils.fetch._IterableDatasetFetcher"):
        assert len(list(RemoteGraphDataset("train", 23))) == 2


def test_a_fetcher_that_hides_its_batching_is_refused(monkeypatch):
    fetch = importlib.import_module("torch.utils.data._utils.fetch")
    names = vars(fetch).copy()
    exec("def __init__(self, dataset, *_): iter(dataset)", names)  # so that its frame is in that module
    monkeypatch.setattr(fetch._IterableDatasetFetcher, "__init__", names["__init__"])
    with pytest.raises(GraphFeedError, match=r"In torch .*auto_collation"):
        iter(DataLoader(RemoteGraphDataset("train")))


def test_a_pyg_that_notes_its_batches_otherwise_is_refused(monkeypatch):
    from torch_geometric.data import Batch

    def join_otherwise(graphs, join=Batch.from_data_list):
        batch = join(graphs)
        batch._slice_dict["edge_index"] = batch._slice_dict["edge_index"][1:]
        return batch

    monkeypatch.setattr(Batch, "from_data_list", join_otherwise)
    with pytest.raises(GraphFeedError, match=r"a Batch is split by.*use torch_geometric 2.3 to"):
        list(RemoteGraphDataset("train", 4, format="pyg"))


def test_a_pyg_that_keeps_its_attributes_elsewhere_is_refused(monkeypatch):
    monkeypatch.setattr("torch_geometric.data.storage.BaseStorage.to_dict", lambda store: {})
    with pytest.raises(GraphFeedError, match="keeps its attributes in _mapping"):
        list(RemoteGraphDataset("train", 4, format="pyg"))
