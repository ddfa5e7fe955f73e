"""Fields that some samples lack: those that --fill fills, and those of a type that a HeteroData does not have."""

import json
from typing import Any

import numpy as np

from graphfeed_common import roles
from graphfeed_common.roles import Role
from graphfeed_common.store import Node
from graphfeed_protos import values as wire
from graphfeed_protos.dtypes import DTYPES

from ..options import Rule, child_name, parse_number
from ..store.context import Context
from ..store.gatherers import BYTE
from .casting import concatenated
from .fills import fill_bytes
from .shapes import common_shape
from .tree import Family, Item, Leaf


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
        unit, shapes = raw.view(DTYPES[leaf.dtype]), _shapes_for(item, context.faults.kept() & ~lacking)
    else:
        problem = f"is {leaf.dtype}, which cannot hold the --fill value {value}."
        raise stop(item.name, problem, f"Choose another value, or pass --dtype {item.name}=float64.")
    if not lacking.any():
        return
    # Samples of one size share their filling.
    sizes, which = np.unique(shapes.prod(1) * len(unit), return_inverse=True)
    is_narrow = leaf.data.dtype.kind == "u" and leaf.is_integer and 0 <= value <= np.iinfo(leaf.data.dtype).max
    dtype = leaf.data.dtype if is_narrow else unit.dtype
    leaf.starts[lacking] = len(leaf.data) + (np.cumsum(sizes) - sizes)[which]
    leaf.shapes[lacking] = shapes * len(unit)
    leaf.data = concatenated([leaf.data, np.tile(unit, sizes.sum() // len(unit))], dtype, context)


def _shapes_for(item: Item, present: np.ndarray) -> np.ndarray:
    """A dimension follows another field's if it does wherever both are. If not, it is the usual one, or else empty."""
    leaf = item.leaf
    usual = common_shape(leaf.shapes[present]) if present.any() else ()
    shapes = np.tile(np.array([size or 0 for size in usual], np.int64), (item.lacking.sum(), 1))
    is_index = roles.has(item.key, Role.INDEX | Role.EDGES) or (item.rule and item.rule.name == "index")
    if is_index and leaf.ndim and leaf.is_plain_integer:
        return 0 * shapes  # a made-up edge would be a real one to a model
    for dim, size in enumerate(usual):
        if size is None or (size > 1 and not dim):
            for lengths in _sibling_lengths(item.family, item, only_graph=size is not None):
                if (lengths == leaf.shapes[:, dim])[present].all():
                    shapes[:, dim] = lengths[item.lacking]
                    break
    return shapes


def _sibling_lengths(family: Family | None, item: Item, *, only_graph: bool) -> list[np.ndarray]:
    """The likeliest first: the edges for a field that is named after them, and otherwise the nodes."""
    graph_roles = Role.NODE_COUNT | Role.NODE_DATA | Role.EDGES
    first = Role.EDGES if roles.has(item.key, Role.OF_EDGES) else graph_roles & ~Role.EDGES
    around = [each for outer in (family.lineage() if family else ()) for each in outer.items.values()]
    others = [each for each in around if each is not item and each.leaf.dtype]
    lengths: list[np.ndarray] = []
    for other in sorted(others, key=lambda each: (each.fill is not None, not roles.has(each.key, first))):
        leaf = other.leaf
        if roles.has(other.key, Role.NODE_COUNT) and leaf.is_integer and len(leaf.data):
            lengths.append(leaf.data[leaf.starts].astype(np.int64))
        elif roles.has(other.key, Role.EDGES):
            lengths += [sizes for sizes in leaf.shapes.T[::-1] if leaf.ndim == 1 or (sizes[sizes > 0] != 2).any()]
        elif leaf.ndim and (not only_graph or roles.has(other.key, graph_roles)):
            lengths.append(leaf.shapes[:, 0])
    return lengths
