"""Which of a server's sources a client means."""

from graphfeed_common import inputs
from graphfeed_common.load_request import LoadRequest
from graphfeed_common.source_identity import identity_of, is_meant, is_same
from graphfeed_protos import graphfeed_pb2 as pb


class Identities:
    def __init__(self, request: LoadRequest, record: str = "") -> None:
        """Before the load, so that a change during it counts. `record` will list what the user's code has read."""
        self._held = {source.name: identity_of(request, source) for source in request.sources}
        self._record = record

    def matching(self, request: pb.OutlineRequest) -> list[str]:
        names = [name for name, held in self._held.items() if is_same(held, request.source)]
        looks_at_inputs = names and request.source.code and self._record
        return [] if looks_at_inputs and inputs.has_changed(self._record) else names

    def may_match(self, request: pb.OutlineRequest) -> bool:
        """During the load, when no fingerprint is known yet."""
        is_hoped_for = request.fingerprint and any(is_meant(held, request.source) for held in self._held.values())
        return bool(is_hoped_for or self.matching(request))
