"""`status`."""

import json
import sys
import time
from typing import Any

from graphfeed_common import ring_client
from graphfeed_common.address import Address
from graphfeed_common.progress_display import progress_text
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UnavailableError
from graphfeed_protos.text import printable, printable_lines

from ..memory import size_text
from .tables import table

_ANSWER_SECONDS = 3


def show_status(address: Address, as_json: bool, wait: float) -> bool:
    """Returns whether the server is ready."""
    deadline = time.monotonic() + wait
    while True:
        is_last = time.monotonic() >= deadline
        try:
            status = ring_client.status(address, _ANSWER_SECONDS)
            if status.state != "loading" or is_last:
                break
        except UnavailableError as error:
            if time.monotonic() >= deadline:
                if as_json:
                    print(json.dumps({"state": "absent", "ready": False, "error": str(error)}, indent=2))
                raise
        time.sleep(0.05)
    is_ready = status.state == "ready"
    print(
        json.dumps(_as_json(status) | {"ready": is_ready}, indent=2)
        if as_json
        else "\n".join(map(printable, _lines(address, status)))
    )
    if status.error and not as_json:
        print(printable_lines(status.error), file=sys.stderr)
    return is_ready


def _as_json(message: Any) -> Any:
    """protobuf's own JSON leaves out zeros, and writes 64-bit numbers as strings."""
    if isinstance(message, str | int | float):
        return message
    if hasattr(message, "DESCRIPTOR"):
        return {field.name: _as_json(getattr(message, field.name)) for field in message.DESCRIPTOR.fields}
    return [_as_json(item) for item in message]


def _lines(address: Address, status: pb.StatusReply) -> list[str]:
    memory = f"{size_text(status.resident_bytes)} of RAM, {size_text(status.ring_bytes)} of rings"
    memory += f", {size_text(status.index_bytes)} of indexes" if status.index_bytes else ""
    lines = [f"{status.state} at {address} (pid {status.pid}, {memory})"]
    if status.samples_only:
        lines.append("  samples only: for graphfeed.load, and no batches")
    if status.state == "loading":
        lines.append(f"  {progress_text(status.progress)}")
    datasets = [
        [
            each.name,
            f"{each.num_samples:,}",
            f"{each.dropped:,}",
            size_text(each.bytes),
            "disk" if each.mapped else "RAM",
        ]
        for each in status.datasets
    ]
    streams = [
        [
            *(
                each.dataset,
                f"{each.rank}/{each.world_size}",
                each.pid,
                each.transport,
                each.epoch,
                each.step,
            ),
            *(f"{each.batches_per_second:,.1f}", each.waiting_for),
        ]
        for each in status.streams
    ]
    for header, rows in (
        (["source" if status.samples_only else "dataset", "samples", "dropped", "size", "in"], datasets),
        (["stream of", "rank", "pid", "transport", "epoch", "step", "batches/s", "waiting for"], streams),
    ):
        if rows:
            lines += ["", *table([header, *rows])]
    return lines
