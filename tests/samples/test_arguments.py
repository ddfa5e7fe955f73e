"""graphfeed.load takes the arguments that people give torch.load."""

import io
import os

import pytest
import torch

import graphfeed
from graphfeed import GraphFeedError
from support.graphs import assert_same
from support.sharing import servers_of


@pytest.mark.parametrize(
    "options",
    [
        {"map_location": "cpu", "weights_only": True},
        {"map_location": torch.device("cpu"), "weights_only": False},
        {"map_location": {"cuda:0": "cpu"}, "mmap": True},
        {"map_location": lambda storage, location: storage},
    ],
)
def test_each_way_to_ask_uses_the_one_server(running, path, originals, options):
    graphs = graphfeed.load(os.path.relpath(path), **options)
    assert_same(graphs[3], originals[3])
    assert len(servers_of(f"{path.parent.name}/{path.name}")) == 1


def test_an_open_file_stands_for_its_path(running, path):
    with open(path, "rb") as file:
        assert len(graphfeed.load(file, "cpu")) == len(running)
    with pytest.raises(GraphFeedError, match="pass the path"):
        graphfeed.load(io.BytesIO(path.read_bytes()))


@pytest.mark.parametrize("place", ["cuda", "cuda:1", 0, "meta", {"cpu": "cuda:0"}, lambda storage, _: storage.cuda()])
def test_another_device_is_refused(path, place):
    with pytest.raises(GraphFeedError, match='Pass map_location="cpu"'):
        graphfeed.load(path, place)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"weights_only": True, "trust": True}, "contradict"),
        ({"preproces": "a.py:b"}, "Did you mean preprocess"),
        ({"transport": "tcp"}, "Choose from: auto, shm, grpc"),
    ],
)
def test_a_wrong_option_is_named(path, options, said):
    with pytest.raises(GraphFeedError, match=said):
        graphfeed.load(path, **options)


def test_a_missing_file_raises_what_torch_load_raises(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.pt: there is no such file"):
        graphfeed.load(tmp_path / "absent.pt")
