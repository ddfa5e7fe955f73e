"""--fill gives the batches of data in which the value had been written out, and says which samples had their own."""

import pytest
import torch
from torch import tensor
from torch_geometric.data import Data

import graphfeed
from graphfeed import Budget
from support.graphs import assert_same, random_graphs
from support.loads import assert_holds, assert_says, batches, live, refusal, saved, whole
from support.servers import data_server, load

GRAPHS = random_graphs(7)
LACKING = [0, 3, 4, 6]  # most of them, and the first


def nodes(graph):
    return len(graph["x"])


def edges(graph):
    return graph["edge_index"].shape[1]


# A graph's own value, the option's text, and what that stands for.
KINDS = {
    "number": (lambda graph: nodes(graph) / 2, "nan", lambda graph: float("nan")),
    "flag": (lambda graph: True, "false", lambda graph: False),
    "class": (lambda graph: tensor([3]), "-100", lambda graph: tensor([-100])),
    "cell": (lambda graph: torch.eye(3), "0", lambda graph: torch.zeros(3, 3)),
    "forces": (lambda graph: graph["x"] * 2, "1.5", lambda graph: torch.full((nodes(graph), 3), 1.5)),
    "bonds": (lambda graph: graph["edge_index"][0] % 2, "300", lambda graph: torch.full((edges(graph),), 300)),
    "extras": (lambda graph: torch.ones(nodes(graph) + 30), "7", lambda graph: torch.ones(0)),
    "ring_edge_index": (lambda graph: graph["edge_index"][:, :3], "0", lambda graph: torch.zeros(2, 0).long()),
    "name": (lambda graph: "a name", "unknown", lambda graph: "unknown"),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*leaves it empty")
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("lacks", [{}, None], ids=["absent", "None"])
def test_a_filled_field_is_as_if_it_had_been_written_out(name, lacks):
    own, text, filling = KINDS[name]
    gap = {name: None} if lacks is None else {}
    samples = [graph | (gap if at in LACKING else {name: own(graph)}) for at, graph in enumerate(GRAPHS)]
    written_out = [
        graph | {name: (filling if at in LACKING else own)(graph), f"{name}_present": at not in LACKING}
        for at, graph in enumerate(GRAPHS)
    ]
    for size in (3, Budget(nodes=30, static=True)):
        assert_same(batches(saved(samples), size, fill=f"{name}={text}"), batches(saved(written_out), size))


def test_nested_fields_categories_sequences_and_pyg_graphs_are_filled():
    samples = [
        {"ids": [1, 2, 3], "meta": {"kind": "b", "tags": [5, 6, 7]}},
        {"ids": [4, 5], "meta": None},
        {"ids": [6], "meta": {"tags": [8]}},
    ]
    batch = whole(live(samples), fill="meta.kind=none,meta.tags=-1", rule="meta.kind=category,meta.tags=pad:-100")
    assert_holds(batch["meta"], kind=tensor([0, 1, 1]), tags=tensor([[5, 6, 7], [-1, -1, -100], [8, -100, -100]]))
    assert_holds(batch["meta"], kind_present=tensor([True, False, False]))
    graphs = [Data(x=torch.ones(2, 1), y=y) for y in (None, tensor([2.0]))]
    separated = whole(saved(graphs), fill="y=-1").to_data_list()
    assert [(each.y.item(), each.y_present.item()) for each in separated] == [(-1, False), (2, True)]


def test_many_samples_without_a_field_are_not_advised_away():
    source = saved([graph | ({} if at in LACKING else {"cell": torch.eye(3)}) for at, graph in enumerate(GRAPHS)])
    message = refusal(source)
    assert_says(message, "3 of 7 samples", "--fill cell=0", "--drop cell")
    assert "--skip-bad" not in message
    assert len(load(source, fill="cell=0")[0]) == len(load(source, drop="cell")[0]) == 7


@pytest.mark.parametrize(
    ("samples", "fill", "problem", "remedy"),
    [
        ([{"a": 1}, {}], "a=0.5", "cannot hold", {"fill": "a=0.5", "dtype": "a=float64"}),
        ([{"a": 1}, {}], "a=word", "--fill a=0", {"fill": "a=0"}),
        (
            [{"a": 1, "a_present": 1}],
            "a=0",
            "--rename a_present=own_a_present",
            {"fill": "a=0", "rename": "a_present=own_a_present"},
        ),
        ([(1, 2), (1, None)], "1=0", "needs a dict", None),
        ([{"a": 1}], "b=0", "matches no field", None),
    ],
)
def test_a_fill_that_cannot_apply_is_refused(samples, fill, problem, remedy):
    assert problem in refusal(live(samples), fill=fill)
    assert not remedy or len(load(live(samples), **remedy)[0]) == len(samples)


@pytest.mark.slow
def test_the_command_a_pack_and_launch_take_fill_and_dtype(tmp_path):
    source = saved([{"e": 1 / 3}, {}])
    data_server("pack", source, tmp_path, "--fill", "e=-1", "--dtype", "e=float64")
    expected = {"e": tensor([1 / 3, -1], dtype=torch.float64), "e_present": tensor([True, False])}
    assert_holds(whole(tmp_path, fill="e=-1", mmap=True), **expected)
    with (
        graphfeed.launch(source, fill={"e": -1}, dtype={"e": torch.float64}),
        graphfeed.RemoteGraphDataset(None, 2, device="cpu") as data,
    ):
        assert_holds(next(iter(data)), **expected)


def cycle(nodes, edges, **fields):
    return {"x": torch.ones(nodes, 1), "edge_index": torch.zeros(2, edges).long(), **fields}


@pytest.mark.parametrize(
    ("name", "rule", "rows"),
    [
        ("bond_length", "", 5),
        ("charge", "", 2),
        ("q", "q=concat:edges", 5),
        ("q", "q=concat:nodes", 2),
        ("q", "q=concat", 3),
    ],
)
def test_rows_that_could_follow_several_things_go_by_the_name_or_draw_a_question(name, rule, rows):
    source = saved([cycle(3, 3, **{name: torch.ones(3)}), cycle(2, 5)])
    if rule:
        assert f"--rule {rule}" in refusal(source, fill=f"{name}=7")
    assert whole(source, fill=f"{name}=7", rule=rule)[name].tolist() == [1] * 3 + [7] * rows


def test_filled_rows_follow_any_index_and_a_single_number_stays_one():
    def graph(pairs, **fields):
        return cycle(9, 8, edge_label_index=torch.zeros(2, pairs).long(), **fields)

    own = [graph(n, edge_label=torch.ones(n), class_index=tensor([n])) for n in (1, 4)]
    batch = whole(saved([*own, graph(5)]), fill="edge_label=-1,class_index=-1", rule="class_index=concat")
    assert_holds(batch, edge_label=tensor([1.0] * 5 + [-1] * 5), class_index=tensor([1, 4, -1]))
