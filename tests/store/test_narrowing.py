"""Each field rests in the smallest form that keeps its bits, and every way out of the store gives those bits."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import graphfeed
from graphfeed_common.narrow import part_of, widened
from graphfeed_server.progress import Progress
from graphfeed_server.service.contents import Contents
from graphfeed_server.service.digests import Digests
from graphfeed_server.store.buffer import Allocator, Buffer
from graphfeed_server.store.narrowing import NarrowBuffer
from support.effort import tries
from support.exact import exactly
from support.graphs import assert_same
from support.loads import batches, live, saved, stored, whole
from support.narrow_fields import FIELDS, from_bits, narrow_samples, rests_as
from support.servers import TRANSPORTS, Server, data_server, load, load_with_loader, serve_here

SAMPLES = narrow_samples()
RULES = ",".join(f"{name}=concat" for name in FIELDS)
# `data-server pack` of narrow_samples(70, PACKED_FIELDS), with each field's rule `concat`.
PACK = Path(__file__).parents[1] / "fixtures/pack_v2_narrow"
PACKED_FIELDS = ["mask", "nans", "charges", "counts", "ids", "labels", "halves", "brains"]


def held(values, cuts=()):
    buffer = NarrowBuffer(values.dtype, Allocator(), Progress())
    for part in np.split(values, cuts):
        buffer.write(part.tobytes())
    return buffer.finish()


def bits(data, dtype):
    return widened(data[: len(data)], dtype).tobytes()


def assert_batches_are_right(found, samples=SAMPLES):
    seen = []
    for batch in found:
        seen += (members := batch["sample_index"].tolist())
        for name in samples[0]:
            assert_same(batch[name], torch.cat([samples[at][name] for at in members]), name)
    assert sorted(seen) == list(range(len(samples)))


@settings(max_examples=tries(400))
@given(st.sampled_from(list(FIELDS)), st.integers(3000, 200_000), st.integers(0, 2**32), st.booleans())
def test_the_form_depends_on_the_values_and_not_on_their_order_or_chunks(name, count, seed, is_grouped):
    (distinct, expected), random = FIELDS[name], np.random.default_rng(seed)
    places = random.permutation(count) % len(distinct)
    values = random.permutation(distinct)[np.sort(places) if is_grouped else places]  # grouped, new ones come late
    data = held(values, np.sort(random.integers(count, size=random.integers(40))))
    assert rests_as(data) == expected
    assert bits(data, values.dtype) == values.tobytes()
    start, end = np.sort(random.integers(count, size=2)).tolist()
    part = part_of(part_of(data, start // 2, count), start - start // 2, end - start // 2)
    assert bits(part, values.dtype) == values[start:end].tobytes()
    chosen = random.integers(count, size=50)
    assert widened(data[chosen], values.dtype).tobytes() == values[chosen].tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16], ids=str)
def test_every_16_bit_float_comes_back_in_a_batch(narrow, dtype):
    every = torch.arange(2**16, dtype=torch.int32).short().view(narrow)
    wide = getattr(torch, dtype)
    is_plain = ~every.isnan() & ((every.abs() >= torch.finfo(narrow).tiny) | (narrow == torch.float16))
    for values, form in [(every[is_plain].to(wide), str(narrow)[6:]), (every.to(wide), None)]:
        source = live([{"a": row} for row in values.split(1001)])
        assert form in (None, rests_as(load(source, rule="a=concat")[0].fields[0].data))
        assert_same(whole(source, rule="a=concat")["a"], values)


@pytest.mark.parametrize(
    "outlier",
    [
        np.float32([-0.0]),
        from_bits("float32", 0xFFC00123),
        from_bits("float32", 1),
        np.float32([2**24 + 2]),
        np.float64([1 + 2**-52]),
        np.int64([-1]),
        np.int64([2**63 - 1]),
    ],
    ids=lambda outlier: f"{outlier.dtype}-{outlier.tobytes().hex()}",
)
@pytest.mark.parametrize("distinct", [2, 256, 2000])
def test_one_outlier_at_the_very_end_is_kept(outlier, distinct):
    values = np.concatenate([(np.arange(149_999) % distinct).astype(outlier.dtype), outlier])
    rows = torch.from_numpy(values).view(50, -1)
    assert_same(whole(saved([{"a": row.clone()} for row in rows]))["a"], rows)


@pytest.fixture(scope="module")
def path():
    return saved(SAMPLES)


@pytest.fixture(scope="module")
def pack(path, tmp_path_factory):
    data_server("pack", path, folder := tmp_path_factory.mktemp("narrow") / "pack", "--rule", RULES)
    return folder


def test_a_file_a_python_source_and_a_pack_rest_alike(path, pack):
    datasets = [load(source, rule=RULES)[0] for source in (path, live(SAMPLES), pack)]
    for dataset in datasets:
        assert {field.name: rests_as(field.data) for field in dataset.fields} == {k: v[1] for k, v in FIELDS.items()}
    assert len({dataset.fingerprint for dataset in datasets}) == 1
    assert sum(file.stat().st_size for file in pack.glob("*.npy")) < 1.1 * datasets[0].nbytes


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.filterwarnings("ignore:graphfeed")
def test_batches_samples_and_chosen_batches_have_the_saved_bits(path, pack, mmap, monkeypatch):
    with Server(*([pack, "--mmap"] if mmap else [path, "--rule", RULES])) as server:
        monkeypatch.setenv("GRAPHFEED_ADDRESS", server.address)
        for transport in TRANSPORTS:
            with server.dataset(None, 17, shuffle=True, transport=transport) as dataset:
                assert_batches_are_right(dataset)
                assert_batches_are_right([dataset.take(list(reversed(range(len(SAMPLES)))))])
            samples = graphfeed.load(server.arguments[0], transport=transport)
            assert_same(list(samples), SAMPLES)


@pytest.mark.filterwarnings("ignore:graphfeed")
def test_a_trainer_that_flushes_subnormals_gets_them_all_the_same(path):
    samples = graphfeed.load(path)
    torch.set_flush_denormal(True)
    try:
        found = list(samples)
    finally:
        torch.set_flush_denormal(False)
    assert_same(found, SAMPLES)


def test_parts_that_meet_inside_a_byte_of_bits_get_their_own():
    masks = torch.rand(900, 3, generator=torch.Generator().manual_seed(0)) > 0.5
    parts = {"train": masks[:301], "val": masks[301:606], "test": masks[606:]}
    samples = {name: [{"mask": row.clone()} for row in rows] for name, rows in parts.items()}
    with serve_here(saved(samples)) as served:
        for dataset, (name, rows) in zip(served.stores, parts.items()):
            assert_same(next(iter(served.dataset(dataset.name, 999)))["mask"], rows, name)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_stored_pack_with_every_narrow_form_opens(mmap):
    forms = {rests_as(field.data) for field in load(PACK, mmap=mmap)[0].fields}
    assert forms == {"bit", "code", "uint8", "int8", "int16", "float16", "bfloat16"}
    assert_batches_are_right(batches(PACK, 9, mmap=mmap), narrow_samples(70, PACKED_FIELDS))


def test_the_fingerprints_that_users_stored_do_not_depend_on_the_form(path):
    """The values are from a store that held floats and signed numbers as they were saved."""
    numbers = [{"a": [at % 2 / 10], "b": [at % 5 / 10, at], "c": at % 3 == 0, "d": -(at % 9)} for at in range(3000)]
    found = []
    for source, rules in [(path, RULES), (saved(numbers), "")]:
        (dataset,), loader = load_with_loader(source, rule=rules)
        found += [dataset.fingerprint, Contents(loader.held[0].outline, Digests(Progress())).fingerprint]
    assert found == [
        "718f75330d752c73b215bad21167f73a",
        "9bcdf20763ae0e91d5e11ed1494ec902",
        "20f418b0e7844109e3ce30f64b324495",
        "c2f690d15c23e67c082fd8f3b800be73",
    ]


def test_python_floats_of_a_few_decimals_rest_as_float32_and_come_back():
    samples = [{"a": row} for row in (np.arange(900_000).reshape(300, -1) / 1000).tolist()]  # pages are given back
    store = stored(live(samples))
    assert [rests_as(form.data) for form in store.root.children["a"].forms] == ["float32"]
    assert [store.sample(at) for at in range(len(samples))] == samples


def test_python_floats_come_back_from_every_form():
    columns = {name: values.tolist() for name, (values, _) in FIELDS.items() if values.dtype.kind in "if"}
    samples = [{name: float(each[at % len(each)]) for name, each in columns.items()} for at in range(2501)]
    found = graphfeed.load(saved(samples))
    assert [exactly(found[at]) for at in range(len(samples))] == list(map(exactly, samples))


@settings(max_examples=tries(100))
@given(st.lists(st.lists(st.integers(0, 60), min_size=1, max_size=90), max_size=8), st.integers(0, 30))
def test_equal_values_are_written_once_from_a_size_on(chunks, share_from):
    buffer, first, written = Buffer(Allocator()), {}, b""
    for items in ([bytes([number]) * (number % 37) for number in chunk] for chunk in chunks):
        for item, start in zip(items, buffer.append(items, share_from), strict=True):
            expected = first.setdefault(item, len(written)) if len(item) >= share_from else len(written)
            written += item * (expected == len(written))
            assert start == expected
    assert buffer.array(np.dtype("u1")).tobytes() == written


@pytest.mark.slow
def test_inspect_gives_each_size_as_saved_and_as_held_and_a_peak_without_the_wide_form(tmp_path):
    def facts(count):
        generator = torch.Generator().manual_seed(0)
        samples = [{"x": torch.randint(120, (50_000, 10), generator=generator)} for _ in range(count)]
        torch.save(samples, file := tmp_path / "data.pt")
        found = json.loads(data_server("inspect", file, "--json").stdout)
        return found, " ".join(data_server("inspect", file).stdout.split())

    (few, _), (many, text) = facts(3), facts(75)
    assert (many["fields"]["x"]["saved_bytes"], many["fields"]["x"]["bytes"]) == (300_000_000, 37_500_000)
    assert "saved held why" in text and "300.0 MB 37.5 MB" in text and "of RAM at its peak" in text
    assert 30e6 < many["peak_bytes"] - few["peak_bytes"] < 100e6


@pytest.mark.slow
def test_the_peak_that_inspect_gives_is_a_servers(tmp_path):
    source = saved([{"x": row.clone()} for row in torch.rand(100, 250_000)])
    data_server("pack", source, pack := tmp_path / "pack")
    data_server("inspect", source)  # numba may compile
    for location, *flags in [(source,), (pack,), (pack, "--limit", 101)]:
        said = json.loads(data_server("inspect", location, *flags, "--json").stdout)["peak_bytes"]
        with Server(location) as server:
            status = Path(f"/proc/{server.process.pid}/status").read_text()
        assert said == pytest.approx(1024 * int(status.partition("VmHWM:")[2].split()[0]), rel=0.06)
