"""`follow_batch`: which fields gain FIELD_batch and FIELD_ptr, as in PyG's loader."""

from collections.abc import Iterator, Sequence
from typing import Any

from graphfeed_protos.errors import UsageError, choices

from .schema import Field, Group, Schema, child_name, key_text

_PYG_KINDS = ("data", "hetero")


def followed_keys(key: Any) -> tuple[str, str]:
    return f"{key_text(key)}_batch", f"{key_text(key)}_ptr"


def find_followed(dataset: Schema, names: Sequence[str]) -> list[Field | Group]:
    """A name is a dotted path, or a key that is followed in every graph, type and dict that has it."""
    attributes = list(_attributes(dataset.root)) if names else []
    known = dict.fromkeys(name for group, key in attributes for name in (key_text(key), child_name(group.name, key)))
    for name in names:
        if name not in known:
            advice = choices(name, known) if known else "Only a dict or a graph can gain keys."
            raise UsageError(f"{dataset.name} has no field {name} that follow_batch could follow. {advice}")
    followed = []
    for group, key in attributes:
        is_named = key_text(key) in names or child_name(group.name, key) in names
        if is_named and not (key == "num_nodes" and group.kind in _PYG_KINDS):  # which PyG only sums
            for taken in filter(group.children.__contains__, followed_keys(key)):
                name = child_name(group.name, taken)
                raise UsageError(
                    f"{dataset.name}, field {name}: follow_batch would give each batch a {taken} of its own. "
                    f"Serve it with --rename {name}=own_{taken}, or leave {key_text(key)} out of follow_batch=."
                )
            followed.append(group.children[key])
    return followed


def _attributes(node: Group | Field, within_pyg: bool = False) -> Iterator[tuple[Group, Any]]:
    """PyG follows a graph's own attributes, and not the keys of a dict inside it."""
    if isinstance(node, Field):
        return
    is_pyg = node.kind in _PYG_KINDS
    for key, child in node.children.items():
        is_store = isinstance(child, Group) and child.kind in _PYG_KINDS
        if node.is_mapping and (is_pyg or not within_pyg) and not is_store:
            yield node, key
        yield from _attributes(child, within_pyg or is_pyg)
