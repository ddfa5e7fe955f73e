"""A saved state is a place in a plan. If a value here changes, states from earlier releases lose and repeat samples."""

import json

import pytest

from graphfeed import Budget
from support.resume import assert_exactly_once, take
from support.servers import ROOT, serve_here

FIXTURE = ROOT / "tests/fixtures/state_v1.json"
VIEWS = {
    "exact": lambda dataset: dataset,
    "pad": lambda dataset: dataset.options(tail="pad"),
    "budget": lambda dataset: dataset.options(batch_size=Budget(nodes=20, edges=24)),
    "graphs": lambda dataset: dataset.options(batch_size=Budget(graphs=4)),
    "static": lambda dataset: dataset.options(batch_size=Budget(nodes=20, static=True)),
    "weighted": lambda dataset: dataset.weighted(range(19), 12),
    "split": lambda dataset: dataset.split([0.6, 0.4], seed=2)[0],
    "groups": lambda dataset: dataset.split([0.6, 0.4], seed=2, group_by="family")[0],
}
PLANS = {
    "exact": [[[18, 11, 8], [6, 14, 15], [4, 1], [2, 10]], [[16, 7, 12], [13, 17, 5], [0, 9], [3]]],
    "pad": [[[18, 11, 8], [6, 14, 15], [4, 1, 2], [10]], [[16, 7, 12], [13, 17, 5], [0, 9, 3], []]],
    "budget": [[[18, 16, 7, 8], [13, 14, 5, 0], [1, 9, 3]], [[11, 12, 6], [17, 15, 4], [2, 10]]],
    "graphs": [[[18, 16, 7, 8], [13, 14, 5], [1, 9, 3]], [[11, 12, 6], [17, 15, 4], [0, 2, 10]]],
    "static": [[[18, 16, 7, 8], [13, 14, 5, 0], [1, 9, 3]], [[11, 12, 6], [17, 15, 4], [2, 10]]],
    "weighted": [[[12, 17, 13], [11, 6, 17]], [[11, 16, 4], [12, 14, 15]]],
    "split": [[[3, 12, 1], [7, 4, 17]], [[0, 10, 5], [14, 9]]],
    "groups": [[[3, 8, 9], [16, 10, 7]], [[14, 1, 4], [13, 2, 15]]],
}


def chain(at):
    nodes = 3 + at * at % 7
    edges = [list(range(nodes - 1)), list(range(1, nodes))]
    return {"x": [[at, node / 2] for node in range(nodes)], "edge_index": edges, "family": f"f{at % 6}"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("locked") / "chains.jsonl"
    path.write_text("\n".join(json.dumps(chain(at)) for at in range(19)))
    with serve_here(path) as served:
        yield served.dataset(None, 3, shuffle=True, seed=5)


def ranks_of(view, world_size, state=None):
    ranks = [view.options(rank=rank, world_size=world_size) for rank in range(world_size)]
    for each in ranks:
        if state:
            each.load_state_dict(state)
        each.set_epoch(1)
    return ranks


@pytest.mark.parametrize("name", VIEWS)
def test_the_plan_of_given_settings_never_changes(dataset, name):
    assert [take(rank) for rank in ranks_of(VIEWS[name](dataset), 2)] == PLANS[name]


@pytest.mark.parametrize("name", ["exact", "budget", "weighted", "split"])
def test_a_state_of_version_1_resumes_exactly(dataset, name):
    """Each was saved after a step on 2 ranks and then a step on 1."""
    saved = json.loads(FIXTURE.read_text())[name]
    (rank,) = ranks_of(VIEWS[name](dataset), 1, saved["state"])
    assert rank.state_dict() == saved["state"]
    rest = take(rank)
    assert rest == saved["rest"]
    assert_exactly_once([[saved["seen"]], [rest]], [index for steps in PLANS[name] for step in steps for index in step])
