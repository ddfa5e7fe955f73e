"""Turns a PyG subclass's own `__inc__` and `__cat_dim__` into rules, so that they are never ignored."""

import sys
from collections.abc import Mapping
from typing import Any

_OVERRIDES = ("__inc__", "__cat_dim__", "num_nodes")


def counts_own_nodes(data: Any) -> bool:
    base = sys.modules["torch_geometric.data"].Data
    return isinstance(data, base) and type(data).num_nodes is not base.num_nodes and data.num_nodes is not None


def own_rules(data: Any, store: Any) -> dict[str, tuple[str, ...]] | None:
    """For each tensor in `store`, the rules that batch it as the subclass does. There may be none."""
    pyg, torch = sys.modules["torch_geometric.data"], sys.modules["torch"]
    base = pyg.Data if isinstance(data, pyg.Data) else pyg.HeteroData
    if all(getattr(type(data), name) is getattr(base, name) for name in _OVERRIDES):
        return None
    tensors = {key: value for key, value in store.items() if isinstance(value, torch.Tensor)}
    counts = _node_counts(data, store, tensors)
    rules: dict[str, tuple[str, ...]] = {}
    for key, value in store.items():
        if isinstance(value, Mapping | list | tuple) or (key in tensors and value.layout != torch.strided):
            if not _is_batched_as_usual(data, base, store, key, value):
                rules[key] = ()
            continue
        try:
            axis = data.__cat_dim__(key, value, store)
            increment = data.__inc__(key, value, store)
            steps = torch.as_tensor(0 if increment is None else increment).flatten().tolist()
        except Exception:  # the user's code, which PyG would not have called for a string
            if key in tensors:
                rules[key] = ()
            continue
        if key in tensors:
            rules[key] = _matching_rules(value, axis, steps, counts)
        elif any(steps) and not isinstance(value, str):
            rules[key] = ()
    return rules


def _is_batched_as_usual(data: Any, base: Any, store: Any, key: str, value: Any) -> bool:
    """For sparse tensors and what is nested, where we honour no override."""
    torch = sys.modules["torch"]
    if isinstance(value, Mapping):
        return all(_is_batched_as_usual(data, base, store, *item) for item in value.items())
    if isinstance(value, list | tuple) and any(isinstance(item, torch.Tensor) for item in value[:1]):
        return all(_is_batched_as_usual(data, base, store, key, item) for item in value)
    if not isinstance(value, torch.Tensor | int | float):
        return True
    answers = [
        (kind.__cat_dim__(data, key, value, store), kind.__inc__(data, key, value, store))
        for kind in (type(data), base)
    ]
    return repr(answers[0]) == repr(answers[1])


def _node_counts(data: Any, store: Any, tensors: dict[str, Any]) -> dict[str, int]:
    """What `index:NODES` could name, the likeliest first."""
    counts = {"num_nodes": int(data.num_nodes)} if counts_own_nodes(data) else {}
    key = getattr(store, "_key", None)
    ends = [(f"{end}.", data[end]) for end in (key[0], key[2])] if isinstance(key, tuple) else [("", store)]
    for prefix, nodes in ends:
        for name, value in nodes.items():
            if isinstance(value, int) and not isinstance(value, bool):
                counts[prefix + name] = value
            elif getattr(value, "ndim", 0) and "index" not in name:
                counts[prefix + name] = value.shape[0]
    likely = ("num_nodes", "x", "pos")
    return dict(sorted(counts.items(), key=lambda item: not item[0].rpartition(".")[2].startswith(likely)))


def _matching_rules(value: Any, axis: int | None, steps: list[int], counts: dict[str, int]) -> tuple[str, ...]:
    rules: list[str] = []
    if value.ndim and axis is not None:
        axis %= value.ndim
    if not any(steps):
        rules += ["stack"] if axis is None or not value.ndim else ["concat"] if axis == 0 else []
    if axis is not None and value.ndim in (1, 2) and axis == value.ndim - 1 and not value.is_floating_point():
        matching = [[name for name, count in counts.items() if count == step] for step in steps]
        if len(steps) == 1:
            rules += [f"index:{name}" for name in matching[0]]
        elif len(steps) == 2 and value.shape[0] == 2:
            rules += [f"index:{source}+{target}" for source in matching[0] for target in matching[1]]
    return tuple(rules)
