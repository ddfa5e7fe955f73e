"""A store as JSON: in a pack's manifest, and for a client. Every key here is part of the pack format."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import stored_values
from .narrow import flat_from_json, flat_to_json
from .store import Arrays, Containers, Encoded, Form, Node, Ref, SparseTensors, Store

Json = dict[str, Any]
Save = Callable[[np.ndarray], int]  # puts an array in the pack, once, and returns its number


def store_to_json(store: Store, save: Save) -> Json:
    return {
        "samples": store.count,
        "none": store.nones.tolist(),
        "skipped": store.skipped.tolist(),
        "table": None if store.table is None else save(store.table),
        "columns": [{"in_table": each} if isinstance(each, int) else {"array": save(each)} for each in store.columns],
        "root": _node_to_json(store.root, save),
    }


def store_from_json(found: Json, arrays: Sequence[np.ndarray]) -> Store:
    return Store(
        root=_node_from_json(found["root"], arrays),
        count=found["samples"],
        nones=np.array(found["none"], np.int64),
        skipped=np.array(found["skipped"], np.int64),
        columns=[arrays[each["array"]] if "array" in each else each["in_table"] for each in found["columns"]],
        table=None if found["table"] is None else arrays[found["table"]],
    )


def key_to_json(key: Any) -> Any:
    if type(key) is tuple:
        return list(map(key_to_json, key))
    return key if isinstance(key, str | int | None) else {"msgpack": stored_values.Encoder().encode(key).hex()}


def key_from_json(found: Any) -> Any:
    if isinstance(found, dict):
        return stored_values.decode(bytes.fromhex(found["msgpack"]), 1)[0]
    return tuple(map(key_from_json, found)) if isinstance(found, list) else found


def refs_from_json(pairs: list[list[int]]) -> tuple[Ref, ...]:
    return tuple(Ref(*pair) for pair in pairs)


def _node_to_json(node: Node, save: Save) -> Json:
    return {
        "saved_key": key_to_json(node.saved_key.item() if isinstance(node.saved_key, np.generic) else node.saved_key),
        "forms": [_form_to_json(form, save) for form in node.forms],
        "children": [[key_to_json(key), _node_to_json(child, save)] for key, child in node.children.items()],
    }


def _node_from_json(found: Json, arrays: Sequence[np.ndarray]) -> Node:
    children = {key_from_json(key): _node_from_json(child, arrays) for key, child in found["children"]}
    return Node([_form_from_json(form, arrays) for form in found["forms"]], children, key_from_json(found["saved_key"]))


def _form_to_json(form: Form, save: Save) -> Json:
    found: Json = {"samples": form.count, "positions": form.positions}
    if isinstance(form, Containers):
        found |= {"form": "containers", "kind": form.kind, "keys": key_to_json(form.keys), "names": form.names}
        return found | ({"saved_class": form.saved_class} if form.saved_class else {})
    assert isinstance(form, Arrays | Encoded)
    found |= {
        "data": flat_to_json(form.data, save, form.dtype if isinstance(form, Arrays) else ""),
        "start": form.start,
    }
    if isinstance(form, Arrays):
        found |= {"form": "arrays", "holder": form.holder, "dtype": form.dtype, "dims": form.dims}
        marks = {kind: save(bits) for kind, bits in form.marks.items()}
        python = {"nesting": form.nesting, "decimals": form.decimals, "marks": marks, "mark_start": form.mark_start}
        return found | ({"python": python} if form.holder == "python" else {})
    found |= {"form": "encoded", "length": form.length, "plain": form.is_plain}
    if isinstance(form, SparseTensors):
        found |= {"form": "sparse", "layout": form.layout, "dtype": form.dtype, "dims": form.dims}
        found |= {"sparse_dimensions": form.sparse_dimensions, "entries": form.entries}
    return found


def _form_from_json(found: Json, arrays: Sequence[np.ndarray]) -> Form:
    samples = (found["samples"], Ref(*found["positions"]))
    if found["form"] == "containers":
        return Containers(
            *samples, found["kind"], key_from_json(found["keys"]), tuple(found["names"]), found.get("saved_class", "")
        )
    start = Ref(*found["start"])
    if found["form"] == "arrays":
        data = flat_from_json(found["data"], arrays.__getitem__)
        form = Arrays(*samples, found["holder"], found["dtype"], data, start, refs_from_json(found["dims"]))
        if python := found.get("python"):
            form.nesting, form.decimals = tuple(python["nesting"]), python["decimals"]
            form.marks = {kind: arrays[number] for kind, number in python["marks"].items()}
            form.mark_start = Ref(*python["mark_start"])
        return form
    encoded = (*samples, arrays[found["data"]], start, Ref(*found["length"]), found["plain"])
    if found["form"] == "encoded":
        return Encoded(*encoded)
    kind = (found["layout"], found["dtype"], found["sparse_dimensions"])
    return SparseTensors(*encoded, *kind, refs_from_json(found["dims"]), Ref(*found["entries"]))
