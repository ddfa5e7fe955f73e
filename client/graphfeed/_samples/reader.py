"""Writes one function that reads a sample from a store.

A loader calls it for every sample, and its time is all in Python. So for the fields that all samples have in one
form, it is straight code with no loop or test. Whatever else there is goes through `Store.value`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from graphfeed_common.narrow import BFLOAT16, Coded, widened
from graphfeed_common.sample_types import SUBCLASS_ANSWERS
from graphfeed_common.store import FIRST_STORED, MAPPINGS, ONE, ROW, Arrays, Containers, Form, Node, Ref, Store
from graphfeed_common.tensors import to_tensor
from graphfeed_protos.dtypes import DTYPES

from .classes import maker_of
from .revive import revive

_DEEPEST = 8  # Python's parser has a limit of its own


def compile_reader(store: Store, trusts: bool) -> Callable[[int], Any]:
    """The function takes a position within the store."""

    def slowly(position: int) -> Any:
        return revive(store.sample(position), trusts)

    if not store.root.forms:
        return slowly
    usual = max(store.root.forms, key=lambda form: form.count)
    writer = _Writer(store, usual, trusts)
    result = writer.expression(store.root, usual, 0, in_hetero=False)
    lines = ["row = position"]
    if usual.count < store.count or len(store.skipped):
        is_whole = np.ones(store.count, bool)
        is_whole[store.skipped] = False
        is_whole_name = writer.name(is_whole.data) if len(store.skipped) else ""
        lines = [
            f"row = {writer.name(store.row_in)}({writer.name(usual)}, position)",
            f"if row is None{f' or not {is_whole_name}[position]' * bool(is_whole_name)}:",
            f"    return {writer.name(slowly)}(position)",
        ]
    lines += [f"{variable} = {value}" for value, variable in writer.numbers.items()]
    # No text of the data's is in this code: keys and names are reached through `names`.
    exec("def read(position):\n" + "".join(f"    {line}\n" for line in [*lines, f"return {result}"]), writer.names)
    return writer.names.pop("read")


class _Writer:
    def __init__(self, store: Store, usual: Form, trusts: bool) -> None:
        self._store, self._usual, self._trusts = store, usual, trusts
        self.names: dict[str, Any] = {}
        self.numbers: dict[str, str] = {}  # each expression that is worked out first, with its variable
        self._columns: dict[int, str] = {}

    def name(self, value: Any) -> str:
        name = f"_{len(self.names)}"
        self.names[name] = value
        return name

    def expression(self, node: Node, form: Form | None, depth: int, *, in_hetero: bool) -> str:
        if isinstance(form, Containers) and depth < _DEEPEST:
            return self._container(node, form, depth, in_hetero)
        if isinstance(form, Arrays) and not form.marks and not form.decimals and "tuple" not in form.nesting:
            return self._array(form)
        store, trusts = self._store, self._trusts
        return f"{self.name(lambda at: revive(store.value(node, at), trusts, in_hetero=in_hetero))}(position)"

    def _container(self, node: Node, form: Containers, depth: int, in_hetero: bool) -> str:
        keys = [key for key in form.keys if key != SUBCLASS_ANSWERS]
        children = [node.children[key] for key in keys]
        items = [
            self.expression(each, self._form_of_all(each), depth + 1, in_hetero=form.kind == "hetero")
            for each in children
        ]
        if form.kind in MAPPINGS:
            literal = "{" + ", ".join(f"{self.name(key)}: {item}" for key, item in zip(keys, items)) + "}"
        else:
            literal = f"[{', '.join(items)}]"
        if form.kind in ("dict", "list") and not form.saved_class:
            return literal
        kind, saved_class = ("type", "") if in_hetero and form.kind == "data" else (form.kind, form.saved_class)
        return f"{self.name(maker_of(kind, saved_class, form.names, self._trusts))}({literal})"

    def _form_of_all(self, node: Node) -> Form | None:
        """One that has just the usual samples, so that its rows are theirs."""
        same = (self._usual.count, self._usual.positions)
        return next((form for form in node.forms if (form.count, form.positions) == same), None)

    def _array(self, form: Arrays) -> str:
        data, dtype = form.data, DTYPES[form.dtype]
        part = self._decoded(form, data) if isinstance(data, Coded) else self._view(form, np.asarray(data))
        if data.dtype != dtype:
            widen = f"{self.name(widened)}({part}, " if data.dtype == BFLOAT16 else f"{part}.astype("
            part = f"{widen}{self.name(dtype)})"
        elif not isinstance(data, Coded) and form.holder != "python":
            part = f"{part}.copy()"
        if form.holder == "python":
            return f"{part}.tolist()"
        if form.holder == "tensor":
            return f"{self.name(to_tensor if dtype.names else torch.from_numpy)}({part})"
        return f"{part}[()]" if form.holder == "scalar" else part

    def _view(self, form: Arrays, data: np.ndarray) -> str:
        start, dims = self._number(form.start), list(map(self._number, form.dims))
        width = int(np.prod([dim.scale for dim in form.dims[1:]]))
        if not dims:
            return f"{self.name(data)}[{start}, ...]"
        if all(dim.column == ONE for dim in form.dims[1:]) and width and not form.start.scale % width:
            rows = data[: len(data) // width * width].reshape(-1, *(dim.scale for dim in form.dims[1:]))
            first = self._number(Ref(form.start.column, form.start.scale // width))
            return f"{self.name(rows)}[{first}:{first} + {dims[0]}]"  # a slice has the shape already
        start = self._variable(start)
        return f"{self.name(data)}[{start}:{start} + {' * '.join(dims)}].reshape({', '.join(dims)})"

    def _decoded(self, form: Arrays, data: Coded) -> str:
        dims = list(map(self._number, form.dims))
        flat = f"{self.name(data.reader())}({self._number(form.start)}, {' * '.join(dims) or 1})"
        return flat if len(dims) == 1 else f"{flat}.reshape({', '.join(dims) or ()})"

    def _number(self, ref: Ref) -> str:
        scale = int(ref.scale)
        if ref.column == ONE:
            return str(scale)
        if ref.column >= FIRST_STORED and ref.column not in self._columns:
            column = self.name(self._store.column(ref).data)  # a memoryview gives a Python int sooner than an array
            self._columns[ref.column] = self._variable(f"{column}[row]")
        value = "row" if ref.column == ROW else self._columns[ref.column]
        return value if scale == 1 else f"({value} * {scale})"

    def _variable(self, expression: str) -> str:
        return self.numbers.setdefault(expression, f"n{len(self.numbers)}")
