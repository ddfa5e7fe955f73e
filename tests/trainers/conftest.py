import pytest

from support.graphs import random_graphs, save
from support.servers import serve_here


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """46 graphs as train and 10 as val, at the default address."""
    folder = tmp_path_factory.mktemp("data")
    files = save(random_graphs(46), folder / "train.pt"), save(random_graphs(10, seed=1), folder / "val.pt")
    with serve_here(*files) as served, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHFEED_ADDRESS", served.address)
        yield served
