"""--keep, `stop` and `status --all`."""

import json
import sys

import pytest
import torch

import graphfeed
from graphfeed import GraphFeedError, RemoteGraphDataset
from graphfeed_common.keeping import parse_duration
from support.graphs import assert_right, random_graphs
from support.loads import assert_says, saved, written
from support.servers import Server, data_server, wait_until
from support.sidecar import is_gone

pytestmark = pytest.mark.usefixtures("node")


def servers():
    return json.loads(data_server("status", "--all", "--json").stdout)


@pytest.fixture(autouse=True)
def none_is_left(node):
    yield
    for each in servers():
        data_server("stop", "--address", each["address"])


def test_a_rerun_finds_the_server_and_an_edit_replaces_it():
    path = saved(graphs := random_graphs(9), "train.pt")
    data_server("run", path, "--keep", "1h", "--", sys.executable, "-c", "")
    (first,) = servers()
    assert first["datasets"] == ["train"] and 3500 < first["leaves_in"] <= 3600
    with graphfeed.launch(path):
        assert [(each["pid"], each["leaves_in"]) for each in servers()] == [(first["pid"], None)]
        assert_right(next(iter(RemoteGraphDataset("train", 9))), graphs)
    assert_says(data_server("status", "--all").stdout, "train", "ready", first["pid"], "60 min")

    torch.save(graphs := random_graphs(9, seed=1), path)
    with graphfeed.launch(path, keep="1h"):
        assert_right(next(iter(RemoteGraphDataset("train", 9))), graphs)
    wait_until(lambda: is_gone(first["pid"]))
    (second,) = servers()
    assert str(second["pid"]) in data_server("stop").stdout
    assert servers() == []
    assert "no server running" in data_server("stop", check=False).stderr


@pytest.mark.slow
def test_it_leaves_when_its_time_is_up_and_never_under_a_user(source):
    samples = graphfeed.load(source, keep=1.5)
    (kept,) = servers()
    del samples
    with graphfeed.launch(source, samples_only=True, keep="0.3s"):
        for _ in range(3):  # these take longer than that
            assert [each["pid"] for each in servers()] == [kept["pid"]]
    wait_until(lambda: is_gone(kept["pid"]))


def test_a_failed_load_is_not_kept():
    with pytest.raises(GraphFeedError, match="line 1"):
        graphfeed.launch(written("{", "bad.jsonl"), keep="1h")
    assert servers() == []


@pytest.mark.slow
def test_a_stopped_server_stays_stopped_and_its_job_hears_why(source):
    with graphfeed.launch(source) as launched, Server(source, "--drop=y") as other:
        assert_says(data_server("stop", check=False, env={"GRAPHFEED_ADDRESS": ""}).stderr, launched.address)
        data_server("stop")
        with pytest.raises(GraphFeedError, match="data-server stop"):
            len(RemoteGraphDataset("train", 9))
        data_server("stop", "--address", other.address)
        assert other.process.wait(30) == 0


def test_durations():
    assert list(map(parse_duration, ["90s", "30m", "8H", "1.5d", 45, None])) == [90, 1800, 28800, 129600, 45, 0]
    for bad in ("soon", -1, True, "1h30m"):
        with pytest.raises(GraphFeedError, match="90s"):
            parse_duration(bad)
