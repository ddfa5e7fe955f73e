"""The settings that every rank of a job must share, or samples are lost and repeated."""

import xxhash

from graphfeed_protos import graphfeed_pb2 as pb


def shared_settings(request: pb.StreamRequest) -> dict[str, str]:
    return plan_settings(request) | {"world_size": str(request.world_size)}


def plan_settings(request: pb.StreamRequest) -> dict[str, str]:
    """Saved states hold these very strings."""
    size, budget = str(request.batch_size), request.budget
    if request.HasField("budget"):
        limits = [
            f"{name}={getattr(budget, name)}"
            for name in ("nodes", "edges", "graphs", "static", "spare_nodes")
            if getattr(budget, name)
        ]
        size = f"Budget({', '.join(limits)})"
    subset, weights = request.subset, request.weights
    return {
        "batch_size": size,
        "shuffle": str(request.shuffle),
        "seed": str(request.seed if request.shuffle or weights else "unused"),
        "tail": request.tail,
        "subset": f"{len(subset) // 8} samples, hash {xxhash.xxh3_64_hexdigest(subset)}" if subset else "none",
        "weights": f"{request.draws} draws, hash {xxhash.xxh3_64_hexdigest(weights)}" if weights else "none",
    }


def disagreement(rank: int, own: dict[str, str], other_rank: int, theirs: dict[str, str]) -> list[str]:
    differences = [
        f"{name} ({value} and {theirs.get(name)})" for name, value in own.items() if theirs.get(name) != value
    ]
    if not differences:
        return []
    return [
        f"ranks {rank} and {other_rank} disagree on {', '.join(differences)}, so samples will be lost or repeated. "
        "Give every rank the same settings; each gets its own share by itself."
    ]
