"""The sink: takes samples apart into a store. It refuses only what it cannot hold, however much samples differ.

It works through a chunk one field at a time, so that most of the per-sample work runs in C.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from graphfeed_common.store import MAPPINGS, SEQUENCES, Containers, Form, Node, Store, saved_class_of
from graphfeed_protos.text import printable

from ..limits import MAX_FIELDS, MAX_NESTING
from ..options import ROOT_NAME, Options, child_name
from ..readers.chunks import JoinedTensors, Table
from ..readers.samples import BadSample, EnoughSamples
from .columns import Columns
from .containers import kind_of, kinds_to_split
from .context import Context
from .faults import PlacedError
from .gatherers import Positions
from .leaves import Leaves

_MOST_KEY_ORDERS = 256  # at one place; past them, a dict takes the order of an earlier one with the same keys
_KEY_TYPES = (str, int, float, bytes, type(None))


class Builder:
    def __init__(self, context: Context, options: Options, limit: int | None, *, many_files: bool) -> None:
        self.context, self.options, self.many_files, self.warn = context, options, many_files, context.warn
        self.count = 0  # positions in the source so far
        # The fields that most of the first samples have, and the others. Each count has its own limit.
        self.fields = {True: 1, False: 0}
        self._root = _Place(self, "", "", None, 0, is_usual=True)
        self._limit = limit

    def add(self, samples: Any) -> None:
        if self._limit is not None and len(samples) > self._limit - self.count:
            samples = list(islice(samples, self._limit - self.count))
        positions: Sequence[int] = range(self.count, self.count + len(samples))
        self.count += len(samples)
        self.context.progress.samples = self.context.faults.count = self.count
        self.context.progress.tick()
        self.context.allocator.claim(64 * self.fields[True] * len(samples))  # the starts and shapes
        if type(samples) is not Table and not {type(None), BadSample}.isdisjoint(map(type, samples)):
            positions = [position for sample, position in zip(samples, positions) if self._is_usable(sample, position)]
            samples = [sample for sample in samples if sample is not None and type(sample) is not BadSample]
        if samples:
            self._root.add(samples, positions)
        if self.count == self._limit:
            raise EnoughSamples

    def finish(self) -> Store:
        self.context.progress.enter("storing")
        columns = Columns()
        root = self._root.node(columns)
        return Store(root, self.count, *self.context.faults.left_out(), list(columns.stored))

    def _is_usable(self, sample: Any, position: int) -> bool:
        if sample is None:
            self.context.faults.drop_none(position)
        elif type(sample) is BadSample:
            problem, _, remedy = sample.problem.partition("\n")
            if sample.stops:
                raise PlacedError(printable(f"{self.context.faults.place(position, '')}: {problem}") + f"\n{remedy}")
            self.context.faults.sample(position, sample.field, problem, remedy)
        return sample is not None and type(sample) is not BadSample


@dataclass(eq=False)
class _Layout:
    """Containers of one kind with the same keys."""

    kind: str
    names: tuple[str, ...]
    saved_class: str
    keys: dict[Any, Any]  # the child's key for each saved one
    positions: Positions = field(default_factory=Positions)


class _Place:
    """A node while it grows."""

    def __init__(
        self, builder: Builder, name: str, saved_name: str, saved_key: Any, depth: int, *, is_usual: bool
    ) -> None:
        self._builder, self._name, self._saved_name, self._saved_key = builder, name, saved_name, saved_key
        self._depth, self._is_usual = depth, is_usual
        self._leaves: Leaves | None = None
        self._splits: dict[str, Any] = {}
        self._children: dict[Any, _Place] = {}
        self._layouts: dict[Any, _Layout] = {}
        self._first_with_keys: dict[Any, _Layout] = {}
        self._recent: dict[Any, _Layout | None] = {}  # by the type and the saved keys

    def add(self, values: Any, positions: Sequence[int]) -> None:
        leaves = self._leaves = self._leaves or self._begin(list(values))
        if type(values) is JoinedTensors and not self._splits:
            return leaves.add_joined(values, positions)
        if (
            type(values) is Table
            and self._splits is MAPPINGS
            and (found := self._layout((dict, tuple(values.columns))))
        ):
            found.positions.extend(positions)
            for saved_key, key in found.keys.items():
                self._children[key].add(values.columns[saved_key], positions)
            return
        values = list(values) if isinstance(values, JoinedTensors | Table) else values
        if not self._splits:
            leaves.add(values, positions)
            return
        outlines = list(map(self._outline, values[:1] if self._are_alike(values) else values))
        layouts = {outline: self._layout(outline) for outline, _ in Counter(outlines).most_common()}
        if len(layouts) == 1 and (layout := layouts[outlines[0]]):
            layout.positions.extend(positions)
            for saved_key, key in layout.keys.items():
                self._children[key].add(list(map(itemgetter(saved_key), values)), positions)
            return
        parts: dict[_Place | Leaves, list[tuple[Any, int]]] = defaultdict(list)
        for value, position, outline in zip(values, positions, outlines * (len(values) // len(outlines))):
            if layout := layouts[outline]:
                layout.positions.extend([position])
                for saved_key, key in layout.keys.items():
                    parts[self._children[key]].append((value[saved_key], position))
            else:
                parts[leaves].append((value, position))
        for target, pairs in parts.items():
            target.add(*zip(*pairs))

    def node(self, columns: Columns) -> Node:
        forms: list[Form] = [
            Containers(
                len(each.positions),
                columns.offsets(each.positions.array()),
                each.kind,
                keys,
                each.names,
                each.saved_class,
            )
            for each in self._layouts.values()
            for keys in [tuple(each.keys.values())]
        ]
        forms += self._leaves.forms(columns) if self._leaves else ()
        return Node(forms, {key: child.node(columns) for key, child in self._children.items()}, self._saved_key)

    def _begin(self, values: Sequence[Any]) -> Leaves:
        options, name = self._builder.options, self._name or ROOT_NAME
        self._splits = kinds_to_split(values, is_root=not self._name)
        is_encoded = False
        if self._name or not self._splits:
            is_encoded = options.keeps_whole(name)
            if (options.treats_as_one(name) and self._splits is SEQUENCES) or is_encoded:
                self._splits = {}
        remedy = f"Or pass --drop {self._saved_name}." if self._name else ""
        return Leaves(name, self._builder.context, remedy, encodes_all=is_encoded)

    def _are_alike(self, values: Sequence[Any]) -> bool:
        if len(set(map(type, values))) > 1:
            return False
        if kind_of(type(values[0])) not in self._splits:
            return True
        return len(set(map(tuple if self._splits is MAPPINGS else len, values))) == 1

    def _outline(self, value: Any) -> tuple[type, Any]:
        if kind_of(type(value)) not in self._splits:
            return type(value), None
        return type(value), tuple(value) if self._splits is MAPPINGS else range(len(value))

    def _layout(self, outline: tuple[type, Any]) -> _Layout | None:
        """None for what is to be held as one value."""
        if outline not in self._recent:
            if len(self._recent) > _MOST_KEY_ORDERS:
                self._recent.clear()
            self._recent[outline] = None if outline[1] is None else self._find_layout(*outline)
        return self._recent[outline]

    def _find_layout(self, value_type: type, saved_keys: Sequence[Any]) -> _Layout | None:
        builder, is_usual = self._builder, self._is_usual and not self._layouts
        if len(saved_keys) > MAX_FIELDS or self._depth >= MAX_NESTING:
            self._refuse_if(is_usual)
            return None
        item_names = getattr(value_type, "_fields", ())
        builder.options.learn_names(self._name, self._saved_name, item_names)
        kept = [key for key in saved_keys if not builder.options.is_dropped(child_name(self._saved_name, key))]
        names = (value_type.__name__, *(item_names[at] for at in kept)) if item_names else ()
        layout = _Layout(
            kind_of(value_type), names, saved_class_of(value_type), {key: self._key_for(key) for key in kept}
        )
        if len(set(layout.keys.values())) < len(kept):
            twice = child_name(self._name, Counter(layout.keys.values()).most_common(1)[0][0])
            raise builder.context.faults.stop(twice, "two fields have this name.", "Pass --rename or --drop for one.")

        new = {key: saved_key for saved_key, key in layout.keys.items() if key not in self._children}
        if builder.fields[is_usual] + len(new) > MAX_FIELDS:
            self._refuse_if(is_usual)
            return None
        builder.fields[is_usual] += len(new)
        for key, saved_key in new.items():
            name, saved_name = child_name(self._name, key), child_name(self._saved_name, saved_key)
            self._children[key] = _Place(builder, name, saved_name, saved_key, self._depth + 1, is_usual=is_usual)
        first = self._first_with_keys.setdefault((layout.kind, names, layout.saved_class, frozenset(kept)), layout)
        if first is not layout and len(self._layouts) >= _MOST_KEY_ORDERS:
            return first
        builder.context.allocator.claim(2000 + 200 * len(kept))
        return self._layouts.setdefault((layout.kind, names, layout.saved_class, tuple(kept)), layout)

    def _refuse_if(self, is_usual: bool) -> None:
        """Past a limit. A rare sample is only held as one value, so that it alone is blamed."""
        if is_usual:
            problem = f"its samples have more than {MAX_FIELDS:,} fields or {MAX_NESTING} levels."
            top, saved_top = self._name.partition(".")[0], self._saved_name.partition(".")[0]
            remedy = f"Pass --drop {saved_top}, or reshape them with --preprocess."
            if self._depth < MAX_NESTING:
                remedy = f"To get it as it is, in a list, pass --rule {top}=list. Or pass --drop {saved_top}."
            raise self._builder.context.faults.stop(
                top, problem, remedy if top else "Check that each item of the source is one sample."
            )

    def _key_for(self, saved_key: Any) -> Any:
        stop, saved_name = self._builder.context.faults.stop, child_name(self._saved_name, saved_key)
        key = self._builder.options.new_key(saved_name, self._saved_name)
        if key is not None and self._splits is SEQUENCES:
            raise stop(saved_name, "is an item of a tuple, and has no name.", "Return a dict from --preprocess.")
        key = saved_key if key is None else key
        key = key.item() if isinstance(key, np.generic) else key
        if not all(isinstance(part, _KEY_TYPES) for part in (key if type(key) is tuple else [key])):
            raise stop(saved_name, f"has a {type(key).__name__} as its key.", "Give it a string with --preprocess.")
        return key
