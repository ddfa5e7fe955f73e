"""What a field's name says about its rows, where their number could mean several things."""

from graphfeed_protos.dtypes import DTYPES

from .. import roles
from ..roles import Role
from .schema import Field

_MOST_COORDINATES = 4


def is_position(field: Field, key: object) -> bool:
    """Of a field that has a row for each node."""
    is_float = DTYPES[field.dtype].kind == "f" or field.dtype == "bfloat16"
    has_coordinates = len(field.shape) == 1 or 0 < (field.shape[-1] or 0) <= _MOST_COORDINATES
    return is_float and has_coordinates and not field.axis and roles.has(key, Role.POSITION)


def rows_suggested_by(key: object) -> str:
    if roles.has(key, Role.OF_EDGES):
        return "edges"
    # The first word says most: bond_features, atom_weight.
    for name in (str(key).strip("_").partition("_")[0], key):
        of_nodes = roles.has(name, Role.NODE_DATA | Role.PYG_NODE_DATA | Role.OF_NODES | Role.LIKELY_OF_NODES)
        if of_nodes != roles.has(name, Role.LIKELY_OF_EDGES):
            return "nodes" if of_nodes else "edges"
    return ""
