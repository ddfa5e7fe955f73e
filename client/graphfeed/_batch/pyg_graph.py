"""Builds a plain PyG `Data` or `HeteroData`, as PyG's samplers give."""

from collections.abc import Callable
from typing import Any

from .parts import Build, Node, key_of
from .pyg import Data, HeteroData


def compile_graph(node: Node, compile_node: Callable[[Node], Build]) -> Build:
    children = [(key_of(key), child["kind"] == "type", compile_node(child)) for key, child in node["children"]]

    def build(parts: list[Any]) -> Any:
        graph = HeteroData() if node["has_types"] else Data()
        for key, is_type, make in children:
            if not is_type:
                graph.stores[0][key] = make(parts)
                continue
            store = graph.get_edge_store(*key) if isinstance(key, tuple) else graph.get_node_store(key)
            for name, value in make(parts).items():
                store[name] = value
        return graph

    return build
