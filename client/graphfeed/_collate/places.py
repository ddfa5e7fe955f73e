"""Takes a batch's samples apart into one tree, each of whose places has a value from every sample."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from graphfeed_common import pyg_names, roles
from graphfeed_common.batches.schema import ROOT_NAME, Field, Group, child_name, walk
from graphfeed_common.caching import cache
from graphfeed_common.roles import Role
from graphfeed_protos.errors import UsageError

from .stored import StoredRules

MISSING: Any = type("Missing", (), {})()
PYG_KINDS = ("data", "hetero")
OWN_WAY = "Or batch the samples yourself, with collate_fn=."
_SEQUENCES = ("tuple", "list")
_LONGEST_RECORD, _DEEPEST = 64, 32


@dataclass(eq=False)
class Place:
    """A field, or with a `kind`, a container of fields."""

    key: Any
    name: str
    parent: "Place | None"
    values: list[Any]
    stored: Any  # the Field or Group that it was before the transform; None if it is new
    scope: dict[str, "Place"]  # the places around it, by the names that they were stored under
    kind: str = ""
    children: dict[Any, "Place"] = dataclasses.field(default_factory=dict)
    names: tuple[str, ...] = ()  # of a named tuple

    def lineage(self) -> Iterator["Place"]:
        """Itself, and then those around it."""
        yield self
        yield from self.parent.lineage() if self.parent else ()

    def groups(self) -> Iterator["Place"]:
        if self.kind:
            yield self
            yield from chain.from_iterable(child.groups() for child in self.children.values())

    @property
    def leaves(self) -> dict[Any, "Place"]:
        return {key: child for key, child in self.children.items() if not child.kind}

    @property
    def is_type(self) -> bool:
        """A node or edge type of a HeteroData."""
        return bool(self.kind == "data" and self.parent and self.parent.kind == "hetero")


class Members:
    """A batch's samples. `read` gives one by its sample_index, as it was before the transform."""

    def __init__(
        self, rules: StoredRules, samples: list[Any], indices: Sequence[int], read: Callable[[int], Any]
    ) -> None:
        self.rules, self.indices, self.count = rules, indices, len(samples)
        self._read = functools.cache(read)
        self.root = self._place(None, "", None, samples, rules.root, {})

    def error(self, place: Place, at: int, problem: str) -> UsageError:
        field = f", field {place.name}" if place.name else ""
        return UsageError(f"{self.rules.name}, sample {self.indices[at]}{field}: after sample_transform, it {problem}")

    def original(self, stored: Field | Group, at: int) -> Any:
        value = self._read(int(self.indices[at]))
        for key in self.rules.paths[stored.name]:
            kind = kind_of(type(value))
            value = items_of(value, kind).get(key, MISSING) if kind else MISSING
        return value

    def _place(
        self, key: Any, name: str, parent: Place | None, values: list[Any], stored: Any, scope: dict[str, Place]
    ) -> Place:
        place = Place(key, name, parent, values, stored, scope)
        place.kind = self._kind(place)
        is_same_group = isinstance(stored, Group) and stored.is_mapping != (place.kind in _SEQUENCES)
        if not (is_same_group if place.kind else isinstance(stored, Field)):
            place.stored = None
        if place.stored:
            scope[stored.name] = place
        if not place.kind:
            place.name = name or ROOT_NAME
        elif len(list(place.lineage())) > _DEEPEST:
            raise self.error(place, 0, f"is nested more than {_DEEPEST} deep. {OWN_WAY}")
        else:
            self._split(place)
        return place

    def _kind(self, place: Place) -> str:
        """Empty for one value, such as a list of tokens."""
        stored, types = place.stored, set(map(type, place.values))
        in_absent_type = any(each.is_type and MISSING in each.values for each in place.lineage())
        is_absent_type = types == {type(MISSING)} and place.parent and place.parent.kind == "hetero"
        if _may_lack(stored) or in_absent_type or is_absent_type:
            types -= {type(MISSING), type(None)} if _may_lack(stored) else {type(MISSING)}
        kinds = set(map(kind_of, types))
        if not kinds:
            return stored.kind if isinstance(stored, Group) else ""
        if kinds == {""} or self._stays_whole(place):
            return ""
        if kinds - {""} == {"data"} and place.parent and place.parent.kind == "hetero":
            return "data"
        present = [value for value in place.values if type(value) in types]
        if kinds <= set(_SEQUENCES):
            return kind_of(type(present[0])) if _is_record(place, present) else ""
        if kinds <= {"dict", "data"} or len(kinds) == 1:
            return kind_of(type(present[0]))
        if isinstance(stored, Group) or _holds_tensor(present):
            usual = kind_of(type(place.values[0]))
            at = next(at for at, value in enumerate(place.values) if kind_of(type(value)) != usual)
            problem = (
                f"is {_type_text(place.values[at])}, but in sample {self.indices[0]} {_type_text(place.values[0])}."
            )
            raise self.error(place, at, f"{problem} Give every sample the same fields. {OWN_WAY}")
        return ""

    def _stays_whole(self, place: Place) -> bool:
        """A field that was one value, and still is one of that type."""
        stored = place.stored
        if not isinstance(stored, Field) or stored.sparse:
            return False
        if stored.join == "list" and stored.has_given_rule:
            return True
        at = next(at for at, value in enumerate(place.values) if kind_of(type(value)))
        value = place.values[at]
        if kind_of(type(value)) in _SEQUENCES and not _holds_tensor(value):
            return True
        return form_of(value) == form_of(self.original(stored, at))

    def _split(self, place: Place) -> None:
        items = [
            {} if value is MISSING or value is None else items_of(value, kind_of(type(value))) for value in place.values
        ]
        keys = dict.fromkeys(chain.from_iterable(items))
        self._find_stored(place, set(keys))
        known = place.stored.children if place.stored else {}
        if place.kind in _SEQUENCES:
            first = next((value for value in place.values if value is not MISSING), None)
            place.names = (type(first).__name__, *first._fields) if hasattr(first, "_fields") else ()  # type: ignore[union-attr]
            if known:  # --drop leaves gaps in their numbers
                items, keys = [dict(zip(known, each.values())) for each in items], dict.fromkeys(known)
        kept = [key for key, child in known.items() if key in keys or self._is_only_absent(place, child)]
        children = {}
        for key in dict.fromkeys([*kept, *keys]):
            values = [each.get(key, MISSING) for each in items]
            if place.kind in PYG_KINDS and type(None) in set(map(type, values)):  # PyG's way to have no such field
                values = [MISSING if value is None else value for value in values]
                if not _may_lack(known.get(key)) and all(value is MISSING for value in values):
                    continue
            child = children[key] = self._place(
                key, child_name(place.name, key), place, values, known.get(key), place.scope
            )
            if not child.kind and child.stored and child.stored.fill is not None:
                children[f"{key}_present"] = _presence_of(child, known[f"{key}_present"])
        place.children = {key: children[key] for key in dict.fromkeys([*known, *children]) if key in children}

    def _find_stored(self, place: Place, keys: set[Any]) -> None:
        """A container in the same place may be another one, and the stored one may have moved."""
        stored: Group | None = place.stored
        if place.is_type or not keys:
            return
        if place.kind not in _SEQUENCES and not (stored and keys & stored.children.keys()):
            place.stored = self.rules.group_like(keys)
            place.scope = {place.stored.name: place} if place.stored else place.scope
        elif place.kind in _SEQUENCES and stored and len(keys) != len(stored.children):
            place.stored = None
            if ruled := [
                each.name for each in stored.children.values() if isinstance(each, Field) and each.has_given_rule
            ]:
                problem = f"has {len(keys)} items in place of {len(stored.children)}"
                problem += f", so nothing says which has the --rule of {ruled[0]}."
                raise self.error(place, 0, f"{problem} Keep their number, or make each sample a dict. {OWN_WAY}")

    def _is_only_absent(self, group: Place, stored: Group | Field) -> bool:
        """No sample of this batch has it, although the transform has not removed it."""
        if _may_lack(stored):
            return True
        if group.kind == "hetero" and isinstance(stored, Group) and stored.kind == "data":
            return self.original(stored, 0) is MISSING
        in_type = any(each.is_type for each in group.lineage())
        return in_type and all(value is MISSING for value in group.values)


def _presence_of(field: Place, stored: Field) -> Place:
    """For --fill, None is as good as no value."""
    assert field.parent
    field.values = [MISSING if value is None else value for value in field.values]
    key, marks = f"{field.key}_present", [value is not MISSING for value in field.values]
    return Place(key, child_name(field.parent.name, key), field.parent, marks, stored, field.scope)


@cache
def kind_of(value_type: type) -> str:
    """As a `Group`'s, or empty for what is no container."""
    if (pyg := sys.modules.get("torch_geometric.data")) and issubclass(value_type, pyg.HeteroData):
        return "hetero"
    if pyg and issubclass(value_type, (pyg.Data, pyg.TemporalData, pyg.storage.BaseStorage)):
        return "data"
    if issubclass(value_type, Mapping) or dataclasses.is_dataclass(value_type):
        return "dict"
    return "tuple" if issubclass(value_type, tuple) else "list" if issubclass(value_type, list) else ""


def items_of(value: Any, kind: str) -> Mapping[Any, Any]:
    if kind == "data":
        attributes = value.__dict__
        if "_mapping" in attributes:
            return attributes["_mapping"]
        fields = attributes["_store"]._mapping
        count = value.num_nodes if overrides(type(value), "num_nodes") else None
        return fields if count is None else fields | {pyg_names.NODE_COUNT: int(count)}
    if kind == "hetero":
        types = chain(value._node_store_dict.items(), value._edge_store_dict.items())
        return value._global_store._mapping | {key: store for key, store in types if len(store)}
    if kind != "dict":
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return value
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


@cache
def overrides(graph_type: type, *names: str) -> bool:
    """Whether a PyG subclass has its own of any of these."""
    pyg = sys.modules["torch_geometric.data"]
    base = pyg.HeteroData if issubclass(graph_type, pyg.HeteroData) else pyg.Data
    return any(getattr(graph_type, name) is not getattr(base, name) for name in names)


def form_of(value: Any) -> Any:
    """Equal before and after a transform that has left the kind of a value alone."""
    if isinstance(value, list | tuple):
        return isinstance(value, list), form_of(value[0]) if value else None
    return type(value)


def _may_lack(stored: Group | Field | None) -> bool:
    return bool(stored) and any(isinstance(each, Field) and each.fill is not None for each in walk(stored))  # type: ignore[arg-type]


def _is_record(place: Place, sequences: list[Any]) -> bool:
    """Fields side by side, and not one value. The store tells them apart in the same way."""
    if any(map(_holds_tensor, sequences)):
        return True
    first, stored = sequences[0], place.stored
    if len(set(map(len, sequences))) > 1:
        return False
    if isinstance(stored, Group) and len(first) == len(stored.children):
        return True
    is_mixed = not place.parent and len({float if kind is int else kind for kind in map(type, first)}) > 1
    return is_mixed or (
        isinstance(first, tuple) and len(first) <= _LONGEST_RECORD and not roles.has(place.key, Role.INDEX)
    )


def _holds_tensor(value: Any, depth: int = 0) -> bool:
    if isinstance(value, torch.Tensor | np.ndarray) or depth > _DEEPEST:
        return True
    if not (kind := kind_of(type(value))):
        return False
    items = value if kind in _SEQUENCES else items_of(value, kind).values()
    return not {int, float, str}.issuperset(map(type, items)) and any(_holds_tensor(each, depth + 1) for each in items)


def _type_text(value: Any) -> str:
    return "missing" if value is MISSING else "None" if value is None else f"a {type(value).__name__}"
