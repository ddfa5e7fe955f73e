"""ASE's databases: SQLite, and the LMDB of fairchem."""

import contextlib
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from graphfeed_protos.errors import LoadError

from ...limits import MAX_JSON_SAMPLE_BYTES
from ...progress import Progress
from ..chunks import Sized
from ..extras import library
from ..samples import BadSample, Sink, damaged
from ..stores.lmdb_file import sample_values
from ..stores.lmdb_folders import add_shards, holds_shards
from .structure import add_structures, describe, reading, sample_of, sized

_ASELMDB = ".aselmdb"
_NO_TABLE = re.compile("_|calculator_parameters$")
_ROWS_AT_ONCE = 256  # ASE fetches all that it selects


def is_sqlite(head: bytes) -> bool:
    return head.startswith(b"SQLite format 3\0")


def is_aselmdb_folder(folder: Path) -> bool:
    return holds_shards(folder, _ASELMDB)


def read_sqlite(path: Path, sink: Sink, progress: Progress) -> None:
    add_structures(sink, _sqlite_samples(path, progress))


def read_aselmdb(path: Path, sink: Sink, progress: Progress) -> None:
    add_shards(path, _ASELMDB, partial(_aselmdb_samples, progress=progress), sink)


def _sqlite_samples(path: Path, progress: Progress) -> Iterator[Any]:
    import sqlite3  # only now: a Python that was built without it must still serve every other format

    database, size = library("ase.db.sqlite", "ase").SQLite3Database(str(path), serial=True), path.stat().st_size
    # ASE's own connection may write: it adds its tables to any database that lacks them.
    with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        database.connection, database.change_count = connection, 0  # as its `with` sets them
        with reading("its table of rows"):
            ids = _ids_in(connection, size)
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            some = ids[start : start + _ROWS_AT_ONCE]
            with reading(f"the rows with the ids {some[0]} to {some[-1]}"):
                rows = list(database.select([("id", ">=", some[0]), ("id", "<=", some[-1])]))
            if [row.id for row in rows] != some:
                raise damaged(f"some of the rows with the ids {some[0]} to {some[-1]} cannot be found")
            progress.read(size * (start + len(some)) // len(ids) - size * start // len(ids))
            yield from (_sample_in(row, f"the row with the id {row.id}") for row in rows)


def _ids_in(connection: Any, size: int) -> list[int]:
    kinds = dict(connection.execute("SELECT name, type FROM sqlite_master"))
    if kinds.get("systems") != "table" or kinds.get("information") != "table":
        raise LoadError("it is an SQLite database, but not ASE's.\nQuery it in a FILE.py:NAME source.")
    (needed,) = connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    if size < needed:  # SQLite reads the rest of a last page as zeros
        raise damaged(f"it has {size:,} bytes, and its pages need {needed:,}")
    return [row[0] for row in connection.execute("SELECT id FROM systems ORDER BY id")]


def _aselmdb_samples(path: Path, sink: Sink, *, progress: Progress) -> Iterator[Sized]:
    decode, row_of = library("ase.io.jsonio", "ase").decode, library("ase.db.row", "ase").AtomsRow

    def row_in(value: bytes) -> Any:
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(value, MAX_JSON_SAMPLE_BYTES)
        if not unpacker.eof:
            raise ValueError("it is cut off, or too large")
        return row_of(decode(text.decode(), False))

    for key, value in sample_values(path, sink, progress):
        yield sized(_sample_in(value, f"the row under the key {key} in {path.name}", row_in))


def _sample_in(saved: Any, place: str, row_in: Callable[[Any], Any] = lambda row: row) -> Any:
    try:
        row = row_in(saved)
        tables = {key: value for key, value in vars(row).items() if type(value) is dict and not _NO_TABLE.match(key)}
        return sample_of(row.toatoms(), row.key_value_pairs, row.data, tables)
    except MemoryError:
        raise
    except Exception as error:  # ASE has no error of its own for a bad value
        return BadSample(f"ASE cannot read {place} ({describe(error)}).")
