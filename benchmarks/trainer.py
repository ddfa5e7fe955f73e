"""Answers each line of a dataset's options with its batches per second. Any version's client can run this."""

import json
import sys
import warnings
from typing import Any

from graphfeed import RemoteGraphDataset

from .timing import Contender


def _read(batch: dict[str, Any]) -> int:
    for key, value in batch.items():
        if key != "batch_size":
            value.numpy().item(-1)
    return 1


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        with RemoteGraphDataset(shuffle=True, device="cpu", **json.loads(line)) as dataset:
            rate = Contender(dataset, _read, runs_ahead=True).run_round()
        print(rate, flush=True)
