"""Real DDP jobs, over servers that crash and over one server on each node."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.graphs import save
from support.servers import Server, torchrun, wait_until

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.mark.slow
def test_twenty_crashes_change_no_batch_and_no_weight(source, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SCRIPTS.parents[1]), prepend=":")
    restarts = 0
    with Server(source) as server:
        job = subprocess.Popen(torchrun(SCRIPTS / "crashes.py", server.address, source, tmp_path))
        try:
            while wait_until(lambda: job.poll() is not None or server.process.poll(), 200) and job.poll() is None:
                restarts += 1
                server.start(wait=False)
        finally:
            job.terminate()
            job.wait()
    assert (job.returncode, restarts) == (0, 20)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for calm, disturbed in ranks:
        assert disturbed == calm
    assert ranks[0][0]["weights"] == ranks[1][0]["weights"] and ranks[0][0]["batches"] != ranks[1][0]["batches"]


@pytest.mark.slow
def test_two_nodes_see_every_sample_once_and_notice_different_data(source, graphs, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    others = [source, save(graphs[:-1], tmp_path / "short.pt")]
    with Server(source, f"other={others[0]}") as first, Server(source, f"other={others[1]}") as second:
        nodes = [
            subprocess.Popen([*launcher, f"--node-rank={node}", SCRIPTS / "nodes.py", server.address, tmp_path])
            for node, server in enumerate([first, second])
        ]
        try:
            assert [node.wait(200) for node in nodes] == [0, 0]
        finally:
            for node in nodes:
                node.terminate()
                node.wait()
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for epoch in range(2):
        assert sorted(ranks[0]["epochs"][epoch] + ranks[1]["epochs"][epoch]) == list(range(len(graphs)))
    assert all("hold different data as other" in rank["error"] and "119" in rank["error"] for rank in ranks)
