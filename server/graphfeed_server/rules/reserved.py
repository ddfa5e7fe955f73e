"""The keys that a batch gains, which a user's field therefore cannot have."""

from graphfeed_protos.errors import LoadError

from . import names
from .schema import Dataset, Field, Group, child_name


def marked_groups(store: Dataset) -> list[Group]:
    """Those that gain sample_index, sample_mask and batch_size."""
    root = store.root
    if isinstance(root, Field) or root.is_mapping:
        return [] if isinstance(root, Field) else [root]
    return [
        child for child in root.children.values() if isinstance(child, Group) and child.is_mapping and child.is_graph
    ]


def lengths_key(field: Field) -> str:
    return f"{field.name}_lengths"


def check_clashes(store: Dataset, source: str) -> None:
    for group in store.groups:
        gained = list(names.SAMPLE_KEYS) if any(group is marked for marked in marked_groups(store)) else []
        if group.nodes:
            gained += [
                *names.GRAPH_KEYS,
                *(f"{name}_{key}" for name in group.node_sets for key in names.GRAPH_KEYS),
            ]
        if group is store.root:
            gained += [lengths_key(field) for field in store.fields if field.join == "pad"]
        for key in filter(group.children.__contains__, gained):
            name = child_name(group.name, key)
            raise LoadError(
                f"{source}, field {name}: every sample has it, but graphfeed gives each batch a {key} of its own.\n"
                f"Pass --rename {name}=own_{key}, or --drop {name}."
            )
