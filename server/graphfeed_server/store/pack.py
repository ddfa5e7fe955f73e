"""Packs: a store's arrays as .npy files, and a manifest with a format version and checksums.

The manifest is the commit. Each `pack` writes its arrays under new names and renames its manifest into place
last, so a kill at any moment leaves the earlier pack whole.
"""

import contextlib
import fcntl
import io
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from graphfeed_common.store_json import Json, Save
from graphfeed_protos.dtypes import DTYPE_NAMES, DTYPES
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from .. import memory, pages
from ..progress import Progress
from .mapped_files import map_file

FORMAT, VERSION = "graphfeed-pack", 2
MANIFEST = "manifest.json"
_OWN_FILE = re.compile(r"[0-9a-f]{12}-(\d+\.npy|manifest\.tmp)|\.spill-.*")
_BLOCK = 16 << 20
_LARGEST_MANIFEST = 1 << 30


def is_pack(path: Path) -> bool:
    return (path / MANIFEST).is_file()


@contextlib.contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Holds the folder for one `pack`. Refuses one with anything in it that is not a pack's."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LoadError(
                f"{printable(folder)}: another `pack` is writing here.\nWait for it, or choose another folder."
            ) from None
        except OSError:
            pass  # some network file systems have no locks
        names = [path.name for path in folder.iterdir()]
        has_arrays = any(map(_OWN_FILE.fullmatch, names))
        foreign = [name for name in names if not _OWN_FILE.fullmatch(name) and not (name == MANIFEST and has_arrays)]
        if foreign and not (has_arrays and MANIFEST in names):
            raise LoadError(
                f"{printable(folder)}: it holds {printable(foreign[0])}, and is no pack.\nChoose a new or empty folder."
            )
        yield
    finally:
        os.close(descriptor)
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()  # only if a failure left it empty


def write_arrays(folder: Path, describe: Callable[[Save], Json], progress: Progress) -> None:
    """`describe` saves the arrays that it needs, and returns the rest of the manifest's content."""
    progress.enter("writing")
    generation = secrets.token_hex(6)
    arrays: list[dict[str, Any]] = []
    numbers: dict[int, tuple[int, np.ndarray]] = {}  # holding each array, so that no other gets its id

    def save(array: np.ndarray) -> int:
        if id(array) not in numbers:
            numbers[id(array)] = len(arrays), array
            arrays.append(_write_array(folder / f"{generation}-{len(arrays)}.npy", array, progress))
        return numbers[id(array)][0]

    committed = False
    try:
        content = describe(save) | {"arrays": arrays}
        manifest = {"format": FORMAT, "version": VERSION, "checksum": _checksum(content), "content": content}
        draft = folder / f"{generation}-manifest.tmp"
        draft.write_text(json.dumps(manifest))
        for path in (draft, folder):
            _sync(path)
        draft.replace(folder / MANIFEST)
        committed = True
        _sync(folder)
    finally:
        committed = committed or (is_pack(folder) and generation.encode() in (folder / MANIFEST).read_bytes())
        for path in folder.iterdir():
            if _OWN_FILE.fullmatch(path.name) and path.name.startswith(generation) != committed:
                with contextlib.suppress(OSError):
                    path.unlink()


def read_arrays(folder: Path, progress: Progress, *, mapped: bool, checked: bool) -> tuple[int, Json, list[np.ndarray]]:
    """The pack's version, its manifest's content, and its arrays.

    The datasets' tables are always read and checked: the kernel trusts them with raw pointers.
    """
    version, content = _read_manifest(folder / MANIFEST)
    if not mapped:
        memory.require(sum(entry["bytes"] for entry in content["arrays"]))
    tables = content.get("tables", [0])
    arrays = [
        _read_array(folder / Path(entry["file"]).name, entry, progress, mapped and not is_table, checked or is_table)
        for at, entry in enumerate(content["arrays"])
        for is_table in [at in tables]
    ]
    return version, content, arrays


def _write_array(path: Path, array: np.ndarray, progress: Progress) -> dict[str, Any]:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    digest, raw = xxhash.xxh3_128(header.getvalue()), np.asarray(array).reshape(-1).view(np.uint8)
    with path.open("xb") as file:
        file.write(header.getvalue())
        for start in range(0, len(raw), _BLOCK):
            digest.update(raw[start : start + _BLOCK].data)
            file.write(raw[start : start + _BLOCK].data)
            progress.tick()
    _sync(path)
    return {
        "file": path.name,
        "bytes": header.tell() + len(raw),
        "offset": header.tell(),
        "dtype": DTYPE_NAMES[array.dtype],
        "shape": array.shape,
        "checksum": digest.hexdigest(),
    }


def _read_array(path: Path, entry: dict[str, Any], progress: Progress, mapped: bool, checked: bool) -> np.ndarray:
    size, digest = entry["bytes"], xxhash.xxh3_128()
    if not path.is_file() or path.stat().st_size != size:
        raise damaged_pack(f"{path.name} is missing, or does not have its {size:,} bytes")
    with io.FileIO(path) as file:
        on_disk = map_file(path, file.fileno(), entry["checksum"]) if mapped else None
        held = np.frombuffer(pages.reserve(min(size, _BLOCK) if mapped else size), np.uint8)
        done = 0
        while done < size and (checked or not mapped):
            block = held[:_BLOCK] if mapped else held[done : done + _BLOCK]
            count = file.readinto(block[: size - done].data)
            if not count:
                break
            digest.update(block[:count].data)
            done += count
            progress.read(count)
        if checked and digest.hexdigest() != entry["checksum"]:
            raise damaged_pack(f"{path.name} does not match its checksum")
    held = held if on_disk is None else on_disk
    return held[entry["offset"] : size].view(DTYPES[entry["dtype"]]).reshape(entry["shape"])


def _read_manifest(path: Path) -> tuple[int, Json]:
    try:
        manifest = json.loads(path.read_bytes()) if path.stat().st_size < _LARGEST_MANIFEST else None
    except (ValueError, RecursionError):
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT or type(manifest.get("version")) is not int:
        raise damaged_pack(f"{MANIFEST} is not a pack's manifest")
    if not 1 <= manifest["version"] <= VERSION:
        raise LoadError(
            f"the pack has format version {manifest['version']}, and this graphfeed reads up to version {VERSION}.\n"
            "Upgrade graphfeed, or pack the source again."
        )
    if "content" not in manifest or _checksum(manifest["content"]) != manifest.get("checksum"):
        raise damaged_pack(f"{MANIFEST} does not match its checksum")
    return manifest["version"], manifest["content"]


def _checksum(content: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def damaged_pack(problem: str) -> LoadError:
    return LoadError(f"the pack is damaged: {printable(problem)}.\nCopy it again, or run `data-server pack` again.")
