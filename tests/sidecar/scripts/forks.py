"""Forks in mid-epoch on both transports. The child and the parent each finish the pass."""

import os
import sys

from graphfeed import RemoteGraphDataset

children = 0
for transport in ("shm", "grpc"):
    dataset = RemoteGraphDataset(batch_size=10, transport=transport, timeout=30)
    for _ in range(3):
        batches = iter(dataset)
        first = next(batches)
        child = os.fork()
        assert [index for batch in (first, *batches) for index in batch["sample_index"].tolist()] == list(range(120))
        if not child:
            sys.exit()  # with Python's clean-up, which frees what the parent's gRPC made
        if os.waitpid(child, 0)[1]:
            sys.exit(f"a child failed on {transport}")
        children += 1
print(f"parent and {children} children are right")
