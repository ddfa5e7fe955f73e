"""Trains on 4 ranks under `data-server run`, while servers and ranks are killed and the temporary folder is deleted.

    python tests/soak/soak.py [--minutes 30] [--seed 0]

The weights and batches must equal those of an undisturbed run, and memory and descriptors must stay flat. A leak shows
only in a process that lives long. So the first third spares the ranks, and the second spares the server.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from usage import Usage

from graphfeed_common import ring_client
from graphfeed_common.address import Address
from graphfeed_common.keeper import MOST_DEATHS, STEADY_SECONDS
from graphfeed_protos.errors import UnavailableError

HERE = Path(__file__).resolve().parent
RANKS = 4
PAUSE = 0.2  # after each step, so that the test is light on the CPU
RECOVERY_SECONDS = 300
PHASES = {
    "1 servers die": ["server"] * 3 + ["cleaner"],
    "2 ranks die": ["rank"] * 3 + ["cleaner"],
    "3 both die": ["server", "rank", "server+rank", "cleaner+server"],
}
MAKE_DATA = "import sys; from support.graphs import *; save(random_graphs(3001, most_nodes=40), sys.argv[1])"


class Job:
    """The ranks. As under torchrun, all start again when one has died."""

    def __init__(self, source, folder, last_step=0, pause=0.0):
        folder.mkdir()
        self.folder, self._source, self._options, self._starts = folder, source, (last_step, pause), 0
        self.start()

    def start(self):
        self._starts += 1
        words = [sys.executable, HERE / "rank.py", self._source, self.folder, self.folder / f"store{self._starts}"]
        self.ranks = [
            subprocess.Popen(
                list(map(str, [*words, *self._options])), env=os.environ | {"RANK": str(rank), "WORLD_SIZE": str(RANKS)}
            )
            for rank in range(RANKS)
        ]

    def check(self):
        assert all(rank.poll() is None for rank in self.ranks), "a rank has ended by itself"

    def result(self):
        assert [rank.wait() for rank in self.ranks] == [0] * RANKS
        return json.loads((self.folder / "result.json").read_text())

    def close(self):
        for rank in self.ranks:
            rank.kill()
        for rank in self.ranks:
            rank.wait()


def await_training(job, dead_server=None):
    """Returns the server's pid, once every rank has a stream on it."""
    deadline = time.monotonic() + RECOVERY_SECONDS
    while True:
        job.check()
        with contextlib.suppress(UnavailableError):
            status = ring_client.status(Address.resolve(), 10)
            served = {stream.pid for stream in status.streams if stream.batches}
            if status.pid != dead_server and served == {rank.pid for rank in job.ranks}:
                return status.pid
        assert time.monotonic() < deadline, "the job has not gone on"
        time.sleep(0.25)


def disturb(job, server, kinds, draw):
    if "cleaner" in kinds:
        shutil.rmtree(os.environ["TMPDIR"])
    if "server" in kinds:
        os.kill(server, draw.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
    if "rank" in kinds:
        victim = draw.choice(job.ranks)
        victim.kill()
        victim.wait()
        job.close()
        job.start()
    now = await_training(job, server if "server" in kinds else None)
    assert "server" in kinds or now == server, "the server has ended by itself"
    return now


def soak(job, seconds, draw):
    usage, events, server = Usage(), Counter(), await_training(job)
    started = ready_since = time.monotonic()
    streak, gap = 0, min(40, seconds / 20)
    for number, (phase, choices) in enumerate(PHASES.items(), 1):
        end = started + seconds * number / len(PHASES)
        while time.monotonic() < end:
            calm_until = min(end, time.monotonic() + gap * draw.uniform(0.25, 1.75))
            while time.monotonic() < calm_until:
                time.sleep(min(2, gap / 10))
                job.check()
                ranks = {f"rank {rank}": process.pid for rank, process in enumerate(job.ranks)}
                usage.sample(phase, {"run": os.getppid(), "server": server} | ranks)
            kinds = draw.choice(choices).split("+")
            if "server" in kinds:
                next_streak = 1 if time.monotonic() - ready_since > STEADY_SECONDS else streak + 1
                if next_streak >= MOST_DEATHS:  # graphfeed would give up, as it should
                    continue
                streak = next_streak
            began, server = time.monotonic(), disturb(job, server, kinds, draw)
            ready_since = time.monotonic() if "server" in kinds else ready_since
            events.update(kinds)
            took = time.monotonic() - began
            print(f"{began - started:6.0f} s: {' and '.join(kinds)}; training again after {took:.1f} s", flush=True)
    (job.folder / "stop").touch()
    return usage, events


def under_run(folder, source, minutes, seed):
    with contextlib.closing(Job(source, folder / "disturbed", pause=PAUSE)) as job:
        usage, events = soak(job, 60 * minutes, random.Random(seed))
        disturbed = job.result()
    with contextlib.closing(Job(source, folder / "calm", last_step=disturbed["steps"])) as job:
        calm = job.result()
    print(f"\n{calm['steps']:,} steps in {calm['epoch'] + 1:,} epochs, with seed {seed}")
    print(f"{events['server']} servers and {events['rank']} ranks killed; the folder deleted {events['cleaner']} times")
    verdicts = {f"{key} equal the undisturbed run's": disturbed[key] == calm[key] for key in ("weights", "batches")}
    verdicts["servers and ranks were killed"] = bool(events["server"] and events["rank"])
    verdicts["memory and descriptors are flat"] = usage.report()
    for claim, holds in verdicts.items():
        print(f"{'yes' if holds else 'NO '}  {claim}")
    return 0 if all(verdicts.values()) else 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--under-run", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.under_run:
        return under_run(given.under_run, given.under_run / "train.pt", given.minutes, given.seed)
    with tempfile.TemporaryDirectory(prefix="soak", dir="/tmp") as folder:  # short, for socket paths
        os.mkdir(f"{folder}/tmp")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GRAPHFEED_")}
        environment |= {"TMPDIR": f"{folder}/tmp", "OMP_NUM_THREADS": "1"}
        subprocess.run([sys.executable, "-c", MAKE_DATA, f"{folder}/train.pt"], cwd=HERE.parent, check=True)
        run = [sys.executable, "-m", "graphfeed_server", "run", f"{folder}/train.pt", "--"]
        return subprocess.call([*run, sys.executable, __file__, *sys.argv[1:], "--under-run", folder], env=environment)


if __name__ == "__main__":
    sys.exit(main())
