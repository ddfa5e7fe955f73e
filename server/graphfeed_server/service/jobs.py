"""Notices when the ranks of one job disagree, for ranks that have no process group to compare through."""

import threading
from collections import OrderedDict

from graphfeed_common.rank_settings import disagreement, shared_settings
from graphfeed_protos import graphfeed_pb2 as pb

_REMEMBERED = 1024


class Jobs:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: OrderedDict[tuple[str, str], dict[int, tuple[int, dict[str, str]]]] = OrderedDict()

    def compare(self, dataset: str, request: pb.StreamRequest) -> list[str]:
        if not request.job:
            return []
        own = shared_settings(request)
        with self._lock:
            ranks = self._latest.setdefault((request.job[:256], dataset), {})
            if ranks.get(request.rank, (request.pid,))[0] != request.pid or len(ranks) >= _REMEMBERED:
                ranks.clear()  # this rank has a new process, so the job was launched again under the same name
            ranks[request.rank] = (request.pid, own)
            rank, (_, theirs) = next(iter(ranks.items()))
            if len(self._latest) > _REMEMBERED:
                self._latest.popitem(last=False)
        return disagreement(request.rank, own, rank, theirs) if rank != request.rank else []
