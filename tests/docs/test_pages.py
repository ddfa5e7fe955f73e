"""The manual's sessions give the output that it shows, and its links lead somewhere."""

import json
import re
import shlex
import sys
import types

import pytest
import torch

from graphfeed_common import roles
from graphfeed_server.cli.commands import cli
from graphfeed_server.progress import Progress
from graphfeed_server.readers import formats
from graphfeed_server.rules.packed import Packed, write_pack
from support.loads import refusal, saved, whole, written
from support.servers import ROOT, load, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
_PEAK = r"[\d.]+ MB(?= of RAM at its peak)"  # it depends on the machine


def blocks(page):
    return BLOCK.findall((ROOT / "docs" / page).read_text())


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each one's file and anchor."""
    targets = (target.partition("#") for target in re.findall(r"\]\(([^)]+)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


@pytest.mark.parametrize("page", ["tutorial.md", pytest.param("guides/load-data.md", marks=pytest.mark.slow)])
def test_a_session_gives_the_output_that_is_shown(page, tmp_path):
    """A Python block is the file that its first line names. A command that fails shows its error."""
    commands = 0
    for language, text in blocks(page):
        if language == "python":
            (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text)
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M) if language == "console" else ():
            done = run(*shlex.split(command), cwd=tmp_path, check=False)
            found = done.stderr if done.returncode else done.stdout
            assert re.sub(_PEAK, "", found) == re.sub(_PEAK, "", shown), command
            commands += 1
    assert commands


def test_every_link_leads_somewhere():
    for page in PAGES:
        for file, anchor in links(page):
            assert file.exists() and (not anchor or anchor in anchors(file)), f"{page} links to {file}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}


def test_comments_name_pages_that_exist():
    folders = ("benchmarks", "client", "common", "examples", "protos", "server")
    files = [file for folder in folders for kind in ("*.py", "*.proto") for file in (ROOT / folder).rglob(kind)]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_reference_has_every_flag():
    options = [each for command in cli.commands.values() for each in command.params]
    flags = {each.opts[0] for each in options if each.param_type_name == "option" and not each.hidden}
    assert flags <= set(re.findall(r"--[\w-]+", (ROOT / "docs/reference/commands.md").read_text()))


def test_the_reference_has_every_key_of_a_manifest(tmp_path):
    sample = {"x": [1, 0.5], "edge_index": [[0], [1]], "name": "a", "adj": torch.eye(2).to_sparse()}
    write_pack(Packed({"": load(saved([sample, None, sample]))[0]}, None, []), tmp_path, Progress())
    keys = set()
    json.loads((tmp_path / "manifest.json").read_text(), object_hook=keys.update)
    assert {"decimals", "entries", "hashed_as"} <= keys
    assert keys <= set(re.findall(r'[`".](\w+)(?=[`".])', (ROOT / "docs/reference/formats.md").read_text()))


def contributors_code(start):
    (code,) = [text for language, text in blocks("contributing.md") if language == "python" and text.startswith(start)]
    return code


def test_a_format_takes_one_module_and_one_row(monkeypatch):
    module = types.ModuleType("graphfeed_server.readers.smi_file")
    module.__package__ = formats.__package__
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(contributors_code("# server/"), vars(module))
    row = eval(contributors_code("Format("), vars(formats) | vars(module))
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, row))
    path = written("CCO ethanol\nCC\nCC(=O)O acetic acid\n", "drugs.smi")
    assert "drugs.smi, sample 1" in refusal(path)
    with pytest.warns(match="skipped 1 bad"):
        assert whole(path, skip_bad=True)["name"] == ["ethanol", "acetic acid"]


def test_a_convention_takes_one_row(monkeypatch, request):
    graphs = [{"x": [1, 2], "connectivity": [[0], [1]]}, {"x": [3, 4, 5], "connectivity": [[0, 1, 2], [1, 2, 0]]}]
    path = saved(graphs)
    assert "--rule connectivity=index" in refusal(path)
    row = eval(contributors_code("Convention("), dict(vars(roles)))
    monkeypatch.setattr(roles, "CONVENTIONS", (*roles.CONVENTIONS, row))
    roles._roles_of.cache_clear()
    request.addfinalizer(roles._roles_of.cache_clear)
    assert whole(path)["connectivity"].tolist() == [[0, 2, 3, 4], [1, 3, 4, 2]]
