"""The examples in the public docstrings give what they show."""

import doctest
import inspect

import pytest
import torch

import graphfeed
from support.servers import serve_here

DATASET = graphfeed.RemoteGraphDataset
PUBLIC = {name: getattr(graphfeed, name) for name in graphfeed.__all__ if name != "GraphFeedError"}
MEMBERS = {
    name: member
    for name, member in vars(DATASET).items()
    if (inspect.isfunction(member) or isinstance(member, property))
    and (name == "__len__" or not name.startswith("_"))
    and name != "sampler"  # only for Lightning
}


def ring(nodes):
    ends = torch.arange(nodes)
    return {"x": torch.ones(nodes, 4), "edge_index": torch.stack([ends, ends.roll(-1)]), "y": torch.tensor(1.0)}


@pytest.fixture(scope="module", autouse=True)
def served(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("examples"))
        torch.save([ring(3 + number % 4) for number in range(10)], "train.pt")
        with serve_here("train.pt") as served:
            patch.setenv("GRAPHFEED_ADDRESS", served.address)
            yield


@pytest.mark.parametrize("name", PUBLIC | MEMBERS)
def test_an_example_gives_what_it_shows(name):
    with DATASET("train", batch_size=4) as train:
        text = (PUBLIC | MEMBERS)[name].__doc__
        example = doctest.DocTestParser().get_doctest(
            text, PUBLIC | {"train": train, "graphfeed": graphfeed, "torch": torch}, name, None, 0
        )
        results = doctest.DocTestRunner().run(example)
    assert results.attempted and not results.failed
