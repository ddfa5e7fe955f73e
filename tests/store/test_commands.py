"""`inspect`, and bad input as the command line reports it."""

import json
import os

import pytest
import torch

from support.graphs import random_graphs
from support.loads import assert_says, saved, written
from support.servers import data_server, new_address

GRAPHS = random_graphs(30)


class RunsCode:
    def __reduce__(self):
        return os.getpid, ()


def with_third(**changes):
    return saved([*GRAPHS[:3], {key: value for key, value in (GRAPHS[3] | changes).items() if value is not None}])


def flipped():
    content = bytearray(saved(GRAPHS).read_bytes())
    content[content.index(GRAPHS[3]["x"].numpy().tobytes())] ^= 1
    return written(content, "data.pt")


BAD_INPUT = {
    "missing": (lambda: saved([]).with_name("absent.pt"), "No such file", "Check the path"),
    "empty": (lambda: written(b"", "data.pt"), "is empty", "save it again"),
    "cut off": (lambda: written(saved(GRAPHS).read_bytes()[:-100], "data.pt"), "cut off", "save it again"),
    "corrupt": (flipped, "sample 3, field x", "save it again"),
    "code": (lambda: saved([RunsCode()]), "getpid", "--trust"),
    "edge": (lambda: with_third(edge_index=torch.tensor([[0], [57]])), "sample 3, field edge_index", "--skip-bad"),
    "negative": (lambda: with_third(edge_index=torch.tensor([[0], [-1]])), "sample 3, field edge_index", "--skip-bad"),
    "no field": (lambda: with_third(y=None), "sample 3, field y", "--drop y"),
    "width": (lambda: with_third(x=GRAPHS[3]["x"][:, :2]), "sample 3, field x", "--skip-bad"),
    "dtype": (lambda: with_third(x=GRAPHS[3]["x"].half()), "sample 3, field x", "--skip-bad"),
    "clash": (lambda: saved([GRAPHS[0] | {"ptr": 1}]), "field ptr", "--rename ptr="),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "command"), [*zip(BAD_INPUT, ["serve", "inspect", "pack"] * 4), ("edge", "run")], ids=str
)
def test_bad_input_gets_one_message_and_no_traceback(case, command, tmp_path):
    make, place, remedy = BAD_INPUT[case]
    rest = {"pack": [tmp_path / "pack"], "run": ["--", "true"], "serve": ["--address", new_address()]}
    done = data_server(command, path := make(), *rest.get(command, []), check=False)
    assert done.returncode == 1
    assert_says(done.stderr, path, place, remedy)
    assert done.stderr.count(place) == 1 and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_inspect_shows_each_fields_rule_and_shape_in_a_batch():
    path = saved([graph | {"name": "n"} for graph in GRAPHS] + [None])
    rows = [" ".join(line.split()) for line in data_server("inspect", path).stdout.splitlines()]
    assert_says("\n".join(rows), "30 samples", "x concat float32 [nodes, 3]", "edge_index index int64 [2, edges]")
    assert_says("\n".join(rows), "name list [batch]", "dropped 1")


@pytest.mark.slow
def test_inspect_as_json_reads_only_up_to_its_limit():
    code = "import itertools\nprint('chatter')\nrows = ({'ids': [0.5] * (at % 3)} for at in itertools.count())\n"
    facts = json.loads(data_server("inspect", f"{written(code, 'rows.py')}:rows", "--limit", 6, "--json").stdout)
    assert (facts["num_samples"], facts["partial"], facts["fields"]["ids"]["saved_bytes"]) == (6, True, 48)
    assert (facts["fields"]["ids"]["rule"], facts["fields"]["ids"]["shape"]) == ("pad", [None])
    assert facts["bytes"] > facts["fields"]["ids"]["bytes"] == 1  # a bit for each
    path = with_third(y=None)
    facts = json.loads(data_server("inspect", path, "--limit", 3, "--json").stdout)
    assert facts["fingerprint"] == json.loads(data_server("inspect", saved(GRAPHS[:3]), "--json").stdout)["fingerprint"]
