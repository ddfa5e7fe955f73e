"""The demo, from the checkout and from an installed copy."""

import os
import re
import shutil
import site
import sys
import tempfile
from pathlib import Path

import pytest

from support.data import shared_file
from support.servers import ROOT, run


def margin(output):
    """In points, over the majority class."""
    accuracy, majority = re.search(r"accuracy ([\d.]+)% .* majority class gives ([\d.]+)%", output).groups()
    return float(accuracy) - float(majority)


@pytest.mark.slow
def test_the_demo_learns_proteins_and_leaves_nothing_behind():
    private = tempfile.mkdtemp()
    done = run(sys.executable, ROOT / "examples/demo.py", shared_file("tu/PROTEINS"), env={"TMPDIR": private})
    assert margin(done.stdout) >= 5
    assert "on 223 graphs" in done.stdout
    assert list(Path(private, f"graphfeed-{os.getuid()}").iterdir()) == []


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package, committed to a new repository."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("protos", "common", "server", "client"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "."],
    ):
        run("git", *words, cwd=folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_serves_and_trains(repository, tmp_path, origin):
    requirement = f"git+file://{repository}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, repository)
        (requirement,) = tmp_path.glob("*.whl")
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # Our libraries, but not our .pth files, so the checkout cannot be imported.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    python = venv / "bin/python"
    run(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", requirement)
    for package in ("graphfeed", "graphfeed_server", "graphfeed_common", "graphfeed_protos"):
        where = f"import importlib.util; print(importlib.util.find_spec({package!r}).origin)"
        assert run(python, "-c", where, cwd=tmp_path).stdout.startswith(str(venv))

    for script in (ROOT / "examples").glob("demo_*.py"):
        shutil.copy(script, tmp_path)
    run(python, "demo_graphs.py", "graphs.pt", cwd=tmp_path)
    trainer = [
        python,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=2",
        "demo_train.py",
        "--epochs=6",
    ]
    done = run(venv / "bin/data-server", "run", "graphs.pt", "--", *trainer, cwd=tmp_path)
    assert margin(done.stdout) >= 20
