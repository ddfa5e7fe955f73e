"""An extxyz file, neighbour lists on two workers with a cache, rotations, and an energy model on two ranks."""

import re
import runpy

import pytest

from support.servers import ROOT, run, torchrun

EXAMPLE = ROOT / "examples" / "molecules"


@pytest.mark.slow
def test_two_ranks_learn_the_energies_and_a_rerun_takes_the_cache(tmp_path, monkeypatch):
    pytest.importorskip("ase"), pytest.importorskip("vesin")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLE / "make_data.py"), run_name="__main__")
    first, second = (run(*torchrun(EXAMPLE / "train.py"), env={"XDG_CACHE_HOME": str(tmp_path)}) for _ in range(2))
    errors = [float(each) for each in re.findall(r"1000 structures, mean error (\S+)", first.stdout)]
    assert len(errors) == 5 and errors[-1] < 0.6  # the energies spread by 9
    assert "not from the cache" in first.stderr and "structures: from the cache" in second.stderr
    assert second.stdout == first.stdout
