"""What a pickle gets when it asks for a global: never the real thing, always an inert stand-in.

A pickle can set attributes on whatever it is given. So each stand-in is immutable, or a class whose
`__setstate__` takes that attempt, or a function made for this one pickle.
"""

import math
import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from graphfeed_common.pyg_names import BATCH_NOTES, NODE_COUNTS, beside_internals
from graphfeed_common.sample_types import OWN_ATTRIBUTES, standing_for_defaultdict
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..layouts.pyg_joined import SavedBatch
from ..samples import Graph, HeteroGraph, LateTensor, OrderedFields, SparseTensor, as_array, keeps_as_saved
from .storages import Storages
from .views import require_room_for, view_of

LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
# Set where a user's function, which may call the methods of a Batch, can be given a real one.
NEEDS_REAL_BATCHES = ContextVar("NEEDS_REAL_BATCHES", default=False)

_SHARED_SHAPES = 1 << 14
_STORAGE_DTYPES = {
    **{"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Bool": "bool"},
    **{"ComplexFloat": "complex64", "ComplexDouble": "complex128", "Untyped": "uint8"},
}
_STORAGE_CLASS = re.compile(r"torch(?:\.cuda|\.storage)?\.(\w+)Storage")
# The persistent id in a lone storage's old-format file, up to its element count; then the list of its key.
_INLINE_STORAGE = re.compile(
    rb"storageq.ctorch(?:\.storage)?\n(\w+)Storage\n.{0,80}?Ntq.Q\.\x80\x02\]q.X....\d+q.a\.", re.DOTALL
)


class NeedsTrustError(LoadError):
    """Only running the file's code could read it."""


class _PickledArray(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, data = state[-4:]
        if self.size or len(data) != math.prod(shape) * (1 if dtype.real.hasobject else dtype.real.itemsize):
            raise ValueError("an array's shape does not match its data")
        if dtype.real.shape or (not dtype.real.itemsize and math.prod(shape)):
            raise ValueError("an array's items have a shape, or no size")
        super().__setstate__((1, shape, dtype.real, fortran, data))


class _NumpyDtype:
    """numpy's own `__setstate__` would believe any sizes and flags, so only its constructor is used."""

    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufcmMOSUV]\d{1,9}", code):
            raise ValueError("an array has no known dtype")
        self.real = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: Any) -> None:
        byte_order, subarray, names, fields = state[1:5]
        if self.real.kind in "mM":
            unit, count = state[8][1][:2]
            self.real = np.dtype(f"{self.real.kind}8[{count:d}{_as_bytes(unit).decode()}]")
        elif subarray:
            self.real = np.dtype((subarray[0].real, subarray[1]))
        elif names:
            formats, offsets = zip(*((fields[name][0].real, fields[name][1]) for name in names))
            self.real = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": state[5]})
        if self.real.kind == "V" and self.real.hasobject:  # the size of its data would not bound that of the array
            raise _needs_trust("a numpy record with Python objects")
        self.real = self.real.newbyteorder(byte_order)


class _OrderedDict(OrderedFields):
    __slots__ = ()

    def __setstate__(self, state: Any) -> None:
        """A model's state_dict has attributes, and is to be refused as a checkpoint, not as damaged."""


class _Unused:
    """A device, or what PyG caches beside a graph's attributes."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _PygStorage(Graph):
    notes: tuple[Any, ...] = (None,) * len(BATCH_NOTES)

    def __setstate__(self, state: Any) -> None:
        if "_slice_dict" in state:
            self.notes = tuple(map(state.get, BATCH_NOTES))
        self.update(_present(state["_mapping"]))
        if NODE_COUNTS in state:
            self[NODE_COUNTS] = state[NODE_COUNTS]
        if (own := beside_internals(state)) and keeps_as_saved():
            self[OWN_ATTRIBUTES] = own


class _PygData(Graph):
    def __setstate__(self, state: Any) -> None:
        if "_store" in state:
            self.update(state["_store"])
            _take_own_attributes(self, state)
            return
        count = state.get("__num_nodes__")  # PyG 1 kept the attributes on the object itself
        self.update(_present({key: value for key, value in state.items() if not key.startswith("__")}))
        rows = getattr(self.get("x"), "shape", ())[:1]
        # PyG 1 never showed the count as an attribute, so it becomes a field only where x does not say the same.
        if count is not None and rows != (sum(count) if isinstance(count, list) else count,):
            self[NODE_COUNTS if isinstance(count, list) else "num_nodes"] = count


class _PygHeteroData(HeteroGraph):
    def __setstate__(self, state: Any) -> None:
        self.update(state["_global_store"])
        for stores in (state["_node_store_dict"], state["_edge_store_dict"]):
            self.update({key: store for key, store in stores.items() if store or keeps_as_saved()})
        _take_own_attributes(self, state)


class _PygBatch(_PygData, SavedBatch):
    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        _take_notes(self, state["_store"].notes)


class _PygHeteroBatch(_PygHeteroData, SavedBatch):
    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        _take_notes(self, state["_global_store"].notes)


def _take_own_attributes(graph: Graph, state: Any) -> None:
    if (own := beside_internals(state)) and keeps_as_saved():
        graph[OWN_ATTRIBUTES] = {**graph.get(OWN_ATTRIBUTES, {}), OWN_ATTRIBUTES: own}


def _take_notes(batch: SavedBatch, notes: tuple[Any, ...]) -> None:
    if keeps_as_saved():
        batch.update(zip(BATCH_NOTES, notes))
    else:
        batch.slices, batch.increments, _ = notes


def _from_type(rebuild: Any, _kind: Any, args: Any, attributes: Any) -> Any:
    """An `EdgeIndex` or `Index` only wraps the tensor that has its values."""
    return attributes["_data"] if rebuild == "_rebuild_wrapper_subclass" else rebuild(*args)


class _BatchMaker(_Unused):
    def __call__(self, _batch: Any, base: Any) -> SavedBatch:
        return {_PygData: _PygBatch, _PygHeteroData: _PygHeteroBatch}[base]()


def _as_bytes(data: Any = b"", _encoding: Any = None) -> bytes:
    return data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))  # Python 2 wrote a str


def _present(attributes: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in attributes.items() if value is not None}


def _inline_storage(blob: bytes) -> np.ndarray:
    """torch would hand these bytes to an unrestricted torch.load."""
    match = _INLINE_STORAGE.search(blob, 0, 512) if blob.startswith(LEGACY_MAGIC, 2) else None
    if not match:
        raise ValueError("a tensor's bytes are not a storage")
    dtype = DTYPES[_STORAGE_DTYPES[match[1].decode()]]
    count = int.from_bytes(blob[match.end() : match.end() + 8], "little")
    if len(blob) != match.end() + 8 + count * dtype.itemsize:
        raise ValueError("a tensor's bytes have the wrong length")
    return np.frombuffer(blob, dtype, count, match.end() + 8)


def _with_lazy_signs(tensor: Any, flags: Any) -> Any:
    if flags and flags.get("conj"):
        tensor = np.conj(as_array(tensor))
    if flags and flags.get("neg"):
        tensor = as_array(tensor)
        if tensor.dtype == DTYPES["bfloat16"]:
            return (tensor.view("<u2") ^ np.uint16(0x8000)).view(tensor.dtype)
        return np.negative(tensor)
    return tensor


def _sparse(layout: str, parts: tuple[Any, ...]) -> SparseTensor:
    if layout == "torch.sparse_coo":
        return SparseTensor("coo", parts[0], parts[1], tuple(parts[2]))
    if layout not in ("torch.sparse_csr", "torch.sparse_csc"):
        raise LoadError(f"it holds a tensor of layout {printable(layout)}.\nSave it as COO, CSR, CSC or dense.")
    pointers, plain, values = map(as_array, parts[:3])
    return SparseTensor.from_compressed(layout[-3:], pointers, plain, values, tuple(parts[3]))


def _tensor_builder(storages: Storages | None, *, are_kept: bool) -> Callable[..., Any]:
    """Tensors that `are_kept` until the whole pickle is read share their equal parts, which halves their memory."""
    new, shared = tuple.__new__, lru_cache(_SHARED_SHAPES)(lambda numbers: numbers)

    def build(
        storage: Any,
        offset: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        _requires_grad: Any = None,
        _hooks: Any = None,
        flags: Any = None,
        dtype: str | None = None,
    ) -> Any:
        # The sum is a quick test that all are integers.
        if type(shape) is not tuple or type(strides) is not tuple or type(sum(shape + strides, offset)) is not int:
            raise ValueError("a tensor has a broken description")
        if type(storage) is tuple and storages:
            if (dtype := dtype or storage[1]) not in DTYPES:
                raise ValueError("a tensor has no known dtype")
            key = storage[2]
            if are_kept:
                shape, key, strides = shared(shape), int(key), shared(strides)
            tensor: Any = new(LateTensor, (storages, dtype, shape, key, offset, strides))
        else:
            tensor = view_of(storage.view(np.uint8), DTYPES[dtype] if dtype else storage.dtype, offset, shape, strides)
            require_room_for(tensor, storage)
        return _with_lazy_signs(tensor, flags) if flags else tensor

    return build


def _scalar(dtype: _NumpyDtype, data: Any) -> Any:
    return np.frombuffer(_as_bytes(data), dtype.real, 1)[0] if dtype.real.itemsize else dtype.real.type()


def _from_buffer(data: Any, dtype: _NumpyDtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    flat = np.frombuffer(data, dtype.real).view(_PickledArray)
    return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _encoding: text.encode("latin1"),
    "builtins.bytearray": _as_bytes,
    "builtins.bytes": _as_bytes,
    "collections.defaultdict": lambda factory=None: standing_for_defaultdict(
        int if factory in ("int", "long") else factory
    )(),
    "copyreg._reconstructor": lambda kind, *_: kind(),
    "numpy.core.multiarray._reconstruct": lambda *_: _PickledArray((0,), np.uint8),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "torch._tensor._rebuild_from_type_v2": _from_type,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch.serialization._get_layout": lambda layout: layout,
    "torch.storage._load_from_bytes": _inline_storage,
}
_CLASSES = {
    **{f"builtins.{kind.__name__}": kind for kind in (complex, dict, frozenset, list, set)},
    "collections.OrderedDict": _OrderedDict,
    "numpy.dtype": _NumpyDtype,
    "torch.Size": tuple,
    "torch.device": _Unused,
    "torch_geometric.data.data.Data": _PygData,
    "torch_geometric.data.data.DataEdgeAttr": _Unused,
    "torch_geometric.data.data.DataTensorAttr": _Unused,
    "torch_geometric.data.feature_store.TensorAttr": _Unused,
    "torch_geometric.data.graph_store.EdgeAttr": _Unused,
    "torch_geometric.data.graph_store.EdgeLayout": _Unused,
    "torch_geometric.data.hetero_data.HeteroData": _PygHeteroData,
    "torch_geometric.data.storage.AttrType": _Unused,
    "torch_geometric.edge_index.CatMetadata": _Unused,
    "torch_geometric.edge_index.SortOrder": _Unused,
    "torch_geometric.index.CatMetadata": _Unused,
}
# These are only ever passed along, so their names stand in for them.
_NAMES = {
    *("builtins.int", "builtins.long"),  # the second is the first, as torch.save's protocol spells it
    *("builtins.object", "numpy.ndarray", "torch.Tensor", "torch._utils._rebuild_wrapper_subclass"),
    *("torch_geometric.data.batch.Batch", "torch_geometric.edge_index.EdgeIndex", "torch_geometric.index.Index"),
}


def stand_in(module: str, name: str, storages: Storages | None, *, are_kept: bool) -> Any:
    current = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
    path = f"{current.replace('copy_reg', 'copyreg')}.{name}"
    if function := _FUNCTIONS.get(path):
        return lambda *args: function(*args)
    if path in _CLASSES:
        return _CLASSES[path]
    if path in _NAMES or (module == "torch" and name in DTYPES):
        return name
    if path in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
        return _tensor_builder(storages, are_kept=are_kept)
    if path == "torch._utils._rebuild_tensor_v3":
        build = _tensor_builder(storages, are_kept=are_kept)
        return lambda *args: build(*args[:6], args[7] if len(args) > 7 else None, args[6])
    if (storage := _STORAGE_CLASS.fullmatch(path)) and storage[1] in _STORAGE_DTYPES:
        return _STORAGE_DTYPES[storage[1]]
    if module == "torch_geometric.data.storage" and name.endswith("Storage"):
        return _PygStorage
    if path == "torch_geometric.data.batch.DynamicInheritanceGetter" and not NEEDS_REAL_BATCHES.get():
        return _BatchMaker
    raise _needs_trust(f"{module[:100]}.{name[:100]}")


def _needs_trust(needed: str) -> NeedsTrustError:
    return NeedsTrustError(
        f"reading it would run code: it needs {printable(needed)}.\n"
        "If you trust the file, pass --trust (to graphfeed.load, weights_only=False). "
        "Otherwise save it as plain dicts of tensors."
    )
