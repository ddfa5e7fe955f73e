"""`inspect`, and the summary that `serve` and `pack` print."""

import json
from typing import Any

from graphfeed_protos.loading import LoadRequest

from ..memory import size_text
from ..progress import Progress
from ..store.load import Loader
from ..store.schema import Field, Store
from .loading import showing
from .tables import table


def inspect_source(request: LoadRequest, limit: int | None, as_json: bool) -> None:
    with showing(progress := Progress()):
        (store,) = Loader(request, progress, limit, maps_packs=True).load()
    store.mapped = False  # what it would take to serve it
    is_partial = limit is not None and store.source_samples >= limit
    if as_json:
        print(json.dumps(_facts(store) | {"partial": is_partial}, indent=2))
        return
    print("\n".join(summary(store)))
    if is_partial:
        print(
            f"  That is for the first {limit:,} samples: {size_text(store.nbytes / len(store) * 1e6)} for each million."
        )


def summary(store: Store) -> list[str]:
    place = "mapped from disk" if store.mapped else "of RAM"
    rows = [
        [
            field.name,
            _rule_text(field),
            field.dtype,
            f"[{', '.join(_batch_shape(store, field))}]",
            size_text(field.data.nbytes),
        ]
        for field in store.fields
    ]
    return [
        f"{store.name}: {len(store):,} samples, {size_text(store.nbytes)} {place}",
        *table([["field", "rule", "dtype", "in a batch", "size"], *rows]),
        *(f"  {drop}" for drop in store.drops),
        *(f"  warning: {warning}" for warning in store.warnings),
    ]


def _facts(store: Store) -> dict[str, Any]:
    fields = {
        field.name: {
            "rule": field.rule,
            "dtype": field.dtype or None,
            "shape": field.shape,
            "batch_shape": _batch_shape(store, field),
            "categories": field.categories,
            "bytes": field.data.nbytes,
        }
        for field in store.fields
    }
    return {
        "name": store.name,
        "num_samples": len(store),
        "bytes": store.nbytes,
        "fields": fields,
        "num_nodes": int(store.total(store.node_counts).sum()),
        "num_edges": int(store.total(store.edge_counts).sum()),
        "dropped": store.source_samples - len(store),
        "warnings": store.drops + store.warnings,
        "fingerprint": store.fingerprint,
    }


def _rule_text(field: Field) -> str:
    if field.categories is not None:
        return f"category ({len(field.categories):,})"
    return field.full_rule


def _batch_shape(store: Store, field: Field) -> list[str]:
    sizes = [str("longest" if size is None else size) for size in field.shape]
    if field.sparse:
        return ["sparse"]
    if field.join not in ("concat", "index"):
        return ["batch", *sizes]
    length, fixed = field.dims[field.axis], field.shape[field.axis]
    others = "rows" if fixed is None else "batch" if fixed == 1 else f"batch x {fixed}"
    sizes[field.axis] = "nodes" if length in store.node_counts else "edges" if length in store.edge_counts else others
    return sizes
