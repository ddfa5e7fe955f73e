"""Checks that a field's shapes can be joined by its rule, and blames the samples whose shapes cannot."""

import numpy as np

from graphfeed_common import roles
from graphfeed_common.roles import Role

from ..store.faults import Faults
from .tree import Item

Shape = tuple[int | None, ...]


def common_shape(shapes: np.ndarray) -> Shape:
    return tuple(int(sizes[0]) if (sizes == sizes[0]).all() else None for sizes in shapes.T)


def voters(shapes: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The kept samples that are not empty, if there are any: an empty tensor may have any width."""
    filled = kept & shapes.all(1)
    return filled if filled.any() else kept


def require_widths(name: str, shapes: np.ndarray, axis: int | None, faults: Faults, remedy: str) -> None:
    """Makes `shapes` agree in all dimensions but `axis`. An empty sample gets the usual widths, and no length."""
    kept = faults.kept()
    fixed = [dim for dim in range(shapes.shape[1]) if dim != axis]
    voting = voters(shapes, kept)
    usual = np.array([_most_common(shapes[voting, dim]) for dim in fixed], np.int64)
    odd = kept & (shapes[:, fixed] != usual).any(1)
    if not odd.any():
        return
    # [5, 0] still counts five of something, but [[]] is only a way to write nothing.
    harmless = (
        np.zeros_like(odd) if axis is None else odd & ~shapes.all(1) & ((shapes[:, axis] < 2) | (shapes[:, 0] == 0))
    )
    wrong = odd & ~harmless
    expected = ["any" if dim == axis else str(usual[fixed.index(dim)]) for dim in range(shapes.shape[1])]
    if 2 * wrong.sum() > kept.sum():  # no width is the usual one, and skipping would leave little
        first, second = np.flatnonzero(voting & ~odd)[:1].tolist() or [0], np.flatnonzero(wrong)[0]
        both = " and ".join(f"{shapes[at].tolist()} in sample {at}" for at in (first[0], second))
        problem = f"its width changes: it is {both}."
        raise faults.stop(name, problem, f"Fix the samples. {remedy}")
    faults.samples(
        np.flatnonzero(wrong),
        name,
        lambda at: f"has shape {shapes[at].tolist()}, but in other samples [{', '.join(expected)}].",
        remedy,
    )
    shapes[harmless] = 0
    shapes[np.ix_(harmless, fixed)] = usual


def plain_rule(item: Item, kept: np.ndarray) -> str:
    """The rule that leaves a graph's tensor as it is."""
    shape = common_shape(item.leaf.shapes[voters(item.leaf.shapes, kept)])
    return "stack" if item.leaf.is_scalar or not shape else "pad" if None in shape[1:] else "concat"


def ambiguous_index(
    item: Item, faults: Faults, hint: str = "", *, in_graph: bool = True, partner: str | None = None
) -> Exception:
    name = item.name
    also = f",{item.family.items[partner].name}=index" if partner and item.family else ""
    edges = f"If it numbers edges, pass --rule {name}=index:edges. " * (in_graph and item.leaf.ndim == 1)
    return faults.stop(
        name,
        f"it may or may not hold node numbers{hint}, and a wrong guess would give wrong batches.",
        f"If it does, pass --rule {name}=index{also} (or index:NODES), which adds the nodes of the graphs before it. "
        f"{edges}If not, pass --rule {name}={plain_rule(item, faults.kept()) if in_graph else 'pad'}.",
    )


def ends_of(item: Item) -> int:
    return 3 if roles.has(item.key, Role.TRIANGLES) else 2


def edge_axis(item: Item, faults: Faults) -> int:
    """1 for [2, E], and 0 for [E, 2]."""
    arity, chosen, pyg = ends_of(item), bool(item.rule), bool(item.family and item.family.is_pyg)
    shapes = item.leaf.shapes[voters(item.leaf.shapes, faults.kept())]
    rows, columns = common_shape(shapes)
    if (rows is None) != (columns is None):
        usual_rows, usual_columns = ((sizes == arity).mean() for sizes in shapes.T)
        if max(usual_rows, usual_columns) <= 0.5 or usual_rows == usual_columns:
            if rows is None and columns != arity and not chosen:
                raise ambiguous_index(item, faults, f" (its shape is [any, {columns}])")
            return 0 if rows is None else 1
    as_rows, as_columns = (int((sizes == arity).sum()) for sizes in shapes.T)
    if as_rows != as_columns:
        return int(as_rows > as_columns)
    if chosen and not pyg and rows and columns:  # a table of neighbours, in graphs of one size
        return int(columns >= rows)
    if pyg or chosen:
        return 1
    raise faults.stop(
        item.name,
        f"no sample shows whether its layout is [{arity}, E] or [E, {arity}]: the first is {shapes[0].tolist()}.",
        f"If it is [{arity}, E], pass --rule {item.name}=index. Otherwise transpose it with --preprocess.",
    )


def require_alignment(item: Item, counts: list[tuple[str, np.ndarray]], faults: Faults) -> None:
    """A field with a row for each node or edge must have that in every sample, or later rows would shift."""
    kept, lengths = faults.kept(), item.leaf.shapes[:, 0]
    if not counts:
        return
    matches = [kept & (lengths == each) for _, each in counts]
    best = max(range(len(counts)), key=lambda at: matches[at].sum())
    # Where node_attr varies and the node count does not, that count came from a `z` about the whole graph.
    is_telling = roles.has(item.key, Role.OF_NODES) and np.ptp(lengths[kept]) and not np.ptp(counts[0][1][kept])
    is_per_node = roles.has(item.key, Role.ALWAYS_PER_NODE) or is_telling
    if is_per_node and counts[best][0] != "nodes":
        best = 0
    what, expected = counts[best]
    filled = kept & (lengths > 0)
    evident = 2 * (matches[best] & filled).sum() > (kept & (expected > 0)).sum() and np.ptp(lengths[filled])
    if evident or (is_per_node and what == "nodes"):
        faults.samples(
            np.flatnonzero(kept & ~matches[best]),
            item.name,
            lambda at: f"has {lengths[at]} rows, but the graph has {expected[at]} {what}.",
            f"If it is not meant to match the {what}, pass --rule {item.name}=concat.",
        )


def _most_common(sizes: np.ndarray) -> int:
    if (sizes == sizes[0]).all():
        return int(sizes[0])
    values, first, counts = np.unique(sizes, return_index=True, return_counts=True)
    return int(values[np.lexsort((first, -counts))[0]])
