"""Where a PyG graph is batched otherwise than PyG would, the trainer is told."""

import numpy as np

from graphfeed_common import pyg_names

from . import pyg
from .decide import Decider
from .indexes import range_of
from .shapes import common_shape, voters
from .tree import Family, Item, items_in


def difference_from_pyg(item: Item, decider: Decider, kept: np.ndarray) -> str | None:
    way, leaf, name, decision = pyg.way_of(item), item.leaf, item.name, decider.decisions[item]
    if not way or item.rule or item.key == pyg_names.NODE_COUNT:
        return None
    ours = decision.sparse_rule or decision.join
    keep = f"Pass --rule {name}={ours} to keep this."
    if whole := _kept_as_list(item, way):
        if not leaf.dtype and not leaf.sparse:
            return None
        is_needed = any(each.name in decider.counts.nodes or each.dtype for each in items_in(whole))
        other = "" if is_needed else f" For PyG's way, pass --rule {whole.name}=list."
        return f"{name} is a tensor in a batch, where PyG would leave {whole.name} a list. {keep}{other}"
    if leaf.sparse:
        theirs = "index" if pyg_names.is_diagonal(way.key) else "" if way.is_joined_last else "concat"
        other = f" For PyG's way, pass --rule {name}={theirs}." if theirs else ""
        return None if ours == theirs else f"{name} is joined along other dimensions than in PyG. {keep}{other}"
    if not leaf.dtype:
        return None
    if ours != "index":
        if not way.offset_by:
            return None
        word = "batch" if way.offset_by == "largest" else "index"
        return f"{name} keeps its values, where PyG would add an offset to them, for the {word} in its name. {keep}"
    if not way.offset_by:
        can_join = None not in common_shape(leaf.shapes[voters(leaf.shapes, kept)])[1:]
        return (
            f"{name} is offset by the nodes of the graphs before it{', and transposed' * decision.is_transposed}. PyG "
            f"would leave it as it is, so a model that adds its own offsets gets them twice. {keep} "
            f"To get it unchanged, pass --rule {name}={'concat' if can_join else 'list'}."
        )
    if item.counts[0] not in decider.counts.nodes:
        return None
    if way.offset_by == "largest":
        return f"{name} is offset by nodes, where PyG would offset it by its largest value. {keep}"
    if leaf.ndim == 2 and decision.axis == 0 and not decision.is_transposed:
        return f"{name} is joined along its first dimension, where PyG would take its last. {keep}"
    for count, end in zip(item.counts, pyg.end_types(way.graph)):
        counted = end and _nodes_as_pyg_counts(end, kept)
        if counted and (counted[1] != decider.counts[count])[kept].any():
            other = (
                f" For PyG's way, pass --rule {name}=index:{counted[0]}."
                if " " not in counted[0] and end is way.graph
                else ""
            )
            return (
                f"{name} is offset by the nodes of {count}, where PyG would count them in {counted[0]}. {keep}{other}"
            )
    return None


def _kept_as_list(item: Item, way: pyg.Way) -> Family | Item | None:
    """PyG joins tensors and single numbers, also in dicts and in lists that begin with a tensor. Nothing else."""
    assert item.family
    lineage = list(item.family.lineage())
    if (
        way.graph.parent
        and way.graph.parent.kind != "hetero"
        and any(each.is_pyg for each in way.graph.parent.lineage())
    ):
        return way.graph
    for family in reversed(lineage[: lineage.index(way.graph)]):
        first = next(iter(family.children.values()))
        if family.is_sequence and not (
            isinstance(first, Item) and (first.leaf.holder == "tensor" or first.leaf.sparse)
        ):
            return family
    leaf = item.leaf
    is_number = (leaf.is_scalar or not leaf.ndim) and (
        leaf.holder == "python" or (leaf.holder, leaf.dtype) == ("scalar", "float64")
    )
    return None if leaf.holder == "tensor" or leaf.sparse or is_number else item


def _nodes_as_pyg_counts(graph: Family, kept: np.ndarray) -> tuple[str, np.ndarray] | None:
    if data := pyg.node_data_of(graph, kept):
        leaf = data.leaf
        if data.key == pyg_names.NODE_COUNT:
            return data.name, leaf.data[leaf.starts]
        last = pyg_names.is_index(data.key, pyg.place_of(graph)) and not leaf.sparse
        return data.name, leaf.shapes[:, -1] if last else leaf.rows  # type: ignore[return-value]
    if any(item.leaf.sparse for item in graph.items.values()):
        return None
    edges = next((graph.items[key] for key in pyg_names.COUNTING_INDEXES if key in graph.items), None)
    if edges and edges.leaf.is_integer:
        return f"the largest number in {edges.name}", range_of(edges.leaf)[1] + 1
    return None
