"""--workers gives the store that one process gives, or says why it cannot."""

import collections
import json
import os
import types
import uuid
import warnings

import psutil
import pytest
import torch
from torch_geometric.data import Data

from graphfeed_common.progress_display import progress_text
from graphfeed_protos import graphfeed_pb2 as pb
from support.exact import exactly
from support.graphs import random_graphs
from support.loads import assert_says, live, refusal, saved, stored, whole, written
from support.servers import load, load_with_loader

GRAPHS = random_graphs(300)
Pair = collections.namedtuple("Pair", "graph label")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def function(body, top=""):
    code = f"import os, random, signal, threading, time, numpy, torch\n{top}\ndef change(sample):\n    {body}\n"
    return f"{written(code, f'm{uuid.uuid4().hex}.py')}:change"


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = psutil.Process().children()
    yield
    assert set(psutil.Process().children()) <= set(before)


class Graphs(torch.utils.data.Dataset):
    def __len__(self):
        return len(GRAPHS)

    def __getitem__(self, at):
        return None if at % 50 == 7 else Data(**GRAPHS[at])


def refilled():
    buffer = torch.zeros(40_000)
    for at, graph in enumerate(GRAPHS[:40]):
        yield graph | {"large": buffer.fill_(at)}


def files_of(chunks, suffix):
    folder = written("", "notes").parent
    for at, chunk in enumerate(chunks):
        path = folder / f"part{at}{suffix}"
        torch.save(chunk, path) if suffix == ".pt" else path.write_text("\n".join(map(json.dumps, chunk)))
    return folder / f"part*{suffix}"


ROWS = [{"x": [[at / 8]] * (1 + at % 5), "name": f"n{at}"} for at in range(300)]
SOURCES = {
    "file": lambda: saved(GRAPHS),
    "PyG": lambda: saved([Data(**graph) for graph in GRAPHS]),
    "parts": lambda: saved({"train": GRAPHS[:200], "val": GRAPHS[200:]}),
    "a graph in each file": lambda: files_of(GRAPHS[:30], ".pt"),
    "text files": lambda: files_of([ROWS[at : at + 25] for at in range(0, 300, 25)], ".jsonl"),
    "Dataset": lambda: live(Graphs()),
    "list": lambda: live(GRAPHS),
    "generator": lambda: live(refilled),
}


@pytest.mark.parametrize("changes", [False, True])
@pytest.mark.parametrize("kind", SOURCES)
def test_the_store_is_the_same_for_any_number(kind, changes):
    slow = 'time.sleep(0.002 * (len(sample["x"]) == 3)); sample["x"] = sample["x"][:] * 2; return sample'
    source, options = SOURCES[kind](), {"preprocess": function(slow)} if changes else {}
    alone, *others = (load(source, workers=count, **options) for count in (0, 1, 3))
    for datasets in others:
        for ours, theirs in zip(datasets, alone, strict=True):
            assert (ours.fingerprint, ours.warnings, ours.nbytes) == (
                theirs.fingerprint,
                theirs.warnings,
                theirs.nbytes,
            )
            assert exactly(ours.store.sample(5)) == exactly(theirs.store.sample(5))


def test_the_work_is_done_in_the_workers_and_a_limit_ends_it():
    """A sample's process is its only way to tell, and the spot check must not see that."""
    log = written("", "pids")
    change = function(f'open({str(log)!r}, "a").write(f"{{os.getpid()}}\\n"); return sample')
    assert len(load(saved(GRAPHS), preprocess=change, workers=2, limit=100)[0]) == 100
    pids = set(map(int, log.read_text().split()))
    assert len(pids) == 2 and os.getpid() not in pids


def test_containers_keep_their_classes():
    samples = [Pair(collections.defaultdict(list, a=[at]), torch.tensor(at).bfloat16()) for at in range(20)]
    for source in (live(samples), saved(samples)):
        stores = [stored(source, preprocess="copy:copy", trust=True, workers=count) for count in (0, 2)]
        assert [exactly(store.sample(9)) for store in stores] == [exactly(stores[0].sample(9))] * 2
        assert len({store.root.forms[0].saved_class for store in stores}) == 1


def test_seeded_draws_are_the_same_for_any_number_and_never_repeat():
    def drawn(workers):
        draw = "return torch.tensor([random.random(), numpy.random.rand(), torch.rand(()).item()])"
        change = function(draw, "random.seed(1); numpy.random.seed(1); torch.manual_seed(1)")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = whole(f"same={saved(GRAPHS)}", preprocess=change, workers=workers)
        assert any("draws random numbers" in str(each.message) for each in caught)
        return found if isinstance(found, torch.Tensor) else found[next(iter(found))]

    assert torch.equal(one := drawn(1), drawn(3))
    assert [len(column.unique()) for column in one.T] == [len(GRAPHS)] * 3


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ('return {"id": seen.setdefault(len(sample["x"]), len(seen))}', "seen = {}"),
        ('return {"noise": own.random()}', "own = random.Random(0)"),
    ],
)
@pytest.mark.parametrize("workers", [1, 2])
def test_code_that_remembers_earlier_samples_is_refused(body, top, workers):
    assert_says(refusal(saved(GRAPHS), preprocess=function(body, top), workers=workers), "another worker", "--workers")


def test_an_object_that_loses_its_label_in_a_pickle_is_refused():
    class Molecule:
        label = 1

        def __reduce__(self):
            return types.SimpleNamespace, ()

    source, change = live(lambda: (Molecule() for _ in range(9))), function('return getattr(sample, "label", 0)')
    assert "pickling changes" in refusal(source, preprocess=change, workers=2)


def test_samples_that_lose_an_attribute_for_batches_are_not_offered_as_saved():
    class Weighted(Graphs):
        def __getitem__(self, at):
            graph = Data(**GRAPHS[at])
            graph._weight = at
            return graph

    assert [load_with_loader(live(Weighted()), workers=count)[1].held[0].outline for count in (0, 2)] == [None] * 2


@pytest.mark.parametrize(
    ("fault", "words", "is_skipped"),
    [
        ("1 / 0", "ZeroDivisionError", True),
        ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL", False),
        ("os._exit(3)", "exited with code 3", False),
    ],
)
def test_a_worker_that_raises_or_dies_names_its_file_and_sample(fault, words, is_skipped):
    source = files_of([ROWS[at : at + 25] for at in range(0, 300, 25)], ".jsonl")
    options = {"preprocess": function(f'return {fault} if sample["name"] == "n132" else sample'), "workers": 2}
    assert_says(refusal(source, **options), "part5.jsonl, sample 7 (sample_index 132)", words)
    if is_skipped:
        assert len(load(source, skip_bad=True, **options)[0]) == 299
    else:
        assert words in refusal(source, skip_bad=True, **options)


def test_a_broken_file_of_a_glob_gets_the_same_message():
    source = files_of([ROWS[:9]] * 6, ".jsonl")
    source.with_name("part3.jsonl").write_text('{"x": [[1]], "name": "a"}\n{"x": [[1]\n')
    assert "part3.jsonl" in (message := refusal(source, workers=2)) and message == refusal(source)


def test_what_cannot_be_pickled_is_named():
    locking = function('return sample | {"lock": threading.Lock()}')
    assert_says(refusal(saved(GRAPHS), preprocess=locking, workers=2, drop="lock"), "_thread.lock", "--workers")
    source = live(lambda: ({"each": (at for at in ())} for _ in range(3)))
    assert_says(refusal(source, preprocess="copy:copy", workers=2, skip_bad=True), "sample 0", "generator", "--workers")


@pytest.mark.parametrize("mode", ["rb", "r+b"])
def test_workers_do_not_move_each_others_place_in_a_file(mode):
    class Records:
        file = written(b"".join(at.to_bytes(4, "little") for at in range(3000)), "records").open(mode, buffering=0)

        def __len__(self):
            return 3000

        def __getitem__(self, at):
            self.file.seek(4 * at)
            os.sched_yield()
            return {"n": int.from_bytes(self.file.read(4), "little")}

    with Records.file:
        assert whole(live(Records()), workers=3)["n"].tolist() == list(range(3000))


def test_progress_gives_the_rate_and_the_time_left():
    progress = pb.LoadProgress(dataset="a", stage="reading", samples=2000, samples_total=10_000, seconds=60)
    assert progress_text(progress) == "reading a: 20% read, 2,000 samples, 33 a second, about 4 min left"
    assert progress_text(pb.LoadProgress(dataset="a", stage="reading", samples=3, seconds=2)).endswith("1.5 a second")
