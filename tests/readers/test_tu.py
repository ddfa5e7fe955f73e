import gzip
import shutil

import numpy as np
import pytest
from torch_geometric.datasets import TUDataset

from graphfeed_protos.errors import LoadError
from graphfeed_server.progress import Progress
from graphfeed_server.readers import text
from graphfeed_server.readers.tu.reader import is_tu_folder, read_tu
from support.collect import Collector, collect, exactly
from support.data import shared_file

TOY = {
    "A": "2, 1\n1, 2\n3, 3\n2, 3\n1, 2\n4, 5\n",
    "graph_indicator": "1\n1\n1\n2\n2\n",
    "node_labels": "3\n5\n3\n4\n3\n",
    "node_attributes": "0.1, 1\n0.2, 2\n0.3, 3\n0.4, 4\n0.5, -5e-3\n",
    "edge_labels": "1\n2\n0\n1\n1\n2\n",
    "edge_attributes": "-0.0\n0.1\n9\n0.3\n0.7\n0.5\n",
    "graph_labels": "1\n-1\n",
}


def write(root, files=TOY, **changes):
    folder = root / "TOY" / "raw"
    folder.mkdir(parents=True)
    for part, content in (files | changes).items():
        if content is not None:
            (folder / f"TOY_{part}.txt").write_bytes(content.encode() if type(content) is str else content)
    return folder


def from_pyg(root, name="TOY"):
    return [graph.to_dict() for graph in TUDataset(root, name, use_node_attr=True, use_edge_attr=True)]


@pytest.mark.parametrize(("name", "count"), [("MUTAG", 188), ("PROTEINS", 1113)])
def test_public_datasets_equal_pyg(tmp_path, name, count):
    source = shared_file(f"tu/{name}")
    shutil.copytree(source, tmp_path / name / "raw")
    samples = collect(read_tu, source)
    assert len(samples) == count
    assert exactly(samples) == exactly(from_pyg(tmp_path, name))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"node_labels": None, "node_attributes": None},
        {"edge_labels": None, "edge_attributes": None, "graph_labels": None},
        {"node_labels": "1, 7\n2, 7\n1, 9\n1, 8\n0, 7\n", "node_attributes": None},
        {"graph_attributes": "0.5\n1.5\n"},
        {"graph_attributes": "0.5, 1\n1.5, 2\n"},
        {"graph_labels": "0, 5\n5, 2\n"},
        {"graph_labels": "7\n8\n7\n9\n7\n"},
        {"graph_indicator": "1\n1\n1\n3\n3\n", "graph_labels": "1\n2\n3\n"},
    ],
    ids=str,
)
def test_every_combination_of_files_equals_pyg(tmp_path, changes):
    assert exactly(collect(read_tu, write(tmp_path, **changes))) == exactly(from_pyg(tmp_path))


def test_repeated_edges_are_summed_as_pyg_does_across_chunks(tmp_path):
    random = np.random.default_rng(0)
    edges = random.integers(1, 4, (30_000, 2)) + 3 * random.integers(0, 1500, (30_000, 1))
    folder = write(tmp_path, {})
    np.savetxt(folder / "TOY_A.txt", edges, "%d", ", ")
    # These sum exactly in any order, and PyG's sort leaves the order of repeats open.
    np.savetxt(folder / "TOY_edge_attributes.txt", random.integers(-99, 99, (30_000, 2)) / 8, delimiter=",")
    np.savetxt(folder / "TOY_graph_indicator.txt", np.arange(4500) // 3 + 1, "%d")
    sink, progress = Collector(), Progress()
    read_tu(folder, sink, progress)
    assert sink.chunk_lengths == [1000, 500]
    assert progress.bytes_read == sum(path.stat().st_size for path in folder.iterdir())
    assert exactly(sink.samples) == exactly(from_pyg(tmp_path))


@pytest.mark.parametrize(("edges", "counts"), [("1, 2\n", [1, 0, 0]), ("1, 1\n", [0, 0, 0])])
def test_last_graphs_with_no_edges_are_kept(tmp_path, edges, counts):
    samples = collect(read_tu, write(tmp_path, {"A": edges, "graph_indicator": "1\n1\n2\n3\n"}))
    assert [sample["num_nodes"] for sample in samples] == [2, 1, 1]
    assert [sample["edge_index"].shape for sample in samples] == [(2, count) for count in counts]


def test_nodes_need_not_be_listed_graph_by_graph(tmp_path):
    files = {"A": "3, 1\n2, 4\n", "graph_indicator": "2\n1\n2\n1\n", "node_attributes": "1\n2\n3\n4\n"}
    samples = collect(read_tu, write(tmp_path, files))
    assert [sample["x"].tolist() for sample in samples] == [[[2], [4]], [[1], [3]]]
    assert [sample["edge_index"].tolist() for sample in samples] == [[[0], [1]], [[1], [0]]]


SPELLINGS = {
    "BOM": lambda content: content.encode("utf-8-sig"),
    "CRLF": lambda content: content.replace("\n", "\r\n"),
    "CR": lambda content: content.replace("\n", "\r"),
    "UTF-16": lambda content: content.encode("utf-16"),
    "UTF-16 with no BOM": lambda content: content.encode("utf-16-be"),
    "UTF-32": lambda content: content.encode("utf-32"),
    "gzip": lambda content: gzip.compress(content.encode()),
    "blank lines": lambda content: "\n" + content.replace("\n", "\n \n\n"),
    "no last newline": str.rstrip,
    "tabs": lambda content: content.replace(", ", "\t"),
    "spaces": lambda content: content.replace(", ", "   ").replace("\n", " \n  "),
    "semicolons": lambda content: content.replace(", ", ";"),
    "last separator": lambda content: content.replace("\n", ",\n"),
    "notes above": lambda content: "sep=,\n# from numpy, with 2 columns\n#\n" + content,
    "floats": lambda content: content if "." in content else content.replace("\n", ".0e+00\n"),
}


@pytest.mark.parametrize("block_bytes", [7, text.BLOCK_BYTES])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_save_them(tmp_path, monkeypatch, spelling, block_bytes):
    clean = collect(read_tu, write(tmp_path / "clean"))
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    folder = write(tmp_path, {part: SPELLINGS[spelling](content) for part, content in TOY.items()})
    assert exactly(collect(read_tu, folder)) == exactly(clean)


def test_files_are_found_where_pyg_leaves_them_and_in_any_case(tmp_path):
    assert not is_tu_folder(tmp_path)
    folder = write(tmp_path)
    clean = collect(read_tu, folder)
    for path in list(folder.iterdir()):
        path.rename(path.with_suffix(".TXT"))
    (folder / "._TOY_A.txt").write_bytes(b"\0")
    for place in (folder, folder.parent, tmp_path):
        assert is_tu_folder(place)
        assert exactly(collect(read_tu, place)) == exactly(clean)


@pytest.mark.parametrize(
    ("edges", "row", "is_doubted"),
    [("1, 2", "-0,25", True), ("1;2", "0,5, 1,25", True), ("1,2", "0,5", False), ("1, 2", "0, 5", False)],
)
def test_commas_that_may_be_decimal_draw_a_warning(tmp_path, edges, row, is_doubted):
    files = {"A": edges, "graph_indicator": "1\n1\n", "node_attributes": f"{row}\n" * 2}
    read_tu(write(tmp_path, files), sink := Collector(), Progress())
    assert ["TOY_node_attributes.txt" in warning for warning in sink.warnings] == [True] * is_doubted


@pytest.mark.parametrize(
    ("content", "cell", "remedy"),
    [
        ("Report\n1, 2", "Report", "Remove the title"),
        ("#DIV/0!, 2", "#DIV/0!", "Fill in the missing value"),
        ('1, 2\n"1,234.5", 2', '"1,234.5"', "no comma between thousands"),
        ("1, 2\n# late", "# late", "plain numbers"),
    ],
)
def test_the_remedy_fits_the_cell(tmp_path, content, cell, remedy):
    with pytest.raises(LoadError, match=f"'{cell}' is not a number.\n.*{remedy}"):
        collect(read_tu, write(tmp_path, node_attributes=content))


def test_two_datasets_in_one_folder_are_refused(tmp_path):
    (write(tmp_path) / "OTHER_A.txt").write_text("1, 2\n")
    with pytest.raises(LoadError, match="2 TU datasets"):
        collect(read_tu, tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": "1, 2\n\n\n4, 6\n"}, "TOY_A.txt, line 4: field edge_index refers to node 6"),
        ({"A": "0, 1\n"}, "line 1: field edge_index refers to node 0"),
        ({"A": "1, 2\n3, 4\n"}, "line 2: field edge_index joins node 3 of graph 1 to node 4 of graph 2"),
        ({"A": "1, 2\n2"}, "TOY_A.txt, line 2: '2' is not 2 numbers"),
        ({"A": "1, 2, 3\n"}, "line 1: a row has 3 numbers, not 2"),
        ({"A": "from, to\n1, 2\n"}, "line 1: 'from' is not a number"),
        ({"A": "1, 2\n1, 2.5\n"}, "line 2: '2.5' is not a whole number"),
        ({"A": "1, 2\n1, \uff12\n"}, "line 2: '\uff12' is not a number"),
        ({"A": '1, "2\n", 3\n'}, "line 1: '1, \"2' has an open quote"),
        ({"A": ""}, "TOY_A.txt lists no edges"),
        ({"A": None}, "TOY_A.txt is missing"),
        ({"A": gzip.compress(b"1, 2\n")[:-4]}, "TOY_A.txt: the gzip data is cut off"),
        ({"A": b"1, 2\n\xff\n"}, "TOY_A.txt, line 2: the bytes ff are not UTF-8"),
        ({"A": b"1" * (17 << 20)}, "line 1: it is longer than the limit"),
        ({"node_attributes": "1,5;2,5\n" * 5}, "'1,5' is not a number"),
        ({"node_attributes": "1,,2\n" * 5}, "'' is not a number"),
        ({"node_labels": "1\n2\n"}, "field x: it has 2 rows, but TOY_graph_indicator.txt has 5"),
        ({"edge_labels": "1\n"}, "field edge_attr: it has 1 rows, but TOY_A.txt has 6"),
        ({"graph_labels": "1\n2\n3\n"}, "field y: it has 3 rows, but TOY_graph_indicator.txt has 2 graphs"),
        ({"node_labels": "1\n2\n99999999999\n1\n1\n"}, "line 3: the label 99999999999 would make field x"),
        ({"graph_indicator": "0\n0\n0\n1\n1\n"}, "line 1: graph 0 cannot be"),
        ({"graph_indicator": "1\n1\n1\n2\n99999999999\n"}, "line 5: graph 99999999999 cannot be"),
        ({"graph_indicator": "\n"}, "lists no nodes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_with_a_remedy(tmp_path, changes, message):
    with pytest.raises(LoadError) as caught:
        collect(read_tu, write(tmp_path, **changes))
    problem, remedy = str(caught.value).split("\n")
    assert message in problem
    assert remedy
