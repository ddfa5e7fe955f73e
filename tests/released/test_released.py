"""What release 0.1 (commit 1378f15) gave and saved. It wrote these fixtures itself: see write_fixtures.py."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest

from released import observe
from released.sources import CASES, molecules
from support.servers import ROOT, serve_here
from support.versions import needs

FIXTURES = ROOT / "tests/fixtures/released"
GAVE = json.loads((FIXTURES / "cases.json").read_text()) | json.loads((FIXTURES / "positions.json").read_text())
PACKED = [name for name, case in CASES.items() if len(case.sources) == 1]

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(FIXTURES / "files.tar.xz", folder)
    return folder


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serve_here(*molecules().write(tmp_path_factory.mktemp("molecules"))) as served:
        yield served


def assert_gives_the_same(name, *sources, **options):
    with serve_here(*sources, **options) as served:
        seen = observe.datasets(served, CASES[name].client)
    assert seen.keys() == GAVE[name].keys()
    for dataset, gave in GAVE[name].items():
        for aspect in ("samples", "fields", "batches", "fingerprint"):
            assert seen[dataset][aspect] == gave[aspect], f"the {aspect} of {dataset}"
        assert {field: seen[dataset]["columns"].get(field) for field in gave["columns"]} == gave["columns"]


@pytest.mark.parametrize("name", CASES)
def test_a_source_gives_the_same_batches_and_fingerprint(name, tmp_path):
    assert_gives_the_same(name, *CASES[name].write(tmp_path), **CASES[name].options)


@pytest.mark.parametrize("name", PACKED)
def test_a_pack_of_version_1_gives_the_same_batches_and_fingerprint(name, files):
    pack = f"data={files}/packs/{name}"
    assert_gives_the_same(name, pack)
    assert_gives_the_same(name, pack, mmap=True, **CASES[name].options)  # its own options may be given again


@pytest.mark.parametrize("name", observe.VIEWS)
def test_a_state_resumes_with_the_same_samples(name, served):
    """Saved in mid-epoch on 2 ranks, then a step later on 3, and at an epoch's end."""
    view = observe.VIEWS[name](observe.shuffled(served))
    for saved in GAVE[f"states/{name}"]:
        assert observe.resumed(view, saved["state"], saved["world_size"]) == saved["rest"]


@pytest.mark.parametrize("when", ["new", "mid-epoch", "restored"])
@pytest.mark.parametrize("name", observe.VIEWS)
def test_a_pickled_dataset_goes_on_with_the_same_samples(name, when, served, files, monkeypatch):
    data, gave = (files / f"dataset-{name}-{when}.pickle").read_bytes(), GAVE[f"pickles/{name}-{when}"]
    if b"numpy._core" in data and np.lib.NumpyVersion(np.__version__) < "1.26.1":
        pytest.skip("this numpy cannot read the arrays that numpy 2 pickled")
    monkeypatch.chdir(os.path.dirname(served.address))
    with pickle.loads(data) as dataset:
        state = dataset.state_dict()
        assert (state["epoch"], state["step"]) == (gave["state"]["epoch"], gave["state"]["step"])
        assert len(dataset.options()) == len(dataset)  # a view copies all the pickled settings
        assert observe.steps(dataset) == gave["steps"]


@needs("torch-geometric", "2.6")
@needs("torch", "2.1")  # they hold objects of both, and no older one reads those
@pytest.mark.parametrize("name", observe.PICKLED_BATCHES)
def test_a_pickled_batch_opens(name, files):
    batch = pickle.loads((files / f"batch-{name}.pickle").read_bytes())
    assert observe.digest([batch]) == GAVE[f"batch-{name}"]


@pytest.mark.parametrize("name", observe.SPLITS)
def test_a_split_keeps_its_members(name, served):
    assert observe.members(served.dataset().split(**observe.SPLITS[name])) == GAVE[f"splits/{name}"]
