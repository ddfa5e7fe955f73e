"""What a batch holds: the dataset's tree with the keys that it gains, cut down to `fields`, as JSON and a program."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from graphfeed_protos.errors import UsageError, choices
from graphfeed_protos.text import printable

from ..store import ONE, Ref
from .follow import find_followed, followed_keys
from .reserved import lengths_key, marked_groups
from .schema import Field, Group, Schema, child_name

Node = dict[str, Any]
_FORMATS = ("auto", "dict", "pyg")


class Program(Protocol):
    """What makes a batch's arrays. Each method adds one, and returns its number."""

    @property
    def static(self) -> object: ...
    def field(self, field: Field) -> int: ...
    def batch(self, lengths: Ref) -> int: ...
    def ptr(self, lengths: Ref) -> int: ...
    def slices(self, lengths: Ref) -> int: ...
    def mask(self, lengths: Ref) -> int: ...
    def numbers(self, refs: Sequence[Ref], filler: int) -> int: ...
    def sample_index(self) -> int: ...


class Recipe:
    def __init__(
        self, dataset: Schema, program: Program, fields: Sequence[str], batch_format: str, follow_batch: Sequence[str]
    ) -> None:
        check_format(batch_format)
        self._program, self._dataset = program, dataset
        self._fields, self._format = list(fields), batch_format
        self._known: list[str] = []
        self._included: set[str] = set()
        self._marked = marked_groups(self._dataset)
        self._followed = {id(each): each for each in find_followed(self._dataset, follow_batch)}
        if batch_format == "pyg" and not any(group.is_graph and group.is_mapping for group in self._dataset.groups):
            raise UsageError(f'{self._dataset.name} holds no graphs, so format="pyg" cannot apply. Use format="auto".')
        root = self._dataset.root
        self.tree = self._group(root, False) if isinstance(root, Group) else self._field(root, False)
        if isinstance(root, Field):
            self._known.append(root.name)
        check_fields(self._dataset.name, self._fields, self._known)

    def warnings(self, *, has_filler: bool) -> list[str]:
        warnings = [
            f"{name} is padded with 0, and only a dict can gain its lengths. Make samples dicts, or use pad:VALUE."
            for name in self._unmarked_padding()
        ]
        warnings += [
            f"{each.name} is sparse, so follow_batch adds no keys for it, as in PyG."
            for each in self._followed.values()
            if _is_joined_sparse(each)
        ]
        if has_filler and not any(name.rpartition(".")[2] == "sample_mask" for name in self._included):
            warnings.append(
                "some batches hold filler samples, and have no sample_mask to mark them. "
                "Add it to fields=, or make each sample a dict."
            )
        return list(map(printable, warnings))

    def _unmarked_padding(self) -> list[str]:
        """Padded fields whose lengths have no mapping to go in, and whose padding looks like data."""
        root = self._dataset.root
        if isinstance(root, Group) and root.is_mapping:
            return []
        padded = [field for field in self._dataset.fields if field.join == "pad" and not field.padding]
        return [field.name for field in padded if field is root or field.name in self._included]

    def _group(self, group: Group, within_pyg: bool, parent: Group | None = None) -> Node:
        is_store = bool(parent and parent.kind == "hetero" and group.kind == "data")
        is_pyg = group.kind in ("data", "hetero") if self._format == "auto" else self._format == "pyg"
        is_pyg = (
            is_pyg and group.is_mapping and (group.is_graph or group.kind == "data") and (is_store or not within_pyg)
        )
        makers: dict[Any, Callable[[], Node]] = {}
        gained = self._gained(group)
        if "sample_index" in gained:  # first, because Lightning takes the batch size from the first tensor
            makers["sample_index"] = gained.pop("sample_index")
        for key, child in group.children.items():
            if isinstance(child, Field):
                makers[key] = partial(self._field, child, is_pyg or within_pyg)
            else:
                makers[key] = partial(self._group, child, is_pyg or within_pyg, group)

        always = {"batch", "ptr"} if is_pyg else set()
        for key, child in group.children.items():
            if id(child) in self._followed and not _is_joined_sparse(child):
                keys = followed_keys(key)
                for new_key, add in zip(keys, (self._program.batch, self._program.ptr)):
                    gained[new_key] = partial(_follow, child, add)
                # They come with their field, unless `fields` chooses between them.
                is_chosen = any(child_name(group.name, each) in self._fields for each in keys)
                if not is_chosen and is_wanted(child.name, self._fields, is_group=isinstance(child, Group)):
                    always.update(keys)

        children = []
        for key, make in (makers | gained).items():
            name = child_name(group.name, key)
            self._known.append(name)
            is_group = isinstance(group.children.get(key), Group)
            if is_wanted(name, self._fields, is_group=is_group) or key in always:
                self._included.add(name)
                children.append([key, make()])
        kind = (
            group.kind if not group.is_mapping or (is_pyg and group.kind == "hetero") else "data" if is_pyg else "dict"
        )
        node: Node = {"kind": kind, "children": children}
        if group.names and len(children) == len(group.children):
            node["names"] = group.names
        if is_pyg and group.nodes and "num_nodes" in group.children:
            node["nodes"] = self._program.slices(group.nodes)
        return node

    def _gained(self, group: Group) -> dict[str, Callable[[], Node]]:
        program = self._program
        arrays: dict[str, Callable[[], int]] = {}
        if group.nodes and group.is_mapping:
            for prefix, nodes in [
                ("", group.nodes),
                *((f"{name}_", ref) for name, ref in group.node_sets.items()),
            ]:
                arrays[f"{prefix}batch"] = partial(program.batch, nodes)
                arrays[f"{prefix}ptr"] = partial(program.ptr, nodes)
        if program.static and group.is_mapping:
            for key, lengths in (("node_mask", group.nodes), ("edge_mask", next(iter(group.edges), None))):
                if lengths and key in group.children:
                    name = child_name(group.name, key)
                    raise UsageError(
                        f"{self._dataset.name}, field {name}: a static Budget gives each batch a {key} of its own. "
                        f"Serve it with --rename {name}=own_{key}."
                    )
                if lengths:
                    arrays[key] = partial(program.mask, lengths)
        if group is self._dataset.root and group.is_mapping:
            for field in self._dataset.fields:
                if field.join == "pad":
                    arrays[lengths_key(field)] = partial(program.numbers, field.varying_dims, 0)
        is_marked = any(group is marked for marked in self._marked)
        if is_marked:
            arrays["sample_index"] = program.sample_index
            arrays["sample_mask"] = partial(program.mask, Ref(ONE))
        gained: dict[str, Callable[[], Node]] = {key: partial(_array, add) for key, add in arrays.items()}
        return gained | {"batch_size": lambda: {"kind": "count"}} if is_marked else gained

    def _field(self, field: Field, within_pyg: bool) -> Node:
        program = self._program
        node: Node = {"kind": "array", "array": program.field(field)}
        if field.sparse:
            node |= {"kind": "sparse", "layout": field.sparse[0], "rule": field.sparse[1]}
        elif field.join == "list":
            node |= {"kind": "values", "static": bool(program.static)}
        if within_pyg:  # what Batch.to_data_list needs
            is_joined = field.join in ("concat", "index")
            node["slices"] = program.slices(_length(field))
            node["increments"] = [program.slices(nodes) for nodes in dict.fromkeys(field.nodes)]
            node["axis"] = field.axis if is_joined or not field.shape else None
        return node


def check_format(batch_format: str) -> None:
    if batch_format not in _FORMATS:
        raise UsageError(f"There is no format {batch_format!r}. {choices(batch_format, _FORMATS)}")


def check_fields(dataset_name: str, fields: Sequence[str], known: Sequence[str]) -> None:
    for name in fields:
        if name not in known:
            raise UsageError(f"{dataset_name} has no field {name}. {choices(name, known)}")


def is_wanted(name: str, fields: Sequence[str], *, is_group: bool) -> bool:
    return not fields or any(
        f"{name}.".startswith(f"{wanted}.") or (is_group and wanted.startswith(f"{name}.")) for wanted in fields
    )


def _length(field: Field) -> Ref:
    """How much of the batch's joined dimension each sample takes."""
    return field.dims[field.axis] if field.join in ("concat", "index") else Ref(ONE)


def _is_joined_sparse(node: Field | Group) -> bool:
    return isinstance(node, Field) and node.sparse is not None and node.sparse[1] in ("concat", "index")


def _follow(node: Field | Group, add: Callable[[Ref], int]) -> Node:
    """An array for a field, and a dict or list of them for a container."""
    if isinstance(node, Field):
        return {"kind": "array", "array": add(_length(node))}
    children = [[key, _follow(child, add)] for key, child in node.children.items() if not _is_joined_sparse(child)]
    return {"kind": "dict" if node.is_mapping else "list", "children": children, "is_gained": True}


def _array(add: Callable[[], int]) -> Node:
    return {"kind": "array", "array": add()}
