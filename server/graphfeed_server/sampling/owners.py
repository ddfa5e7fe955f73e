"""Whether a field has a row for each node, one for each edge, or describes the whole graph."""

from typing import Any

from graphfeed_common import roles
from graphfeed_common.roles import Role
from graphfeed_protos.errors import UsageError

from ..rules.schema import Field
from .graph import EdgeType, Graph, NodeType

Owner = NodeType | EdgeType
_SURELY_OF_NODES = Role.ALWAYS_PER_NODE | Role.OF_NODES | Role.PYG_NODE_DATA | Role.OF_SEEDS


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
    if roles.has(key, Role.OF_EDGES) != (is_counted or roles.has(key, _SURELY_OF_NODES)):
        return edges if roles.has(key, Role.OF_EDGES) else nodes
    options = (f"--rule {field.name}=concat:{each}" for each in ("nodes", "edges"))
    if field.join != "concat":
        options = (f"--rename {field.name}={each}_{key}" for each in ("node", "edge"))
    raise UsageError(
        f"{graph.name}, field {field.name}: it could be per node or per edge, as the graph has {length:,} of each. "
        f"Serve it with {' or '.join(options)}, or leave it out with fields=."
    )


def doubt_about(key: Any, field: Field, shape: tuple[int, ...], candidates: list[Owner]) -> list[str]:
    """Of a field that has no owner."""
    nodes = next((each for each in candidates if isinstance(each, NodeType)), None)
    if not nodes or field.has_given_rule or shape[:1] in ((), (1,)) or roles.has(key, Role.INDEX | Role.MAYBE_INDEX):
        return []
    if not roles.has(key, _SURELY_OF_NODES) and nodes.count not in shape[1:]:
        return []
    return [
        f"{field.name} has the shape {list(shape)}, and not a row for each of the {nodes.count:,} nodes, so each "
        f"batch holds all of it, as in PyG. Leave it out with fields=, or pass --rule {field.name}=stack to confirm."
    ]
