"""Two ranks under torchrun, beside DataLoader with DistributedSampler."""

from pathlib import Path

import pytest
import torch

from support.graphs import assert_same, indices_of, random_graphs, save
from support.servers import ROOT, TRANSPORTS, data_server, torchrun

ODD = random_graphs(21)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    sources = [save(ODD, folder / "odd.pt"), save(random_graphs(9, seed=1), folder / "nine.pt")]
    script = Path(__file__).with_name("ddp_script.py")
    data_server("run", *sources, "--", *torchrun(script, folder), env={"PYTHONPATH": str(ROOT / "tests")})
    return [torch.load(folder / f"rank{rank}.out") for rank in range(2)]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_tail_pad_gives_the_batches_and_weights_of_a_distributed_sampler(ranks, transport):
    for found in ranks:
        (weights, batches), (their_weights, their_batches) = found[transport], found["reference"]
        assert_same(dict(weights), dict(their_weights))
        assert_same([{key: batch[key] for key in their_batches[0]} for batch in batches], their_batches)
    first_epoch = [batch for found in ranks for batch in found[transport][1][:3]]
    assert sum(batch["batch_size"] for batch in first_epoch) == 22
    assert sorted(indices_of(first_epoch)) == list(range(21))


def test_nine_graphs_on_two_ranks_give_equal_steps_and_no_repeats(ranks):
    epochs = [found["nine"][1][:2] for found in ranks]
    assert [len(found["nine"][1]) for found in ranks] == [6, 6]
    assert [[batch["sample_index"].tolist() for batch in epoch] for epoch in epochs] == [
        [[0, 2, 4], [6, 8]],
        [[1, 3], [5, 7]],
    ]


def test_a_metric_counts_each_graph_once(ranks):
    assert ranks[0]["tally"] == [sum(graph["y"].sum().item() for graph in ODD), 21]
