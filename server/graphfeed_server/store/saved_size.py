"""What a store's values took as they were saved."""

import numpy as np

from graphfeed_common.store import Arrays, Encoded, Node, Store
from graphfeed_protos.dtypes import DTYPES


def saved_bytes(store: Store, node: Node) -> int:
    """Of all at and under this node. Each sample's tensor counts in full, even if others have the same."""
    total = sum(saved_bytes(store, child) for child in node.children.values())
    for form in node.forms:
        if isinstance(form, Arrays):
            sizes = np.full(form.count, DTYPES[form.dtype].itemsize)
            for dim in form.dims:
                sizes *= store.values(dim, form.count)
            total += int(sizes.sum())
        elif isinstance(form, Encoded):
            total += int(store.values(form.length, form.count).sum())
    return total
