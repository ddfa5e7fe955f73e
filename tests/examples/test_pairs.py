"""A Dataset that joins 17,000 id pairs to 500 drugs and 400 proteins."""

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
Pairs = runpy.run_path(str(EXAMPLE / "dataset.py"))["Pairs"]


class FreshPairs(Pairs):
    def __getitem__(self, index):
        *parts, affinity = super().__getitem__(index)
        graphs = [copy.copy(graph).apply(torch.clone) for graph in parts[:2]]
        return *graphs, parts[2].clone(), parts[3].clone(), affinity


@pytest.fixture(scope="module", autouse=True)
def data(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("pairs"))
        runpy.run_path(str(EXAMPLE / "make_data.py"), run_name="__main__")
        yield


@pytest.mark.parametrize("kind", [Pairs, FreshPairs])
def test_each_entity_is_stored_once_and_the_batches_are_right(kind):
    pairs = kind()
    entities = [entity for table in pairs.entities.values() for entity in table.values()]
    tensors = [part for each in entities for part in (each["graph"].x, each["graph"].edge_index, each["embedding"])]
    with serve_here(live(pairs)) as served:
        assert len(served.stores[0]) == 17_000
        assert served.stores[0].nbytes <= 1.2 * sum(tensor.nbytes for tensor in tensors)
        batch = next(iter(served.dataset(None, 300, shuffle=True)))
    columns = list(zip(*(pairs[at] for at in batch[0].sample_index)))
    for ours, graphs in zip(batch[:2], columns):
        assert_holds(ours, **Batch.from_data_list(graphs).to_dict())
    assert_same(batch[2:], (torch.stack(columns[2]), torch.stack(columns[3]), torch.tensor(columns[4])))


def test_two_ranks_train_with_256_descriptors():
    command = ["data-server", "run", f"{EXAMPLE}/dataset.py:Pairs", "--", *torchrun(EXAMPLE / "train.py")]
    printed = run("bash", "-c", 'ulimit -n 256 && exec "$@"', "bash", *command).stdout
    first, last = map(float, re.search(r"17000 pairs, loss from (\S+) to (\S+)", printed).groups())
    assert last < first / 5
