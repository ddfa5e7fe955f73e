"""`Budget(tokens=)` and the lengths' column, from a server."""

import json
import pickle
import random
import re

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from graphfeed import Budget, GraphFeedError
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_server.service import planning
from support.data import shared_file
from support.loads import saved
from support.resume import assert_exactly_once, check_resume, take
from support.servers import serve_here


def pair(at):
    """A graph, and two sequences of which either may be the longer."""
    nodes, source, target = 2 + at * at % 9, 1 + at * 7 % 23, at * 5 % 31
    return {
        "input_ids": torch.arange(source) + at,
        "decoder_ids": torch.arange(target) + 1,
        "graph": {"x": torch.full((nodes, 2), at / 2), "edge_index": torch.tensor([[0] * nodes, list(range(nodes))])},
    }


PAIRS = list(map(pair, range(150)))


@pytest.fixture(scope="module")
def served():
    with serve_here(saved(PAIRS)) as server:
        yield server


@pytest.fixture
def dataset(served):
    return served.dataset(None, Budget(tokens=96), shuffle=True, seed=3)


def ranks_of(view, world_size=2):
    return [view.options(rank=rank, world_size=world_size) for rank in range(world_size)]


def test_the_slurp_sentences_are_nine_tenths_real_tokens_in_balanced_steps():
    rows = map(json.loads, shared_file("jsonl/slurp_devel.jsonl").read_text().splitlines())
    ids = {}
    sentences = [[ids.setdefault(each["surface"], len(ids) + 1) for each in row["tokens"]] for row in rows]
    with serve_here(saved([{"input_ids": torch.tensor(each)} for each in sentences])) as server:
        ranks, companies, turns = ranks_of(server.dataset(None, Budget(tokens=512), shuffle=True)), [], set()
        for _ in range(4):
            batches = [list(rank) for rank in ranks]
            assert len(batches[0]) == len(ranks[0]) == len(ranks[1]) <= 17
            assert_exactly_once([list(map(take, batches))], range(len(sentences)))
            padded = np.array([[batch["input_ids"].numel() for batch in steps] for steps in batches])
            real = np.array([[int(batch["input_ids"].count_nonzero()) for batch in steps] for steps in batches])
            assert padded.max() <= 512 and real.sum() / padded.sum() >= 0.9
            assert (padded.max(0) / padded.min(0)).max() <= 1.1 and real.sum(1).max() / real.sum(1).min() <= 1.1
            companies += [frozenset(step) for steps in batches for step in take(steps)]
            turns.add(tuple(batch["input_ids"].shape[1] for batch in batches[0]))
        assert len(turns) == 4 and len(set(companies)) > 0.95 * len(companies)
        check_resume(ranks[0].options, range(len(sentences)), [2, 3, 1], [5, 2])


@pytest.mark.parametrize("totals", [{}, {"graphs": 4}, {"nodes": 20}, {"edges": 25, "graphs": 5}], ids=str)
@pytest.mark.parametrize("tail", ["exact", "drop"])
def test_batches_are_padded_as_torch_pads_them_within_every_limit(dataset, totals, tail):
    ranks = [list(each) for each in ranks_of(dataset.options(batch_size=Budget(tokens=96, **totals), tail=tail), 3)]
    assert_exactly_once([list(map(take, ranks))], range(len(PAIRS)))
    for batch in (batch for steps in ranks for batch in steps):
        samples = [PAIRS[at] for at in batch["sample_index"]]
        for key in ("input_ids", "decoder_ids"):
            assert torch.equal(batch[key], pad_sequence([each[key] for each in samples], batch_first=True))
            assert batch[key].numel() <= 96
        graph = batch["graph"]
        sizes = {"graphs": len(samples), "nodes": len(graph["x"]), "edges": graph["edge_index"].shape[1]}
        assert all(sizes[name] <= limit for name, limit in totals.items())


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"sample_transform": dict}], ids=str)
def test_an_epoch_resumes_on_other_world_sizes(dataset, options):
    check_resume(dataset.options(**options).options, range(len(PAIRS)), [2, 5, 1, 3], [4, 1, 6])


def test_a_subset_may_leave_out_or_repeat_samples_and_weights_draw_anew(dataset):
    short = [at for at, each in enumerate(PAIRS) if max(len(each["input_ids"]), len(each["decoder_ids"])) <= 20]
    view = dataset.options(batch_size=Budget(tokens=20))
    with pytest.raises(GraphFeedError, match=r"sample 6, field decoder_ids: has length 30.*at least 30.*subset\(\)"):
        len(view)
    assert len(view.options(batch_size=Budget(tokens=30)))
    check_resume(view.subset(short * 2).options, short * 2, [2, 3], [3])

    weighted = view.weighted(np.isin(range(len(PAIRS)), short), 90)
    epochs = [take(weighted) for _ in range(10)]
    assert {len(steps) for steps in epochs} == {len(weighted)}
    drawn = [tuple(sorted(at for step in steps for at in step)) for steps in epochs]
    assert len(set(drawn)) == 10 and all(len(each) == 90 and set(each) <= set(short) for each in drawn)


def test_only_the_padded_fields_of_the_batch_count_and_a_state_holds_them(dataset):
    sources = dataset.options(fields=["input_ids", "sample_index"])
    batches = list(sources)
    assert max(batch["input_ids"].numel() for batch in batches) <= 96
    assert len(batches) < 0.8 * len(dataset)
    with pytest.raises(GraphFeedError, match=r"other settings.*input_ids"):
        dataset.load_state_dict(sources.state_dict())
    sources.options(fields=["sample_index", "input_ids"]).load_state_dict(sources.state_dict())
    assert [batch["sample_index"].tolist() for batch in dataset.options(fields=["sample_index"])] == take(dataset)


def test_own_functions_get_the_same_steps_and_the_same_draws_on_any_ranks(dataset):
    def draw(sample):
        return int(sample["input_ids"][0]), random.random()

    drawing = dataset.options(sample_transform=draw, collate_fn=list)
    assert [[at for at, _ in batch] for batch in drawing.options()] == take(dataset)
    alone, shared = ([each for rank in ranks_of(drawing, size) for batch in rank for each in batch] for size in (1, 3))
    assert sorted(alone) == sorted(shared) and len({value for _, value in alone}) == len(PAIRS)


def test_without_shuffle_the_longest_come_first_unless_the_order_is_promised(dataset):
    def longest(batch):
        return max(batch["input_ids"].shape[1], batch["decoder_ids"].shape[1])

    lengths = list(map(longest, dataset.options(shuffle=False)))
    assert lengths == sorted(lengths, reverse=True)
    budget, everyone = Budget(tokens=96), list(range(len(PAIRS)))
    whole, by_count = dataset.options(batch_size=budget).whole(), dataset.options(batch_size=4).whole()
    for view in (whole, by_count.options(batch_size=budget), whole.subset(everyone)):
        batches = list(view)
        assert [at for step in take(batches) for at in step] == everyone
        assert max(batch["batch_size"] * longest(batch) for batch in batches) <= 96
    assert take(whole.options(shuffle=True)) == take(dataset.options(batch_size=budget, shuffle=True))


def test_take_ignores_the_budget(dataset):
    assert dataset.take(range(100))["batch_size"] == 100


def test_what_a_token_budget_cannot_do_is_refused(dataset):
    with pytest.raises(GraphFeedError, match='Use tail="exact"'):
        len(dataset.options(tail="pad"))
    with pytest.raises(GraphFeedError, match=r"Budget\(graphs=ROWS, static=True\)"):
        Budget(tokens=96, static=True)
    for value in (0, 1.5, True):
        with pytest.raises(GraphFeedError, match="tokens must be a whole number"):
            Budget(tokens=value)
    with pytest.raises(GraphFeedError, match="tokens must be from 1 to"):
        len(dataset.options(batch_size=Budget(tokens=2**62)))


@pytest.mark.parametrize(("lengths", "rule"), [([8] * 12, ""), ([8, 3] * 6, "ids=concat")], ids=["stack", "concat"])
def test_sequences_that_are_not_padded_are_refused_until_the_remedy_is_followed(lengths, rule):
    path = saved([{"embedding": torch.ones(64), "ids": torch.arange(length)} for length in lengths])
    with serve_here(path, rule=rule) as server, pytest.raises(GraphFeedError, match="no padded field") as caught:
        len(server.dataset(None, Budget(tokens=24)))
    with serve_here(path, rule=re.search(r"--rule (\S+)\.", str(caught.value))[1]) as server:
        assert max(batch["ids"].numel() for batch in server.dataset(None, Budget(tokens=24))) == 24


def test_graphs_are_pointed_to_a_budget_of_nodes():
    path = saved([each["graph"] for each in PAIRS])
    with serve_here(path) as server, pytest.raises(GraphFeedError, match=r"limit its tokens\. Use Budget\(nodes="):
        len(server.dataset(None, Budget(tokens=24)))


@pytest.mark.filterwarnings("error::UserWarning")
def test_ids_of_one_length_beside_a_short_list_draw_a_warning_that_either_rule_ends():
    path = saved([{"ids": torch.arange(32), "marks": torch.ones(at % 3)} for at in range(12)])
    with serve_here(path) as server, pytest.warns(UserWarning, match="--rule ids=pad.*--rule ids=stack"):
        list(server.dataset(None, Budget(tokens=64)))
    for rule, rows in (("ids=pad", 2), ("ids=stack", 12)):
        with serve_here(path, rule=rule) as server:
            assert max(batch["batch_size"] for batch in server.dataset(None, Budget(tokens=64))) == rows


@pytest.mark.parametrize("options", [{}, {"sample_transform": dict}], ids=str)
def test_a_server_that_does_not_know_tokens_is_not_left_to_pass_over_them(dataset, monkeypatch, options):
    def check_as_released(request):
        """Version 0.1 sees no field 20, and has these words for a request without a size."""
        request = pb.StreamRequest.FromString(request.SerializeToString())
        request.ClearField("token_budget")
        if not request.HasField("budget") and not request.batch_size:
            raise planning.UsageError("batch_size must be at least 1; got 0.")

    monkeypatch.setattr(planning, "_sampling", lambda _, request: check_as_released(request))
    with pytest.raises(GraphFeedError, match=r"too old for Budget\(tokens=\)"):
        next(iter(dataset.options(batch_size=Budget(tokens=96, graphs=4), **options)))


def test_a_budget_from_before_tokens_keeps_its_text_and_its_equals():
    budget = Budget(nodes=20)
    del budget.__dict__["tokens"]
    again = pickle.loads(pickle.dumps(budget))
    assert again == Budget(nodes=20) and hash(again) == hash(Budget(nodes=20))
    assert repr(again) == "Budget(nodes=20, edges=None, graphs=None, static=False)"
    assert eval(repr(Budget(tokens=5, graphs=2))) == Budget(tokens=5, graphs=2)


@pytest.mark.filterwarnings("ignore:.*looks like node numbers")
def test_the_lengths_of_padded_fields_are_columns_as_in_a_batch():
    samples = [
        {"ids": torch.arange(at), "audio": {"mel": torch.ones(4, at + 2)}, "grid": torch.ones(at + 1, 9 - at), "y": at}
        for at in range(6)
    ]
    samples[2] = None
    del samples[4]["y"]
    with serve_here(saved(samples), fill="y=0") as server:
        view = server.dataset(None, 10).subset([5, 0, 4])
        (batch,) = view
        expected = {
            "ids_lengths": [5, 0, 4],
            "audio.mel_lengths": [7, 2, 6],
            "grid_lengths": [[6, 4], [1, 9], [5, 5]],
            "y_present": [True, True, False],
        }
        for key, values in expected.items():
            assert view.column(key).tolist() == batch[key].tolist() == values
        with pytest.raises(GraphFeedError, match="ask for ids_lengths"):
            view.column("ids")
        with pytest.raises(GraphFeedError, match="Did you mean ids_lengths"):
            view.column("ids_length")
