"""A store's tree as JSON, for a pack's manifest."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ..rules.schema import Field, Group, Ref


def tree_to_json(node: Group | Field, save: Callable[[np.ndarray], int]) -> dict[str, Any]:
    """`save` stores an array, and returns its number."""
    values = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    if isinstance(node, Field):
        return values | {"data": save(node.data)}
    return values | {"children": [[key, tree_to_json(child, save)] for key, child in node.children.items()]}


def tree_from_json(values: dict[str, Any], arrays: list[np.ndarray]) -> Group | Field:
    def refs(key: str) -> tuple[Ref, ...]:
        return tuple(Ref(*pair) for pair in values[key])

    if "children" not in values:
        restored = {
            "data": arrays[values["data"]],
            "shape": tuple(values["shape"]),
            "start": Ref(*values["start"]),
            "dims": refs("dims"),
            "nodes": refs("nodes"),
            "sparse": values["sparse"] and tuple(values["sparse"]),
        }
        return Field(**values | restored)
    children = {
        tuple(key) if isinstance(key, list) else key: tree_from_json(child, arrays) for key, child in values["children"]
    }
    restored = {
        "children": children,
        "nodes": values["nodes"] and Ref(*values["nodes"]),
        "node_sets": {name: Ref(*pair) for name, pair in values["node_sets"].items()},
        "edges": refs("edges"),
        "names": tuple(values["names"]),
    }
    return Group(**values | restored)
