import tempfile
from pathlib import Path

import pytest

from support.graphs import random_graphs, save
from support.servers import wait_until


@pytest.fixture(scope="session")
def graphs():
    return random_graphs(120)


@pytest.fixture(scope="session")
def source(graphs, tmp_path_factory):
    return save(graphs, tmp_path_factory.mktemp("sidecar") / "train.pt")


@pytest.fixture
def node(monkeypatch, tmp_path):  # after tmp_path, or pytest might put its own folders inside ours
    """The temporary folder of this test's jobs. Nothing of theirs may be left in it."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)
        wait_until(lambda: not list(Path(folder).glob("graphfeed-*/*")))


@pytest.fixture
def gated_source(tmp_path):
    """A Python source that gets on steadily until the file `open` appears, and swallows every exception meanwhile."""
    (tmp_path / "gated.py").write_text(f"""
import os, time
def samples():
    while not os.path.exists({str(tmp_path / "open")!r}):
        try:
            time.sleep(0.0005)
            while os.path.exists({str(tmp_path / "stall")!r}):
                time.sleep(0.01)
        except BaseException:
            pass
        yield {{"value": 1}}
    if os.path.exists({str(tmp_path / "fail")!r}):
        raise RuntimeError("the disk is on fire")
    yield {{"value": 1}}
""")
    return f"{tmp_path / 'gated.py'}:samples"
