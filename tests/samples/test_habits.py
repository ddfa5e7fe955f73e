"""What loses an edit or the saving draws one warning, and ordinary code draws none."""

import pickle
import warnings

import pytest
import torch
from torch.utils.data import DataLoader
from torch_geometric.data import Data
from tqdm import tqdm

import graphfeed
from graphfeed import GraphFeedError
from support.graphs import assert_same, random_graphs
from support.loads import saved
from support.sharing import servers_of


@pytest.fixture(scope="module")
def parts():
    dicts = random_graphs(200)
    path = saved(
        {
            "dicts": dicts,
            "graphs": [Data(**each) for each in dicts],
            "table": dict(enumerate(dicts)),
            "rows": [{"tokens": [at], "text": "a"} for at in range(200)],
        }
    )
    return path, graphfeed.load(path)


def warnings_of(code, path):
    """It runs at the top level, as in a notebook, and in a function."""
    found = []
    for text in (code, "def main():\n" + "".join(f"    {line}\n" for line in code.splitlines()) + "main()"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            names = graphfeed.load(path) | {"torch": torch, "tqdm": tqdm, "DataLoader": DataLoader, "use": repr}
            names["Data"] = Data
            exec(compile(text, f"user{len(found)}.py", "exec"), names)
        found.append([str(each.message) for each in caught])
    assert found[0] == found[1]
    return found[0]


WRAPPER = "class Own:\n    def __getitem__(self, at):\n        return graphs[at]\nown = Own()\n"


@pytest.mark.parametrize(
    "code",
    [
        "graphs[0].y = torch.ones(1)",
        "dicts[3]['y'] = 1",
        "dicts[3]['x'][0] = 1",
        "del dicts[3]['y']",
        "graphs[3].x /= 2",
        "dicts[3]['x'] -= 1",
        "graphs[3].x.mul_(2)",
        "dicts[3].update(weight=1)",
        "rows[3]['tokens'].append(0)",
        "table[3]['y'] = 1",
        "table.get(3)['y'] = 1",
        "for at in range(len(graphs)):\n    graphs[at].y = graphs[at].y + 1",
        "for at in range(9):\n    graph = graphs[at]\n    graph.weight = at",
        "for graph in graphs:\n    graph.y = graph.y * 2",
        "for graph in graphs[:50]:\n    mean = graph.x.mean()\n    graph.x = graph.x - mean",
        "for graph in graphs:\n    graph.x -= 1",
        "for graph in graphs:\n    graph.y = graph.y * 2\nfor graph in graphs:\n    use(graph)",
        "for graph in graphs:\n    if graph.num_nodes > 11:\n        graph.large = True",
        "for at, graph in enumerate(dicts):\n    graph['id'] = at",
        "for graph, label in zip(graphs, range(999)):\n    graph.y = label",
        "for graph in tqdm(graphs, disable=True):\n    graph.y = 1",
        "for graph in table.values():\n    graph['y'] = 1",
        "for key, graph in table.items():\n    graph['key'] = key",
        "def normalise(graph):\n    graph.x = graph.x / 2\nfor graph in graphs:\n    normalise(graph)",
        "class Own:\n    def scale(self, g, by):\n        g.x *= by\n        return g\nown = Own()\n"
        "for graph in graphs:\n    own.scale(graph, 2)",
        "for graph in graphs:\n    text = use(graph)\n    graph.text = text",
        "for graph in graphs:\n    graph.y = 1\n    nodes = graph.num_nodes\n    graph.size = nodes",
        "for graph in [Data()] + graphs[:9]:\n    graph.y = 1",
        WRAPPER + "own[0].y = 1",
    ],
)
def test_a_lost_edit_draws_one_warning(parts, code):
    (warning,) = warnings_of(code, parts[0])
    assert "this edit is lost" in warning and "preprocess=" in warning


@pytest.mark.parametrize(
    "code",
    [
        "def get(at):\n    graph = graphs[at]\n    graph.x = graph.x + 1\n    return graph\n"
        "for at in range(200):\n    get(at)",
        "def get(at):\n    g = dicts[at]\n    g['x'] += 1\n    return g['x'], g['y']\nget(0)",
        "def get(at):\n    g = table[at]\n    g['x'].mul_(2)\n    return {'graph': g}\nget(0)",
        "def each():\n    for graph in graphs:\n        graph.x = graph.x + 1\n        yield graph\n"
        "for _ in each():\n    pass",
        "for graph in graphs:\n    graph.x = graph.x.double()\n    use(graph)",
        "for graph in graphs:\n    graph.x = graph.x.double()\n    use(graph.x)",
        "def rotate(graph):\n    graph.x = -graph.x\nfor graph in graphs:\n    rotate(graph)\n    use(graph)",
        "for graph in graphs:\n    use(graph)",
        "def step(graph):\n    graph.x = -graph.x\n    use(graph)\nfor graph in graphs:\n    step(graph)",
        "for graph in graphs:\n    graph.x = -graph.x\n    loss = use(graph)",
        "few = []\nfor graph in graphs[:9]:\n    few.append(graph)\n    graph.y = 1",
        "graph = graphs[0]\ngraph.y = 1",  # a notebook's next cell may use it
        "sizes = {}\nfor at, graph in enumerate(graphs):\n    sizes[at] = graph.num_nodes",
        "sizes = {}\nsizes[rows[0]['text']] = graphs[0].num_nodes",
        "(graphs + [Data()])[-1].y = 1",  # that one is the user's own
        "last = [None]\nlast[0] = graphs[0]",
        "notes = [{} for _ in range(200)]\nfor note, graph in zip(notes, graphs):\n    note['n'] = graph.num_nodes",
        "x = graphs[0].x.clone()\nx[0] = 1",
        "total = sum(len(graph.x) for graph in graphs)",
        "labels = [graph.y for graph in graphs]",
        "few = [graph for graph in graphs if graph.num_nodes < 5]",
        "kept = graphs[[at for at, graph in enumerate(graphs) if graph.num_nodes > 3]]\nfor _ in kept:\n    pass",
        "for batch in DataLoader(dicts, 150, collate_fn=list):\n    pass",
        "for batch in DataLoader(torch.utils.data.ConcatDataset([dicts]), 150, collate_fn=list):\n    pass",
        "for row in rows:\n    use(row)",
    ],
)
def test_ordinary_code_draws_none(parts, code):
    assert warnings_of(code, parts[0]) == []


@pytest.mark.parametrize(
    "code",
    [
        "kept = [graph for graph in graphs if graph.num_nodes > 3]",
        "kept = sorted(dicts, key=lambda graph: len(graph['x']))",
        "kept = list(rows)",
        "kept = [graphs[at] for at in torch.randperm(200)[:180]]",
        "kept = dict(table)",
        "kept = {key: graph for key, graph in table.items()}",
    ],
)
def test_keeping_most_samples_draws_one_warning(parts, code):
    (warning,) = warnings_of(code, parts[0])
    assert "keeps most of these samples" in warning and "graphs[positions]" in warning


def test_preprocess_makes_an_edit_last(tmp_path):
    (tmp_path / "prepare.py").write_text("def normalise(graph):\n    graph['x'] = graph['x'] / 2\n    return graph")
    originals = random_graphs(5)
    graphs = graphfeed.load(saved(originals), preprocess=f"{tmp_path}/prepare.py:normalise")
    assert_same(graphs[4]["x"], originals[4]["x"] / 2)


def test_saving_samples_says_that_it_writes_a_handle(parts, tmp_path):
    few = parts[1]["dicts"][:3]
    with pytest.warns(match=r"torch.save writes a handle.*list\(graphs\)"):
        torch.save(few, tmp_path / "handle.pt")
    torch.save(list(few), tmp_path / "few.pt")
    assert_same(torch.load(tmp_path / "few.pt"), random_graphs(200)[:3])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "pattern"), [("data_{}.pt", "data_*.pt"), ("{}/graph.pt", "*/graph.pt")])
def test_many_small_files_start_few_servers_and_point_to_a_glob_that_works(tmp_path, name, pattern):
    originals = random_graphs(40)
    for at, graph in enumerate(originals):
        (path := tmp_path / name.format(at)).parent.mkdir(exist_ok=True)
        torch.save(graph, path)
    with pytest.warns(match="many small files") as caught:
        loaded = [graphfeed.load(tmp_path / name.format(at)) for at in range(40)]
    (ours,) = [str(each.message) for each in caught if "graphfeed" in str(each.message)]  # torch 2.0 has its own
    assert f"graphfeed.load('{tmp_path / pattern}')" in ours
    assert len(servers_of(tmp_path)) <= 2
    assert_same(loaded, originals)
    assert_same(graphfeed.load(tmp_path / pattern)[37], originals[37])


def test_a_dataset_that_loads_a_file_for_each_sample_starts_no_server(tmp_path):
    class OneFileEach:
        def __getitem__(self, name):
            return graphfeed.load(tmp_path / name)

    for at in range(12):
        torch.save({"x": torch.ones(at)}, tmp_path / f"data_{at}.pt")
        (tmp_path / f"data_{at}.pkl").write_bytes(pickle.dumps({"x": at}))
    with pytest.warns(match="many small files"):
        graph = OneFileEach()["data_3.pt"]
    assert len(graph["x"]) == 3 and not servers_of(tmp_path)
    with pytest.raises(GraphFeedError, match=r"data_\*\.pkl"):
        OneFileEach()["data_3.pkl"]
