"""Makes the outline of a top-level object: its structure as it was saved, around its collections and loose arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphfeed_common.contents import SavedClass
from graphfeed_common.ids import Ids
from graphfeed_common.roles import Role, has
from graphfeed_common.store import container_of, kind_of, saved_class_of
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...limits import MAX_NESTING
from ...options import Options, child_name, key_text
from ..samples import Graph, HeteroGraph, LateTensor
from .sorting import Sorter, is_list, is_model_state

Keys = tuple[Any, ...]  # that lead from the top to a value
_PLAIN = frozenset([int, float, bool, str, bytes, type(None)])


@dataclass
class Outliner:
    sorter: Sorter
    edits: Options  # its --drop and --rename apply to the structure too
    preprocesses: Callable[[Keys], bool]
    collect: Callable[[Any, Keys, bool], Any]  # takes a list or a table, and whether its items are samples
    hold: Callable[[Any, str], Any]  # takes any other leaf, and its name

    def outline(self, saved: Any, keys: Keys = (), *, is_one_thing: bool = False) -> Any:
        """`is_one_thing`: it lies within a graph or a model's state, where nothing is a sample."""
        if type(saved) in _PLAIN:
            return saved
        if len(keys) > MAX_NESTING:
            raise LoadError(
                f"field {printable(dotted(keys[:1]))}: it is nested more than {MAX_NESTING} deep.\nFlatten it."
            )
        value = self.sorter.look(saved)
        are_samples = not is_one_thing and self._holds_samples(value, keys)
        if are_samples or self.sorter.is_many(value):
            return self.collect(value, keys, are_samples)
        if isinstance(value, type):
            return SavedClass(_name_of_class(value))
        if type(value) is LateTensor or not (kind := kind_of(type(value))):
            return self.hold(value if type(value) is LateTensor else saved, dotted(keys))
        is_one_thing |= isinstance(value, Graph) or is_model_state(value) or self.sorter.is_collated(value)
        own = self._kept_keys(value, keys) if isinstance(value, dict) else {at: at for at in range(len(value))}
        items = [self.outline(value[key], (*keys, key), is_one_thing=is_one_thing) for key in own.values()]
        names = (type(value).__name__, *value._fields) if hasattr(value, "_fields") else ()
        return container_of(kind, saved_class_of(type(value)), names, own, items)

    def _holds_samples(self, value: Any, keys: Keys) -> bool:
        if self.preprocesses(keys) and self.sorter.is_collated(value):
            return True
        if not keys:
            return self.sorter.holds_samples(value, is_likely=is_list(value) or self.preprocesses(keys))
        # A split's numbers are more likely positions in something else.
        is_split = has(keys[-1], Role.SPLIT) and is_list(value) and not (value and type(value[0]) is int)
        return self.sorter.holds_samples(value, is_likely=is_split)

    def _kept_keys(self, mapping: dict[Any, Any], keys: Keys) -> dict[Any, Any]:
        """The saved key for each new one."""
        parent, kept = dotted(keys), {}
        ids_of(mapping, parent)  # which checks them
        for key in mapping:
            if not self.edits.is_dropped(name := child_name(parent, key)):
                if (new := self.edits.new_key(name, parent) or key) in kept:
                    raise LoadError(
                        f"field {printable(child_name(parent, new))}: two have this name.\nPass another --rename."
                    )
                kept[new] = key
        return kept


def ids_of(value: Any, name: str) -> Ids | None:
    try:
        return Ids.of(value) if isinstance(value, dict) else None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        place = f"field {name}: " if name else ""
        raise LoadError(
            f"{printable(place)}a key cannot be held: {error}.\nUse strings, numbers or tuples as keys."
        ) from None


def dotted(keys: Keys) -> str:
    return ".".join(map(key_text, keys))


def _name_of_class(kind: type) -> str:
    if issubclass(kind, Graph):  # a stand-in
        own = "hetero_data:HeteroData" if issubclass(kind, HeteroGraph) else "data:Data"
        return f"torch_geometric.data.{own}"
    return f"{kind.__module__}:{kind.__qualname__}"
