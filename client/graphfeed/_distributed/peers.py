"""Compares data, settings and epochs between the ranks of a job."""

import contextlib
import json
from collections import defaultdict
from typing import Any

import torch.distributed as dist

from graphfeed_common.rank_settings import disagreement
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import DataChangedError

from .._info import difference
from .board import Board
from .board import have_store as have_store

_MEETING_SECONDS = 5.0  # a rank that is later still finds out by itself, and the others at their next pass
_seen: dict[tuple[str, str], list[str]] = defaultdict(list)


def ordinal(topic: str, dataset: str, value: Any) -> int:
    """Ranks run one program, so the nth kind of thing that each has opened should be the same."""
    seen, text = _seen[topic, dataset], json.dumps(value)
    if text not in seen:
        seen.append(text)
    return seen.index(text)


def compare_with_peers(description: pb.Description, settings: dict[str, str]) -> list[str]:
    """Raises if another rank holds other data. Returns warnings about its settings."""
    name, rank = description.dataset, dist.get_rank()
    brief = pb.Description()
    brief.CopyFrom(description)
    for field in brief.fields:
        del field.categories[:]
    data = f"data/{name}/{ordinal('data', name, description.fingerprint)}"
    other = _exchange(data, description.fingerprint, brief.SerializeToString().hex(), _MEETING_SECONDS)
    if other:
        how = difference(description, pb.Description.FromString(bytes.fromhex(other[1])))
        raise DataChangedError(
            f"The servers of ranks {rank} and {other[0]} hold different data as {name}. From the one to the other, "
            f"{how}. Serve the same files with the same options on every node."
        )
    other = _exchange(f"settings/{name}/{ordinal('settings', name, settings)}", json.dumps(settings), settings, 0)
    return disagreement(rank, settings, *other) if other else []


class EpochWatch:
    """Notices a rank that shuffles for another epoch than the rest, as after a pass that only it has made.

    Ranks that train together are in one epoch at its middle. That extra pass is itself such a mismatch, and so is
    a rank that runs ahead without a collective, so it takes two passes in a row.
    """

    def __init__(self, name: str, settings: dict[str, str]) -> None:
        self._topic = f"epoch/{name}/{ordinal('settings', name, settings)}"
        self._rank, self._peer = dist.get_rank(), (dist.get_rank() + 1) % dist.get_world_size()
        self._mismatches = 0

    def begin(self, epoch: int) -> None:
        with contextlib.suppress(RuntimeError):
            Board().post(f"{self._topic}/{self._rank}", str(epoch))

    def compare(self, epoch: int) -> list[str]:
        """Returns warnings."""
        try:
            theirs = Board().read(f"{self._topic}/{self._peer}")
        except (RuntimeError, ValueError):  # the store or the group has ended
            return []
        self._mismatches = self._mismatches + 1 if theirs not in (None, str(epoch)) else 0
        if self._mismatches != 2:
            return []
        return [
            f"rank {self._rank} is in epoch {epoch} and rank {self._peer} in epoch {theirs}. If they train together, "
            "their shares overlap. Call set_epoch() on every rank, load states on every rank, and make a pass on "
            "one rank over whole()."
        ]


def _exchange(topic: str, identity: str, detail: Any, patience: float) -> tuple[int, Any] | None:
    """The rank and detail of a peer whose identity differs."""
    try:
        return _post_and_look(topic, identity, detail, patience)
    except RuntimeError:  # the store ends with rank 0, which may be done while others have a pass to go
        return None


def _post_and_look(topic: str, identity: str, detail: Any, patience: float) -> tuple[int, Any] | None:
    """The first to post sets the standard."""
    board, own = Board(), json.dumps([dist.get_rank(), identity, detail])
    first = json.loads(board.post_if_first(f"{topic}/first", own))
    if first[1] != identity:
        board.post(f"{topic}/other", own)
    board.meet(topic, patience)
    if first[1] != identity:
        return first[0], first[2]
    other = board.read(f"{topic}/other")
    return tuple(json.loads(other)[::2]) if other else None
