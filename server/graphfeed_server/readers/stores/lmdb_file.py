"""The values in one LMDB file that are samples, in the order of their keys."""

import contextlib
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from graphfeed_protos.errors import LoadError

from ...memory import require_unless_small
from ...progress import Progress
from ..apart import chunks_from, note_place
from ..chunks import add_sized
from ..extras import library
from ..layouts.rows import listed
from ..pt import loads
from ..samples import Sink, damaged
from .names import check_no_splits, in_order

_MAGIC = b"\xde\xc0\xef\xbe"
_COUNT = re.compile(rb"_*(len|length|size|count|(n|num)[_-]?(samples|examples|entries))_*")
_BOOKKEEPING = re.compile(rb"_*(keys|meta(data)?|nextid|deleted_ids|id_to_idx|serialization_format)_*")
# What has been read of a mapped file counts as our memory until it is closed.
_BYTES_PER_OPENING = 16 << 20


def is_lmdb(head: bytes) -> bool:
    return _MAGIC in (head[16:20], head[24:28])  # after the first page's header, which grew in LMDB 1.0


def sample_values(path: Path, sink: Sink, progress: Progress) -> Iterator[tuple[str, bytes]]:
    """Each with its key, as a message shows it."""
    for entries in chunks_from(_add_entries, path, sink, progress):
        yield from entries


def _add_entries(path: Path, sink: Sink, progress: Progress) -> None:
    add_sized(sink, ((entry, len(entry[1])) for entry in _entries(path, sink, progress)))


def _entries(path: Path, sink: Sink, progress: Progress) -> Iterator[tuple[str, bytes]]:
    keys = _keys(path, progress)
    counts = list(filter(_COUNT.fullmatch, keys))
    keys = _sample_keys([key for key in keys if key not in counts and not _BOOKKEEPING.fullmatch(key)], sink)
    with _opened(path) as transaction:
        for key in counts:
            if (count := _number_in(transaction.get(key))) not in (None, len(keys)):
                sink.warn(f"the {key.decode()} in {path.name} is {count}, but it holds {len(keys)} samples.")
    unread, at = path.stat().st_size, 0
    while at < len(keys):
        with _opened(path) as transaction:
            size = 0
            while at < len(keys) and size < _BYTES_PER_OPENING:
                note_place(f"the key {(shown := _shown(keys[at]))}")
                if (value := transaction.get(keys[at])) is None:
                    raise damaged(f"the key {shown} is listed, but cannot be found")
                require_unless_small(2 * len(value))
                yield shown, value
                size, at = size + len(value), at + 1
        progress.read(min(size, unread))
        unread -= min(size, unread)
    progress.read(unread)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    lmdb = library("lmdb", "lmdb")
    try:
        with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment:
            # To touch a page beyond the file's end would kill us with SIGBUS.
            needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
            if (size := path.stat().st_size) < needed:
                raise damaged(f"it has {size:,} bytes, and its pages need {needed:,}")
            with environment.begin() as transaction:
                yield transaction
    except lmdb.Error as error:
        raise damaged(str(error).removeprefix(f"{path}: ")) from None


def _keys(path: Path, progress: Progress) -> list[bytes]:
    keys: list[bytes] = []
    note_place("its list of keys")
    while True:
        with _opened(path) as transaction:
            count, cursor = transaction.stat(None)["entries"], transaction.cursor()
            most = min(count * _BYTES_PER_OPENING // path.stat().st_size + 1, _BYTES_PER_OPENING)
            more = list(islice(cursor.iternext(values=False), most)) if _after(cursor, keys) else []
        keys += more
        progress.tick()
        if len(more) < most or len(keys) > count:
            break
    if len(keys) != count:
        raise damaged(f"it counts {count:,} entries, and {len(keys):,} can be found")
    if len(set(keys)) < count:
        raise LoadError("it has several values under one key.\nRead it in a FILE.py:NAME source.")
    return keys


def _after(cursor: Any, keys: list[bytes]) -> bool:
    return bool(cursor.set_key(keys[-1]) and cursor.next() if keys else cursor.first())


def _sample_keys(keys: list[bytes], sink: Sink) -> list[bytes]:
    numbered = list(filter(bytes.isdigit, keys))
    if 2 * len(numbered) > len(keys):
        if others := [_shown(key) for key in keys if not key.isdigit()]:
            sink.warn(f"the keys that are no numbers are left out: {listed(others)}.")
        return sorted(numbered, key=int)
    if all(key.decode(errors="replace").isprintable() for key in keys):
        check_no_splits(names := [key.decode("latin1") for key in keys], "keys")
        return [name.encode("latin1") for name in in_order(names)]
    if len(set(map(len, keys))) > 1:
        sink.warn("its keys are neither numbers nor text, so the samples are in the order of the keys' bytes.")
        return keys
    # Packed integers. The wrong byte order would make them huge.
    is_little = max(int.from_bytes(key, "little") for key in keys) < max(int.from_bytes(key, "big") for key in keys)
    return sorted(keys, key=lambda key: key[::-1] if is_little else key)


def _number_in(value: bytes | None) -> int | None:
    with contextlib.suppress(LoadError):
        number = None if not value or len(value) > 200 else int(value) if value.isdigit() else loads(value)
        return number if type(number) is int else None
    return None


def _shown(key: bytes) -> str:
    return repr(key[:60])[2:-1]
