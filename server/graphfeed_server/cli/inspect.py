"""`inspect`, and the summary that `serve` and `pack` print."""

import importlib
import json
from collections.abc import Iterator
from typing import Any

from graphfeed_common.load_request import LoadRequest
from graphfeed_common.store import Node, Store
from graphfeed_protos.text import printable

from .. import memory
from ..load import Loader
from ..memory import size_text
from ..progress import Progress
from ..rules.schema import Dataset, Field, Group
from ..service.core import Core
from ..service.streams import Limits
from ..store.mapped_files import mapped_bytes
from ..store.saved_size import saved_bytes
from .outlines import outline_summary, rows_of
from .show_progress import showing
from .tables import table


def inspect_source(request: LoadRequest, limit: int | None, as_json: bool) -> None:
    with showing(progress := Progress()):
        datasets = (loader := Loader(request, progress, limit, maps_packs=True)).load()
    partial = [dataset for dataset in datasets if limit is not None and dataset.source_samples >= limit]
    peak = _peak_of_a_server(datasets, 0 if partial else mapped_bytes())
    for dataset in datasets:
        dataset.mapped = False  # what it would take to serve it
    if as_json:
        facts = [_facts(each) | {"partial": any(each is other for other in partial)} for each in datasets]
        (held,) = loader.held
        found = {"parts": facts} if datasets else {"contents": [row._asdict() for row in rows_of(held.outline)]}
        is_whole = "" in loader.by_source[held.source]
        answer = facts[0] if is_whole else {"name": held.source.name, **found, "notes": held.notes}
        print(json.dumps({**answer, "peak_bytes": peak}, indent=2))
        return
    print("\n".join(summaries(loader, explains=True)))
    for dataset in partial:
        million, of = size_text(dataset.nbytes / len(dataset) * 1e6), f" of {dataset.name}" * (len(datasets) > 1)
        print(printable(f"  That is for the first {limit:,} samples{of}: {million} for each million."))
    if partial:
        print(f"Loading those took {size_text(peak)} of RAM at its peak. Leave out --limit to measure the whole load.")
    else:
        print(f"Loading it takes {size_text(peak)} of RAM at its peak, the server's own included.")


def _peak_of_a_server(datasets: list[Dataset], left_on_disk: int) -> int:
    """This very load's, with what only a server has: gRPC from its start, and the kernel once it has loaded."""
    loading, before = memory.peak_bytes(), memory.resident_bytes()
    importlib.import_module("..service.grpc_server", __package__)
    loading += memory.resident_bytes() - before
    for dataset in datasets[:1]:
        Core(Limits(), Progress()).warm_up(dataset)
    return max(loading, memory.resident_bytes() + left_on_disk)


def summaries(loader: Loader, *, explains: bool = False) -> list[str]:
    """A block of text for each dataset, or for a source that has none. Before its arrays move to shared memory."""
    blocks = []
    for held in loader.held:
        datasets = list(loader.by_source[held.source].values())
        blocks += ["\n".join(summary(dataset, explains=explains)) for dataset in datasets]
        lines = [] if datasets else outline_summary(held.source.name, held.outline)
        arrays = {id(array): array.nbytes for dataset in datasets for array in dataset.arrays}
        if sum(arrays.values()) < sum(dataset.nbytes for dataset in datasets):
            lines.append(
                f"{held.source.name}: its parts share tensors, and take {size_text(sum(arrays.values()))} in all"
            )
        lines += [f"{held.source.name}: {note}" for note in held.notes]
        blocks += ["\n".join(map(printable, lines))] if lines else []
    return blocks


def summary(dataset: Dataset, *, explains: bool = False) -> list[str]:
    place = "mapped from disk" if dataset.mapped else "of RAM"
    saved = _saved_sizes(dataset) if explains else {}
    rows = [
        [
            field.name,
            _rule_text(field),
            field.dtype,
            f"[{', '.join(_batch_shape(dataset, field))}]",
            *([size_text(saved[field.name]) if field.name in saved else "-"] if explains else []),
            size_text(field.data.nbytes),
            *([field.reason] if explains else []),
        ]
        for field in dataset.fields
    ]
    last_columns = ["saved", "held", "why"] if explains else ["size"]
    lines = [
        f"{dataset.name}: {len(dataset):,} samples, {size_text(dataset.nbytes)} {place}",
        *table([["field", "rule", "dtype", "in a batch", *last_columns], *rows]),
        *(f"  {drop}" for drop in dataset.drops),
        *(f"  warning: {warning}" for warning in dataset.warnings),
    ]
    return list(map(printable, lines))


def _facts(dataset: Dataset) -> dict[str, Any]:
    saved = _saved_sizes(dataset)
    fields = {
        field.name: {
            "rule": field.rule,
            "why": field.reason,
            "dtype": field.dtype or None,
            "shape": field.shape,
            "batch_shape": _batch_shape(dataset, field),
            "categories": field.categories,
            "bytes": field.data.nbytes,
            "saved_bytes": saved.get(field.name),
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


def _saved_sizes(dataset: Dataset) -> dict[str, int]:
    """By field. A pack that is read in part has none, and a field that the load added, such as y_present."""

    def sizes(store: Store, part: Group | Field, node: Node) -> Iterator[tuple[str, int]]:
        if isinstance(part, Field):
            yield part.name, saved_bytes(store, node)
            return
        for key in part.children.keys() & node.children.keys():
            yield from sizes(store, part.children[key], node.children[key])

    return dict(sizes(dataset.store, dataset.root, dataset.store.root)) if dataset.store else {}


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
