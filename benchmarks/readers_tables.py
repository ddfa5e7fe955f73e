"""Tables for the readers' benchmark: graphs in the columns of the graphs-datasets collection, and SMILES in CSV."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_GROUP_ROWS = 10_000


def _graphs(count: int, seed: int) -> Any:
    import pyarrow as pa

    def nested(values: np.ndarray, *levels: np.ndarray) -> Any:
        array = pa.array(values)
        for lengths in reversed(levels):
            array = pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32), array)
        return array

    random = np.random.default_rng(seed)
    nodes = random.integers(10, 41, count)
    edges = 2 * nodes + 2 * random.integers(0, 4, count)
    all_nodes, all_edges = int(nodes.sum()), int(edges.sum())
    ends = random.integers(0, np.repeat(nodes, 2 * edges))
    return pa.table(
        {
            "node_feat": nested(random.integers(0, 12, 9 * all_nodes), nodes, np.full(all_nodes, 9)),
            "edge_index": nested(ends, np.full(count, 2), np.repeat(edges, 2)),
            "edge_attr": nested(random.integers(0, 4, 3 * all_edges), edges, np.full(all_edges, 3)),
            "y": nested(random.normal(size=count), np.ones(count, int)),
            "num_nodes": nodes,
        }
    )


def _write_groups(open_writer: Callable[[Any], Any], count: int) -> None:
    with open_writer(_graphs(1, 0).schema) as writer:
        for start in range(0, count, _GROUP_ROWS):
            writer.write_table(_graphs(min(_GROUP_ROWS, count - start), start))


def write_parquet(path: Path, count: int) -> Path:
    import pyarrow.parquet as pq

    _write_groups(lambda schema: pq.ParquetWriter(path.with_suffix(".parquet"), schema), count)
    return path.with_suffix(".parquet")


def read_parquet(source: Path) -> None:
    import pyarrow.parquet as pq

    for batch in pq.ParquetFile(source).iter_batches(1000):  # all rows at once would take gigabytes
        batch.to_pylist()


def write_arrow(path: Path, count: int) -> Path:
    import pyarrow as pa

    _write_groups(lambda schema: pa.ipc.new_file(path.with_suffix(".arrow"), schema), count)
    return path.with_suffix(".arrow")


def read_arrow(source: Path) -> None:
    import pyarrow as pa

    with pa.memory_map(str(source)) as file:
        for batch in pa.ipc.open_file(file).read_all().to_batches(1000):
            batch.to_pylist()


def write_saved_folder(path: Path, count: int) -> Path:
    import datasets
    import pyarrow as pa

    groups = [_graphs(min(_GROUP_ROWS, count - start), start) for start in range(0, count, _GROUP_ROWS)]
    datasets.disable_progress_bars()
    datasets.Dataset(pa.concat_tables(groups), fingerprint="graphs").save_to_disk(str(path))
    return path


def read_saved_folder(source: Path) -> None:
    import datasets

    for _ in datasets.load_from_disk(str(source)):
        pass


def write_csv(path: Path, count: int) -> Path:
    random = np.random.default_rng(0)
    pieces = np.array(["C", "CC", "c1ccccc1", "C(=O)O", "N", "C(F)(F)", "O", "[C@@H](N)"])
    with path.with_suffix(".csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["mol_id", "smiles", "homo", "lumo", "active"])
        for at in range(count):
            smiles, (homo, lumo) = "".join(random.choice(pieces, 10)), random.normal(size=2).round(4).tolist()
            writer.writerow([f"mol_{at}", smiles, homo, lumo, at % 2 if at % 7 else ""])
    return path.with_suffix(".csv")


def read_csv(source: Path) -> None:
    with source.open(newline="") as file:
        for row in csv.DictReader(file):
            row.update({name: float(row[name] or "nan") for name in ("homo", "lumo", "active")})


CASES = {
    "Parquet": (write_parquet, read_parquet),
    "Arrow": (write_arrow, read_arrow),
    "save_to_disk": (write_saved_folder, read_saved_folder),
    "CSV": (write_csv, read_csv),
}
