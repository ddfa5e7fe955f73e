"""A field's numbers in the dtype that batches have. Nearly always the store's array can serve as it is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from graphfeed_common.narrow import BFLOAT16, Coded, Flat, narrower_types, widened
from graphfeed_protos.dtypes import DTYPES

from ..store.buffer import BYTE
from ..store.context import Context
from ..store.narrowing import NarrowBuffer, blocks_of, narrowed

LARGEST_SILENT_CHANGE = 0.001


@dataclass
class Piece:
    """Some samples' arrays, of one dtype and rank."""

    dtype: str
    data: Flat
    positions: np.ndarray
    starts: np.ndarray
    shapes: np.ndarray
    holder: str
    decimals: int = 0  # see `Arrays`
    is_stored: bool = True  # the store keeps this data in any case


def cast(piece: Piece, dtype: str, name: str, context: Context, *, is_wanted: bool) -> Piece:
    """Blames the samples that do not fit. Unless the user wants this dtype, it warns where rounding moves a value."""
    target, source, data = DTYPES[dtype], DTYPES[piece.dtype], piece.data
    if not data.size:
        return replace(piece, dtype=dtype, data=np.empty(0, target))
    if piece.dtype == dtype and not piece.decimals:
        return piece
    is_opaque = any(each.names and each != BFLOAT16 for each in (source, target))
    if is_opaque or (source.kind == "c" and target.kind != "c"):
        raise context.faults.stop(name, f"is {piece.dtype}, which cannot be cast to {dtype}.", "Use --preprocess.")
    served = _serving(piece, target)
    if served is not None and not piece.decimals and _is_exact(data, served, target):
        return replace(piece, dtype=dtype, data=served)

    buffer, owners = NarrowBuffer(target, context.allocator, context.progress), _Owners(piece, context)
    is_float, watches = target.kind not in "biu", not is_wanted
    with np.errstate(all="ignore"):
        for start, block in blocks_of(data, context.progress):
            saved = _comparable(widened(block, source))
            saved = saved.round(piece.decimals) if piece.decimals else saved
            converted = convert(saved, target)
            if served is None:
                buffer.write(converted.view(BYTE).data)
            back = _comparable(converted)
            owners.blame(start, np.isfinite(back) != np.isfinite(saved) if is_float else back != saved, saved)
            if is_float and watches and (found := owners.first(start, _moves(saved, back))):
                watches, (position, at) = False, found
                context.warn(
                    f"{name} is {dtype} in a batch, so the {saved[at].item()!r} of sample {position} becomes "
                    f"{back[at].item()!r}. Pass --dtype {name}=float64 to keep it, "
                    f"or --dtype {name}={dtype} to accept that."
                )
    wider = piece.dtype if source.kind == "c" or (source.kind in "iu" and not is_float) else "float64"
    owners.report(name, dtype, f"Or pass --dtype {name}={wider}.")
    return replace(piece, dtype=dtype, data=buffer.finish() if served is None else served, decimals=0)


def _serving(piece: Piece, target: np.dtype) -> Flat | None:
    """The piece's own data, if the kernel can make `target` of it."""
    data = piece.data
    if piece.decimals and target != np.float32:
        return None
    if isinstance(data, Coded):
        with np.errstate(all="ignore"):
            return replace(data, values=convert(_comparable(data.values), target)) if target.itemsize <= 8 else None
    is_rounded_later = (data.dtype, target) == (np.float64, np.float32) and piece.is_stored
    return data if is_rounded_later or data.dtype in (target, *narrower_types(target)) else None


def _is_exact(data: Flat, served: Flat, target: np.dtype) -> bool:
    """Whether that shows without a look at every element."""
    if isinstance(data, Coded) and isinstance(served, Coded):
        return _comparable(data.values).tolist() == _comparable(served.values).tolist()
    return served.dtype.itemsize <= target.itemsize


def convert(values: np.ndarray, target: np.dtype) -> np.ndarray:
    if target != BFLOAT16:
        return values.astype(target)
    bits = values.astype(np.float32).view(np.uint32)  # its upper half, rounded to even
    rounded = np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return rounded.astype("<u2").view(target)


def joined(pieces: list[Piece], context: Context) -> Flat:
    """The data of pieces that were cast to one dtype. Their starts are moved to match."""
    filled = [piece for piece in pieces if piece.data.size] or pieces[:1]
    if len(filled) == 1:
        return filled[0].data
    total = 0
    for piece in filled:
        piece.starts, total = piece.starts + total, total + len(piece.data)
    return narrowed([piece.data for piece in filled], DTYPES[filled[0].dtype], context.allocator, context.progress)


def promoted(dtypes: Iterable[str], *, as_torch: bool) -> str | None:
    """One dtype for them all. Integers lose nothing by that; `torch.cat` goes further, and lets any float win."""
    found = [DTYPES[name] for name in dtypes]
    if any(each.kind not in ("biuf" if as_torch else "iu") for each in found):
        return None
    floats = [each for each in found if each.kind == "f"]
    result = np.result_type(*floats or found)
    return result.name if floats or result.kind != "f" else None


def _comparable(values: np.ndarray) -> np.ndarray:
    return widened(values, DTYPES["float32"]) if values.dtype == BFLOAT16 else values


def _moves(saved: np.ndarray, back: np.ndarray) -> np.ndarray:
    return np.isfinite(back) & (np.abs(back.astype(np.result_type(back, np.float64)) - saved) > LARGEST_SILENT_CHANGE)


class _Owners:
    """Finds the samples to which elements of a piece belong."""

    def __init__(self, piece: Piece, context: Context) -> None:
        self._faults = context.faults
        sizes = piece.shapes.prod(1)
        chosen = np.flatnonzero((sizes > 0) & context.faults.kept()[piece.positions])
        chosen = chosen[np.argsort(piece.starts[chosen], kind="stable")]
        self._positions, self._starts = piece.positions[chosen], piece.starts[chosen]
        self._ends = self._starts + sizes[chosen]
        self._misfits: dict[int, object] = {}  # by the start of their samples

    def first(self, start: int, mask: np.ndarray) -> tuple[int, int] | None:
        """A position, and the element within the block."""
        rows, elements = self._find(start, mask)
        return (int(self._positions[rows[0]]), int(elements[0])) if len(rows) else None

    def blame(self, start: int, mask: np.ndarray, values: np.ndarray) -> None:
        rows, elements = self._find(start, mask)
        self._misfits.update(zip(self._starts[rows].tolist(), values[elements].tolist()))

    def report(self, name: str, dtype: str, remedy: str) -> None:
        if self._misfits:
            is_bad = np.isin(self._starts, list(self._misfits))
            start_of = dict(zip(self._positions[is_bad].tolist(), self._starts[is_bad].tolist()))
            problem = "holds {!r}, which does not fit the field's dtype, " + f"{dtype}."
            self._faults.samples(sorted(start_of), name, lambda at: problem.format(self._misfits[start_of[at]]), remedy)

    def _find(self, start: int, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        elements = np.flatnonzero(mask) if len(self._starts) else np.empty(0, np.int64)
        rows = self._starts.searchsorted(start + elements, "right") - 1
        inside = (rows >= 0) & (start + elements < self._ends[rows])
        rows, first = np.unique(rows[inside], return_index=True)
        return rows, elements[inside][first]
