"""Fields that some samples lack: those that --fill fills, and those of a type that a HeteroData does not have."""

import json
from typing import Any

import numpy as np

from graphfeed_common import roles
from graphfeed_common.batches.rows import rows_suggested_by
from graphfeed_common.roles import Role
from graphfeed_common.store import Node
from graphfeed_protos import values as wire
from graphfeed_protos.dtypes import DTYPES

from ..options import Rule, child_name, parse_number
from ..store.buffer import BYTE
from ..store.context import Context
from ..store.narrowing import narrowed
from .fills import fill_bytes
from .shapes import common_shape
from .tree import Item, Leaf


def fill_in(items: list[Item], context: Context) -> None:
    lacking = {item: item.lacking.copy() for item in items if item.fill is not None}
    for item in items:
        item.lacking &= context.faults.kept()
        if item.fill is None and item.lacking.any():
            _leave_empty(item, context)
    for item, without in lacking.items():
        _add_presence(item, ~without, context)
        _fill(item, _value_of(item, context), context)


def _leave_empty(item: Item, context: Context) -> None:
    """Only a field with rows can be empty, and only in a type that the graph lacks."""
    assert item.family
    in_type = any(family.parent and family.parent.kind == "hetero" for family in item.family.lineage())
    is_joined = not item.rule or item.rule.name in ("concat", "index", "category")
    if in_type and roles.has(item.key, Role.NODE_COUNT) and item.leaf.is_integer:
        _fill(item, 0, context)
    elif not (in_type and is_joined and item.leaf.dtype and item.leaf.ndim):
        having = int(np.argmax(context.faults.kept() & ~item.lacking))
        remedy = "" if item.leaf.sparse else f"Or pass --fill {item.name}=0."
        problem = f"is missing, but sample {having} has it."
        context.faults.samples(np.flatnonzero(item.lacking), item.name, lambda _: problem, remedy)


def _add_presence(item: Item, is_present: np.ndarray, context: Context) -> None:
    family, key = item.family, f"{item.key}_present"
    if not family or family.is_sequence:
        problem = f"--fill adds {item.name}_present beside it, which needs a dict."
        raise context.faults.stop(item.name, problem, "Make each sample a dict, with --preprocess.")
    name = child_name(family.name, key)
    if key in family.children:
        problem = "the samples have it, but --fill gives each batch one of its own."
        raise context.faults.stop(name, problem, f"Pass --rename {name}=own_{key}, or --drop {name}.")
    count = len(is_present)
    presence = Item(key, name, family, Node([], {}), np.zeros(count, bool), Rule("stack"), reason="--fill adds it")
    presence.leaf = Leaf("bool", is_present, np.arange(count), np.empty((count, 0), np.int64))
    family.children[key] = presence


def _value_of(item: Item, context: Context) -> Any:
    leaf, text = item.leaf, item.fill or ""
    try:
        if leaf.categories is not None:
            name = int(text) if leaf.categories and type(leaf.categories[0]) is int else text
            if name not in leaf.categories:
                leaf.categories.append(name)
            return leaf.categories.index(name)
        if leaf.dtype:
            return {"true": 1, "false": 0}[text.lower()] if text.lower() in ("true", "false") else parse_number(text)
        return json.loads(text)
    except ValueError:
        if leaf.dtype:
            problem = f"holds numbers, and the --fill value {text!r} is none of its kind."
            raise context.faults.stop(item.name, problem, f"Pass --fill {item.name}=0, or another number.") from None
        return text


def _fill(item: Item, value: Any, context: Context) -> None:
    leaf, lacking, stop = item.leaf, item.lacking, context.faults.stop
    if leaf.sparse:
        raise stop(item.name, "is sparse, so --fill cannot apply.", "Fill it with --preprocess.")
    if not leaf.dtype:
        unit, shapes = np.frombuffer(wire.encoder(str)(value), BYTE), np.ones((lacking.sum(), 1), np.int64)
    elif (raw := fill_bytes(value, DTYPES[leaf.dtype])) is not None:
        unit, shapes = raw.view(DTYPES[leaf.dtype]), _shapes_for(item, context)
    else:
        problem = f"is {leaf.dtype}, which cannot hold the --fill value {value}."
        raise stop(item.name, problem, f"Choose another value, or pass --dtype {item.name}=float64.")
    if not lacking.any():
        return
    # Samples of one size share their filling.
    sizes, which = np.unique(shapes.prod(1) * len(unit), return_inverse=True)
    leaf.starts[lacking] = len(leaf.data) + (np.cumsum(sizes) - sizes)[which]
    leaf.shapes[lacking] = shapes * len(unit)
    parts = [leaf.data, np.tile(unit, sizes.sum() // len(unit))]
    leaf.data = narrowed(parts, unit.dtype, context.allocator, context.progress, may_code=bool(leaf.dtype))


def _shapes_for(item: Item, context: Context) -> np.ndarray:
    """A dimension follows another field's if it does wherever both are. If not, it is the usual one, or else empty."""
    leaf, rule, present = item.leaf, item.rule, context.faults.kept() & ~item.lacking
    usual = common_shape(leaf.shapes[present]) if present.any() else ()
    shapes = np.tile(np.array([size or 0 for size in usual], np.int64), (item.lacking.sum(), 1))
    if _is_index(item) and leaf.ndim and usual != (1,):
        return 0 * shapes  # a made-up edge would be a real one to a model
    for dim, size in enumerate(usual if item.lacking.any() and not (rule and rule.name == "stack") else ()):
        found = [
            (what, lengths[item.lacking])
            for what, lengths in _lengths_around(item)
            if (lengths == leaf.shapes[:, dim])[present].all() and (size is None or (what and not dim))
        ]
        if size is not None:
            found.insert(0, ("fixed", shapes[:, dim]))
        if found:
            shapes[:, dim] = _choose(item, found, context)
        elif not rule:
            context.warn(
                f"{item.name} has a length of its own in each sample, so --fill leaves it empty where it is lacking. "
                f"Pass --rule {item.name}=concat or pad to confirm that."
            )
    return shapes


def _choose(item: Item, found: list[tuple[str, np.ndarray]], context: Context) -> np.ndarray:
    """Among lengths that all match in the samples that have the field."""
    found = [pair for pair in found if pair[0]] or found
    if all(np.array_equal(lengths, found[0][1]) for _, lengths in found):
        return found[0][1]
    rule, is_fixed = item.rule, found[0][0] == "fixed"
    if rule and rule.name == "concat" and rule.argument:
        wanted = rule.argument
    elif is_fixed and (rule or (found[0][1] == 1).all()) and not roles.has(item.key, Role.OF_EDGES | Role.OF_NODES):
        wanted = "fixed"
    else:
        wanted = rows_suggested_by(item.key)
    if chosen := [lengths for what, lengths in found if what == wanted]:
        return chosen[0]
    readings = {what: "concat" if what == "fixed" else f"concat:{what}" for what, _ in found if what}
    if not readings:  # sequences
        return found[0][1]
    raise context.faults.stop(
        item.name,
        f"the samples that have it do not show how many rows --fill should give it: {' or '.join(readings)}.",
        "Pass " + ", or ".join(f"--rule {item.name}={each}" for each in readings.values()) + ".",
    )


def _is_index(item: Item) -> bool:
    return (
        item.rule.name == "index"
        if item.rule
        else item.leaf.is_integer and roles.has(item.key, Role.INDEX | Role.EDGES)
    )


def _lengths_around(item: Item) -> list[tuple[str, np.ndarray]]:
    """Of the other fields, the nearest first: "nodes", "edges" or "", and a number for each position."""
    around = [each for family in (item.family.lineage() if item.family else ()) for each in family.items.values()]
    found: list[tuple[str, np.ndarray]] = []
    for other in (each for each in around if each is not item and not (each.fill is not None and each.lacking.any())):
        leaf = other.leaf
        if roles.has(other.key, Role.NODE_COUNT) and leaf.is_integer and len(leaf.data):
            found.append(("nodes", leaf.data.take(leaf.starts, mode="clip").astype(np.int64)))
        elif leaf.dtype and _is_index(other):
            found += [
                ("edges", sizes) for sizes in leaf.shapes.T[::-1] if leaf.ndim == 1 or (sizes[sizes > 0] != 2).any()
            ]
        elif leaf.rows is not None:
            found.append(("nodes" if roles.has(other.key, Role.NODE_DATA | Role.ADJACENCY) else "", leaf.rows))
    return found
