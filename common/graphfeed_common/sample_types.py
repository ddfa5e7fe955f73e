"""Stand-ins for torch's and PyG's types, so that samples can be read, stored and read back without either."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .caching import cache

# Under this key, the Graph of a PyG subclass says how that class batches each attribute: an array that holds 0 for
# stacking or else 1 plus the dimension, and then what each row is offset by. It is empty for anything stranger.
SUBCLASS_ANSWERS = "__pyg__"
# Under this key, a container for graphfeed.load has the attributes that are not its items, such as `data._weight`.
# A graph's are those of its store, and under this key again, those of the object itself.
OWN_ATTRIBUTES = "__attributes__"
# The saved class of a defaultdict, for each factory that is kept.
DEFAULTDICTS = {f"collections:defaultdict({kind.__name__})": kind for kind in (dict, list, set, int, float, str)}


class OrderedFields(dict[Any, Any]):
    """An `OrderedDict`, which is slower to make."""

    __slots__ = ()


class Graph(dict[Any, Any]):
    """The attributes of a PyG `Data`, or of one node or edge type of a `HeteroData`."""

    original: Any = None  # a subclass's object, which --preprocess must get in place of a plain Data


class HeteroGraph(Graph):
    """A `HeteroData`: its own attributes, and a `Graph` under each node type (str) and edge type (tuple)."""


@cache
def standing_for(base: type, saved_class: str) -> Any:
    """A container type that remembers the user's own class, as "module:qualified name"."""
    return type(base.__name__, (base,), {"saved_class": saved_class}) if saved_class else base


def standing_for_defaultdict(factory: Any) -> Any:
    """Code that reads one may rely on its default. With any other factory, it stands as a plain dict."""
    return standing_for(dict, next((name for name, each in DEFAULTDICTS.items() if each is factory), ""))


def saved_class_of(value_type: type) -> str:
    """Empty for Python's and PyG's own containers."""
    found = getattr(value_type, "saved_class", None)
    if isinstance(found, str) or not hasattr(value_type, "_fields"):
        return found if isinstance(found, str) else ""
    return f"{value_type.__module__}:{value_type.__qualname__}"


class TensorArray(np.ndarray):
    """An array that was a torch tensor. Any other array was saved by numpy."""


@dataclass(frozen=True)
class SparseTensor:
    """Any sparse layout, held as coordinates."""

    layout: str  # "coo", "csr" or "csc"
    indices: np.ndarray  # int64 [sparse dimensions, entries]
    values: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def from_compressed(
        cls, layout: str, pointers: np.ndarray, plain: np.ndarray, values: np.ndarray, shape: tuple[int, ...]
    ) -> "SparseTensor":
        """Raises ValueError if the parts do not fit together."""
        counts = np.diff(pointers)
        if pointers.ndim != 1 or (counts < 0).any() or counts.sum() != len(plain):
            raise ValueError("a compressed sparse tensor is batched, or its pointers do not match its entries")
        compressed = np.repeat(np.arange(len(counts)), counts)
        indices = np.stack([compressed, plain] if layout == "csr" else [plain, compressed])
        return cls(layout, indices.astype(np.int64), values, shape)
