"""Has a release write tests/fixtures/released. Run it again after adding a case:

mkdir /tmp/release && git archive 1378f15 | tar -x -C /tmp/release
python tests/released/write_fixtures.py /tmp/release
"""

import itertools
import json
import os
import pickle
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
FIXTURES = TESTS / "fixtures/released"
RELEASE = Path(sys.argv[1]).resolve()
sys.path[:0] = [*(str(RELEASE / part) for part in ("protos", "server", "client", "tests")), str(TESTS)]

import graphfeed  # noqa: E402
from graphfeed_server import cli  # noqa: E402
from released import observe, sources  # noqa: E402
from support.servers import serve_here  # noqa: E402


def write_cases(folder):
    seen, packs = {}, folder / "packs"
    for name, case in sources.CASES.items():
        print(name, flush=True)
        arguments = case.write(folder / name)
        with serve_here(*arguments, **case.options) as served:
            seen[name] = observe.datasets(served, case.client)
            if name in observe.PICKLED_BATCHES:
                batch = next(iter(served.dataset(None, 3)))
                (folder / f"batch-{name}.pickle").write_bytes(pickle.dumps(batch, 4))
                seen[f"batch-{name}"] = observe.digest([batch])
        if len(arguments) == 1:
            flags = [f"--{key.replace('_', '-')}" + f"={v}" * (v is not True) for key, v in case.options.items()]
            cli.cli(["pack", *flags, *arguments, str(packs / name)], standalone_mode=False)
    write_json("cases.json", seen)


def write_positions(folder):
    seen = {"states": {}, "pickles": {}}
    with serve_here(*sources.molecules().write(folder / "molecules")) as served:
        # A pickle keeps its address, so that is a relative one.
        os.chdir(os.path.dirname(served.address))
        dataset = observe.shuffled(served, address=os.path.basename(served.address))
        for name, make in observe.VIEWS.items():
            view = make(dataset)
            state = advanced(view, None, 2, 2)
            changed = advanced(view, state, 3, 1)
            seen["states"][name] = [
                {"state": saved, "world_size": ranks, "rest": observe.resumed(view, saved, ranks)}
                for saved, ranks in [(state, 2), (state, 1), (changed, 2), (advanced(view, None, 1, None), 1)]
            ]
            unused = pickle.dumps(make(dataset), 4)
            view.set_epoch(2)
            list(itertools.islice(view, 2))
            restored = make(dataset)
            restored.load_state_dict(state)
            used = {"new": unused, "mid-epoch": pickle.dumps(view, 4), "restored": pickle.dumps(restored, 4)}
            for when, data in used.items():
                (folder / f"dataset-{name}-{when}.pickle").write_bytes(data)
                copy = pickle.loads(data)
                seen["pickles"][f"{name}-{when}"] = {"state": copy.state_dict(), "steps": observe.steps(copy)}
        seen["splits"] = {name: observe.members(dataset.split(**split)) for name, split in observe.SPLITS.items()}
    write_json("positions.json", seen)


def advanced(view, state, world_size, steps):
    """Rank 0's state after so many more steps, or at the end of epoch 1."""
    rank = view.options(rank=0, world_size=world_size)
    if state:
        rank.load_state_dict(state)
    rank.set_epoch(1)
    list(itertools.islice(rank, steps))
    return rank.state_dict()


def write_json(name, content):
    """One line for each entry, so that a diff shows which ones changed."""
    flat = content if name == "cases.json" else {f"{k}/{n}": v for k, part in content.items() for n, v in part.items()}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in flat.items()]
    (FIXTURES / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    assert all(Path(module.__file__).is_relative_to(RELEASE) for module in (graphfeed, cli))
    warnings.simplefilter("ignore")
    FIXTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cases(folder)
        write_positions(folder)
        with tarfile.open(FIXTURES / "files.tar.xz", "w:xz") as archive:
            for path in [folder / "packs", *sorted(folder.glob("*.pickle"))]:
                archive.add(path, path.name)


main()
