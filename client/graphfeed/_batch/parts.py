"""What the builders of a batch's containers share."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

Node = dict[str, Any]
# Takes the batch's tensors, followed by its graphs and its real graphs.
Build = Callable[[list[Any]], Any]
GRAPHS, REAL = -2, -1


def compile_items(nodes: list[Node], compile_node: Callable[[Node], Build]) -> Build:
    if len(nodes) > 1 and all(node["kind"] in ("array", "count") for node in nodes):
        return itemgetter(*(node.get("array", GRAPHS) for node in nodes))
    builders = list(map(compile_node, nodes))
    return lambda parts: [build(parts) for build in builders]


def key_of(key: Any) -> Any:
    return tuple(key) if isinstance(key, list) else key
