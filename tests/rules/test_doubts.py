"""Node numbers under any name are pointed out, ordinary integers are not, and each advised option ends its warning."""

import functools
import re

import numpy as np
import pytest
import torch

from support.data import shared_file
from support.graphs import assert_same, random_graphs
from support.loads import assert_holds, assert_says, live, saved
from support.servers import load
from support.told import batch_and_warnings

SIZES = [5, 9, 6, 12]


def path(nodes):
    return torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])


def warnings_about(samples, **options):
    return load(live(samples), **options)[0].warnings


@pytest.mark.parametrize("nodes", ["x", "coordinates"])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.arange(n).unfold(0, 4, 1),
        lambda n: path(n)[0],
        lambda n: path(n)[1].flip(0).repeat(3).int(),
        lambda n: torch.arange(n).unfold(0, 3, 1).T,
    ],
    ids=["rows", "flat", "int32", "columns"],
)
def test_node_numbers_under_an_unknown_name_are_pointed_out(nodes, make):
    samples = [{nodes: torch.rand(n, 3), "things": make(n)} for n in SIZES]
    if nodes == "x" and make(9).shape == (3, 7):  # its width changes, so a graph cannot join it at all
        with pytest.raises(Exception, match="--rule things=index"):
            load(saved(samples))
        return
    released, (warning,) = batch_and_warnings(source := saved(samples))
    offset, unchanged = re.findall(r"--rule (\S+?)\.(?: |$)", warning)
    batch, said = batch_and_warnings(source, rule=offset)
    parts = [sample["things"] + start for sample, start in zip(samples, np.cumsum([0, *SIZES]).tolist())]
    assert_same(batch["things"], torch.cat(parts, -1 if len(parts[1]) == 3 else 0))
    batch, also_said = batch_and_warnings(source, rule=unchanged)
    assert_same(batch, released)
    assert said == also_said == []


def test_edge_numbers_are_pointed_out_and_can_be_offset_by_edges():
    graphs = [graph | {"opposite": torch.randperm(graph["edge_index"].shape[1])} for graph in random_graphs(6)]
    assert_says("".join(warnings_about(graphs)), "edge numbers", "--rule opposite=index:edges")
    batch, said = batch_and_warnings(saved(graphs), rule="opposite=index:edges")
    starts = np.cumsum([0, *(len(graph["opposite"]) for graph in graphs)]).tolist()
    assert_same(batch["opposite"], torch.cat([graph["opposite"] + start for graph, start in zip(graphs, starts)]))
    assert said == [] and "opposite_batch" not in batch


@pytest.mark.parametrize("most", [3, 8], ids=["always below the nodes", "above them"])
def test_codes_under_an_index_name_are_pointed_out(most):
    graphs = [
        {"x": torch.rand(n, 1), "edge_index": path(n), "kind_indices": torch.randint(most, (n, 2))} for n in SIZES
    ]
    graphs[0]["kind_indices"][0] = most - 1
    assert_says("".join(warnings_about(graphs)), "--rule kind_indices=concat", "--rule kind_indices=index")
    batch, said = batch_and_warnings(saved(graphs), rule="kind_indices=concat")
    assert_holds(batch, kind_indices=torch.cat([graph["kind_indices"] for graph in graphs]))
    assert said == []


@functools.cache
def public_graphs(name):
    store = load(shared_file(name))[0].store
    graphs = [
        {key: torch.as_tensor(np.array(value)) for key, value in store.sample(at).items()} for at in range(store.count)
    ]
    return [graph | {"x": graph.get("x", torch.ones(int(graph.get("num_nodes", 0)), 1))} for graph in graphs]


def degrees(edges, nodes):
    return torch.bincount(edges[0], minlength=nodes)


ORDINARY = {
    "atom types": lambda n, edges: torch.randint(7, (n,)),
    "elements": lambda n, edges: torch.tensor([1, 6, 7, 8])[torch.randint(4, (n,))],
    "bond types": lambda n, edges: torch.randint(4, (edges.shape[1],)),
    "atom features": lambda n, edges: torch.randint(5, (n, 9)),
    "node labels": lambda n, edges: torch.randint(2, (n,)),
    "class": lambda n, edges: torch.randint(3, (1,)),
    "number": lambda n, edges: int(torch.randint(10, ())),
    "tokens": lambda n, edges: torch.randint(30, (int(torch.randint(5, 40, ())),)),
    "degrees": lambda n, edges: degrees(edges, n),
    "degrees less 1": lambda n, edges: (degrees(edges, n) - 1).clamp(0),
    "capped degrees": lambda n, edges: degrees(edges, n).clamp(max=15),
    "degrees at each edge": lambda n, edges: degrees(edges, n)[edges[0]],
    "largest degree": lambda n, edges: degrees(edges, n).max(),
    "degree histogram": lambda n, edges: torch.bincount(degrees(edges, n)),
    "half the nodes": lambda n, edges: torch.tensor([n // 2]),
}
NODE_NUMBERS = {
    "sources": lambda n, edges: edges[0],
    "a neighbour": lambda n, edges: torch.randint(n, (n,)),
    "three neighbours": lambda n, edges: torch.randint(n, (n, 3)),
    "an order": lambda n, edges: torch.randperm(n),
    "triples": lambda n, edges: torch.randint(n, (n // 2 + 1, 3)),
    "anchors": lambda n, edges: torch.randint(n, (4,)),
    "a root": lambda n, edges: torch.randint(n, (1,)),
}


@pytest.mark.parametrize("name", ["tu/MUTAG", "tu/PROTEINS", "pt/imdb_binary_pyg2.pt"])
@pytest.mark.parametrize("count", [30, None])
def test_on_public_graphs_only_node_numbers_draw_the_warning(name, count):
    torch.manual_seed(0)
    makers = {f"f{at}": make for at, make in enumerate([*ORDINARY.values(), *NODE_NUMBERS.values()])}
    graphs = public_graphs(name)[:count]
    graphs = [
        graph | {key: make(len(graph["x"]), graph["edge_index"]) for key, make in makers.items()} for graph in graphs
    ]
    warned = {warning.split()[0] for warning in warnings_about(graphs)}
    assert [label for key, label in zip(makers, [*ORDINARY, *NODE_NUMBERS]) if key in warned] == list(NODE_NUMBERS)


def test_sequences_draw_no_warning():
    def sentence(n):
        return {
            "ids": torch.randint(n, (n,)),
            "position_ids": torch.arange(n),
            "heads": torch.randint(n, (n,)),
            "start": n // 2,
        }

    assert warnings_about([sentence(n) for n in range(3, 60)]) == []


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([["1.5", "2"], ["-3e2", "nan"]], torch.tensor([[1.5, 2], [-300, torch.nan]])),
        (["12", 5], torch.tensor([12, 5])),
        ([["1", 2.5], [3, 4]], torch.tensor([[1, 2.5], [3, 4]])),
        ([0.5, None], torch.tensor([0.5, 0])),
        (["0.5", None], torch.tensor([0.5, 0])),
    ],
)
def test_numbers_that_came_out_as_a_list_are_pointed_out(values, expected):
    source = saved([{"value": value} for value in values])
    _, (warning,) = batch_and_warnings(source)
    *to_tensor, to_list = re.findall(r"--(dtype|fill|rule) (\S+=\w+)", warning)
    batch, said = batch_and_warnings(source, **dict(to_tensor))
    assert_same(batch["value"], expected)
    batch, also_said = batch_and_warnings(source, **dict([to_list]))
    assert (batch["value"], said, also_said) == (values, [], [])


def test_names_that_are_digits_draw_no_warning():
    assert warnings_about([{"id": "17", "agent": f"00{n}", "note": "nan", "smiles": "C"} for n in range(3)]) == []
