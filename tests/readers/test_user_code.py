"""The user's files import their own neighbours, and their random draws are noticed."""

import json
import random
import uuid

import pytest

from support.loads import whole, written
from support.servers import load, serve_here

ROWS = "\n".join(json.dumps({"y": at}) for at in range(6))
HELPERS = {  # the files, and how to import them
    "module": ({"NAME.py": "VALUE = {}"}, "import NAME as helper"),
    "package": ({"NAME/__init__.py": "", "NAME/inner.py": "VALUE = {}"}, "from NAME import inner as helper"),
    "bare package": ({"NAME/inner.py": "VALUE = {}"}, "import NAME.inner as helper"),
}


def project(folder, name, kind, value, code):
    files, statement = HELPERS[kind]
    for path, text in (files | {"main.py": code.replace("IMPORT", statement)}).items():
        (file := folder / path.replace("NAME", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text.replace("NAME", name).replace("{}", str(value)))
    return folder / "main.py"


@pytest.fixture
def name():
    return f"helper_{uuid.uuid4().hex}"


@pytest.mark.parametrize("first", HELPERS)
@pytest.mark.parametrize("second", HELPERS)
def test_two_sources_with_helpers_of_one_name(tmp_path, name, first, second):
    one = project(tmp_path / "one", name, first, 1, "IMPORT\nrows = [helper.VALUE]")
    two = project(tmp_path / "two", name, second, 2, "def rows():\n    IMPORT\n    yield helper.VALUE")
    with serve_here(f"one={one}:rows", f"two={two}:rows") as served:
        assert [next(iter(served.dataset(each, 1))).tolist() for each in ("one", "two")] == [[1], [2]]


@pytest.mark.parametrize("kind", HELPERS)
def test_a_source_and_its_preprocess_take_turns_and_keep_their_modules_state(tmp_path, name, kind):
    count = "IMPORT\n{0}helper.VALUE += 1\n{0}"
    source = "def rows():\n    for _ in range(3):\n        " + count.format(8 * " ") + "yield helper.VALUE"
    function = "def pair(first):\n    " + count.format(4 * " ") + "return [first, helper.VALUE]"
    source, function = (project(tmp_path / str(n), name, kind, n, code) for n, code in [(10, source), (20, function)])
    assert whole(f"{source}:rows", preprocess=f"{function}:pair").tolist() == [[11, 21], [12, 22], [13, 23]]


def test_a_helper_neither_hides_an_installed_package_from_another_source_nor_is_hidden(tmp_path, name, monkeypatch):
    code = "IMPORT\nrows = [helper.VALUE]"
    monkeypatch.syspath_prepend(project(tmp_path / "site", name, "module", 0, "").parent)
    own = project(tmp_path / "own", name, "module", 1, code)
    before, after = (written(code.replace("IMPORT", f"import {name} as helper"), "main.py") for _ in range(2))
    with serve_here(f"a={before}:rows", f"b={own}:rows", f"c={after}:rows") as served:
        assert [next(iter(served.dataset(each, 1))).item() for each in "abc"] == [0, 1, 0]


def test_a_preprocess_may_import_from_beside_the_source(tmp_path, name):
    source = project(tmp_path, name, "module", 7, "rows = [1]")
    function = written(f"def add(row):\n    import {name}\n    return row + {name}.VALUE", "add.py")
    assert whole(f"{source}:rows", preprocess=f"{function}:add").tolist() == [8]


def preprocess(setup, value):
    code = f"import random, itertools, numpy as np, torch\n{setup}\ndef step(row):\n    return {{'y': {value}}}\n"
    return f"{written(code, 'steps.py')}:step"


@pytest.mark.parametrize(
    ("setup", "value"),
    [
        ("", "np.random.normal()"),
        ("", "random.random()"),
        ("", "torch.rand(2)"),
        ("", "random.random() if row['y'] == 4 else 0.5"),
        ("rng = np.random.default_rng(0)", "rng.random()"),
        ("rng = np.random.RandomState(0)", "rng.rand()"),
        ("rng = random.Random(0)", "rng.random()"),
        ("rng = torch.Generator()", "torch.rand(1, generator=rng)"),
        ("class Noise:\n    def __init__(self): self.all = [random.Random(0)]\nit = Noise()", "it.all[0].random()"),
        ("", "np.random.default_rng().random()"),
        ("", "random.Random().random()"),
        ("", "torch.Generator().seed() % 9"),
        ("", "random.SystemRandom().random()"),
    ],
)
def test_a_preprocess_that_draws_is_pointed_out(setup, value):
    (dataset,) = load(written(ROWS, "a.jsonl"), preprocess=preprocess(setup, value))
    assert ["one draw" in warning and "steps.py:step" in warning for warning in dataset.warnings] == [True]


@pytest.mark.parametrize(
    ("setup", "value"),
    [
        ("rng = np.random.default_rng(0)\ntable = rng.random(6)", "table[row['y']]"),
        ("", "np.random.default_rng(row['y']).random()"),
        ("import functools\nmodel = functools.cache(lambda: torch.nn.Linear(1, 1))", "model()(torch.ones(1))"),
    ],
)
def test_one_that_gives_the_same_each_time_is_not(setup, value):
    assert load(written(ROWS, "a.jsonl"), preprocess=preprocess(setup, value))[0].warnings == []


def test_the_sources_own_draws_are_not_blamed_on_the_preprocess():
    source = written("import random\nrows = ({'y': random.random()} for _ in range(6))", "rows.py")
    assert load(f"{source}:rows", preprocess=preprocess("", "row['y']"))[0].warnings == []


def test_watching_adds_no_call_and_no_draw():
    step = preprocess("calls, rng = itertools.count(), random.Random(5)", "[next(calls), rng.randrange(99)]")
    with pytest.warns(UserWarning, match="one draw"):
        batch = whole(written(ROWS, "a.jsonl"), preprocess=step)
    rng = random.Random(5)
    assert batch["y"].tolist() == [[at, rng.randrange(99)] for at in range(6)]
