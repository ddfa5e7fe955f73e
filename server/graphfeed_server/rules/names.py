"""What a field's name says about it. Names are read once, at load time."""

from collections.abc import Collection
from typing import Any

NODE_DATA = ("x", "node_features", "node_feat", "features", "pos", "z")
PYG_NODE_DATA = ("feat", "node_type", "n_id")
MAYBE_PER_GRAPH = ("features", "z")
ALWAYS_PER_NODE = ("x", "node_features", "node_feat", "pos")
ENDPOINTS = ("senders", "receivers")
_INDEX_WORDS = ("edges", "edge_list", "face")
_MAYBE_ENDPOINTS = (
    *(("src", "dst"), ("src", "dest"), ("src", "tgt"), ("source", "target"), ("source", "destination")),
    *(("sources", "targets"), ("row", "col"), ("rows", "cols"), ("from", "to"), ("head", "tail"), ("u", "v")),
    *(("heads", "tails"), ("sender", "receiver"), ("i", "j"), ENDPOINTS, ("srcs", "dsts")),
)
_MAYBE_NODES = ("faces", "triangles", "neighbors", "neighbours")

GRAPH_KEYS = ("batch", "ptr")
SAMPLE_KEYS = ("sample_index", "sample_mask", "batch_size")


def says_index(key: Any) -> bool:
    return isinstance(key, str) and ("index" in key.lower() or "indices" in key.lower() or key in _INDEX_WORDS)


def hints_at_index(key: Any) -> bool:
    return key in _MAYBE_NODES or "idx" in str(key).lower().split("_")


def says_edge_index(key: Any) -> bool:
    return isinstance(key, str) and ("edge_ind" in key.lower() or key == "face")


def says_tensor(key: Any) -> bool:
    return key in NODE_DATA or key in ENDPOINTS or key in _INDEX_WORDS or says_edge_index(key)


def says_labels(key: Any) -> bool:
    text = str(key).lower()
    return "label" in text or text.rpartition("_")[2] in ("y", "target", "targets", "tags")


def endpoint_partner(key: Any, siblings: Collection[Any]) -> str | None:
    """`dst` for `src`, `edge_dst` for `edge_src`, and so on, if that field exists."""
    words = str(key).split("_")
    for pair in _MAYBE_ENDPOINTS:
        for own, other in (pair, pair[::-1]):
            partner = "_".join(other if word == own else word for word in words)
            if own in words and partner in siblings:
                return partner
    return None


def node_count_keys(index_key: Any, pyg: bool) -> list[str]:
    """Where an index's nodes are counted, best first: `x_s` for `edge_index_s`, `drug_x` for `drug_edges`."""
    general = ["num_nodes", *NODE_DATA, *(PYG_NODE_DATA if pyg else ())]
    for stem in ("edge_index", "edge_indices", "edges", "face", *ENDPOINTS):
        prefix, found, suffix = str(index_key).partition(stem)
        if found:
            return [f"{prefix}{name}{suffix}" for name in general] + general
    return general
