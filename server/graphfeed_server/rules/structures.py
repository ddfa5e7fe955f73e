"""Structures from ASE's formats. Each is a graph, in which what describes the whole of it is stacked.

The same dict in another format is not one: its `cell` has always been joined like any tensor of a graph.
"""

from collections.abc import Callable

import numpy as np

from graphfeed_common import roles
from graphfeed_common.roles import Role

from .shapes import common_shape
from .tree import Family, Item, families_in

_SPATIAL_SHAPES = ((3,), (6,), (9,), (3, 3))  # of a vector, or a tensor in any notation


def mark_structures(root: Family | Item, warn: Callable[[str], None]) -> None:
    """Also where --preprocess has made new dicts, or put them in others."""
    dicts = [each for each in families_in(root) if each.kind == "dict"]
    for family in dicts:
        family.is_structure = not {"z", "pos"}.isdisjoint(family.items)
    for item in (item for family in dicts for item in family.items.values()):
        if roles.has(item.key, Role.POSITION) and not item.rule and not any(each.is_structure for each in dicts):
            return warn(
                f"the samples have neither z nor pos, so the rules for structures do not apply. Keep one of those "
                f"names, or pass --rule {item.name}=concat, and --rule FIELD=stack for a field such as the cell."
            )


def is_of_whole_structure(item: Item, counts: list[np.ndarray], kept: np.ndarray) -> bool:
    """`counts` are each sample's atoms, and its edges."""
    shape = common_shape(item.leaf.shapes[kept])
    if None in shape or shape[0] < 2:  # type: ignore[operator]  # one row for each is PyG's way to say the same
        return False
    is_named = shape in _SPATIAL_SHAPES and roles.has(item.key, Role.OF_STRUCTURE)
    return is_named or not any((each[kept] == shape[0]).all() for each in counts)


def doubt_about_rows(item: Item, kept: np.ndarray) -> str | None:
    """Of a structure's field that is joined by its rows."""
    shape = common_shape(item.leaf.shapes[kept])
    if shape not in _SPATIAL_SHAPES or roles.has(
        item.key, Role.OF_ATOMS | Role.LIKELY_OF_NODES | Role.LIKELY_OF_EDGES | Role.OF_EDGES
    ):
        return None
    return (
        f"{item.name} has {shape[0]} rows, and every structure has as many atoms or edges, so its rows are joined. "
        f"Pass --rule {item.name}=concat to confirm that, or --rule {item.name}=stack if it describes the whole."
    )
