"""One rank on each node: reads two epochs of `train`, and then `other`, which differs between the nodes."""

import json
import sys
from pathlib import Path

import torch.distributed as dist

from graphfeed import GraphFeedError, RemoteGraphDataset

address, results = sys.argv[1:]
dist.init_process_group("gloo")
train, other = (RemoteGraphDataset(name, 7, shuffle=True, address=address) for name in ("train", "other"))
found = {"epochs": [[index for batch in train for index in batch["sample_index"].tolist()] for _ in range(2)]}
dist.barrier()
try:
    next(iter(other))
except GraphFeedError as error:
    found["error"] = str(error)
Path(results, f"{dist.get_rank()}.json").write_text(json.dumps(found))
dist.barrier()
dist.destroy_process_group()
