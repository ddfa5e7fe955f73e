import pytest

import graphfeed
from support.graphs import random_graphs
from support.loads import saved


@pytest.fixture(scope="module")
def originals():
    return random_graphs(200)


@pytest.fixture(scope="module")
def path(originals):
    return saved(originals, "train.pt")


@pytest.fixture(scope="module")
def running(path):
    """Keeps one server for a module's tests."""
    return graphfeed.load(path)


@pytest.fixture
def graphs(running, path):
    return graphfeed.load(path)
