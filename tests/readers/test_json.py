import gzip
import json
import math

import pytest

from graphfeed_protos.errors import LoadError
from graphfeed_server import memory
from graphfeed_server.progress import Progress
from graphfeed_server.readers import json_file, text
from graphfeed_server.readers.json_file import read_json
from graphfeed_server.readers.samples import BadSample, EnoughSamples
from support.collect import Collector, collect
from support.data import shared_file

ROWS = [
    {"text": 'a "quoted" ], {\\', "tokens": [1, 2], "more": {"score": 0.5}},
    {"text": "caf\u00e9 \U0001f600 \u2028", "tokens": [], "more": {"score": 1}},
    {"text": '\\"\n', "tokens": [3], "more": {"score": None}},
]
LAYOUTS = {
    "lines": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "array": json.dumps(ROWS),
    "pretty array": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "flat array": json.dumps(ROWS, indent=0),
    "element on each line": "[" + ",\n".join(map(json.dumps, ROWS)) + "]\n",
    "pretty values": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "values on one line": "".join(map(json.dumps, ROWS)),
}
ENCODINGS = {
    "plain": str.encode,
    "gzip": lambda content: gzip.compress(content[:9].encode()) + gzip.compress(content[9:].encode()),
    "Windows": lambda content: content.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda content: content.replace("\n", "\r").encode(),
    "blank lines": lambda content: ("\n \n" + content.replace("\n", "\n\n")).encode(),
    **{
        name: lambda content, name=name: content.encode(name)
        for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
    },
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.json"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return collect(read_json, tmp_path / name)

    return read


def test_slurp_equals_the_standard_parser():
    path = shared_file("jsonl/slurp_devel.jsonl")
    sink, progress = Collector(), Progress()
    read_json(path, sink, progress)
    assert sink.samples == [json.loads(line) for line in path.read_bytes().splitlines()]
    assert sink.chunk_lengths == [1000, 1000, 33]
    assert progress.bytes_read == path.stat().st_size


@pytest.mark.parametrize("block_bytes", [5, text.BLOCK_BYTES])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_under_any_name_and_encoding(read, monkeypatch, layout, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    for encoding, encode in ENCODINGS.items():
        for name in ("data.json", "data.JSONL"):
            assert read(encode(LAYOUTS[layout]), name) == ROWS, (encoding, name)


@pytest.mark.parametrize(
    ("content", "name", "samples"),
    [
        ("[1, 2]\n[3]\n", "a.json", [[1, 2], [3]]),
        ("[[1, 2],\n[3]]\n", "a.jsonl", [[1, 2], [3]]),
        ("[\n 1,\n 2\n]\n[\n 3\n]", "a.json", [[1, 2], [3]]),
        ('[{"a": 1}]\n[{"a": 2}]', "a.json", [[{"a": 1}], [{"a": 2}]]),
        ("[1, 2]\n", "a.json", [1, 2]),
        ("[1, 2]\n", "a.jsonl", [[1, 2]]),
        ('{"x": [1, 2], "y": [3, 4]}', "a.json", [{"x": 1, "y": 3}, {"x": 2, "y": 4}]),
        ('{"x": [1, 2], "y": [3, 4]}', "a.jsonl", [{"x": [1, 2], "y": [3, 4]}]),
        ('{"p1": {"x": 1},\n"p0": {"x": 2}}', "a.json", [{"x": 1}, {"x": 2}]),
        ('null\n"a"\n3', "a.json", [None, "a", 3]),
        ('{"a": 1}\n{"a": 2}\ufeff{"a": 3}\n\ufeff{"a": 4}', "a.json", [{"a": n} for n in (1, 2, 3, 4)]),
        (" [ ] ", "a.json", []),
    ],
)
def test_what_counts_as_a_sample(read, content, name, samples):
    assert read(content, name) == samples


def test_nan_is_a_value(read):
    first, second = read('{"a": NaN}\n{"a": -Infinity}')
    assert math.isnan(first["a"])
    assert second["a"] == -math.inf


@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"a": [1,', "not valid JSON"),
        ("[", "not valid JSON"),
        ('{"a": "cut', "unterminated string"),
        ("1 2 3", "extra data"),
        ("// exported today", "allows no comments"),
        ("```jsonl", "Markdown code fence"),
        ("{'a': 1}", "needs double quotes"),
        ('{"a": [1, ]}', "illegal trailing comma"),
        ('{"a": 1, "a": 2}', "the key 'a' twice"),
        ("9" * 100_000, "too many digits"),
        ("[" * 1_000_000, "nested more than 64"),
        ("[" * 65 + "]" * 65, "nested more than 64"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_takes_only_its_own_place(read, line, problem, position):
    lines = LAYOUTS["lines"].split("\n")
    lines.insert(position, line)
    samples = read("\n".join(lines))
    bad = samples.pop(position)
    assert isinstance(bad, BadSample)
    assert bad.problem.startswith(f"line {position + 1}: ")
    assert problem in bad.problem
    assert samples == ROWS


def test_a_repeated_key_spoils_only_its_element(read):
    first, bad = read('[{"a": 1},\n{"a": 1, "a": 2}]')
    assert first == {"a": 1}
    assert bad.problem.startswith("line 2: an object has the key 'a' twice")


@pytest.mark.parametrize("shape", ["[{0}]", "{0}\n{0}", "{0}{0}"])
def test_the_limit_of_nesting_counts_the_array_of_samples_too(read, shape):
    levels = 64 - shape.startswith("[")
    assert not isinstance(read(shape.format("[" * levels + "]" * levels))[0], BadSample)
    try:
        problem = read(shape.format("[" * (levels + 1) + "]" * (levels + 1)))[0].problem
    except LoadError as error:
        problem = str(error)
    assert "nested more than 64" in problem


def test_brackets_in_strings_are_not_nesting(read):
    rows = [{"a": "[" * 100, "b": [[]] * 100}] * 2
    assert read("\n".join(map(json.dumps, rows))) == read(json.dumps(rows)) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a": 1},\n{"a": 2}', "line 3: the array has no closing"),
        ('[\n{"a": 1},\n{"a":\n oops}\n]', "line 4: not valid JSON .* at 'oops}'"),
        ("[1,\n2,]", "line 2: a comma has no value"),
        ('[\n{"a": 1}\n]\n[\n{"a": 2}\n]', "line 4: more text follows the array"),
        ('{"p": {"a": 1}, "p": {"a": 2}}', "the key 'p' twice"),
        ('{\n "a": [1', "line 2: not valid JSON"),
        ("[" * 1_000_000, "line 1: lists and objects are nested more than 64"),
        ("\n \n", "only blank lines"),
        ("3", "a single int"),
        ("1 2\n3 4", r"line 1: not valid JSON \(extra data\) at '2'"),
        ('[{"a": 1}\n {"a": 2}\n]', "line 2: not valid JSON .*comma"),
        (b'{"a": 1}\n{"a": "caf\xe9"}\n', "line 2: the bytes e9 are not UTF-8"),
        (b'{"a": 1}\r{"a": 2}\r\xe9', "line 3: the bytes e9 are not UTF-8"),
        (gzip.compress(b"[1, 2]", mtime=0)[:-3], "gzip data is cut off"),
        (gzip.compress(b"[1, 2]", mtime=0)[:-8] + bytes(8), "gzip data is corrupt"),
        (b"\x28\xb5\x2f\xfd", "zstd"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_broken_file_is_refused(read, content, message):
    with pytest.raises(LoadError, match=message):
        read(content)


def test_one_line_of_lists_named_as_lines_is_ambiguous(read):
    with pytest.raises(LoadError, match="one sample or all of them"):
        read("[[1], [2]]", "a.jsonl")


@pytest.mark.parametrize("start", [b'1\n2\n"', b'["', b'{"a": "'])
def test_an_endless_sample_is_refused_before_the_file_ends(read, monkeypatch, start):
    monkeypatch.setattr(json_file, "MAX_JSON_SAMPLE_BYTES", 2 << 20)
    with pytest.raises(LoadError, match="longer than the limit"):
        read(gzip.compress(start) + gzip.compress(b"a" * (1 << 20)) * 10_000)


def test_a_sample_that_would_swell_is_refused_before_parsing(read, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: (128 << 20, "in this test"))
    with pytest.raises(memory.OutOfMemoryError):
        read("1\n[" + "{}," * 1_000_000 + "{}]")


def test_an_array_is_streamed_in_small_chunks(tmp_path, monkeypatch):
    class FirstChunk:
        def add(self, samples):
            raise EnoughSamples(len(samples))

    monkeypatch.setattr(json_file, "HEAD_BYTES", 1 << 20)
    path, progress = tmp_path / "a.json", Progress()
    path.write_text(json.dumps(["a" * 100_000] * 100))
    with pytest.raises(EnoughSamples, match=r"^21$"):
        read_json(path, FirstChunk(), progress)
    assert progress.bytes_read < path.stat().st_size / 2
