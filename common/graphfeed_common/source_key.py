"""The name under which equal requests find one server. It changes with the options, and with each source's files."""

import contextlib
import hashlib
import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from graphfeed_protos import PROTOCOL_VERSION

from .inputs import stat_stamp
from .load_request import LoadRequest, is_python

TU_FILE_NAME = re.compile(
    r"([^.].*)_(A|graph_indicator|(?:node|edge|graph)_(?:labels|attributes))\.txt(?:\.gz)?", re.IGNORECASE
)
TU_PLACES = ("*", "raw/*", "*/raw/*", "raw_cleaned/*", "*/raw_cleaned/*", "*/*")


def key_of(request: LoadRequest, extras: list[str]) -> str:
    code = [request.scope_of_code(spec)[1] for spec in request.preprocess]
    code += [source.location for source in request.sources if is_python(source.location)]
    sources = [
        replace(
            source,
            location=source.location if is_python(source.location) else os.path.abspath(source.location),
            is_named=False,
        )
        for source in request.sources
    ]
    paths = [path for source in sources if not is_python(source.location) for path in source.files()]
    paths += [code_file(spec.rpartition(":")[0]) for spec in code]
    options = request.arguments()[: -len(sources)]
    facts = [PROTOCOL_VERSION, sources, options, extras, code and os.getcwd(), [*_stamps(paths)]]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def code_file(place: str) -> Path:
    if not place.lower().endswith(".py"):
        with contextlib.suppress(ImportError, ValueError):
            top, *rest = place.split(".")  # finding a submodule would import its package
            spec = importlib.util.find_spec(top)
            packages = spec.submodule_search_locations or () if spec else ()
            # The server looks in the current folder first, whether or not we do.
            for module in (Path(package, *rest) for package in [os.path.abspath(top), *packages]):
                for file in (module / "__init__.py", module.with_suffix(".py")):
                    if file.is_file():
                        return file
            if spec and spec.origin:
                return Path(spec.origin)
    return Path(place).absolute()


def _stamps(paths: list[Path]) -> Iterator[tuple[str, str]]:
    for path in paths:
        with contextlib.suppress(OSError):  # the server will say what is wrong with it
            for file in files_read_in(path):
                yield str(file), stat_stamp(file.stat())


def files_read_in(path: Path) -> list[Path]:
    return sorted(_data_files(path)) if path.is_dir() else [path]


def _data_files(folder: Path) -> set[Path]:
    """Those of a pack or a TU dataset, and not what a job writes among them. In any other folder, all count."""
    manifest = folder / "manifest.json"
    if manifest.is_file():
        named = set(manifest.read_text(errors="replace").split('"'))
        return {manifest, *(path for path in folder.iterdir() if path.name in named and path.is_file())}
    found = {path for place in TU_PLACES for path in folder.glob(place)}
    tables = {path for path in found if TU_FILE_NAME.fullmatch(path.name)}
    return set(filter(Path.is_file, tables or found))
