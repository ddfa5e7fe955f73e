"""The server's rules for the samples as they were saved."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfeed_common.batches.schema import Count, Field, Group, Schema
from graphfeed_common.batches.schema_json import node_from_json

NO_DATA = np.empty(0, np.uint8)  # a `Field` here only describes


@dataclass
class Static:
    graphs: int
    capacities: dict[int, int]  # the padded total of each of the server's columns of lengths
    padded_shapes: dict[str, list[int]]
    refusals: dict[str, str]  # why a field cannot be padded


class StoredRules(Schema):
    def __init__(self, name: str, text: str) -> None:
        found = json.loads(text)
        super().__init__(name, node_from_json(found["root"], lambda _: NO_DATA))
        static = found["static"]
        self.static = static and Static(**static | {"capacities": dict(static["capacities"])})
        self.filled_shapes: dict[str, list[int | Count]] = {
            name: [size if isinstance(size, int) else Count(*size) for size in shape]
            for name, shape in found["filled_shapes"].items()
        }
        self.paths: dict[str, tuple[Any, ...]] = {}  # the keys that lead to each field or group
        self.in_graphs: set[str] = set()
        self._note(self.root, (), in_graph=False)

    def group_like(self, keys: set[Any]) -> Group | None:
        """The group that a transform has moved, as when it returns two views of a graph: it has most of its keys."""
        shares = [
            (len(keys & group.children.keys()) / len(group.children), group)
            for group in self.groups
            if group.is_mapping and group.children
        ]
        share, group = max(shares, key=lambda pair: pair[0], default=(0, None))
        return group if share > 0.5 else None

    def _note(self, node: Group | Field, path: tuple[Any, ...], *, in_graph: bool) -> None:
        self.paths[node.name] = path
        if in_graph := in_graph or (isinstance(node, Group) and (node.is_graph or node.kind == "data")):
            self.in_graphs.add(node.name)
        if isinstance(node, Field):
            return
        for key, child in node.children.items() if node.is_mapping else enumerate(node.children.values()):
            self._note(child, (*path, key), in_graph=in_graph)


def fill_value(field: Field) -> Any:
    """What --fill puts where a sample lacks the field. For a category, that is its code."""
    text = field.fill or ""
    if field.categories is not None:
        return field.categories.index(int(text) if type(field.categories[0]) is int else text)
    if field.join == "list":
        try:
            return json.loads(text)
        except ValueError:
            return text
    return text.lower() == "true" if text.lower() in ("true", "false") else number_in(text)


def number_in(text: str) -> int | float:
    return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)
