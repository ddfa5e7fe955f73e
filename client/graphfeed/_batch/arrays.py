"""A batch's arrays as tensors, each with a storage object of its own."""

import weakref
from collections.abc import Sequence

import numpy as np
import torch

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPES, carrier
from graphfeed_protos.errors import GraphFeedError
from graphfeed_protos.methods import LAYOUT_ARRAYS

from .._transport.base import Parts


class Arrays:
    def __init__(self, arrays: Sequence[pb.Array]) -> None:
        self.on_host = [array.host for array in arrays]
        self._places: list[tuple[slice, np.dtype, int]] = []
        self._recast: list[tuple[int, torch.dtype]] = []
        at = LAYOUT_ARRAYS
        for number, array in enumerate(arrays):
            if not hasattr(torch, array.dtype):
                raise GraphFeedError(
                    f"This torch has no {array.dtype}. Upgrade it, or leave that field out with fields=."
                )
            self._places.append((slice(at + 1, at + 1 + array.ndim), carrier(array.dtype), at))
            if DTYPES[array.dtype].names:
                self._recast.append((number, getattr(torch, array.dtype)))
            at += 1 + array.ndim

    def views(self, buffer: np.ndarray, layout: list[int], parts: Parts | None = None) -> list[torch.Tensor]:
        # Not views of one tensor, which would share a version counter and be saved whole.
        ndarray = np.ndarray
        arrays = [ndarray(layout[shape], dtype, buffer, layout[at]) for shape, dtype, at in self._places]
        if parts is not None:
            parts += [*map(weakref.ref, arrays)]
        tensors = [*map(torch.from_numpy, arrays)]
        for number, dtype in self._recast:
            tensors[number] = tensors[number].view(dtype)
        return tensors

    def copies(self, buffer: np.ndarray, layout: list[int]) -> list[torch.Tensor]:
        """Apart, so that keeping a batch's labels does not keep its features."""
        return [tensor.clone() for tensor in self.views(buffer, layout)]
