"""The sink: takes samples apart into columns.

It works through a chunk one field at a time, so that most of the per-sample work runs in C.
"""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from ..limits import MAX_FIELDS, MAX_NESTING
from ..options import Options
from ..readers.samples import BadSample, EnoughSamples, Graph, HeteroGraph, LateTensor, SparseTensor
from ..rules import names
from ..rules.schema import child_name, is_unicode, key_text
from .columns import Column, Context, as_list

ROOT_NAME = "sample"  # of the one field, where a sample is a bare tensor or value


class Branch:
    """A mapping, tuple or list that has the same keys in every sample."""

    def __init__(self, name: str, source_name: str, kind: str, context: Context) -> None:
        self.name, self.source_name, self.kind, self.context = name, source_name, kind, context
        self.children: dict[Any, Branch | Column] = {}
        self.source_keys: dict[Any, Any] = {}  # for each child
        self.ignored: set[Any] = set()
        self.names: tuple[str, ...] = ()
        self.example = 0  # the position of a sample that has just these keys
        self.own_rules: dict[Any, tuple[str, ...]] = {}  # of a PyG subclass, by the source's key

    def add(self, values: Sequence[Any], positions: Sequence[int], options: Options) -> None:
        if not self._all_fit(values):
            fitting = [at for at, value in enumerate(values) if self._fits(value, positions[at], options)]
            values, positions = [values[at] for at in fitting], [positions[at] for at in fitting]
        if not values:
            return
        if self.kind in ("data", "hetero"):
            for value in values:
                for key, rules in (getattr(value, "own_rules", None) or {}).items():
                    self.own_rules[key] = tuple(rule for rule in self.own_rules.get(key, rules) if rule in rules)
        for key, child in self.children.items():
            items = list(map(itemgetter(self.source_keys[key]), values))
            if isinstance(child, Branch):
                child.add(items, positions, options)
            else:
                child.add(items, positions)

    def _all_fit(self, values: Sequence[Any]) -> bool:
        if {_kind_of_type(kind) for kind in set(map(type, values))} != {self.kind}:
            return False
        if set(map(len, values)) != {len(self.children) + len(self.ignored)}:
            return False
        keys = {*self.source_keys.values(), *self.ignored}
        return self.kind in ("tuple", "list") or all(map(keys.issuperset, values))

    def _fits(self, value: Any, position: int, options: Options) -> bool:
        kind, report = _kind_of_type(type(value)), self.context.faults.sample
        otherwise = as_list(self.name) if self.name else ""
        if not kind or (kind in ("tuple", "list")) != (self.kind in ("tuple", "list")):
            found = "tensor" if isinstance(value, LateTensor | np.ndarray) else type(value).__name__
            report(position, self.name, f"is a {found}, but in sample {self.example} a {self.kind}.", otherwise)
            return False
        keys = _keys_of(value)
        for key, source_key in self.source_keys.items():
            if source_key not in keys:
                drop = f"Or pass --drop {child_name(self.source_name, source_key)}. {otherwise}"
                report(
                    position,
                    child_name(self.name, key),
                    f"is missing, but sample {self.example} has it.",
                    drop,
                )
                return False
        known = set(self.source_keys.values())
        for key in keys:
            if key not in known and not options.is_dropped(name := child_name(self.source_name, key)):
                problem = f"is here, but missing from sample {self.example}."
                report(position, name, problem, f"Or pass --drop {name}. {otherwise}")
                return False
        return True


class Builder:
    def __init__(self, context: Context, options: Options, limit: int | None, *, many_files: bool) -> None:
        self.context, self.options, self.many_files = context, options, many_files
        self.root: Branch | Column | None = None
        self.count = 0  # positions in the source so far
        self._limit = limit
        self.warnings: list[str] = []
        self._fields = 0
        self._column_names: set[str] = set()

    def add(self, samples: list[Any]) -> None:
        if self._limit is not None:
            samples = samples[: self._limit - self.count]
        positions: Sequence[int] = range(self.count, self.count + len(samples))
        self.count += len(samples)
        self.context.progress.samples = self.count
        self.context.progress.tick()
        self.context.allocator.claim(64 * self._fields * len(samples))  # the starts and shapes
        if not {type(None), BadSample}.isdisjoint(map(type, samples)):
            positions = [position for sample, position in zip(samples, positions) if self._is_usable(sample, position)]
            samples = [sample for sample in samples if sample is not None and type(sample) is not BadSample]
        if samples:
            self.root = self.root or self._node_for("", "", samples, positions, 0)
            if isinstance(self.root, Branch):
                self.root.add(samples, positions, self.options)
            else:
                self.root.add(samples, positions)
        if self.count == self._limit:
            raise EnoughSamples

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def _is_usable(self, sample: Any, position: int) -> bool:
        if sample is None:
            self.context.faults.drop_none(position)
        elif type(sample) is BadSample:
            problem, _, remedy = sample.problem.partition("\n")
            self.context.faults.sample(position, sample.field, problem, remedy)
        return sample is not None and type(sample) is not BadSample

    def _node_for(
        self, name: str, source_name: str, values: Sequence[Any], positions: Sequence[int], depth: int
    ) -> Branch | Column:
        """The first chunk settles the tree, by majority, so that an odd first sample is the one that is blamed."""
        stop = self.context.faults.stop
        self._fields += 1
        if depth > MAX_NESTING or self._fields > MAX_FIELDS:
            problem = f"its samples have more than {MAX_FIELDS:,} fields or {MAX_NESTING} levels."
            top = name.partition(".")[0]
            raise stop("", problem, f"Pass --rule {top}=list or --drop {top}, or reshape them with --preprocess.")
        rule = self.options.rule_for(name or ROOT_NAME) if name or not _is_container(values, True) else None
        # Edges written as tuples of numbers are one tensor, not many fields.
        is_edges = names.says_index(name.rpartition(".")[2]) and _is_tuple_of_numbers(values)
        if (rule and rule.name == "list") or is_edges or not _is_container(values, not name):
            return self._column(name or ROOT_NAME, as_values=bool(rule and rule.name == "list"))
        kind = _usual_kind(values)
        if rule and kind not in ("tuple", "list"):
            raise stop(
                name,
                f"holds other fields, so it cannot have the rule {rule.name}.",
                "Name one of those fields.",
            )
        if rule:
            return self._column(name, as_values=False)

        assert kind
        branch = Branch(name, source_name, kind, self.context)
        alike = [at for at, value in enumerate(values) if _kind_of_type(type(value)) == kind]
        kept_keys = [self._kept_keys(values[at], source_name) for at in alike]
        votes = Counter(kept_keys)
        usual = max(votes, key=lambda keys: (votes[keys], len(keys)))
        alike = [at for at, keys in zip(alike, kept_keys) if keys == usual]
        example, branch.example = values[alike[0]], positions[alike[0]]
        branch.ignored = set(_keys_of(example)) - usual
        if hasattr(example, "_fields"):
            kept_names = (item for at, item in enumerate(example._fields) if at in usual)
            branch.names = (type(example).__name__, *kept_names)
        for source_key in filter(usual.__contains__, _keys_of(example)):
            source_child = child_name(source_name, source_key)
            key = self._key_for(branch, source_key, source_child)
            items, at_positions = [values[at][source_key] for at in alike], [positions[at] for at in alike]
            branch.source_keys[key] = source_key
            branch.children[key] = self._node_for(child_name(name, key), source_child, items, at_positions, depth + 1)
        return branch

    def _column(self, name: str, *, as_values: bool) -> Column:
        if name in self._column_names:  # as in {"a.b": 1, "a": {"b": 2}}; rules are kept by name
            raise self.context.faults.stop(name, "two fields have this dotted name.", "Rename one with --preprocess.")
        self._column_names.add(name)
        return Column(name, self.context, as_values)

    def _kept_keys(self, value: Any, source_name: str) -> frozenset[Any]:
        keys = _keys_of(value)
        if len(keys) > MAX_FIELDS:
            remedy = as_list(source_name) if source_name else "Check that each item of the source is one sample."
            raise self.context.faults.stop(
                source_name, f"a sample has {len(keys):,} fields, over {MAX_FIELDS:,}.", remedy
            )
        return frozenset(key for key in keys if not self.options.is_dropped(child_name(source_name, key)))

    def _key_for(self, branch: Branch, source_key: Any, source_child: str) -> Any:
        stop = self.context.faults.stop
        key = self.options.new_key(source_child, branch.source_name)
        if key is not None and branch.kind in ("tuple", "list"):
            raise stop(source_child, "is an item of a tuple, and has no name.", "Return a dict from --preprocess.")
        key = source_key if key is None else key
        key = key.item() if isinstance(key, np.generic) else key
        if not all(isinstance(part, str | int) for part in (key if type(key) is tuple else [key])):
            raise stop(source_child, f"has a {type(key).__name__} as its key.", f"Pass --rename {source_child}=NAME.")
        if not is_unicode(key_text(key)):
            raise stop(branch.name, f"the key {key!a} is not valid Unicode.", "Rename it with --preprocess.")
        if key_text(key) in map(key_text, branch.children):
            raise stop(child_name(branch.name, key), "two fields have this name.", "Pass --rename or --drop for one.")
        return key


def _kind_of_type(kind: type) -> str | None:
    if issubclass(kind, dict):
        return "hetero" if issubclass(kind, HeteroGraph) else "data" if issubclass(kind, Graph) else "dict"
    if issubclass(kind, tuple) and kind is not LateTensor:
        return "tuple"
    return "list" if issubclass(kind, list) else None


def _keys_of(value: Any) -> Any:
    return value.keys() if isinstance(value, dict) else range(len(value))


def _usual_kind(values: Sequence[Any]) -> str | None:
    return Counter(map(_kind_of_type, map(type, values))).most_common(1)[0][0]


def _is_container(values: Sequence[Any], is_root: bool) -> bool:
    """Whether these are fields side by side, rather than one value such as a list of tokens."""
    kind = _usual_kind(values)
    if kind not in ("tuple", "list"):
        return kind is not None
    sequences = [value for value in values if _kind_of_type(type(value)) == kind]
    if any(_holds_tensor(value, 0) for value in sequences):
        return True
    same_length = len(set(map(len, sequences))) == 1
    if kind == "tuple":
        return (same_length and len(sequences[0]) <= 64) or (is_root and not _is_uniform(sequences[0]))
    return is_root and same_length and not _is_uniform(sequences[0])


def _is_tuple_of_numbers(values: Sequence[Any]) -> bool:
    return _usual_kind(values) == "tuple" and not any(_holds_tensor(value, 0) for value in values)


def _is_uniform(items: Sequence[Any]) -> bool:
    kinds = {float if kind is int else kind for kind in map(type, items)}
    return len(kinds) < 2


def _holds_tensor(value: Any, depth: int) -> bool:
    """Also true past the deepest nesting allowed, so that a cycle ends the search, and is then refused."""
    if isinstance(value, np.ndarray | LateTensor | SparseTensor) or depth > MAX_NESTING:
        return True
    if not isinstance(value, dict | list | tuple):
        return False
    items = value.values() if isinstance(value, dict) else value
    if {int, float, str}.issuperset(map(type, items)):
        return False
    return any(_holds_tensor(item, depth + 1) for item in items)
