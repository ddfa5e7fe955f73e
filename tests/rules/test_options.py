"""The load options, globs, and the agreement between datasets on one server."""

import collections
import dataclasses
import json
import pickle

import numpy as np
import pytest
import torch
from torch import tensor

from support.data import shared_file
from support.graphs import assert_right, assert_same, random_graphs
from support.loads import assert_holds, assert_says, live, own, refusal, saved, whole, written
from support.servers import load, serve_here

GRAPHS = random_graphs(12)
STEPS = """
def double(sample):
    if sample["id"] == 1:
        return None
    sample["v"] *= 2
    return sample | {"twice": sample["v"], "junk": object()}

def fail(sample):
    return {"ratio": 1 / (sample["id"] - 1)}

def slots(row):
    kinds = {at: entity["type"] for entity in row["entities"] for at in entity["span"]}
    ids = [len(token["surface"]) for token in row["tokens"]]
    return {"ids": ids, "labels": [int(at in kinds) for at in range(len(ids))], "intent": row["intent"]}
"""


@pytest.fixture(scope="module")
def steps():
    return written(STEPS, "steps.py")


def test_options_apply_in_order_and_shared_tensors_are_preprocessed_once_each(steps):
    shared = tensor([1, 2])
    path = saved([{"id": at, "v": shared} for at in range(3)])
    batch = whole(path, preprocess=f"{steps}:double", drop="junk,v", rename="twice=v", rule="v=concat")
    assert_same(own(batch), {"id": tensor([0, 2]), "v": tensor([2, 4, 2, 4])})
    assert_same(batch["sample_index"], tensor([0, 2]))


def test_an_error_in_preprocess_names_the_sample_and_the_line(steps):
    path = saved([{"id": at} for at in range(3)])
    assert_says(refusal(path, preprocess=f"{steps}:fail"), "sample 1", "ZeroDivisionError", "steps.py, line 9")
    assert len(load(path, preprocess=f"{steps}:fail", skip_bad=True)[0]) == 2
    assert_says(refusal(path, preprocess=f"{steps}:doubel"), "Did you mean double?")


def test_nested_fields_have_dotted_names_and_a_tuples_are_numbered():
    path = saved([({"a": {"b": 1, "c": 2}, "d": "n"}, 3, 4)] * 2)
    batch = whole(path, drop="0.a.b,1", rename="0.a.c=e", rule="0.a.e=list,0.d=category")
    assert_same(batch, ({"a": {"e": [2, 2]}, "d": tensor([0, 0])}, tensor([4, 4])))


def test_a_dropped_field_may_be_absent_from_any_sample():
    samples = [{"a": 1}] * 1200 + [{"a": 1, "note": "late"}]
    assert list(own(whole(saved(samples), drop="note"))) == ["a"]


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ({"drop": "edge_idx"}, ["--drop edge_idx matches no field", "Did you mean edge_index?"]),
        ({"rename": "z=w"}, ["--rename z=w matches no field"]),
        ({"rename": "y=label", "rule": "y=concat"}, ["--rule y=concat matches no field", "the new ones"]),
        ({"rule": "other/y=list"}, ["matches no field"]),
        ({"rename": "y=x"}, ["two fields have this name"]),
        ({"rule": "y=padd"}, ["Did you mean pad?"]),
        ({"rule": "y=pad:none"}, ["not a number"]),
        ({"rule": "y"}, ["FIELD=RULE"]),
        ({"rule": "y=stack"}, ["field y", "--rule y=pad"]),
        ({"rule": "edge_index=index:nodes"}, ["field edge_index", "Choose from: x"]),
        ({"drop": "x,y,edge_index"}, ["no fields"]),
    ],
)
def test_an_option_that_cannot_apply_is_an_error(options, parts):
    assert_says(refusal(saved(GRAPHS), **options), *parts)


def test_a_name_in_front_limits_an_option_to_one_dataset():
    path = saved([{"a": 1, "b": 2}])
    stores = load(f"one={path}", f"two={path}", drop="one/a", rule="two/b=category,b=list")
    assert [{f.name: f.rule for f in store.fields} for store in stores] == [
        {"b": "list"},
        {"a": "stack", "b": "category"},
    ]


def test_a_glob_is_read_in_natural_order_and_a_fault_names_its_file(tmp_path):
    for number, part in [(2, GRAPHS[:4]), (10, GRAPHS[4:8]), (100, GRAPHS[8:])]:
        torch.save(part, tmp_path / f"part{number}.pt")
    assert load(tmp_path / "part*.pt")[0].fingerprint == load(saved(GRAPHS))[0].fingerprint
    torch.save([GRAPHS[0], {"x": GRAPHS[0]["x"]}], tmp_path / "part11.pt")
    assert_says(refusal(tmp_path / "part*.pt"), "part11.pt, sample 1 (sample_index 9), field edge_index")
    assert "no file matches" in refusal(tmp_path / "none*.pt")


@pytest.mark.parametrize("suffix", ["pt", "npz", "json"])
def test_a_glob_may_have_one_graph_in_each_file(tmp_path, suffix):
    for at, graph in enumerate(GRAPHS):
        torch.save(graph, tmp_path / f"{at}.pt")
        np.savez(tmp_path / f"{at}.npz", **{key: value.numpy() for key, value in graph.items()})
        (tmp_path / f"{at}.json").write_text(json.dumps({key: value.tolist() for key, value in graph.items()}))
    assert load(tmp_path / f"*.{suffix}")[0].fingerprint == load(saved(GRAPHS))[0].fingerprint
    assert_says(refusal(tmp_path / f"0.{suffix}"), "one graph", "glob")


def test_the_fingerprint_follows_values_order_and_rules():
    changed = [GRAPHS[0] | {"x": GRAPHS[0]["x"] + 1}, *GRAPHS[1:]]
    stores = [load(saved(samples))[0] for samples in (GRAPHS, GRAPHS[::-1], changed, [None, *GRAPHS])]
    stores += load(saved(GRAPHS), rule="y=pad:-100") + load(saved(GRAPHS), rule="y=pad:-1")
    assert len({store.fingerprint for store in stores}) == 6
    assert load(live(GRAPHS))[0].fingerprint == stores[0].fingerprint


def test_a_small_validation_set_gets_the_training_sets_rules_and_codes():
    train = [
        {"ids": [1, 2], "score": 0.5, "tag": "b", "spans": [[0.5, 1]], "notes": ["a"]},
        {"ids": [3], "score": 1, "tag": "c", "spans": [], "notes": []},
    ]
    val = [{"ids": [4, 5, 6], "score": 1, "tag": "a", "spans": [], "notes": []}]
    with serve_here(f"val={saved(val)}", f"train={saved(train)}", rule="tag=category") as served:
        training, validation = served.dataset("train", 2), served.dataset("val", 2)
        assert training.info.fields == validation.info.fields
        assert training.info.fields["tag"].categories == ["a", "b", "c"]
        assert_holds(next(iter(training)), tag=tensor([1, 2]))
        expected = {"ids_lengths": tensor([3]), "score": tensor([1.0]), "tag": tensor([0]), "notes": [[]]}
        assert_holds(next(iter(validation)), **expected, ids=tensor([[4, 5, 6]]), spans=torch.zeros(1, 0, 2))


@pytest.mark.parametrize("x", [torch.ones(3, 4), torch.ones(3, 3).double()])
def test_datasets_that_cannot_agree_stop_the_load(x):
    other = [{"x": x, "edge_index": tensor([[0], [1]]), "y": tensor([0, 0, 0])}]
    assert_says(refusal(f"train={saved(GRAPHS)}", f"val={saved(other)}"), "train and val", "disagree on x")


def test_a_validation_set_of_one_edgeless_graph_agrees():
    lone = [GRAPHS[0] | {"edge_index": torch.zeros(2, 0).long()}]
    with serve_here(f"train={saved(GRAPHS)}", f"val={saved([lone[0] | {'edge_index': []}])}") as served:
        assert_right(next(iter(served.dataset("val"))), lone)


def padded(rows, value):
    return torch.nn.utils.rnn.pad_sequence([tensor(row) for row in rows], batch_first=True, padding_value=value)


def test_slurp_as_json_lines_beside_pickled_chunks_of_it(steps):
    lines = shared_file("jsonl/slurp_devel.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    train = written("\n".join(lines[:1900]), "train.jsonl")
    val = written(pickle.dumps(rows[1900:2000]) + pickle.dumps(rows[2000:]), "val.pkl")
    assert_holds(whole(val), **{key: [row[key] for row in rows[1900:]] for key in ("tokens", "entities", "sentence")})
    assert "--rule labels=pad:-100" in refusal(val, preprocess=f"{steps}:slots")

    exec(STEPS, functions := {})
    samples = list(map(functions["slots"], rows))
    intents = sorted({row["intent"] for row in rows})
    assert len(intents) == 71
    with serve_here(train, val, preprocess=f"{steps}:slots", rule="labels=pad:-100,intent=category") as served:
        assert served.dataset("train").info.fields == served.dataset("val").info.fields
        for name, first in (("train", 0), ("val", 1900)):
            for batch in served.dataset(name, 64, shuffle=True):
                chosen = [samples[first + at] for at in batch["sample_index"]]
                lengths = tensor([len(sample["ids"]) for sample in chosen])
                expected = {
                    "ids": padded([sample["ids"] for sample in chosen], 0),
                    "labels": padded([sample["labels"] for sample in chosen], -100),
                    "intent": tensor([intents.index(sample["intent"]) for sample in chosen]),
                }
                assert_same(own(batch), expected | {"ids_lengths": lengths, "labels_lengths": lengths})


def test_skip_bad_never_lets_an_odd_start_outvote_the_rest(tmp_path):
    torch.save([GRAPHS[0] | {"x": GRAPHS[0]["x"].double()}], tmp_path / "part0.pt")
    torch.save(GRAPHS, tmp_path / "part1.pt")
    assert_says(refusal(tmp_path / "part*.pt"), "part0.pt, sample 0", "float64")
    (dataset,) = load(tmp_path / "part*.pt", skip_bad=True)
    assert dataset.values(dataset.positions).tolist() == list(range(1, 13))
    labels = saved([{"k": k} for k in (-1, "a", "b")] + [None] * 5)
    assert_says(refusal(labels, rule="k=category", skip_bad=True), "2 of 3", "field k")


@pytest.mark.parametrize("kind", ["dict", "Data", "dataclass"])
def test_preprocess_may_change_what_a_python_source_shares(kind):
    from torch_geometric.data import Data

    code = """
def double(sample):
    graph, rows = sample
    x = graph["x"] if isinstance(graph, dict) else graph.x
    x *= 2
    rows[0] += 1
    rows.append(rows[0])
    return sample
"""
    make = {"dict": dict, "Data": Data, "dataclass": dataclasses.make_dataclass("Row", ["x"])}[kind]
    source = live([(make(x=torch.ones(1, 1)), [np.zeros(1)])] * 3)
    graph, rows = whole(source, preprocess=f"{written(code, 'double.py')}:double")
    assert (graph["x"].flatten().tolist(), torch.cat(rows).flatten().tolist()) == ([2] * 3, [1] * 6)


def test_preprocess_gets_tensors_of_its_own_in_a_mapping_of_named_tuples():
    row = collections.namedtuple("Row", "x")(torch.ones(1 << 16))
    code = "def double(row):\n    return {'top': row.x.mul_(2).max()}\n"
    batch = whole(live({0: row, 1: row}), preprocess=f"{written(code, 'double.py')}:double")
    assert_holds(batch, top=tensor([2.0, 2.0]))
