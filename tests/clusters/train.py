"""Notes what this rank got, and from which server."""

import json
import os
import socket
from pathlib import Path

import torch.distributed as dist

from graphfeed import RemoteGraphDataset
from graphfeed_common import ring_client
from graphfeed_common.address import Address

if "MASTER_ADDR" in os.environ:
    dist.init_process_group("gloo")
train = RemoteGraphDataset("train", batch_size=4, shuffle=True, device="cpu")
epochs = [
    [index for batch in train for index in batch["sample_index"][batch["sample_mask"]].tolist()] for _ in range(2)
]
server = ring_client.status(Address.resolve(None), 60).pid
seen = {
    "epochs": epochs,
    "node": socket.gethostname(),
    "server": server,
    "cores": len(os.sched_getaffinity(0)),
    "server_cores": len(os.sched_getaffinity(server)),
}
Path(f"rank-{os.getpid()}.json").write_text(json.dumps(seen))
if dist.is_initialized():
    dist.barrier()
    dist.destroy_process_group()
