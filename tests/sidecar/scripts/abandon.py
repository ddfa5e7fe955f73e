"""Abandons 10,000 passes, and prints what this process and the server have gained since the warm-up."""

import ctypes
import gc
import json
import sys
import time

import psutil

from graphfeed import RemoteGraphDataset

processes = {"client": psutil.Process(), "server": psutil.Process(int(sys.argv[1]))}


def abandon(passes):
    """Most on one ring, a tenth each on a connection that is then dropped, and a tenth over gRPC."""
    shm, grpc = (RemoteGraphDataset(batch_size=60, transport=transport) for transport in ("shm", "grpc"))
    for number in range(passes):
        dataset = [shm.options, lambda: grpc][number % 10]() if number % 10 < 2 else shm
        assert next(iter(dataset))["sample_index"][0] == 0


def usage():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # gRPC's freed buffers come and go by megabytes
    return {
        side: {"descriptors": each.num_fds(), "threads": each.num_threads(), "megabytes": each.memory_info().rss / 1e6}
        for side, each in processes.items()
    }


anchor = RemoteGraphDataset(batch_size=120, transport="grpc")  # without a channel, gRPC would end its own threads
next(iter(anchor))
abandon(500)
before = usage()
abandon(10_000)
deadline = time.monotonic() + 60  # closing takes the server a moment, and gRPC's spare threads end late
while True:
    grown = {side: {key: now[key] - before[side][key] for key in now} for side, now in usage().items()}
    if time.monotonic() > deadline or all(max(each["descriptors"], each["threads"]) <= 0 for each in grown.values()):
        break
    time.sleep(0.2)
print(json.dumps(grown))
