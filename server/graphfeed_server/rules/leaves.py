"""Makes one kind of thing, a `Leaf`, of the forms that a field has in the store. Samples with an odd one are blamed."""

from dataclasses import replace

import numpy as np

from graphfeed_common import roles
from graphfeed_common.roles import Role
from graphfeed_common.store import Arrays, Encoded, Form, Ref, SparseTensors, Store
from graphfeed_protos.dtypes import DTYPES

from .. import memory
from ..options import Rule
from ..store.context import Context
from . import casting, categories, rectangles
from .casting import Piece
from .lists import WireValues, saved_values
from .tree import Item, Leaf, SparseFacts, as_list, members, vote

_NONE = 0xC0  # in msgpack
_ALWAYS_TENSORS = Role.NODE_DATA | Role.EDGES


class LeafMaker:
    """All fields are checked, by making these, before any `leaf` is made: so no bad sample has a say in one."""

    def __init__(self, store: Store, item: Item, context: Context) -> None:
        self._store, self._item, self._context, self._faults = store, item, context, context.faults
        self._rule = item.rule.name if item.rule else ""
        # A list would leave the graph without its nodes or edges.
        self._or_list = "" if roles.has(item.key, _ALWAYS_TENSORS) else as_list(item.name)
        if item.fill is not None:
            self._note_nones()
        forms = [form for form in item.node.forms if len(members(store, form, self._present()))]
        self._forms, self._sparse = forms, [form for form in forms if isinstance(form, SparseTensors)]
        self._tensors = [form for form in forms if isinstance(form, Arrays) and form.holder != "python"]
        self._values: WireValues | None = None
        self._others = [form for form in forms if not any(form is each for each in self._tensors)]
        self._kind: tuple[str, int] | None = None
        if self._sparse:
            self._check_sparse()
        elif self._rule == "list":
            self._values = WireValues.of(store, item, forms, context)
        else:
            if len(self._tensors) > 1:
                self._kind = self._usual_kind(list(map(self._piece, self._tensors)), "")
            if self._others and self._rule != "category" and not isinstance(self._others[0], Arrays):
                self._values = WireValues.of(store, item, self._others, context)

    def leaf(self) -> Leaf:
        item, context = self._item, self._context
        if item.dtype and (self._sparse or self._rule == "list"):
            what = "sparse" if self._sparse else "a list"
            raise self._faults.stop(item.name, f"is {what}, so --dtype cannot apply.", "Convert it with --preprocess.")
        if self._sparse:
            return self._sparse_leaf(self._sparse[0])
        if self._rule == "category":
            if item.dtype not in (None, "int32", "int64"):  # another dataset may add any number of names
                raise self._faults.stop(
                    item.name, "has codes, which are int64 or int32.", "Pass one of those as its --dtype."
                )
            pieces, names = categories.coded(saved_values(self._store, item, self._forms, context), item.name, context)
            return replace(self._tensor_leaf(pieces, item.dtype or "int64"), categories=names, holder="")
        if self._rule == "list":
            return self._list_leaf()
        pieces = list(map(self._piece, self._tensors))
        kind = self._kind or (self._usual_kind(pieces, "") if pieces else None)
        dtype = item.dtype or (kind[0] if kind else None)
        if self._others and (dtype := self._add_python_values(pieces, dtype)) is None:
            return self._list_leaf()
        if self._tensors and not item.dtype and not any(len(self._filled(each)) for each in pieces):
            dtype = None  # an empty tensor has a dtype of its own, and an empty list has not
        leaf = self._tensor_leaf(pieces, dtype, kind)
        if self._is_ragged_for_pyg(leaf):
            item.rule, item.reason = Rule("list"), "its width varies, and PyG keeps it in a list too"
            self._values = WireValues.of(self._store, item, self._forms, context)
            return self._list_leaf()
        return leaf if kind or not self._others else replace(leaf, holder="python")

    def _is_ragged_for_pyg(self, leaf: Leaf) -> bool:
        """PyG joins no numpy arrays or lists of numbers, so its graphs may hold ones that cannot be joined."""
        item = self._item
        if not (item.family and item.family.is_pyg) or item.rule or item.dtype or leaf.holder == "tensor":
            return False
        if leaf.ndim < 2 or roles.has(item.key, _ALWAYS_TENSORS | Role.INDEX):
            return False
        widths = leaf.shapes[self._present() & leaf.shapes.all(1), 1:]
        counts = np.unique(widths, axis=0, return_counts=True)[1]
        return len(counts) > 1 and not self._faults.would_skip(len(widths) - int(counts.max()))

    def _present(self) -> np.ndarray:
        return self._faults.kept() & ~self._item.lacking

    def _note_nones(self) -> None:
        """For --fill, None is as good as no value."""
        for form in self._item.node.forms:
            if type(form) is Encoded:
                positions, starts = (self._store.values(ref, form.count) for ref in (form.positions, form.start))
                self._item.lacking[positions[form.data[starts] == _NONE]] = True

    def _piece(self, form: Arrays) -> Piece:
        positions, starts, *dims = (
            self._store.values(ref, form.count) for ref in (form.positions, form.start, *form.dims)
        )
        shapes = np.column_stack(dims) if dims else np.empty((form.count, 0), np.int64)
        if form.holder == "python":  # [[]] is a way to write nothing, and says nothing of the widths
            shapes[~shapes[:, :-1].all(1)] = 0
        return Piece(form.dtype, form.data, positions, starts, shapes, form.holder, form.decimals)

    def _filled(self, piece: Piece) -> np.ndarray:
        return piece.positions[self._present()[piece.positions] & piece.shapes.all(1)]

    def _usual_kind(self, pieces: list[Piece], dtype: str, ndim: int | None = None) -> tuple[str, int] | None:
        """Blames the samples with another rank, or unless all are to be cast to `dtype`, with another dtype."""
        item, dtype = self._item, dtype or self._item.dtype or ""
        ballots = [((dtype or each.dtype, each.shapes.shape[1]), self._filled(each)) for each in pieces]
        ballots = sorted((pair for pair in ballots if len(pair[1])), key=lambda pair: pair[1][0])
        if not ballots:
            return None
        usual = (dtype, ndim) if ndim is not None else vote(ballots).most_common(1)[0][0]
        odd = [(kind, found) for kind, found in ballots if kind != usual]
        dtypes = {kind[0] for kind, _ in ballots if kind[1] == usual[1]}
        is_pyg = bool(item.family and any(family.is_pyg for family in item.family.lineage()))
        may_promote = len(dtypes) > 1 and not self._faults.would_skip(sum(len(found) for _, found in odd))
        if may_promote and (common := casting.promoted(dtypes, as_torch=is_pyg)):
            usual, odd = (common, usual[1]), [(kind, found) for kind, found in odd if kind[1] != usual[1]]
        for kind, found in odd:
            piece = next(each for each in pieces if found[0] in each.positions)
            shape = piece.shapes[piece.positions.searchsorted(found[0])].tolist()
            problem = f"is {kind[0]} of shape {shape}, but in other samples it is {usual[0]} in {usual[1]}-D."
            common = casting.promoted(dtypes, as_torch=True) if kind[1] == usual[1] else None
            common = common and ("int64" if roles.has(item.key, Role.EDGES) else common)
            remedy = f"Or pass --dtype {item.name}={common}. " * bool(common) + self._or_list
            alike = sum(len(found) for _, found in odd)
            self._faults.samples(found, item.name, lambda _, problem=problem: problem, remedy.strip(), alike)  # type: ignore[misc]
        return usual

    def _add_python_values(self, pieces: list[Piece], dtype: str | None) -> str | None:
        """Returns the field's dtype, or None if it is no field of numbers."""
        item, context, form = self._item, self._context, self._others[0]
        if len(self._others) == 1 and isinstance(form, Arrays):
            is_whole = len(members(self._store, form, self._present())) == form.count
            if dtype or is_whole or not form.marks:  # or else the types of a dropped sample could decide
                pieces.append(self._piece(form))
                return dtype or ("float32" if form.dtype == "float64" else form.dtype)
        values = self._values = self._values or WireValues.of(self._store, item, self._others, context)
        if not dtype:
            insist = bool(item.rule or pieces)
            kinds = rectangles.number_types(values.chunks(self._present(), context), insist=insist)
            if kinds is None and roles.has(item.key, _ALWAYS_TENSORS):
                # One ragged x must be blamed, and not turn every graph's x into a list.
                kinds = rectangles.number_types(values.chunks(self._present(), context), insist=True) or None
            if kinds is None:
                return None
            dtype = rectangles.batch_dtype(kinds)
        chunks = values.chunks(self._present(), context)
        remedy = "" if item.dtype else self._or_list
        pieces += rectangles.pieces_of(chunks, dtype, item.name, context, remedy, unquotes=bool(item.dtype))
        return dtype

    def _tensor_leaf(self, pieces: list[Piece], dtype: str | None, kind: tuple[str, int] | None = None) -> Leaf:
        item, context = self._item, self._context
        # An empty array may have any dtype and rank. If all are empty, the one with most dimensions says most.
        fullest = max(
            pieces, key=lambda each: (len(self._filled(each)), each.shapes.shape[1], len(each.positions)), default=None
        )
        dtype = dtype or (fullest.dtype if fullest else "float32")
        if len(pieces) > 1:
            kind = self._usual_kind(pieces, dtype, kind and kind[1])
        ndim = kind[1] if kind else fullest.shapes.shape[1] if fullest else 0
        fitting = []
        for piece in pieces:
            if piece.shapes.shape[1] != ndim:
                empty = piece.positions[self._present()[piece.positions]] if not ndim else []
                self._faults.samples(
                    empty, item.name, lambda _: "is empty, but in other samples a number.", self._or_list
                )
            elif len(pieces) > 1 and not len(self._filled(piece)):
                fitting.append(replace(piece, dtype=dtype, data=np.empty(0, DTYPES[dtype])))
            else:
                fitting.append(casting.cast(piece, dtype, item.name, context, is_wanted=bool(item.dtype)))
        data = casting.joined(fitting, context) if fitting else np.empty(0, DTYPES[dtype])
        starts = self._spread([(piece.positions, piece.starts) for piece in fitting], ())
        shapes = self._spread([(piece.positions, piece.shapes) for piece in fitting], (ndim,))
        return Leaf(dtype, data, starts, shapes, fullest.holder if fullest else "python")

    def _list_leaf(self) -> Leaf:
        values = self._values
        assert values
        starts = self._spread([(values.positions, values.starts)], ())
        return Leaf("", values.data, starts, self._spread([(values.positions, values.lengths[:, None])], (1,)))

    def _check_sparse(self) -> None:
        def kind_of(form: Form) -> str:
            if not isinstance(form, SparseTensors):
                return "not sparse"
            return f"a sparse tensor of kind {(form.layout, form.dtype, len(form.dims), form.sparse_dimensions)}"

        found = [members(self._store, form, self._present()) for form in self._forms]
        usual = min(self._sparse, key=lambda form: self._store.values(form.positions, form.count)[0])
        self._sparse, alike = [usual], sum(len(each) for form, each in zip(self._forms, found) if form is not usual)
        for form, positions in zip(self._forms, found):
            if form is not usual:
                problem = f"is {kind_of(form)}, but in other samples it is {kind_of(usual)}."
                self._faults.samples(positions, self._item.name, lambda _, problem=problem: problem, "", alike)  # type: ignore[misc]

    def _sparse_leaf(self, form: SparseTensors) -> Leaf:
        def spread(*refs: Ref) -> np.ndarray:
            numbers = np.column_stack([self._store.values(ref, form.count) for ref in refs])
            return self._spread([(self._store.values(form.positions, form.count), numbers)], (len(refs),))

        facts = SparseFacts(
            form.layout, form.dtype, form.sparse_dimensions, spread(*form.dims), spread(form.entries)[:, 0]
        )
        return Leaf("", form.data, spread(form.start)[:, 0], spread(form.length), sparse=facts)

    def _spread(self, parts: list[tuple[np.ndarray, np.ndarray]], shape: tuple[int, ...]) -> np.ndarray:
        """Over all the source's positions, with zeros for the samples that do not count."""
        memory.require_unless_small(8 * self._store.count * max(shape, default=1))
        spread = np.zeros((self._store.count, *shape), np.int64)
        for positions, numbers in parts:
            spread[positions] = numbers
        spread[~self._present()] = 0
        return spread
