"""What PyG's own `Data` and `HeteroData` do with an attribute, by its name alone. The tests compare this with PyG."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

# Beside its attributes, a Batch notes how it was joined, and a joined graph, the nodes of each part.
BATCH_NOTES, NODE_COUNTS = ("_slice_dict", "_inc_dict", "_num_graphs"), "_num_nodes"
# All that PyG itself puts in the `__dict__` of a graph or of its stores.
_INTERNALS = frozenset(
    {"_mapping", "_parent", "_key", "_cached_attr", "_edge_attrs", "_edge_attr_cls", "_tensor_attr_cls", NODE_COUNTS}
    | {"_store", "_global_store", "_node_store_dict", "_edge_store_dict", *BATCH_NOTES}
)
# A `Data`; or in a `HeteroData`, an edge type, or else a node type or the graph's own attributes.
Place = Literal["data", "edges", "nodes"]

NODE_COUNT = "num_nodes"
EDGE_INDEX = "edge_index"
PTR = "ptr"
COUNTING_INDEXES = (EDGE_INDEX, "face")  # where nothing else counts the nodes, the largest number in these does
_NODE_DATA = frozenset(["x", "feat", "pos", "batch", "node_type", "n_id", "tf"])


def is_index(key: Any, place: Place) -> bool:
    """Then it is joined along its last dimension."""
    return place != "nodes" and ("index" in str(key) or (key == "face" and place == "data"))


def offset_by(key: Any, place: Place, *, is_tensor: bool) -> Literal["nodes", "largest", ""]:
    """What each graph adds to the values of those after it: its nodes, or its largest value plus 1."""
    if is_tensor and "batch" in str(key):
        return "largest"
    return "nodes" if is_index(key, place) else ""


def is_diagonal(key: Any) -> bool:
    """Of a sparse tensor."""
    return "adj" in str(key) or EDGE_INDEX in str(key)


def node_data_among(keys: Iterable[Any]) -> list[str]:
    """The tensors whose rows PyG takes for the nodes, best first, where there is no `num_nodes`."""
    names = [key for key in keys if isinstance(key, str)]
    return [key for key in names if key in _NODE_DATA] + [key for key in names if "node" in key]


def is_added_by_batch(key: Any) -> bool:
    """A `Batch` gains `batch` and `ptr`, and with `follow_batch`, such as `x_s_batch` and `x_s_ptr`."""
    return str(key).rpartition("_")[2] in ("batch", PTR)


def beside_internals(state: Mapping[str, Any]) -> dict[str, Any]:
    """What the user has put in the `__dict__` of a graph or a store. Nearly always nothing, which is quick to see."""
    return {} if _INTERNALS.issuperset(state) else {key: value for key, value in state.items() if key not in _INTERNALS}
