"""All that a source's load depends on, as far as that can be known."""

import os
import sys
from functools import cache
from pathlib import Path

import xxhash

from graphfeed_common import inputs
from graphfeed_common.load_request import is_python
from graphfeed_common.source_key import code_file, files_read_in

from ..options import SourceOptions
from ..watch_inputs import OUR_PACKAGES
from .entries import digest


def place_of(options: SourceOptions) -> str:
    """The same from any working folder."""
    location = options.source.location
    if is_python(location):
        place, _, name = location.rpartition(":")
        return f"{code_file(place)}:{name}"
    return os.path.abspath(location)


def own_options(options: SourceOptions) -> list[str]:
    """Without those for other sources, and those that leave the data as it is."""
    request, source = options.request, options.source
    others = {each.name for each in request.sources} - {source.name}
    flags = request.data_arguments()
    own = [flag for flag in flags if request.scope(flag.partition("=")[2])[0] not in others and flag != "--mmap"]
    return [*own, f"as {source.name}"] if source.is_named else own


def key_of(options: SourceOptions) -> str:
    """Taken before the load, so that a change during it counts. What comes before the dash ignores the options."""
    source, is_code = options.source, is_python(options.source.location)
    # Whatever library opens them.
    named = [Path(each) for each in options.arguments().values() if isinstance(each, str) and os.path.isfile(each)]
    specs = [*options.code, *([source.location] if is_code else [])]
    code = [str(code_file(spec.rpartition(":")[0])) for spec in specs]
    # Code may open files by relative paths.
    here = os.getcwd() if specs or options.request.trust else ""
    files = [_our_code(), place_of(options), _stamps([] if is_code else source.files())]
    return f"{digest(files)}-{digest([sys.version_info[:2], own_options(options), _stamps(named), code, here])}"


def _stamps(paths: list[Path]) -> list[tuple[str, str]]:
    return [(os.path.realpath(file), inputs.stat_stamp(file.stat())) for path in paths for file in files_read_in(path)]


@cache
def _our_code() -> str:
    """And not our version, which stays the same in a clone while its readers and rules change."""
    found = xxhash.xxh3_128()
    for package in OUR_PACKAGES:
        for file in sorted(Path(sys.modules[package].__path__[0]).rglob("*.py")):
            found.update(file.read_bytes())
    return found.hexdigest()
