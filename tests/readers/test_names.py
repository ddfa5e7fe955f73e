"""Names come from other people's files. None may reach a terminal as control characters, or hide a message."""

import json
import os
import pickle
import re
import socket
import sys
import unicodedata
import urllib.request
import warnings

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from graphfeed import Budget, GraphFeedError
from graphfeed_protos.text import printable
from graphfeed_server.cli import commands
from graphfeed_server.service.core import as_refusal
from support.loads import refusal, saved, whole, written
from support.servers import TRANSPORTS, Server, data_server, serve_here

NAME = "a\x1b[2J\x07\r\x9b\u202e.\nReady"
SHOWN = r"a\x1b[2J\x07\r\x9b\u202e.\nReady"
FILE = os.fsdecode(os.fsencode(NAME) + b"caf\xe9").replace("[", "(")  # a bracket would make it a glob
SHOWN_FILE = SHOWN.replace("[", "(") + r"caf\xe9"
ONE, EDGES = torch.ones(2), torch.tensor([[0, 1], [1, 0]])


def assert_harmless(text, *shown):
    assert [each for each in text if each != "\n" and unicodedata.category(each) in ("Cc", "Cf", "Cs")] == [], text
    assert "\nReady" not in text and "Traceback" not in text, text
    assert [each for each in shown if each not in text] == [], text


def test_ordinary_names_in_any_script_are_left_alone():
    for name in ("größe", "分子", "\u0645\u06cc\u200c\u0631\u0648\u0645", "a\\nb", "x y", "🧪"):
        assert printable(name) == name
    assert printable(NAME) == printable(SHOWN) == SHOWN


def in_folder(tmp_path, files):
    (folder := tmp_path / "folder").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def as_npz(tmp_path):
    np.savez(path := tmp_path / "data.npz", **{NAME: np.ones(4)})
    path.write_bytes(path.read_bytes().replace(b"\x93NUMPY", b"\x93NUMPX"))
    return path


def as_joined(slices):
    data = {"x": torch.ones(4, 1), NAME: torch.ones(4)}
    return saved((data, {"x": torch.tensor([0, 2, 4]), NAME: slices}, Data))


BAD_NAMES = {
    "missing in one sample": lambda _: saved([{"x": ONE, NAME: ONE}] * 30 + [{"x": ONE}]),
    "a question": lambda _: saved([{NAME: {"labels": torch.arange(at)}} for at in range(3)]),
    "a node out of range": lambda _: saved([{NAME: {"x": ONE, "edge_index": EDGES + 5}}] * 3),
    "a reserved key": lambda _: saved([{NAME: {"x": ONE, "edge_index": EDGES, "ptr": 1}}] * 3),
    "columns that differ": lambda _: saved({NAME: torch.ones(30), "b": torch.ones(40), "c": "text"}),
    "splits": lambda _: saved({"train": [{"x": ONE}] * 30, "val": [{"x": ONE}] * 20, NAME: [{"x": 1}, {"y": 1}]}),
    "slices that fall": lambda _: as_joined(torch.tensor([0, 3, 2])),
    "slices of other graphs": lambda _: as_joined(torch.tensor([0, 4])),
    "a class": lambda _: written(b"\x80\x04" + pickle.dumps(NAME, 4)[11:-1] + b"\x8c\x01f\x93.", "data.pkl"),
    "an array": as_npz,
}
BAD_FILES = {
    "JSON": lambda _: written('{"x": 1}\n{"x": 2}\n{"x": \n', f"{FILE}.jsonl"),
    "a glob": lambda _: written('{"x": 1}\n{"x": \n', f"{FILE}.jsonl").with_name("*.jsonl"),
    "empty": lambda _: written("", f"{FILE}.pt"),
    "cut off": lambda _: written(saved([ONE]).read_bytes()[:200], f"{FILE}.pt"),
    "absent": lambda folder: folder / f"{FILE}.pt",
    "no match": lambda folder: folder / f"{FILE}*.pt",
    "Python": lambda _: written("", f"{FILE}.py"),
    "a folder": lambda folder: in_folder(folder, {f"{FILE}.jsonl": "{}"}),
    "reserved": lambda _: saved([{"sample_index": 1}] * 3, f"{FILE}.pt"),
}


@pytest.mark.parametrize(
    ("cases", "name"),
    [(each, name) for each in (BAD_NAMES, BAD_FILES) for name in each],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_shows_the_name_escaped_and_keeps_its_own_two_lines(cases, name, tmp_path):
    message = refusal(cases[name](tmp_path))
    assert_harmless(message, *[SHOWN if cases is BAD_NAMES else SHOWN_FILE] * (name != "splits"))
    assert message.count("\n") == 1


def test_a_refusal_of_options_or_of_two_datasets_shows_the_name_escaped():
    path = saved([{NAME: ONE}] * 3)
    assert_harmless(refusal(path, drop="other"), SHOWN)
    assert_harmless(refusal(f"a={path}", f"b={saved([{NAME: ONE.long()}] * 3)}"), SHOWN)


def test_a_remedy_works_with_the_name_as_it_is_shown():
    path = saved([{NAME: {"labels": torch.arange(at)}, "y": at} for at in (1, 2)])
    rule = re.search(r"--rule (\S+:-100)", refusal(path))[1]
    assert whole(path, rule=rule)[NAME]["labels"].tolist() == [[0, -100], [0, 1]]
    assert NAME not in whole(path, drop=SHOWN)


@pytest.fixture(scope="module")
def source():
    """It loads with --skip-bad, and has the name as a field, as a category, and in a warning."""
    samples = [{NAME: torch.ones(at), "kind": NAME, "x": ONE} for at in range(1, 30)]
    return saved([*samples, {"kind": NAME, "x": ONE}], f"{FILE}.pt")


OPTIONS = ["--skip-bad", "--rule", "kind=category"]


def test_inspect_and_pack_show_names_escaped(source, tmp_path, capsys, monkeypatch):
    def output(*words):
        monkeypatch.setattr(sys, "argv", ["data-server", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            commands.main()
        return "".join(capsys.readouterr()) + str(ended.value)

    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert_harmless(output("inspect", source, *OPTIONS), SHOWN, SHOWN_FILE)
    assert_harmless(output("inspect", saved({NAME: ONE, "n": "text"}), "--samples-only"), SHOWN)
    assert_harmless(output("inspect", source, source), SHOWN_FILE)  # as from a shell's glob
    assert_harmless(text := output("inspect", source, *OPTIONS, "--json"))
    assert json.loads(text.removesuffix("0"))["fields"]["kind"]["categories"] == [NAME]
    assert_harmless(output("pack", source, tmp_path / FILE, *OPTIONS), SHOWN, f"Packed into {tmp_path}/{SHOWN_FILE}")
    assert_harmless(output("inspect", tmp_path / FILE), SHOWN)
    assert_harmless(output("pack", source, in_folder(tmp_path, {FILE: ""})), SHOWN_FILE)


def test_a_server_and_its_clients_show_names_escaped_and_batches_keep_them(source):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        metrics = f"127.0.0.1:{probe.getsockname()[1]}"
    with Server(source, *OPTIONS, "--metrics", metrics) as server:
        for transport in TRANSPORTS:
            dataset = server.dataset(batch_size=2, transport=transport)
            with pytest.warns(UserWarning) as caught:
                assert next(iter(dataset))[f"{NAME}_lengths"].tolist() == [1, 2]
            assert_harmless(" ".join(str(each.message) for each in caught), SHOWN, SHOWN_FILE)
            assert dataset.info.fields["kind"].categories == [NAME]
            for ask in (
                lambda each: each.column(NAME),
                lambda each: each.column("other"),
                lambda each: len(each.options(batch_size=Budget(tokens=3))),
            ):
                with pytest.raises(GraphFeedError) as error:
                    ask(dataset)
                assert_harmless(str(error.value), SHOWN)
        assert_harmless(data_server("status", "--address", server.address).stdout)
        with urllib.request.urlopen(f"http://{metrics}") as reply:
            assert_harmless(reply.read().decode())
    assert_harmless(server.log, SHOWN, SHOWN_FILE)


def test_run_says_what_is_wrong_with_a_file_whose_name_is_not_utf8(tmp_path):
    done = data_server("run", BAD_FILES["JSON"](tmp_path), "--", "true", check=False)
    assert_harmless(done.stderr, SHOWN_FILE, "line 3")


def test_a_client_that_collates_shows_names_escaped():
    def lose_a_field(sample):
        return {"y": sample["y"]} if sample["y"] else sample

    with serve_here(saved([{NAME: ONE, "y": at} for at in range(3)])) as server:
        with pytest.raises(GraphFeedError) as error:
            list(server.dataset(batch_size=3, sample_transform=lose_a_field))
        assert_harmless(str(error.value), SHOWN)
    with serve_here(saved([({NAME: torch.ones(at)}, 1) for at in range(3)])) as server:
        for transform in (None, tuple):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                list(server.dataset(batch_size=3, sample_transform=transform))
            assert_harmless(" ".join(str(each.message) for each in caught), SHOWN)


def test_the_log_of_an_unforeseen_error_holds_no_control_character(caplog):
    assert_harmless(str(as_refusal(RuntimeError(NAME))), SHOWN)
    assert "\x1b[2J" not in caplog.text and r"a\x1b[2J" in caplog.text
