"""A value never changes unannounced: not by rounding, not by --dtype, and not by another dataset."""

import re

import pytest
import torch
from torch import tensor

from support.graphs import assert_same, random_graphs
from support.loads import assert_says, live, refusal, saved, whole
from support.servers import load
from support.told import batch_and_warnings

TYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "bfloat16", "float16", "float32", "float64", "complex64"]


@pytest.mark.parametrize("value", [-76012.987654, [0.5, 1234567.891], [[2**24 + 1, 0.5]], 123456.78])
def test_rounding_to_float32_is_told_and_dtype_is_the_remedy(value):
    source = saved([{"e": tensor(value).mul(0).tolist()}, {"e": value}])
    batch, (warning,) = batch_and_warnings(source)
    assert_same(batch["e"][1], tensor(value, dtype=torch.float32))
    assert_says(warning, "sample 1", "--dtype e=float64", "--dtype e=float32")
    for dtype in ("float64", "float32"):
        batch, said = batch_and_warnings(source, dtype=f"e={dtype}")
        assert_same(batch["e"][1], tensor(value, dtype=getattr(torch, dtype)))
        assert said == []


def test_slight_rounding_and_that_of_a_skipped_sample_draw_no_warning():
    rows = [{"e": 1 / 3}, {"e": 8000.123456}, {"e": 1e9 + 0.5, "odd": 1}]
    assert load(saved(rows), skip_bad=True)[0].warnings == []


@pytest.mark.parametrize("source", TYPES[:-1])
def test_dtype_casts_as_torch_does(source):
    values = [tensor([[0, 1, 1][:n]]).to(getattr(torch, source)).T for n in (3, 1)]
    fractions = [tensor([0.1, 300.7, -2.5e-3]).to(getattr(torch, source))] * 2
    floats = [each for each in TYPES if "float" in each] if "float" in source else []
    samples = [
        dict.fromkeys(TYPES, value) | {f"f{each}": other for each in floats} for value, other in zip(values, fractions)
    ]
    dtype = ",".join([*(f"{each}={each}" for each in TYPES), *(f"f{each}=torch.{each}" for each in floats)])
    batch = whole(saved(samples), dtype=dtype, rule=",".join(f"{each}=concat" for each in TYPES))
    for each in TYPES:
        assert_same(batch[each], torch.cat(values).to(getattr(torch, each)), each)
    for each in floats:
        assert_same(batch[f"f{each}"], torch.stack(fractions).to(getattr(torch, each)), each)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (256, "uint8"),
        (-1, "uint8"),
        (128, "int8"),
        (2**31, "int32"),
        (0.5, "int64"),
        (float("nan"), "int64"),
        (2, "bool"),
        (7e4, "float16"),
    ],
)
@pytest.mark.parametrize("hold", [lambda value: value, tensor], ids=["python", "tensor"])
def test_a_value_that_does_not_fit_is_an_error_whose_remedies_work(value, dtype, hold):
    source = saved([{"a": hold([type(value)(1), each])} for each in (type(value)(0), value, type(value)(1))])
    message = refusal(source, dtype=f"a={dtype}")
    assert_says(message, "sample 1, field a", repr(value), dtype, "--skip-bad")
    assert len(load(source, dtype=f"a={dtype}", skip_bad=True)[0]) == 2
    assert_same(
        whole(source, dtype=re.search(r"--dtype (\S+)\.", message)[1])["a"][1, 1].double(), tensor(value).double()
    )


def test_mixed_integer_widths_are_widened_and_other_mixes_name_their_dtype():
    assert_same(whole(saved([{"a": tensor(-1, dtype=torch.int8)}, {"a": tensor(2**40)}]))["a"], tensor([-1, 2**40]))
    source = saved([{"a": tensor(1)}, {"a": tensor(0.5)}, {"a": tensor(2)}])
    assert "--dtype a=float32" in refusal(source)
    assert_same(whole(source, dtype="a=float32")["a"], tensor([1, 0.5, 2]))


def test_dtype_makes_an_index_of_floats_and_keeps_one_wide_enough():
    graphs = random_graphs(4)
    source = saved([graph | {"edge_index": graph["edge_index"].float()} for graph in graphs])
    assert "--dtype edge_index=int64" in refusal(source)
    assert_same(whole(source, dtype="edge_index=int64"), whole(saved(graphs)))
    assert "--dtype edge_index=int32" in refusal(source, dtype="edge_index=int16")
    assert_same(whole(source, dtype="edge_index=int32")["edge_index"], whole(saved(graphs))["edge_index"].int())


@pytest.mark.parametrize(
    ("value", "options", "problem"),
    [
        (1, {"dtype": "a=float128"}, "there is no type"),
        (1, {"dtype": "b=int8"}, "matches no field"),
        ("word", {"dtype": "a=int8"}, "not a tensor"),
        ({"b": 1}, {"dtype": "a=int8"}, "holds other fields"),
        (1, {"dtype": "a=int8", "rule": "a=list"}, "is a list"),
        (tensor(1j), {"dtype": "a=float32"}, "cannot be cast"),
    ],
)
def test_a_dtype_that_cannot_apply_is_refused(value, options, problem):
    assert problem in refusal(live([{"a": value}]), **options)


def together(train, val, **options):
    """What each of two datasets is told, and whether it has the fingerprint that it has alone."""
    sources = [f"{name}={saved([{'a': each} for each in values])}" for name, values in (("train", train), ("val", val))]
    datasets = load(*sources, **options)
    is_as_alone = [
        load(source, **options)[0].fingerprint == each.fingerprint for source, each in zip(sources, datasets)
    ]
    return [" ".join(each.warnings) for each in datasets], is_as_alone


@pytest.mark.parametrize(
    ("train", "val", "options"),
    [
        ([0.5], [2**24 + 1], {}),
        ([0.5], [True], {}),
        (["a", "b"], ["b"], {"rule": "a=category"}),
        (["a", "b"], ["a"], {"rule": "a=category"}),
        ([[1], [1, 2]], [[3]], {}),
        ([[[0.5]], []], [[]], {}),
    ],
)
def test_a_dataset_that_another_changes_says_so(train, val, options):
    (to_train, to_val), is_as_alone = together(train, val, **options)
    assert (to_train, is_as_alone) == ("", [True, False])
    assert_says(to_val, "a ", "train", "fingerprint")


def test_the_options_in_those_warnings_end_them():
    assert_says(
        together([0.5], [2**24 + 1])[0][1], "16777217 becomes 16777216", "--dtype a=float64", "--dtype val/a=int64"
    )
    assert together([0.5], [2**24 + 1], dtype="a=float64") == (["", ""], [True, True])
    sources = [f"train={saved([{'a': 0.5}])}", f"val={saved([{'a': 2**24 + 1}])}"]
    assert [(each.fields[0].dtype, each.warnings) for each in load(*sources, dtype="val/a=int64")] == [
        ("float32", []),
        ("int64", []),
    ]
    assert "--rule a=pad:0" in together([[1], [1, 2]], [[3]])[0][1]
    assert together([[1], [1, 2]], [[3]], rule="a=pad:0") == (["", ""], [True, True])


def test_datasets_that_disagree_on_a_dtype_are_told_one_that_works():
    sources = [
        f"{name}={saved([{'a': value}])}" for name, value in (("train", tensor(0.5)), ("val", tensor(0.1).double()))
    ]
    assert_says(refusal(*sources), "--dtype a=float64", "--rename val/a=")
    assert len(load(*sources, dtype="a=float64")) == len(load(*sources, rename="val/a=b")) == 2
