"""Compiles the server's description of a batch into a function that builds one."""

import functools
import json
from collections import namedtuple
from operator import itemgetter
from typing import Any

import torch

from graphfeed_common.tensors import to_tensor
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos import values as codec

from .join_sparse import join_sparse
from .parts import GRAPHS, REAL, Build, Node, compile_items, key_of


def read_tree(header: pb.StreamHeader) -> Node:
    """Each array's node also gets its `ndim`."""

    def with_ndim(node: Node) -> Node:
        return node | {"ndim": header.arrays[node["array"]].ndim} if node["kind"] == "array" else node

    return json.loads(header.tree, object_hook=with_ndim)


def compile_tree(node: Node, device: torch.device) -> Build:
    kind = node["kind"]
    if kind in ("array", "count"):
        return itemgetter(node.get("array", GRAPHS))
    if kind in ("values", "sparse"):
        return functools.partial(_values, node, device)
    if kind in ("data", "hetero"):
        from .pyg import compile_batch

        return compile_batch(node, functools.partial(compile_tree, device=device))
    keys = [key_of(key) for key, _ in node["children"]]
    items = compile_items([child for _, child in node["children"]], functools.partial(compile_tree, device=device))
    if kind == "dict":
        return lambda parts: dict(zip(keys, items(parts)))
    container = _named_tuple(*node["names"])._make if "names" in node else tuple if kind == "tuple" else list
    return lambda parts: container(items(parts))


def _values(node: Node, device: torch.device, parts: list[Any]) -> Any:
    data, graphs = parts[node["array"]].numpy().data, parts[GRAPHS]
    if node["kind"] == "sparse":
        return join_sparse(codec.decode(data, graphs), node["layout"], node["rule"], device)
    members = max(parts[REAL], 1) if node["static"] else graphs
    return codec.decode(data, members, lambda array: to_tensor(array).to(device)) + [None] * (graphs - members)


@functools.cache
def _named_tuple(name: str, *fields: str) -> Any:
    """Stands in for the user's class, which only the server has imported."""

    def reduce(self: tuple[Any, ...]) -> Any:
        return _rebuild_named_tuple, ((name, *fields), tuple(self))

    return type(name, (namedtuple(name, fields, rename=True),), {"__slots__": (), "__reduce__": reduce})


def _rebuild_named_tuple(names: tuple[str, ...], items: tuple[Any, ...]) -> Any:
    return _named_tuple(*names)._make(items)
