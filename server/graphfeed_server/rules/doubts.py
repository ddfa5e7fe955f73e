"""Warnings for the fields whose rule may be what the user wants, and may not. Each names the rule that ends it."""

import numpy as np

from graphfeed_common import roles
from graphfeed_common.roles import Role

from ..store.context import Context
from . import evidence, pyg
from .decide import Decider, graph_around
from .graphs import other_end_of
from .indexes import range_of
from .lists import WireValues
from .rectangles import flatten
from .shapes import ends_of, plain_rule
from .structures import doubt_about_rows
from .tree import Item

_ENOUGH_SAMPLES = 8  # to tell a short table of codes from one of nodes


def doubt_about(item: Item, decider: Decider, context: Context) -> str | None:
    if item.rule:
        return _transposed(item, decider) if item.is_by_subclass else None
    decision, leaf, kept = decider.decisions[item], item.leaf, context.faults.kept()
    if not leaf.dtype:
        return None if leaf.sparse else _numbers_in_disguise(item, context)
    if decision.join == "index":
        return _codes_in_an_index(item, decider, kept) or _transposed(item, decider)
    if (
        decision.join == "concat"
        and item.family
        and item.family.is_structure
        and (doubt := doubt_about_rows(item, kept))
    ):
        return doubt
    return _unknown_node_numbers(item, decider, kept) if leaf.is_plain_integer else None


def _transposed(item: Item, decider: Decider) -> str | None:
    if not decider.decisions[item].is_transposed:
        return None
    ends = ends_of(item)
    return (
        f"{item.name} is saved as [E, {ends}], and batches hold it as [{ends}, E], the layout that PyG's layers take. "
        f"Pass --rule {item.name}=index to confirm that."
    )


def _codes_in_an_index(item: Item, decider: Decider, kept: np.ndarray) -> str | None:
    leaf, graph, name = item.leaf, graph_around(item), item.name
    if not graph or roles.has(item.key, Role.EDGES) or item.counts[0] != item.counts[1]:
        return None
    remedy = f"Pass --rule {name}=index if it holds node numbers, or --rule {name}={plain_rule(item, kept)} if not."
    if item.counts[0] not in decider.counts.nodes:
        starts_at_0 = all(leaf.values(at).min() == 0 for at in np.flatnonzero(kept & leaf.shapes.all(1))[:100])
        if starts_at_0:
            return None
        return (
            f"{name} is offset by the largest values before it, as PyG does for a name with batch in it. "
            f"If it should keep its values, pass --rule {name}={plain_rule(item, kept)}."
        )
    if leaf.is_scalar or (leaf.ndim == 1 and (leaf.shapes[kept] == 1).all()):
        return (
            f"{name} is offset by the nodes of the graphs before it, as PyG does for a name with index in it. {remedy}"
        )
    nodes = decider.counts[item.counts[0]]
    edges = [each for other, each in decider.edge_counts(graph) if other is not item]
    is_table = decider.decisions[item].axis == 0
    has_their_rows = is_table and any((leaf.shapes[:, 0] == each)[kept].all() for each in (nodes, *edges))
    is_telling = has_their_rows or (is_table and leaf.ndim == 2 and kept.sum() >= _ENOUGH_SAMPLES)
    if not is_telling or evidence.numbers_them(leaf, nodes, kept, edges):
        return None
    if not np.ptp(nodes[kept]) and evidence.mostly(range_of(leaf)[1] + 1 == nodes, kept):
        return None
    return f"{name} is offset like node numbers because of its name, but its values look like codes. {remedy}"


def _unknown_node_numbers(item: Item, decider: Decider, kept: np.ndarray) -> str | None:
    leaf, family, graph = item.leaf, item.family, graph_around(item)
    if not family or leaf.ndim > 2 or item.name in decider.counts.nodes:
        return None
    edges = [each for _, each in decider.edge_counts(graph)] if graph else []
    if graph:
        ends = pyg.end_types(graph) if graph.is_pyg else [graph]
        candidates = {name: counts for end in ends if end for name, counts in end.node_sets.items()}
    else:
        candidates = {}
    # Whatever has a varying number of rows could be the nodes, unless this field has a value for each of those rows.
    for other in family.items.values() if not candidates else ():
        rows = other.leaf.rows
        if rows is not None and np.ptp(rows[kept]) and not any((rows == sizes)[kept].all() for sizes in leaf.shapes.T):
            candidates[other.name] = rows
    is_padded = not graph and not leaf.ndim  # one position in a sequence, which no offset suits
    found = [
        name
        for name, counts in candidates.items()
        if not is_padded and evidence.numbers_them(leaf, counts, kept, edges)
    ]
    what = "node"
    if not found and len(edges) == 1 and leaf.ndim and evidence.numbers_them(leaf, edges[0], kept, []):
        found, what = ["edges"], "edge"
    if not found and graph and other_end_of(item):  # a dict would have drawn a question
        highest = range_of(leaf)[1]
        found = [name for name, counts in candidates.items() if (highest < counts)[kept].all()]
    if not found:
        return None
    rule = "index" if " " in found[0] else f"index:{found[0]}"
    join = decider.decisions[item].join
    return (
        f"{item.name} looks like {what} numbers: its values stay below each sample's number of {what}s, and follow "
        f"it. Batches hold them unchanged. To offset them by the {what}s of the samples before, pass "
        f"--rule {item.name}={rule}. To keep them as they are, pass --rule {item.name}={join}."
    )


def _numbers_in_disguise(item: Item, context: Context) -> str | None:
    """Quotes, or a None in some samples, have made a list of what may be meant as a tensor."""
    leaf, name = item.leaf, item.name
    values = WireValues(leaf.data[:], np.arange(len(leaf.starts)), leaf.starts, leaf.shapes[:, 0])
    first, _ = next(values.chunks(context.faults.kept(), context))
    present = [value for value in first if value is not None]
    if not present or not all(flatten(value, unquotes=True) for value in present):
        return None
    keep = f"To keep the list, pass --rule {name}=list."
    quoted = [value for value in present if not flatten(value)]
    if not quoted:
        is_fillable = len(present) < len(first) and item.family and not item.family.is_sequence
        return (
            (
                f"{name} holds numbers, but is None in some samples, so batches hold it as a list. "
                f"To get a tensor, and {name}_present beside it, pass --fill {name}=0. {keep}"
            )
            if is_fillable
            else None
        )
    flats = [flatten(value, unquotes=True) for value in quoted]
    has_fractions = any(flat and float in flat[2] for flat in flats)
    is_padded_with_zeros = any(
        type(value) is str and value[:1] == "0" and value[:2].isdecimal() and len(value) > 1 for value in quoted
    )
    if is_padded_with_zeros or roles.has(item.key, Role.TEXT) or not any(map(_has_digit, quoted)):
        return None
    dtype = "float32" if has_fractions or any(type(value) is float for value in present) else "int64"
    fill = f" and --fill {name}=0" * (len(present) < len(first))
    return (
        f"{name} holds numbers in quotes, so batches hold it as a list of strings. "
        f"To get a tensor, pass --dtype {name}={dtype}{fill}. {keep}"
    )


def _has_digit(value: object) -> bool:
    """Python reads the words nan and infinity as numbers too."""
    return any(map(str.isdigit, repr(value)[:1000]))
