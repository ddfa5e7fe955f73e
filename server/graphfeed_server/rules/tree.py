"""The one tree of fields that every sample of a batch must have. Samples with another are blamed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphfeed_common import roles
from graphfeed_common.narrow import Flat
from graphfeed_common.roles import Role
from graphfeed_common.sample_types import SUBCLASS_ANSWERS
from graphfeed_common.store import MAPPINGS, Containers, Form, Node, Store

from ..options import ROOT_NAME, Options, Rule, child_name, key_text
from ..readers.samples import CHUNK_SAMPLES
from ..store.containers import holds_tensor
from ..store.context import Context
from .schema import is_unicode


@dataclass
class SparseFacts:
    layout: str
    dtype: str
    sparse_dimensions: int
    shapes: np.ndarray
    entries: np.ndarray


@dataclass
class Leaf:
    """A field's values as one kind of thing. Its arrays run over the source's positions, dropped ones included."""

    dtype: str  # in a batch; "" for values that go in a list
    data: Flat  # as in a `Field`
    starts: np.ndarray  # in elements
    shapes: np.ndarray  # [positions, dimensions]; for values, their bytes
    holder: str = ""  # what most samples held it as; see `Arrays`
    categories: list[Any] | None = None
    sparse: SparseFacts | None = None
    is_scalar: bool = False  # an index that was saved as one number, and has been given a dimension

    @property
    def ndim(self) -> int:
        return self.shapes.shape[1]

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith(("int", "uint"))

    @property
    def is_plain_integer(self) -> bool:
        return self.is_integer and self.categories is None

    @property
    def rows(self) -> np.ndarray | None:
        if self.sparse:
            return self.sparse.shapes[:, 0]
        return self.shapes[:, 0] if self.dtype and self.ndim else None

    def values(self, position: int) -> np.ndarray:
        """Flat, and as they rest."""
        start = self.starts[position]
        return self.data[start : start + self.shapes[position].prod()]


@dataclass(eq=False)
class Item:
    """A field on its way to a rule."""

    key: Any
    name: str
    family: "Family | None"
    node: Node
    lacking: np.ndarray  # the samples without it, which are to be filled in
    rule: Rule | None = None  # the user's, or a PyG subclass's
    dtype: str | None = None  # the user's
    fill: str | None = None  # the user's
    reason: str = ""  # for its rule
    is_by_subclass: bool = False
    leaf: Leaf = field(init=False)
    # Of an index: the names of the counts that offset its first row, and its other rows.
    counts: tuple[str, ...] = ()
    axis: int | None = None  # where PyG has said along which dimension it is joined


@dataclass(eq=False)
class Family:
    """A container of fields."""

    key: Any
    name: str
    parent: "Family | None"
    node: Node
    kind: str  # "dict", "data", "hetero", "tuple" or "list"
    names: tuple[str, ...]  # of a named tuple
    children: dict[Any, "Family | Item"] = field(default_factory=dict)
    is_graph: bool = False
    is_structure: bool = False  # atoms, from one of ASE's formats
    node_sets: dict[str, np.ndarray] = field(default_factory=dict)  # counts by field; the first is the main one
    checks_rows: bool = True  # that per-node fields have a row for each node

    @property
    def items(self) -> dict[Any, Item]:
        return {key: child for key, child in self.children.items() if isinstance(child, Item)}

    @property
    def is_sequence(self) -> bool:
        return self.kind in ("tuple", "list")

    @property
    def is_pyg(self) -> bool:
        return self.kind in ("data", "hetero")

    @property
    def item_names(self) -> dict[Any, str]:
        return dict(zip(self.children, self.names[1:]))

    def lineage(self) -> Iterator["Family"]:
        """Itself, and then those around it."""
        yield self
        yield from self.parent.lineage() if self.parent else ()


def families_in(node: Family | Item) -> Iterator[Family]:
    if isinstance(node, Family):
        yield node
        for child in node.children.values():
            yield from families_in(child)


def items_in(node: Family | Item) -> list[Item]:
    return [node] if isinstance(node, Item) else [item for child in node.children.values() for item in items_in(child)]


def members(store: Store, form: Form, among: np.ndarray) -> np.ndarray:
    """The positions that have this form, and are in the mask."""
    positions = store.values(form.positions, form.count)
    return positions[among[positions]]


def vote(ballots: list[tuple[Any, np.ndarray]]) -> Counter[Any]:
    """Positions for each choice. In a tie, the first samples decide."""
    votes: Counter[Any] = Counter()
    for choice, positions in ballots:
        votes[choice] += len(positions) * 2 * CHUNK_SAMPLES + int(positions.searchsorted(CHUNK_SAMPLES))
    return votes


def as_list(name: str) -> str:
    return f"To get the values as they are, in a list, pass --rule {name}=list."


class TreeReader:
    def __init__(self, store: Store, options: Options, context: Context) -> None:
        self._store, self._options, self._faults = store, options, context.faults
        self._names: set[str] = set()

    def read(self) -> Family | Item:
        return self._read(self._store.root, None, "", "", None)

    def _read(self, node: Node, key: Any, name: str, saved_name: str, parent: Family | None) -> Family | Item:
        kept = self._faults.kept()
        forms = [(form, found) for form in node.forms if len(found := members(self._store, form, kept))]
        forms.sort(key=lambda pair: pair[1][0])
        containers = [(form, found) for form, found in forms if isinstance(form, Containers)]
        if not containers or self._is_tuple_of_edges(node, key, containers):
            return self._item(node, key, name or ROOT_NAME, parent, forms)
        if name and (given := self._option_for(name)):
            raise self._faults.stop(
                name, f"holds other fields, so it cannot have {given}.", "Name one of those fields."
            )

        kinds = vote([("dict" if form.kind == "ordered" else form.kind, found) for form, found in containers])
        kind = kinds.most_common(1)[0][0]
        optional = self._optional_keys(node, name, kind, containers)
        ballots = [(frozenset(form.keys) - optional, found) for form, found in containers]
        votes = vote(ballots)
        usual = max(votes, key=lambda keys: (votes[keys], len(keys)))
        example, positions = next(pair for pair, (keys, _) in zip(containers, ballots) if keys == usual)
        family = Family(key, name, parent, node, kind, example.names)
        having = dict.fromkeys(key for form, _ in [(example, None), *containers] for key in form.keys)
        keys = [key for key in having if key in usual or key in optional - {SUBCLASS_ANSWERS}]
        self._blame_others(family, saved_name, forms, usual, optional, int(positions[0]))
        for child_key in keys:
            child = node.children[child_key]
            self._check_key(family, child_key, saved := child_name(saved_name, child.saved_key))
            family.children[child_key] = self._read(child, child_key, child_name(name, child_key), saved, family)
        return family

    def _item(
        self, node: Node, key: Any, name: str, family: Family | None, forms: list[tuple[Form, np.ndarray]]
    ) -> Item:
        if name in self._names:  # as in {"a.b": 1, "a": {"b": 2}}; rules are kept by name
            raise self._faults.stop(name, "two fields have this dotted name.", "Rename one with --preprocess.")
        self._names.add(name)
        lacking, options = self._faults.kept(), self._options
        for _, found in forms:
            lacking[found] = False
        rule = options.rules.get(name)
        reason = "--rule says so" if rule else ""
        return Item(key, name, family, node, lacking, rule, options.dtypes.get(name), options.fills.get(name), reason)

    def _option_for(self, name: str) -> str:
        rule, options = self._options.rules.get(name), self._options
        if rule:
            return f"the rule {rule.name}"
        return "a --dtype" if options.dtypes.get(name) else "a --fill" if options.fills.get(name) is not None else ""

    def _is_tuple_of_edges(self, node: Node, key: Any, containers: list[tuple[Containers, np.ndarray]]) -> bool:
        """Edges that are written as tuples of numbers are one tensor, and not many fields."""
        if not roles.has(key, Role.INDEX) or containers[0][0].kind != "tuple":
            return False
        first = (position for _, found in containers for position in found[found < CHUNK_SAMPLES].tolist() or found[:1])
        return not any(holds_tensor(self._store.value(node, position)) for position in first)

    def _optional_keys(
        self, node: Node, name: str, kind: str, containers: list[tuple[Containers, np.ndarray]]
    ) -> frozenset[Any]:
        """Those that --fill fills, and a HeteroData's types, which are empty where a graph lacks them."""
        optional = {key for key in node.children if self._options.fills_within(child_name(name, key))}
        if kind == "hetero":
            sizes: Counter[frozenset[Any]] = Counter()
            for form, found in containers:
                sizes[frozenset(form.keys) - optional] += len(found)
            if not self._faults.would_skip(sizes.total() - max(sizes.values())):
                optional |= {key for key, child in node.children.items() if _is_graph(child)}
        return frozenset([*optional, SUBCLASS_ANSWERS])

    def _blame_others(
        self,
        family: Family,
        saved_name: str,
        forms: list[tuple[Form, np.ndarray]],
        usual: frozenset[Any],
        optional: frozenset[Any],
        example: int,
    ) -> None:
        name, node = family.name, family.node
        otherwise = as_list(name) if name and not family.is_pyg else ""
        findings: list[tuple[np.ndarray, str, str, str]] = []
        for form, found in forms:
            if not isinstance(form, Containers):
                if self._options.fills_within(name):
                    found = found[[self._store.value(node, position) is not None for position in found.tolist()]]
                if len(found):
                    problem = f"is {_type_text(self._store.value(node, int(found[0])))}, but in sample {example} a"
                    findings.append((found, name, f"{problem} {family.kind} with the usual fields.", otherwise))
            elif odd := [key for key in node.children if (key in form.keys) != (key in usual) and key not in optional]:
                problem = (
                    "is missing, but sample {} has it." if odd[0] in usual else "is here, but missing from sample {}."
                )
                remedy = f"{self._remedy_for_lack(family, saved_name, odd[0], usual)} {otherwise}"
                findings.append((found, child_name(name, odd[0]), problem.format(example), remedy))
        alike = sum(len(found) for found, *_ in findings)
        for found, odd_name, problem, remedy in findings:
            self._faults.samples(found, odd_name, lambda _, problem=problem: problem, remedy.strip(), alike)  # type: ignore[misc]

    def _remedy_for_lack(self, family: Family, saved_name: str, key: Any, usual: frozenset[Any]) -> str:
        counters = [each for each in roles.node_count_names("", pyg=family.is_pyg) if each in usual]
        if counters == [key]:  # without it, nothing would count the nodes
            return ""
        child, name = family.node.children[key], child_name(family.name, key)
        drop = f"--drop {child_name(saved_name, child.saved_key)}"
        if (
            roles.has(key, Role.NODE_COUNT)
            or child.children
            or family.is_sequence
            or any(hasattr(form, "layout") for form in child.forms)
        ):
            return f"Or pass {drop}."
        value = int(key == "move_mask")  # with no constraint, every atom may move
        return f"Or pass --fill {name}={value}, and a batch gains {name}_present; or pass {drop}."

    def _check_key(self, family: Family, key: Any, saved_name: str) -> None:
        stop = self._faults.stop
        if not all(isinstance(part, str | int) for part in (key if type(key) is tuple else [key])):
            raise stop(saved_name, f"has a {type(key).__name__} as its key.", f"Pass --rename {saved_name}=NAME.")
        if not is_unicode(key_text(key)):
            raise stop(family.name, f"the key {key!a} is not valid Unicode.", "Rename it with --preprocess.")
        if key_text(key) in map(key_text, family.children):
            raise stop(child_name(family.name, key), "two fields have this name.", "Rename one with --preprocess.")


def _is_graph(node: Node) -> bool:
    return all(isinstance(form, Containers) and form.kind == "data" for form in node.forms)


def _type_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return "a tensor"
    return "None" if value is None else f"a {'dict' if type(value) in MAPPINGS.values() else type(value).__name__}"
