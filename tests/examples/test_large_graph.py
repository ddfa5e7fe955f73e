"""GraphSAGE on two ranks learns, and on real graphs as well as under PyG's loader."""

import re
import shutil
import statistics
import sys

import pytest

from support.data import shared_file
from support.servers import ROOT, run, torchrun

EXAMPLE = ROOT / "examples" / "large_graph"
pytestmark = pytest.mark.slow


def scores(folder, *arguments):
    output = run(*torchrun(EXAMPLE / "train.py", *arguments), cwd=folder).stdout
    return [float(each) for each in re.findall(r"test score (\S+)", output)]


def test_it_learns_from_the_neighbours(tmp_path):
    run(sys.executable, EXAMPLE / "make_data.py", cwd=tmp_path)
    (score,) = scores(tmp_path)
    assert score > 0.7  # a node's own features reach about 0.45


@pytest.mark.parametrize(("name", "epochs"), [("cora", 30), ("tolokers", 10)])
def test_its_score_is_within_the_spread_of_pygs(tmp_path, name, epochs):
    pytest.importorskip("pyg_lib")
    shutil.copytree(shared_file("planetoid"), tmp_path / "Cora/raw")
    source = tmp_path if name == "cora" else shared_file("npz/tolokers.npz")
    run(sys.executable, EXAMPLE / "make_data.py", source, cwd=tmp_path)
    ours, theirs = (
        scores(tmp_path, "--seeds=5", f"--epochs={epochs}", f"--loader={each}") for each in ("graphfeed", "pyg")
    )
    print(name, ours, theirs)
    assert len(ours) == 5 and abs(statistics.mean(ours) - statistics.mean(theirs)) <= (max(theirs) - min(theirs)) / 2
