"""A static batch's filler: it stays off the real graphs, has edges of some length, and leaves saved states valid."""

import contextlib
import json
import pickle
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

from graphfeed import Budget, GraphFeedError
from graphfeed_server.plan.budget import FillerRoom, Limits
from graphfeed_server.plan.planner import BudgetPlanner, Sampling
from graphfeed_server.service.core import Core
from support.by_hand import Table, group
from support.effort import tries
from support.graphs import assert_same, collate, indices_of
from support.lightning_runs import Recording, make_trainer
from support.loads import saved
from support.molecules import RINGS, ring
from support.plans import legs_of
from support.resume import assert_exactly_once, check_resume, take
from support.servers import ROOT, load, serve_loaded

RELEASED = json.loads((ROOT / "tests/fixtures/state_v1_positions.json").read_text())
TIGHT = Budget(nodes=22, edges=90, static=True)  # it takes a step more to leave two nodes
EDGE = ("a", "to", "b")


@contextlib.contextmanager
def serving(samples, **options):
    with serve_loaded(*load(saved(samples), **options)) as served:
        yield served


@pytest.fixture(scope="module")
def rings():
    with serving(RINGS) as served:
        yield served


def with_edges(convert):
    return [{"x": each["x"], "pos": each["pos"]} | convert(each["edge_index"]) for each in RINGS]


def with_pos(convert):
    return [each | {"pos": convert(each["pos"])} for each in RINGS]


def two_types(each):
    data = HeteroData()
    data["a"].pos, data["b"].pos, data[EDGE].edge_index = each["pos"], each["pos"].repeat(2, 1) + 99, each["edge_index"]
    return data


def triangles(index):
    return {"face": torch.stack([index[0], index[1], index[1].roll(1)])[:, : index.shape[1] // 2]}


def ends_of(batch):
    """The positions at the two ends of every edge, and whether those nodes are real."""
    if EDGE in batch:
        pairs = zip((batch["a"], batch["b"]), batch[EDGE]["edge_index"])
    elif "senders" in batch:
        pairs = [(batch, batch["senders"]), (batch, batch["receivers"])]
    elif "face" in batch:
        pairs = [(batch, batch["face"].flatten()), (batch, batch["face"].roll(1, 0).flatten())]
    else:
        pairs = [(batch, end) for end in (batch["edges"].T if "edges" in batch else batch["edge_index"])]
    return [(nodes["pos"][end].float().reshape(len(end), -1), nodes["node_mask"][end]) for nodes, end in pairs]


def is_tight(batch):
    return (~batch["node_mask"]).sum() < 2 and not batch["edge_mask"].all()


LAYOUTS = {
    "rows": RINGS,
    "pairs": with_edges(lambda index: {"edges": index.T.int()}),
    "turned": with_edges(lambda index: {"edge_index": index.T}),
    "senders": with_edges(lambda index: {"senders": index[0], "receivers": index[1]}),
    "faces": with_edges(triangles),
    "types": list(map(two_types, RINGS)),
    "bfloat16": with_pos(lambda pos: pos.bfloat16()),
    "line": with_pos(lambda pos: pos[:, 0].double()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_filler_edge_has_a_length_and_no_real_node(layout):
    with serving(LAYOUTS[layout]) as served:
        of_edges = [{"nodes": 33, "edges": 80}, {"edges": 40}] if layout != "faces" else []
        for limits in ({"nodes": 40}, {"nodes": 23}, {"graphs": 4}, *of_edges):
            dataset = served.dataset(None, Budget(**limits, static=True), shuffle=True, format="dict")
            for _ in range(3):
                batches = list(dataset)
                assert sorted(indices_of(batches)) == list(range(40))
                for batch in batches:
                    (source, is_real), (target, is_also_real) = ends_of(batch)
                    assert (source - target)[~is_real].square().sum(1).ge(1).all()
                    assert torch.equal(is_real, is_also_real)
                    if "edge_mask" in batch:
                        assert torch.equal(is_real, batch["edge_mask"])


def test_a_model_of_lengths_and_directions_has_the_gradients_of_the_unpadded_batch(rings):
    weight = torch.tensor([0.3, 0.5, 0.7], requires_grad=True)

    def gradients(batch):
        pos, (source, target) = batch["pos"].clone().requires_grad_(), batch["edge_index"]
        vectors = (pos[source] - pos[target]) * weight
        lengths = vectors.square().sum(1).sqrt()
        energies = torch.zeros(len(pos)).index_add(0, target, 1 / lengths + (vectors / lengths[:, None]).sum(1).exp())
        mask = batch.get("node_mask", torch.ones(len(pos), dtype=torch.bool))
        of_weight, forces = torch.autograd.grad((energies * mask).sum(), (weight, pos))
        assert forces.isfinite().all()
        return of_weight, forces[mask]

    for batch in rings.dataset(None, TIGHT, shuffle=True):
        torch.testing.assert_close(gradients(batch), gradients(collate([RINGS[at] for at in indices_of([batch])])))


def test_without_positions_the_filler_is_zeros_and_loops():
    with serving([{"x": each["pos"], "edge_index": each["edge_index"]} for each in RINGS]) as served:
        dataset = served.dataset(None, TIGHT, shuffle=True, seed=5)
        batches = list(dataset)
        assert [indices_of([batch]) for batch in batches[2:]] == RELEASED["rest"]
        assert dataset.state_dict()["settings"] == RELEASED["state"]["settings"]
        for batch in batches:
            assert not batch["x"][~batch["node_mask"]].any()
            assert (batch["edge_index"][:, ~batch["edge_mask"]] == batch["node_mask"].sum()).all()


def test_an_epoch_is_cut_anew_only_if_a_batch_of_it_is_tight(rings):
    budget, outcomes = Budget(nodes=30, edges=90, static=True), set()
    ours, released = (rings.dataset(None, budget, shuffle=True) for _ in range(2))
    state = ours.state_dict()
    released.load_state_dict(
        state | {"settings": state["settings"] | {"batch_size": "Budget(nodes=30, edges=90, static=True)"}}
    )
    assert len(ours) == len(released)
    with pytest.warns(UserWarning, match="keeps the plan"):
        for _ in range(20):
            new, old = list(ours), list(released)
            assert not any(map(is_tight, new))
            outcomes.add(
                (
                    any(map(is_tight, old)),
                    [each["ptr"].tolist() for each in new] == [each["ptr"].tolist() for each in old],
                )
            )
    assert outcomes == {(True, False), (False, True)}


def test_batches_that_need_no_filler_edge_stay_full():
    with serving([ring(at, 5) for at in range(12)]) as served:
        assert len(served.dataset(None, Budget(nodes=21, edges=40, static=True), shuffle=True)) == 3
        assert len(served.dataset(None, Budget(nodes=21, edges=41, static=True), shuffle=True)) == 4


@pytest.mark.parametrize("world_sizes", [(1, 1), (2, 3, 1), (3, 2)])
def test_a_resumed_epoch_is_exact_and_never_tight(rings, world_sizes):
    def check(batch):
        assert not is_tight(batch)
        return batch

    def make(**place):
        return rings.dataset(None, TIGHT, shuffle=True, transform=check, **place)

    check_resume(make, range(40), world_sizes, [1] * (len(world_sizes) - 1))


def test_the_plan_with_spare_nodes_never_changes(rings):
    dataset = rings.dataset(None, TIGHT, shuffle=True, seed=5)
    saved = json.loads((ROOT / "tests/fixtures/state_spare_nodes.json").read_text())
    take(dataset, 2)
    assert dataset.state_dict() == saved["state"]
    dataset.load_state_dict(saved["state"])
    assert [take(dataset), take(dataset)] == [saved["rest"], saved["next_epoch"]]


def test_a_released_state_stays_on_the_released_plan_with_a_warning(rings):
    def make(state=None, **place):
        dataset = rings.dataset(None, TIGHT, shuffle=True, seed=5, **place)
        assert len(dataset)  # plans before the state is known
        if state:
            dataset.load_state_dict(state)
        return dataset

    with pytest.warns(UserWarning, match=r"keeps the plan of graphfeed 0.1.*length 0.*set_epoch\(\)"):
        dataset = make(RELEASED["state"])
        assert take(dataset, 1) == RELEASED["rest"][:1]
        restored = make(dataset.state_dict())
        for later in (pickle.loads(pickle.dumps(restored)), restored):
            assert [take(later), take(later)] == [RELEASED["rest"][1:], RELEASED["next_epoch"]]
        ranks = [make(RELEASED["state"], rank=rank, world_size=2) for rank in range(2)]
        assert list(map(take, ranks)) == RELEASED["rest_on_two_ranks"]
    afresh = make()
    afresh.set_epoch(1)
    dataset.load_state_dict(afresh.state_dict())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not any(map(is_tight, [*afresh, *dataset]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimate", [False, True])
@pytest.mark.parametrize("ranks_before", [1, 2])
def test_lightning_resumes_a_released_state_after_it_has_read_the_length(rings, tmp_path, estimate, ranks_before):
    from lightning.pytorch import LightningModule

    def make(**place):
        return rings.dataset(None, TIGHT, shuffle=True, seed=5, **place)

    model, path = type("Model", (Recording, LightningModule), {}), tmp_path / "batch_end-2.ckpt"
    make_trainer("lightning.pytorch", max_steps=3).fit(model(folder=tmp_path), make())
    checkpoint, state = torch.load(path, weights_only=False), RELEASED["state"] | {"world_size": ranks_before}
    checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"] = [state]
    torch.save(checkpoint, path)
    expected, resumed = make(), model(estimate)
    expected.load_state_dict(state)
    assert len(expected) < len(make())
    make_trainer("lightning.pytorch", max_epochs=2).fit(resumed, make(), rings.dataset(None, 40), ckpt_path=path)
    assert [samples for kind, _, samples in resumed.events if kind == "train"] == take(expected) + take(expected)
    assert [epoch for kind, epoch, _ in resumed.events if kind == "val"] == [0, 1]


def test_a_graph_that_leaves_one_node_is_served_with_a_warning():
    with serving([*RINGS, ring(0, 19)]) as served:
        with pytest.warns(UserWarning, match="sample 40 has 19 nodes.*length 0.*at least 21"):
            batches = list(served.dataset(None, Budget(nodes=20, edges=50, static=True), shuffle=True))
        assert sorted(indices_of(batches)) == list(range(41))
        assert indices_of(filter(is_tight, batches)) == [40]
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert not any(map(is_tight, served.dataset(None, Budget(nodes=21, edges=50, static=True))))


def test_a_server_that_passes_over_spare_nodes_is_noticed(rings, monkeypatch):
    dataset_for = Core.dataset_for

    def forgetful(core, request):
        if hasattr(request, "budget"):
            request.budget.ClearField("spare_nodes")
        return dataset_for(core, request)

    begun = rings.dataset(None, Budget(nodes=40, static=True))
    take(begun)
    begun.close()
    monkeypatch.setattr(Core, "dataset_for", forgetful)
    with pytest.raises(GraphFeedError, match="too old for this static Budget"):
        len(begun.options())
    with pytest.raises(GraphFeedError, match=r"came back .* cuts"):
        take(begun)


@pytest.fixture(scope="module")
def by_hand():
    """Graphs with as many edges as nodes, and indexes of edges, of clusters, and of things that have no rows."""
    table, sizes = Table(), [3, 4, 5, 3, 4, 5]
    nodes, edges, clusters = table.counts(sizes, "nodes"), table.counts(sizes, "edges"), table.counts([2, 1] * 3, "c")
    steps = [np.arange(size) for size in sizes]
    fields = [
        table.field("tied", "concat", [each + 1.0 for each in steps], role="nodes", rows_tie=True),
        table.field(
            "ends", "index", [np.stack([each] * 2) for each in steps], axis=1, role="edges", nodes=(nodes,) * 2
        ),
        table.field("reverse", "index", [each[:2] for each in steps], nodes=(edges,) * 2, numbers="edges"),
        table.field("centres", "concat", [np.ones(size) for size in [2, 1] * 3], role="c"),
        table.field("cluster", "index", [each * 0 for each in steps], nodes=(clusters,) * 2, numbers="other"),
        table.field("loose", "index", steps, nodes=(table.counts([7, 9] * 3),) * 2, numbers="other"),
    ]
    with serve_loaded(table.dataset(group(*fields, nodes=nodes, edges=(edges,)))) as served:
        yield served


def test_rows_that_may_be_nodes_or_edges_are_refused_only_where_it_matters(by_hand):
    unequal, fields = Budget(nodes=13, edges=20, static=True), ["sample_mask", "node_mask", "edge_mask"]
    with pytest.raises(
        GraphFeedError, match=r"field tied.*13 nodes.*20 edges.*tied=concat:nodes.*concat:edges.*fields="
    ):
        len(by_hand.dataset(None, unequal, fields=["tied"]))
    assert list(by_hand.dataset(None, unequal, fields=fields))
    for batch in by_hand.dataset(None, Budget(nodes=13, edges=13, static=True), fields=["tied", *fields]):
        assert_same([batch["tied"] > 0] * 2, [batch["node_mask"], batch["edge_mask"]])


@pytest.mark.parametrize("limits", [{"edges": 12}, {"nodes": 13}, {"graphs": 4}], ids=str)
def test_an_index_of_edges_or_clusters_has_filler_to_point_at(by_hand, limits):
    fields = ["sample_mask", "edge_mask", "reverse", "centres", "cluster", "node_mask"]
    for batch in by_hand.dataset(None, Budget(**limits, static=True), fields=fields):
        real = {"reverse": 2 * batch["sample_mask"].sum(), "cluster": batch["node_mask"].sum()}
        for name, is_real in [("reverse", batch["edge_mask"]), ("cluster", batch["centres"] > 0)]:
            assert not is_real.all()
            assert_same(is_real[batch[name]], torch.arange(len(batch[name])) < real[name])


def test_an_index_of_things_without_rows_is_refused(by_hand):
    with pytest.raises(GraphFeedError, match=r"field loose.*fields=.*not static"):
        len(by_hand.dataset(None, Budget(edges=12, static=True), fields=["loose"]))
    assert next(iter(by_hand.dataset(None, Budget(edges=7))))["loose"].tolist() == [0, 1, 2, 7, 8, 9, 10]


@settings(max_examples=tries(100))
@given(
    sizes=st.lists(st.integers(0, 9), min_size=1, max_size=30),
    most=st.integers(10, 25),
    world_sizes=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    shuffle=st.booleans(),
)
def test_any_plan_leaves_its_room_and_holds_each_sample_once(sizes, most, world_sizes, shuffle):
    nodes = np.array(sizes)[:, None]
    room = FillerRoom(Limits(nodes, np.array([most - 1]), 1), nodes, np.array([99]))

    def planner(world_size):
        return BudgetPlanner(Sampling(len(sizes), shuffle), Limits(nodes, np.array([most]), 1), world_size, room)

    for epoch in range(3):
        assert len(planner(world_sizes[0]).share(0, epoch)) == planner(world_sizes[0]).steps_per_epoch
        legs = legs_of(planner, world_sizes, [0.4, 0.4], epoch)
        assert_exactly_once(legs, range(len(sizes)))
        assert all(nodes[step].sum() < most for ranks in legs for steps in ranks for step in steps)
