"""numba's cache, on a small program of two packages that is built on copies of our own modules."""

import json
import os
import shutil
import sys

import pytest

from support.servers import ROOT, run

FILES = {
    "wire/__init__.py": "",
    "wire/numbers.py": "NAMED = 1\nDOTTED = 1\nIN_TABLE = 1\nDEFAULT = 1\nUNUSED = 1\n",
    "app/__init__.py": "",
    "app/parts.py": """
from numba import types
from numba.extending import intrinsic
from .native import compiled

@compiled
def called():
    return _further_down()

@compiled
def _further_down():
    return 1

def _emit(context, number):
    return context.get_constant(types.int64, number * 1)

def _make(number):
    @intrinsic
    def made(_context):
        return types.int64(), lambda context, *_: _emit(context, number)
    return made

emitted = _make(1)
""",
    "app/top.py": """
import json
import numpy as np
import wire.numbers
from wire.numbers import DEFAULT, IN_TABLE, NAMED
from .native import compiled
from .parts import called, emitted

@compiled
def named(): return NAMED
@compiled
def dotted(): return wire.numbers.DOTTED
@compiled
def in_table(): return _TABLE[1500]
@compiled
def default(value=DEFAULT): return value
@compiled
def calling(): return called()
@compiled
def emitting(): return emitted()
@compiled
def untouched(): return 1

_TABLE = np.eye(1, 3000, 1500, dtype=np.int64)[0] * IN_TABLE
functions = [named, dotted, in_table, default, calling, emitting, untouched]
results = {each.__name__: each() for each in functions}
print(json.dumps([results, [each.__name__ for each in functions if not each.stats.cache_hits]]))
""",
}
ONES = dict.fromkeys(["named", "dotted", "in_table", "default", "calling", "emitting", "untouched"], 1)


@pytest.fixture
def program(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("native.py", "compile_cache.py"):
        shutil.copy(ROOT / "server/graphfeed_server" / name, tmp_path / "app")
    return tmp_path


def results_and_compiled(program, **env):
    return json.loads(run(sys.executable, "-B", "-m", "app.top", cwd=program, env={"NUMBA_CACHE_DIR": ""} | env).stdout)


def edit_unseen(path, old, new):
    """The size and the times stay."""
    before = path.stat()
    assert old in path.read_text() and len(old) == len(new)
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.slow
@pytest.mark.parametrize("variable", [None, "NUMBA_CACHE_DIR"])
def test_an_edit_compiles_just_what_depends_on_it_and_leaves_no_old_entry(program, variable):
    env = {variable: str(program / "elsewhere")} if variable else {}
    assert results_and_compiled(program, **env) == [ONES, list(ONES)]
    entries = list(program.rglob("*.nb[ic]"))
    assert entries and all(("elsewhere" in entry.parts) == bool(variable) for entry in entries)

    edit_unseen(program / "wire/numbers.py", "= 1", "= 2")
    edit_unseen(program / "app/parts.py", "return 1", "return 2")
    edit_unseen(program / "app/parts.py", "number * 1", "number * 2")
    twos = dict.fromkeys(ONES, 2) | {"untouched": 1}
    assert results_and_compiled(program, **env) == [twos, list(ONES)[:-1]]

    edit_unseen(program / "wire/numbers.py", "UNUSED = 2", "UNUSED = 3")
    edit_unseen(program / "app/parts.py", "_make(1)", "_make(3)")
    edit_unseen(program / "app/parts.py", "_further_down", "_renamed_this")
    assert results_and_compiled(program, **env) == [twos | {"emitting": 6}, ["calling", "emitting"]]
    assert len(list(program.rglob("*.nb[ic]"))) == len(entries)


def test_an_install_with_nowhere_to_cache_compiles(program):
    (program / "app/__pycache__").write_text("")  # a file in a folder's place stops root too
    nowhere = str(program / "app/__pycache__/home")
    assert results_and_compiled(program, HOME=nowhere, XDG_CACHE_HOME=nowhere) == [ONES, list(ONES)]
    assert not list(program.rglob("*.nb[ic]"))
