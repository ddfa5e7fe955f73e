"""Whether a field has a row for each node, one for each edge, or describes the whole graph."""

from typing import Any

from graphfeed_common import roles
from graphfeed_common.roles import Role
from graphfeed_protos.errors import UsageError

from ..rules.schema import Field
from .graph import EdgeType, Graph, NodeType

Owner = NodeType | EdgeType
_SURELY_OF_NODES = Role.ALWAYS_PER_NODE | Role.OF_NODES | Role.PYG_NODE_DATA | Role.SURELY_OF_NODES


def owner_of(graph: Graph, key: Any, field: Field, length: int, candidates: list[Owner]) -> Owner | None:
    """By its length, as in PyG. But where that fits both, PyG guesses, and we ask."""
    if field.has_given_rule and field.join == "stack":
        return None
    fitting = [each for each in candidates if each.count == length]
    if len(fitting) < 2:
        return next(iter(fitting), None)
    nodes, edges = fitting
    is_counted = any(count.field == field.name for count in nodes.group.counted)
    if field.has_given_rule and field.join == "concat" and not field.rows_tie:
        return nodes if field.dims[field.axis] in nodes.group.node_counts else edges
    if roles.has(key, Role.SURELY_OF_EDGES) != (is_counted or roles.has(key, _SURELY_OF_NODES)):
        return edges if roles.has(key, Role.SURELY_OF_EDGES) else nodes
    options = (f"--rule {field.name}=concat:{each}" for each in ("nodes", "edges"))
    if field.join != "concat":
        options = (f"--rename {field.name}={each}_{key}" for each in ("node", "edge"))
    raise UsageError(
        f"{graph.name}, field {field.name}: it could be per node or per edge, as the graph has {length:,} of each. "
        f"Serve it with {' or '.join(options)}, or leave it out with fields=."
    )


def doubt_about(key: Any, field: Field, shape: tuple[int, ...], candidates: list[Owner]) -> list[str]:
    """Of a field that has no owner."""
    is_no_data = roles.has(key, Role.INDEX | Role.MAYBE_INDEX)
    if field.has_given_rule or shape[:1] in ((), (1,)) or is_no_data or "edge_label" in str(key):
        return []
    for owner in candidates:
        things, sure = ("nodes", _SURELY_OF_NODES) if isinstance(owner, NodeType) else ("edges", Role.SURELY_OF_EDGES)
        if roles.has(key, sure) or owner.count in shape[1:]:
            return [
                f"{field.name} has the shape {list(shape)}, and not a row for each of the {owner.count:,} {things}, so "
                f"each batch holds all of it, as in PyG. Leave it out with fields=, or confirm that with --rule "
                f"{field.name}=stack."
            ]
    return []


def refuse_rows(graph: Graph, name: str, length: int, candidates: list[Owner], remedy: str) -> None:
    """For what cannot be cut into rows. Whole, its item i would be taken for that of the batch's node i."""
    if any(owner.count == length for owner in candidates):
        raise UsageError(
            f"{graph.name}, field {name}: it has an item for each node or edge, and as it is served, those cannot be "
            f"taken apart. {remedy}, or leave it out with fields=."
        )
