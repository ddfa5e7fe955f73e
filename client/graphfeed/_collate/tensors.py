"""A field's values in a batch's samples, as tensors of one dtype and rank."""

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import torch

from graphfeed_common import pyg_names
from graphfeed_common.batches.schema import Field
from graphfeed_protos.dtypes import DTYPES

from .places import MISSING, OWN_WAY, Members, Place, form_of, kind_of, overrides
from .stored import fill_value, number_in

_NUMBERS = {bool, int, float}
_SAME_FIELDS = f"Give every sample the same fields. {OWN_WAY}"


@dataclass
class Tensors:
    dtype: torch.dtype
    shapes: np.ndarray  # [samples, dimensions]
    # For each sample; an empty one may be None. Scalars are stacked already, and are the only part.
    parts: list[Any]
    is_tensor: bool = True  # and neither an array nor Python's numbers
    is_sparse: bool = False

    @property
    def ndim(self) -> int:
        return self.shapes.shape[1]

    @property
    def is_integer(self) -> bool:
        return name_of(self.dtype).startswith(("int", "uint"))


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tensors_of(place: Place, members: Members) -> Tensors | None:
    """None for values that go in a list. Where the transform has made another thing of it, the field becomes new."""
    values, stored = _with_numbers_filled_in(place, members), place.stored
    types = set(map(type, values)) - {type(MISSING)}
    first = next((at for at, value in enumerate(values) if value is not MISSING), 0)
    if stored and stored.join == "list" and not stored.sparse:
        if stored.has_given_rule or types <= {str, type(None)}:
            return None
        if form_of(place.values[first]) == form_of(members.original(stored, first)) or place.values[first] is MISSING:
            return None
        stored = place.stored = None
    if isinstance(values[first], torch.Tensor) and values[first].layout != torch.strided:
        place.stored = stored if stored and stored.sparse else None
        return _sparse(place, members)
    if stored and stored.sparse:
        stored = place.stored = None
    if stored and stored.categories is not None:
        if (codes := _codes(place, members)) is not None:
            values, types = codes, set(map(type, codes)) - {type(MISSING)}
        else:
            stored = place.stored = None

    if types == {torch.Tensor}:
        return _joinable(place, members, values, ())
    if types <= _NUMBERS and MISSING not in values and (whole := _python_tensor(values, None)) is not None:
        dtype = _dtype(place, members, [], [whole.dtype], first)
        return _checked_rank(
            place, Tensors(dtype, _no_dimensions(values), [_cast(place, members, whole, dtype)], False)
        )
    parts: list[Any] = [value if value is MISSING else _as_tensor(value, stored) for value in values]
    in_python = {at for at, value in enumerate(values) if not isinstance(value, torch.Tensor | np.ndarray | np.generic)}
    if not any(part is None for part in parts):
        ranks = {part.ndim for part in parts if part is not MISSING and part.numel()}
        if len(ranks) < 2 or stored or len(in_python) < len(parts):
            found = _joinable(place, members, parts, in_python)
            found.is_tensor = torch.Tensor in types
            return found
    elif stored and (stored.has_given_rule or any(part is not None and part is not MISSING for part in parts)):
        at = next(at for at, part in enumerate(parts) if part is None)
        problem = f"is {reprlib.repr(values[at])}, which is not a tensor or a rectangle of numbers."
        raise members.error(place, at, f"{problem} {OWN_WAY}")
    place.stored = None
    return None


def require_present(place: Place, members: Members, *, may_be_empty: bool) -> None:
    """A sample may lack a field that --fill fills, and have none of a type's rows where it lacks the whole type."""
    if (place.stored and place.stored.fill is not None) or type(MISSING) not in set(map(type, place.values)):
        return
    types = [each for each in place.lineage() if each.is_type] * may_be_empty
    for at, value in enumerate(place.values):
        if value is MISSING and not any(each.values[at] is MISSING for each in types):
            having = next((index for index, each in zip(members.indices, place.values) if each is not MISSING), None)
            raise members.error(
                place, at, f"is missing{f', but sample {having} has it' * (having is not None)}. {_SAME_FIELDS}"
            )


def _with_numbers_filled_in(place: Place, members: Members) -> list[Any]:
    """A value with dimensions is filled in later, once its shape is known."""
    stored: Field | None = place.stored
    values = place.values
    if type(MISSING) not in set(map(type, values)):
        return values
    require_present(place, members, may_be_empty=True)
    is_scalar = stored and (not stored.shape or (stored.join == "index" and any(map(_is_number, values))))
    if stored and stored.fill is not None and is_scalar and stored.join != "list":
        filling = fill_value(stored) if stored.categories is None else stored.categories[fill_value(stored)]
    elif place.key == pyg_names.NODE_COUNT and not (stored and stored.shape):
        filling = 0
    else:
        return values
    return [filling if value is MISSING else value for value in values]


def _is_number(value: Any) -> bool:
    return type(value) is int or getattr(value, "ndim", None) == 0


def _codes(place: Place, members: Members) -> list[Any] | None:
    """None if the transform has made numbers of the names."""
    names = place.stored.categories
    codes, coded = {name: code for code, name in enumerate(names)}, []
    for at, value in enumerate(_with_numbers_filled_in(place, members)):
        value = value.tolist() if isinstance(value, torch.Tensor | np.ndarray | np.generic) else value
        several = value if isinstance(value, list | tuple) else [value]
        if value is not MISSING and not all(
            isinstance(each, str if type(names[0]) is str else int | np.integer) for each in several
        ):
            return None
        if value is not MISSING and (unknown := [each for each in several if each not in codes]):
            problem = f"holds {reprlib.repr(unknown[0])}, which is none of its categories."
            raise members.error(place, at, f"{problem} Put new values in a field of another name.")
        coded.append(
            value if value is MISSING else [codes[each] for each in value] if several is value else codes[value]
        )
    return coded


def _as_tensor(value: Any, stored: Field | None) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return value.as_subclass(torch.Tensor)
    if not isinstance(value, np.ndarray | np.generic):
        return (
            _python_tensor(value, stored)
            if type(value) in _NUMBERS | {str} or kind_of(type(value)) in ("list", "tuple")
            else None
        )
    if value.dtype.kind not in "biufc" or value.dtype.name not in DTYPES:
        return None
    return torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))


def _python_tensor(value: Any, stored: Field | None) -> torch.Tensor | None:
    """Exact: bool, int64 or float64. None unless it is a rectangle of numbers."""
    if type(value) is str and not (stored and stored.has_given_dtype):
        return None
    try:
        array = np.array(value)
        if array.dtype.kind in "UO" and stored and stored.has_given_dtype:  # --dtype reads numbers in quotes
            array = np.array(value, object)
            numbers = [number_in(each) if type(each) is str else each for each in array.flat]
            array = np.array(numbers).reshape(array.shape)
    except (ValueError, OverflowError):
        return None
    if array.dtype.kind not in "biuf":
        return None
    return torch.from_numpy(array if all(array.shape[:-1]) else array.reshape((0,) * array.ndim))


def _joinable(place: Place, members: Members, parts: list[Any], in_python: Iterable[int]) -> Tensors:
    """`in_python` are the samples that held Python's numbers."""
    stored = place.stored
    if not in_python and type(MISSING) not in set(map(type, parts)):
        shapes, dtypes = [part.shape for part in parts], {part.dtype for part in parts}
        is_plain = len(dtypes) == 1 and len(set(map(len, shapes))) == 1
        if is_plain and parts[0].numel():  # nearly always
            dtype = _dtype(place, members, dtypes, [], 0)
            return _checked_rank(place, _in_dtype(place, members, parts, shapes, dtype, is_cast=dtypes != {dtype}))

    filled = [at for at, part in enumerate(parts) if part is not MISSING and part.numel()]
    present = [at for at, part in enumerate(parts) if part is not MISSING]
    if filled:
        dtypes = {parts[at].dtype for at in filled if at not in in_python}
        python = {parts[at].dtype for at in filled if at in in_python}
        dtype, ndim = _dtype(place, members, dtypes, python, filled[0]), parts[filled[0]].ndim
    elif stored and stored.shape and all(_is_as_it_was(place, members, at) for at in present[:1]):
        # An empty tensor may have been saved in any dtype and shape.
        dtype, ndim = getattr(torch, stored.dtype), len(stored.shape)
    else:
        fullest = max(present, key=lambda at: parts[at].ndim)
        dtype, ndim = torch.float32 if fullest in in_python else parts[fullest].dtype, parts[fullest].ndim
        dtype = getattr(torch, stored.dtype) if stored and stored.has_given_dtype else dtype
    for at, part in enumerate(parts):
        if (not ndim and at not in filled) or (at in filled and part.ndim != ndim):
            model = f"in sample {members.indices[filled[0]]} it has {ndim} dimensions"
            own = "is missing" if part is MISSING else f"has shape {list(part.shape)}"
            raise members.error(place, at, f"{own}, but {model}. {_SAME_FIELDS}")
    nothing = (0,) * ndim
    shapes = [part.shape if part is not MISSING and part.ndim == ndim else nothing for part in parts]
    parts = [part if part is not MISSING and part.numel() else None for part in parts]
    return _checked_rank(place, _in_dtype(place, members, parts, shapes, dtype, is_cast=True))


def _in_dtype(
    place: Place, members: Members, parts: list[Any], shapes: list[Any], dtype: torch.dtype, *, is_cast: bool
) -> Tensors:
    if is_cast:
        parts = [part if part is None else _cast(place, members, part, dtype, at) for at, part in enumerate(parts)]
    if not shapes[0]:
        return Tensors(dtype, _no_dimensions(parts), [torch.stack(parts)])
    return Tensors(dtype, np.fromiter(chain.from_iterable(shapes), np.int64).reshape(len(shapes), -1), parts)


def _no_dimensions(values: list[Any]) -> np.ndarray:
    return np.empty((len(values), 0), np.int64)


def _checked_rank(place: Place, tensors: Tensors) -> Tensors:
    """With another rank it is another field, unless the user has given it a rule. An index stays one."""
    stored = place.stored
    if stored and tensors.ndim != len(stored.shape) and stored.join != "index":
        graph = place.parent.values[0] if place.parent and place.parent.kind == "data" else None
        is_by_class = hasattr(graph, "__inc__") and overrides(type(graph), "__inc__", "__cat_dim__")
        if not stored.has_given_rule or is_by_class or stored.categories is not None:
            place.stored = None
    return tensors


def _is_as_it_was(place: Place, members: Members, at: int) -> bool:
    now, before = place.values[at], members.original(place.stored, at)
    if not isinstance(now, torch.Tensor | np.ndarray | np.generic):
        return not isinstance(before, torch.Tensor | np.ndarray | np.generic)
    same_shape = np.prod(now.shape) or getattr(before, "shape", None) == now.shape
    return bool(same_shape and type(now) is type(before) and now.dtype == before.dtype)


def _dtype(
    place: Place, members: Members, dtypes: Iterable[torch.dtype], python: Iterable[torch.dtype], example: int
) -> torch.dtype:
    """From those of the tensors, and of Python's numbers. The stored one holds where the transform has not chosen."""
    stored = place.stored
    own = _promoted(dtypes or [torch.float32 if each.is_floating_point else each for each in python])
    usual = getattr(torch, stored.dtype) if stored else own
    if stored and (stored.has_given_dtype or stored.categories is not None):
        return usual
    if own == usual or not _is_as_it_was(place, members, example):
        return own
    return usual if not dtypes and usual.is_floating_point else _promoted([own, usual])


def _promoted(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    """As `torch.cat` would, which knows only some of the unsigned types."""
    names = set(map(name_of, dtypes))
    if len(names) > 1 and all("int" in name for name in names):
        return getattr(torch, np.result_type(*names).name)
    return reduce(torch.promote_types, [getattr(torch, name) for name in names])


def _cast(
    place: Place, members: Members, part: torch.Tensor, dtype: torch.dtype, at: int | None = None
) -> torch.Tensor:
    """Without `at`, the part has one number for each sample."""
    if part.dtype == dtype:
        return part
    if (part.dtype, dtype) == (torch.float64, torch.float16):  # torch would round twice
        return torch.from_numpy(part.numpy().astype(np.float16))
    cast = part.to(dtype)
    if not (dtype.is_floating_point or dtype.is_complex):
        exact = part.double() if part.is_floating_point() else part
        if (wrong := np.flatnonzero(cast.numpy() != exact.numpy())).size:
            problem = (
                f"holds {part.flatten()[wrong[0]].item()!r}, which does not fit the field's dtype, {name_of(dtype)}."
            )
            raise members.error(place, wrong[0] if at is None else at, f"{problem} Put it in a field of another name.")
    return cast


def _sparse(place: Place, members: Members) -> Tensors:
    def kind(value: Any) -> Any:
        return isinstance(value, torch.Tensor) and (value.layout, value.dtype, value.ndim)

    parts = place.values
    if odd := [at for at, part in enumerate(parts) if kind(part) != kind(parts[0]) or not kind(part)]:
        raise members.error(place, odd[0], f"is not the kind of sparse tensor that other samples have. {_SAME_FIELDS}")
    return Tensors(parts[0].dtype, np.array([part.shape for part in parts]), parts, is_sparse=True)
