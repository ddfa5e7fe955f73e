"""Trains twice, on both transports at once. The second time, the ranks kill the server at 20 seeded steps."""

import hashlib
import json
import os
import random
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, it keeps gloo's threads alive, which can abort the exit

from graphfeed import RemoteGraphDataset
from graphfeed_common import ring_client
from graphfeed_common.address import Address
from graphfeed_common.deadline import Deadline
from support.graphs import assert_right

address, source, results = sys.argv[1:]
GAP, KILLS = 250, 20  # the gap is more batches than either transport has sent ahead


def kill_server():
    status = Deadline(120).retry(lambda: ring_client.status(Address(address), 30))
    assert {stream.transport for stream in status.streams} == {"shm", "grpc"}, status
    os.kill(status.pid, signal.SIGKILL)


def train(kills):
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 5))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    shm = RemoteGraphDataset(batch_size=7, shuffle=True, address=address, transport="shm", device="cpu", timeout=120)
    grpc = shm.options(transport="grpc", seed=1000)
    digest, kept, step = hashlib.sha256(), [], 0
    while step < GAP * (KILLS + 1):
        for pair in zip(shm, grpc, strict=True):
            if kills.get(step) == dist.get_rank():
                kill_server()
            optimizer.zero_grad()
            features, labels = (torch.cat([batch[key] for batch in pair]) for key in ("x", "y"))
            torch.nn.functional.cross_entropy(model(features), labels).backward()
            optimizer.step()
            for batch in pair:
                digest.update(b"".join(value.numpy().tobytes() for value in batch.values() if torch.is_tensor(value)))
            kept += pair if step % 10 == 0 else ()
            step += 1
    shm.close()
    grpc.close()
    for batch in kept:
        assert_right(batch, graphs)
    return {"batches": digest.hexdigest(), "weights": [each.tolist() for each in model.parameters()]}


dist.init_process_group("gloo")
graphs, seeded = torch.load(source), random.Random(0)
points = {GAP * number + seeded.randrange(5, 20): seeded.randrange(2) for number in range(KILLS)}
Path(results, f"{dist.get_rank()}.json").write_text(json.dumps([train({}), train(points)]))
dist.barrier()
dist.destroy_process_group()
