"""`inspect`, and the summary that `serve` and `pack` print."""

import json
from typing import Any

from graphfeed_common.load_request import LoadRequest

from ..load import Loader
from ..memory import size_text
from ..progress import Progress
from ..rules.schema import Dataset, Field
from .show_progress import showing
from .tables import table


def inspect_source(request: LoadRequest, limit: int | None, as_json: bool) -> None:
    with showing(progress := Progress()):
        (dataset,) = Loader(request, progress, limit, maps_packs=True).load()
    dataset.mapped = False  # what it would take to serve it
    is_partial = limit is not None and dataset.source_samples >= limit
    if as_json:
        print(json.dumps(_facts(dataset) | {"partial": is_partial}, indent=2))
        return
    print("\n".join(summary(dataset, explains=True)))
    if is_partial:
        million = size_text(dataset.nbytes / len(dataset) * 1e6)
        print(f"  That is for the first {limit:,} samples: {million} for each million.")


def summary(dataset: Dataset, *, explains: bool = False) -> list[str]:
    place = "mapped from disk" if dataset.mapped else "of RAM"
    rows = [
        [
            field.name,
            _rule_text(field),
            field.dtype,
            f"[{', '.join(_batch_shape(dataset, field))}]",
            size_text(field.data.nbytes),
            *([field.reason] if explains else []),
        ]
        for field in dataset.fields
    ]
    return [
        f"{dataset.name}: {len(dataset):,} samples, {size_text(dataset.nbytes)} {place}",
        *table([["field", "rule", "dtype", "in a batch", "size", *["why"] * explains], *rows]),
        *(f"  {drop}" for drop in dataset.drops),
        *(f"  warning: {warning}" for warning in dataset.warnings),
    ]


def _facts(dataset: Dataset) -> dict[str, Any]:
    fields = {
        field.name: {
            "rule": field.rule,
            "why": field.reason,
            "dtype": field.dtype or None,
            "shape": field.shape,
            "batch_shape": _batch_shape(dataset, field),
            "categories": field.categories,
            "bytes": field.data.nbytes,
        }
        for field in dataset.fields
    }
    return {
        "name": dataset.name,
        "num_samples": len(dataset),
        "bytes": dataset.nbytes,
        "fields": fields,
        "num_nodes": int(dataset.total(dataset.node_counts).sum()),
        "num_edges": int(dataset.total(dataset.edge_counts).sum()),
        "dropped": dataset.source_samples - len(dataset),
        "warnings": dataset.drops + dataset.warnings,
        "fingerprint": dataset.fingerprint,
    }


def _rule_text(field: Field) -> str:
    if field.categories is not None:
        return f"category ({len(field.categories):,})"
    return field.full_rule


def _batch_shape(dataset: Dataset, field: Field) -> list[str]:
    sizes = [str("longest" if size is None else size) for size in field.shape]
    if field.sparse:
        return ["sparse"]
    if field.join not in ("concat", "index"):
        return ["batch", *sizes]
    length, fixed = field.dims[field.axis], field.shape[field.axis]
    others = "rows" if fixed is None else "batch" if fixed == 1 else f"batch x {fixed}"
    sizes[field.axis] = (
        "nodes" if length in dataset.node_counts else "edges" if length in dataset.edge_counts else others
    )
    return sizes
