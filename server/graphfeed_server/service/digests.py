"""Hashes of the arrays in a source's contents. Pickled handles hold what comes of them, so they must never change."""

import io
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

from graphfeed_common.narrow import Coded, Flat, array_behind, widened
from graphfeed_common.store import Arrays
from graphfeed_protos.dtypes import DTYPES

from ..native import address_of
from ..progress import Progress
from ..store.mapped_files import file_of
from ..store.narrowing import blocks_of, decimals_of

_FLOAT32 = DTYPES["float32"]


class Digests:
    """Hashes each array once, however many sources and datasets have it."""

    def __init__(self, progress: Progress) -> None:
        self.lock = threading.Lock()
        self._progress = progress
        self._known: dict[Any, tuple[int, Flat]] = {}  # holding each array, so that no other gets its address

    def of(self, data: Flat, dtype: np.dtype | None = None) -> int:
        """As if it were an array of `dtype`."""
        array, dtype = array_behind(data), data.dtype if dtype is None else dtype
        key = (address_of(array), array.dtype, array.shape, dtype, getattr(data, "skip", 0), data.size)
        if key not in self._known:
            if isinstance(data, np.ndarray) and data.dtype == dtype:
                self._known[key] = self.of_passing(data), data
            else:
                blocks = (widened(block, dtype) for _, block in blocks_of(data, self._progress))
                self._known[key] = _hash(_header(dtype, (len(data),)), blocks), data
        return self._known[key][0]

    def of_passing(self, array: np.ndarray) -> int:
        """That of its file in a pack, so that a mapped one need not be read again."""
        header = _header(array.dtype, array.shape)
        if (file := file_of(array)) and file.size == len(header) + array.nbytes:
            return int(file.watched.checksum, 16)
        return _hash(header, (block for _, block in blocks_of(np.asarray(array).reshape(-1), self._progress)))

    def of_values(self, form: Arrays) -> tuple[int, int]:
        """However they rest. It comes with the `decimals` that go with it."""
        data, dtype, decimals = form.data, DTYPES[form.dtype], form.decimals
        values = data.values if isinstance(data, Coded) else data
        if dtype.kind in "iu":  # unsigned and narrowest, if none is negative
            if isinstance(data, Coded) or not len(data):
                narrow = np.min_scalar_type(values.max(initial=0)) if values.min(initial=0) >= 0 else dtype
            else:
                narrow = data.dtype if data.dtype.kind == "u" else dtype
            dtype = narrow if narrow.itemsize < dtype.itemsize else dtype
        elif form.holder == "python" and dtype.kind == "f":  # float32, if the numbers can be had back from that
            fits = decimals or self._are_float32(values) or (decimals := decimals_of(values, self._progress))
            dtype = _FLOAT32 if fits else dtype
        return self.of(data, dtype), decimals

    def _are_float32(self, values: np.ndarray) -> bool:
        if values.itemsize <= 2 or values.dtype == _FLOAT32:
            return True
        wide = (block.astype(np.float64) for _, block in blocks_of(values, self._progress))
        with np.errstate(all="ignore"):
            return all(each.astype(_FLOAT32).astype(np.float64).tobytes() == each.tobytes() for each in wide)


def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    facts = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, facts)
    return header.getvalue()


def _hash(header: bytes, blocks: Iterable[np.ndarray]) -> int:
    digest = xxhash.xxh3_128(header)
    for block in blocks:
        digest.update(block.view(np.uint8).data)
    return digest.intdigest()
