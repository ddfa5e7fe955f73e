"""What a pickle gets when it asks for a global: never the real thing, always an inert stand-in.

A pickle can set attributes on whatever it is given. So each stand-in is immutable, or a class whose
`__setstate__` takes that attempt, or a function made for this one pickle.
"""

import math
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError

from ..pyg_collated import SavedBatch
from ..samples import Graph, HeteroGraph, LateTensor, OrderedFields, SparseTensor, as_array
from .storages import Storages, view_of

LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
# Set where a user's function, which may call the methods of a Batch, can be given a real one.
NEEDS_REAL_BATCHES = ContextVar("NEEDS_REAL_BATCHES", default=False)

_STORAGE_DTYPES = {
    **{"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Bool": "bool"},
    **{"ComplexFloat": "complex64", "ComplexDouble": "complex128", "Untyped": "uint8"},
}
# The persistent id in a lone storage's old-format file, up to its element count; then the list of its key.
_INLINE_STORAGE = re.compile(
    rb"storageq.ctorch(?:\.storage)?\n(\w+)Storage\n.{0,80}?Ntq.Q\.\x80\x02\]q.X....\d+q.a\.", re.DOTALL
)


class _PickledArray(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, data = state[-4:]
        if self.size or len(data) != math.prod(shape) * (1 if dtype.real.hasobject else dtype.real.itemsize):
            raise ValueError("an array's shape does not match its data")
        if not dtype.real.itemsize and math.prod(shape):
            raise ValueError("an array's items have no size")
        super().__setstate__((1, shape, dtype.real, fortran, data))


class _NumpyDtype:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufcOSU]\d{1,9}", code):
            raise LoadError(
                f"it holds a numpy array of dtype {code[:20]}, which is not numbers or strings.\n"
                "Convert that array, and save the file again."
            )
        self.real = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: Any) -> None:
        self.real = self.real.newbyteorder(state[1])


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
    joining: tuple[Any, Any] = (None, None)

    def __setstate__(self, state: Any) -> None:
        if "_slice_dict" in state:
            self.joining = state["_slice_dict"], state.get("_inc_dict")
        self.update(_present(state["_mapping"]))
        if "_num_nodes" in state:
            self["_num_nodes"] = state["_num_nodes"]


class _PygData(Graph):
    def __setstate__(self, state: Any) -> None:
        if "_store" in state:
            self.update(state["_store"])
            return
        count = state.get("__num_nodes__")  # PyG 1 kept the attributes on the object itself
        self.update(_present({key: value for key, value in state.items() if not key.startswith("__")}))
        rows = getattr(self.get("x"), "shape", ())[:1]
        # PyG 1 never showed the count as an attribute, so it becomes a field only where x does not say the same.
        if count is not None and rows != (sum(count) if isinstance(count, list) else count,):
            self["_num_nodes" if isinstance(count, list) else "num_nodes"] = count


class _PygHeteroData(HeteroGraph):
    def __setstate__(self, state: Any) -> None:
        self.update(state["_global_store"])
        for stores in (state["_node_store_dict"], state["_edge_store_dict"]):
            self.update({key: store for key, store in stores.items() if store})


class _PygBatch(_PygData, SavedBatch):
    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self.slices, self.increments = state["_store"].joining


class _PygHeteroBatch(_PygHeteroData, SavedBatch):
    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self.slices, self.increments = state["_global_store"].joining


def _from_type(rebuild: Any, _kind: Any, args: Any, attributes: Any) -> Any:
    """An `EdgeIndex` or `Index` only wraps the tensor that has its values."""
    return attributes["_data"] if rebuild == "_rebuild_wrapper_subclass" else rebuild(*args)


class _BatchMaker(_Unused):
    def __call__(self, _batch: Any, base: Any) -> SavedBatch:
        return {_PygData: _PygBatch, _PygHeteroData: _PygHeteroBatch}[base]()


def _as_bytes(data: Any) -> bytes:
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
        raise LoadError(f"it holds a tensor of layout {layout}.\nSave it as COO, CSR, CSC or dense.")
    pointers, plain, values = map(as_array, parts[:3])
    return SparseTensor.from_compressed(layout[-3:], pointers, plain, values, tuple(parts[3]))


def _tensor_builder(storages: Storages | None) -> Callable[..., Any]:
    new = tuple.__new__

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
            tensor: Any = new(LateTensor, (storages, dtype, shape, (storage[2], offset, strides)))
        else:
            tensor = view_of(storage.view(np.uint8), DTYPES[dtype] if dtype else storage.dtype, offset, shape, strides)
        return _with_lazy_signs(tensor, flags) if flags else tensor

    return build


def stand_in(module: str, name: str, storages: Storages | None) -> Any:
    """None, for a global that is not allowed."""
    if module in ("torch", "torch.cuda", "torch.storage") and name.endswith("Storage"):
        return _STORAGE_DTYPES.get(name.removesuffix("Storage"))
    if module == "torch" and name in DTYPES:
        return name
    module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
    build_tensor = _tensor_builder(storages)
    match f"{module.replace('copy_reg', 'copyreg')}.{name}":
        case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
            return build_tensor
        case "torch._utils._rebuild_tensor_v3":
            return lambda *args: build_tensor(*args[:6], args[7] if len(args) > 7 else None, args[6])
        case "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state":
            return lambda tensor, *_: tensor
        case "torch._tensor._rebuild_from_type_v2":
            return lambda *args: _from_type(*args)
        case "torch._utils._rebuild_sparse_tensor":
            return lambda layout, parts: _sparse(layout, parts)
        case "torch.storage._load_from_bytes":
            return lambda blob: _inline_storage(blob)
        case "torch.serialization._get_layout":
            return lambda layout: layout
        case "torch.Size":
            return tuple
        case "collections.OrderedDict":
            return _OrderedDict
        case "builtins.dict":
            return dict
        case "collections.defaultdict":
            return lambda *_: {}
        case "builtins.set" | "builtins.frozenset" | "builtins.list" | "builtins.complex":
            return {"set": set, "frozenset": frozenset, "list": list, "complex": complex}[name]
        case "builtins.bytes" | "builtins.bytearray":
            return lambda data=b"", _encoding=None: _as_bytes(data)
        case "_codecs.encode":
            return lambda text, _encoding: text.encode("latin1")
        case "copyreg._reconstructor":
            return lambda kind, *_: kind()
        case "numpy.core.multiarray._reconstruct":
            return lambda *_: _PickledArray((0,), np.uint8)
        case "numpy.core.multiarray.scalar":
            return lambda dtype, data: np.frombuffer(_as_bytes(data), dtype.real, 1)[0] if data else ""
        case "numpy.core.numeric._frombuffer":
            return lambda data, dtype, shape, order, axes=None: _from_buffer(data, dtype, shape, order, axes)
        case "numpy.dtype":
            return _NumpyDtype
        case "torch_geometric.data.data.Data":
            return _PygData
        case "torch_geometric.data.hetero_data.HeteroData":
            return _PygHeteroData
        case _ if module == "torch_geometric.data.storage" and name.endswith("Storage"):
            return _PygStorage
        case "builtins.int" | "builtins.object" | "numpy.ndarray" | "torch.Tensor":
            return name  # only ever passed along
        case (
            "torch_geometric.data.data.DataEdgeAttr"
            | "torch_geometric.data.data.DataTensorAttr"
            | "torch_geometric.data.feature_store.TensorAttr"
            | "torch_geometric.data.graph_store.EdgeAttr"
        ):
            return _Unused
    return _simplified(module, name)


def _simplified(module: str, name: str) -> Any:
    """Stand-ins that keep a graph's values, and lose its class or its caches."""
    match module.removeprefix("torch_geometric."), name:
        case "data.batch", "DynamicInheritanceGetter":
            return None if NEEDS_REAL_BATCHES.get() else _BatchMaker
        case ("data.batch", "Batch") | ("edge_index", "EdgeIndex") | ("index", "Index"):
            return name
        case "torch._utils", "_rebuild_wrapper_subclass":
            return name
        case (
            ("data.storage", "AttrType")
            | ("data.graph_store", "EdgeLayout")
            | ("edge_index", "SortOrder" | "CatMetadata")
            | ("index", "CatMetadata")
            | ("torch", "device")
        ):
            return _Unused
    return None


def _from_buffer(data: Any, dtype: _NumpyDtype, shape: Any, order: Any, axes: Any) -> np.ndarray:
    flat = np.frombuffer(data, dtype.real).view(_PickledArray)
    return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)
