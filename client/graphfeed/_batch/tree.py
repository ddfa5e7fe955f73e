"""Compiles the server's description of a batch into a function that builds one."""

import functools
import json
from collections import namedtuple
from operator import itemgetter
from typing import Any

from graphfeed_protos import graphfeed_pb2 as pb

from .parts import GRAPHS, Build, Node, compile_items, key_of


def read_tree(header: pb.StreamHeader) -> Node:
    """Each array's node also gets its `ndim`."""

    def with_ndim(node: Node) -> Node:
        return node | {"ndim": header.arrays[node["array"]].ndim} if node["kind"] == "array" else node

    return json.loads(header.tree, object_hook=with_ndim)


def compile_tree(node: Node) -> Build:
    """Lists and sparse tensors are expected among the parts, decoded in the places of their arrays."""
    kind = node["kind"]
    if kind in ("array", "count", "values", "sparse"):
        return itemgetter(node.get("array", GRAPHS))
    if kind == "numbers":
        return lambda parts: parts[node["array"]].tolist()
    if kind == "constant":
        return lambda _: node["value"]
    if kind == "only item":
        values = compile_tree(node["children"][0][1])
        return lambda parts: values(parts)[0]
    if kind == "one graph":
        from .pyg_graph import compile_graph

        return compile_graph(node, compile_tree)
    if kind in ("data", "hetero"):
        from .pyg import compile_batch

        return compile_batch(node, compile_tree)
    keys = [key_of(key) for key, _ in node["children"]]
    items = compile_items([child for _, child in node["children"]], compile_tree)
    if kind in ("dict", "type"):
        return lambda parts: dict(zip(keys, items(parts)))
    container = _named_tuple(*node["names"])._make if "names" in node else tuple if kind == "tuple" else list
    return lambda parts: container(items(parts))


@functools.cache
def _named_tuple(name: str, *fields: str) -> Any:
    """Stands in for the user's class, which only the server has imported."""

    def reduce(self: tuple[Any, ...]) -> Any:
        return _rebuild_named_tuple, ((name, *fields), tuple(self))

    return type(name, (namedtuple(name, fields, rename=True),), {"__slots__": (), "__reduce__": reduce})


def _rebuild_named_tuple(names: tuple[str, ...], items: tuple[Any, ...]) -> Any:
    return _named_tuple(*names)._make(items)
