"""Reads Parquet files, and Arrow's own: the file format, which is also Feather, and the stream."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...memory import require_unless_small
from ...progress import Progress
from ..chunks import Table, rows_at_once
from ..extras import library
from ..layouts import Layout
from ..samples import Sink, damaged
from .other_columns import named_ranges, partition_values

PARQUET_MAGIC, ARROW_MAGIC = b"PAR1", b"ARROW1"
_OLD_FEATHER_MAGIC = b"FEA1"
_READ_BYTES = 1 << 20


def read_parquet(path: Path, sink: Sink, progress: Progress) -> None:
    _read(path, sink, progress, _parquet_batches)


def read_arrow(path: Path, sink: Sink, progress: Progress) -> None:
    _read(path, sink, progress, _arrow_batches)


class _Position:
    """How far one file has been read, for messages and for the progress."""

    def __init__(self, size: int, progress: Progress) -> None:
        self.size, self.row = size, 0
        self.ranges: dict[str, range] = {}  # the columns that only its metadata has
        self._progress, self._counted = progress, 0

    def reach(self, share: float) -> None:
        before, self._counted = self._counted, round(share * self.size)
        self._progress.read(self._counted - before)


def _read(path: Path, sink: Sink, progress: Progress, batches_of: Callable[[Any, _Position], Iterator[Any]]) -> None:
    pa, partitions = library("pyarrow", "arrow"), partition_values(path, Layout.of(sink))
    with path.open("rb") as opened:  # by Python, whose errors name the file, and which takes any name
        for samples in _chunks(batches_of, opened, _Position(path.stat().st_size, progress)):
            for name, value in partitions.items():
                samples.columns.setdefault(name, [value] * len(samples))
            sink.add(samples)
    pa.default_memory_pool().release_unused()


def _chunks(batches_of: Callable[..., Iterator[Any]], opened: Any, position: _Position) -> Iterator[Table]:
    import pyarrow as pa

    from .arrow_rows import samples_of

    try:
        for batch in batches_of(opened, position):
            batch.validate(full=True)  # pyarrow trusts a file's offsets, and would read outside its buffers
            step = rows_at_once(batch.num_rows, batch.get_total_buffer_size())
            for start in range(0, batch.num_rows, step):
                samples = samples_of(batch.slice(start, step))
                for name, values in position.ranges.items():
                    samples.columns.setdefault(name, list(values[position.row : position.row + len(samples)]))
                yield samples
                position.row += len(samples)
    except pa.ArrowNotImplementedError as error:
        raise LoadError(
            f"pyarrow {pa.__version__} cannot read it: {printable(error)}.\n"
            "Upgrade pyarrow, or copy the file again if it is damaged."
        ) from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):  # pyarrow's own OSErrors have no number
            raise
        place = f"from row {position.row} on, " if position.row else ""
        raise damaged(place + str(error).strip().rstrip(".")[:300]) from None
    position.reach(1)


def _parquet_batches(opened: Any, position: _Position) -> Iterator[Any]:
    parquet = library("pyarrow.parquet", "arrow")
    file = parquet.ParquetFile(opened, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True)
    metadata = file.metadata
    row_bytes, position.ranges = 0, named_ranges(file.schema_arrow, lambda: metadata.num_rows)
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)  # its `column` ends the process if the file is damaged there
        # Its own size is that of the encoded values, where a run of equal ones takes almost none. So a row is tried.
        if group.num_rows and not row_bytes:
            row_bytes = sum(row.nbytes for row in islice(file.iter_batches(1, [number], use_threads=False), 1))
        size = max(group.total_byte_size, row_bytes * group.num_rows)
        step = rows_at_once(group.num_rows, size)
        require_unless_small(size * step // max(group.num_rows, 1))
        for batch in file.iter_batches(step, row_groups=[number], use_threads=False):
            yield batch
            position.reach(position.row / max(metadata.num_rows, 1))
    if position.row != metadata.num_rows:
        raise damaged(f"it should have {metadata.num_rows:,} rows, and has {position.row:,}")


def _arrow_batches(opened: Any, position: _Position) -> Iterator[Any]:
    ipc, head = library("pyarrow.ipc", "arrow"), opened.peek(8)
    if head.startswith(_OLD_FEATHER_MAGIC):
        require_unless_small(position.size)
        yield from library("pyarrow.feather", "arrow").read_table(opened).to_batches()
    elif head.startswith(ARROW_MAGIC):
        file = ipc.open_file(opened)
        require_unless_small(position.size // max(file.num_record_batches, 1))
        batches = map(file.get_batch, range(file.num_record_batches))
        position.ranges = named_ranges(file.schema, lambda: sum(map(len, batches)))
        for number in range(file.num_record_batches):
            yield file.get_batch(number)
            position.reach((number + 1) / file.num_record_batches)
    else:
        yield from _stream_batches(ipc.open_stream(opened), opened, position)


def _stream_batches(stream: Any, opened: Any, position: _Position) -> Iterator[Any]:
    end = opened.tell()
    for batch in stream:
        end = opened.tell()
        yield batch
        position.reach(end / position.size)
    # pyarrow takes a file that stops between two batches for a whole one, and ignores what follows the end mark.
    if opened.tell() == end:
        raise damaged(f"the stream stops after {position.row:,} rows, with no end mark")
    if opened.tell() < position.size:
        raise LoadError(
            f"{position.size - opened.tell():,} bytes follow the stream's end, as when several are saved to one file.\n"
            "Save each in its own file, and name them with a quoted glob."
        )
