"""The settings that every rank of a job must share, or samples are lost and repeated."""

import xxhash

from graphfeed_protos import graphfeed_pb2 as pb


def shared_settings(request: pb.StreamRequest) -> dict[str, str]:
    return plan_settings(request) | {"world_size": str(request.world_size)}


def plan_settings(request: pb.StreamRequest) -> dict[str, str]:
    """Saved states hold these very strings."""
    subset, weights, has_seeds = request.subset, request.weights, request.HasField("sampling")
    chosen = f"{len(subset) // 8} samples, hash {xxhash.xxh3_64_hexdigest(subset)}" if subset else "none"
    return {
        "batch_size": _size_text(request),
        "shuffle": str(request.shuffle),
        "seed": str(request.seed if request.shuffle or weights or has_seeds else "unused"),
        "tail": request.tail,
        "subset": f"{chosen}, {_sampling_text(request.sampling)}" if has_seeds else chosen,
        "weights": f"{request.draws} draws, hash {xxhash.xxh3_64_hexdigest(weights)}" if weights else "none",
    }


def _sampling_text(sampling: pb.Sampling) -> str:
    """It rides on another setting, so that neither kind of state passes for the other."""
    fan_outs = sorted((list(each.edge_type), list(each.counts)) for each in sampling.fan_outs)
    facts = [[counts if not kind else (kind, counts) for kind, counts in fan_outs], list(sampling.seed_type)]
    facts += [list(sampling.graph), [sampling.mask_length, sampling.negatives]]
    for given in (sampling.seeds, sampling.labels):
        facts.append([given.field, given.dtype, list(given.shape), xxhash.xxh3_64_hexdigest(given.data)])
    view, name = "links" if sampling.are_links else "neighbors", sampling.seeds.field
    digest = xxhash.xxh3_64_hexdigest(ascii(facts).encode())
    return f"{view}({ascii(facts[0])[1:-1]}{f', {name!a}' * bool(name)}) with the hash {digest}"


def _size_text(request: pb.StreamRequest) -> str:
    if request.HasField("budget"):
        return _budget_text(request.budget, "nodes", "edges", "graphs", "static", "spare_nodes")
    if not request.HasField("token_budget"):
        return str(request.batch_size)
    text = _budget_text(request.token_budget, "nodes", "edges", "graphs", "tokens", "keeps_order")
    # The fields say which lengths count, so they are part of this plan.
    return f"{text} over fields={sorted(set(request.fields))!a}" if request.fields else text


def _budget_text(budget: pb.Budget | pb.TokenBudget, *names: str) -> str:
    return f"Budget({', '.join(f'{name}={getattr(budget, name)}' for name in names if getattr(budget, name))})"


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
