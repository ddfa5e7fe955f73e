"""A Dataset that joins 19,000 id pairs to 500 drugs and 400 proteins."""

import copy
import re
import runpy

import pytest
import torch
from torch_geometric.data import Batch

from support.graphs import assert_same
from support.loads import assert_holds, live
from support.servers import ROOT, run, serve_here, torchrun

EXAMPLE = ROOT / "examples" / "pairs"
splits = runpy.run_path(str(EXAMPLE / "dataset.py"))["splits"]


class Fresh(torch.utils.data.Subset):
    def __getitem__(self, index):
        *parts, affinity = self.dataset[index]
        graphs = [copy.copy(graph).apply(torch.clone) for graph in parts[:2]]
        return *graphs, parts[2].clone(), parts[3].clone(), affinity

    def __getitems__(self, indices):
        return [self[index] for index in indices]


@pytest.fixture(scope="module", autouse=True)
def data(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("pairs"))
        runpy.run_path(str(EXAMPLE / "make_data.py"), run_name="__main__")
        yield


def with_few_descriptors(*command):
    printed = run("bash", "-c", 'ulimit -n 256 && exec "$@"', "bash", *command).stdout
    found = re.search(r"loss from (\S+) to (\S+), val error \S+ on 1000 pairs, test error (\S+) on 1000 pairs", printed)
    first, last, test = map(float, found.groups())
    assert max(last, test) < first / 5
    return torch.load("weights.pt")


@pytest.mark.slow
@pytest.mark.parametrize("is_fresh", [False, True])
def test_each_entity_is_stored_once_and_the_batches_are_right(is_fresh):
    pairs = splits()["train"]
    graphs = [*pairs.drugs.values(), *pairs.proteins.values()]
    tensors = [*(part for graph in graphs for _, part in graph), *pairs.distances.values(), *pairs.angles.values()]
    with serve_here(live(Fresh(pairs, range(len(pairs))) if is_fresh else pairs)) as served:
        assert len(served.stores[0]) == 17_000
        assert served.stores[0].nbytes <= 1.2 * sum(tensor.nbytes for tensor in tensors)
        batch = next(iter(served.dataset(None, 300, shuffle=True)))
    columns = list(zip(*(pairs[at] for at in batch[0].sample_index)))
    for ours, graphs in zip(batch[:2], columns):
        assert_holds(ours, **Batch.from_data_list(graphs).to_dict())
    assert_same(batch[2:], (torch.stack(columns[2]), torch.stack(columns[3]), torch.tensor(columns[4])))


@pytest.mark.slow
def test_two_ranks_train_on_the_servers_batches():
    with_few_descriptors("data-server", "run", f"{EXAMPLE}/dataset.py:splits", "--", *torchrun(EXAMPLE / "train.py"))


@pytest.mark.slow
def test_their_own_dataset_gives_the_weights_that_torch_load_gives():
    script = EXAMPLE / "train_own_dataset.py"
    assert_same(*(with_few_descriptors(*torchrun(script, "--load", load)) for load in ("graphfeed", "torch")))
