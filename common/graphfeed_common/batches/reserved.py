"""The keys that a batch gains, which a user's field therefore cannot have."""

from .schema import Field, Group, Schema

_GRAPH_KEYS = ("batch", "ptr")
_SAMPLE_KEYS = ("sample_index", "sample_mask", "batch_size")


def marked_groups(dataset: Schema) -> list[Group]:
    """Those that gain sample_index, sample_mask and batch_size."""
    root = dataset.root
    if isinstance(root, Field) or root.is_mapping:
        return [] if isinstance(root, Field) else [root]
    return [
        child for child in root.children.values() if isinstance(child, Group) and child.is_mapping and child.is_graph
    ]


def lengths_key(field: Field) -> str:
    return f"{field.name}_lengths"


def find_clash(dataset: Schema) -> tuple[Group, str] | None:
    for group in dataset.groups:
        gained = list(_SAMPLE_KEYS) if any(group is marked for marked in marked_groups(dataset)) else []
        if group.nodes:
            gained += [
                *_GRAPH_KEYS,
                *(f"{name}_{key}" for name in group.node_sets for key in _GRAPH_KEYS),
            ]
        if group is dataset.root:
            gained += [lengths_key(field) for field in dataset.fields if field.join == "pad"]
        for key in filter(group.children.__contains__, gained):
            return group, key
    return None
