"""Whether a server's source is the one that a client means: the same files or code, under the same options.

The server takes an identity before it reads, and a client when it asks. What the client can see must not have changed
between the two. What it cannot see, as from a container that shares only the sockets, goes by its path.
"""

import contextlib
import hashlib
import json
import os
from typing import Any

from graphfeed_protos import graphfeed_pb2 as pb

from .inputs import stat_stamp
from .load_request import LoadRequest, Source, is_python
from .source_key import code_file, files_read_in


def identity_of(request: LoadRequest, source: Source) -> pb.SourceIdentity:
    identity = pb.SourceIdentity()
    code = _own(request, source, request.preprocess)
    args = {key: _value(text) for key, text in _pairs(_own(request, source, request.arg))}
    if not is_python(source.location) and any(is_python(other.location) for other in request.sources):
        args = {}
    drops = sorted(set(_own(request, source, request.drop)))
    renames = sorted(dict(_pairs(_own(request, source, request.rename))).items())
    options = [list(map(_absolute, code)), drops, renames, sorted(args.items()), request.skip_bad]
    identity.options = _digest(options + ["single"] * request.single)
    if is_python(source.location):
        identity.paths.append(_digest(_absolute(source.location)))
        code.append(source.location)
    else:
        identity.paths.extend(_digest(resolve(source.location)) for resolve in (os.path.abspath, os.path.realpath))
        _add_files(identity, source)
    with contextlib.suppress(OSError):
        if code and (identity.stamps or is_python(source.location)):
            files = [code_file(request.scope_of_code(spec)[1].rpartition(":")[0]).resolve() for spec in code]
            # Code may open files by relative paths.
            identity.code = _digest([os.getcwd(), [(str(file), file.read_bytes()) for file in files]])
    return identity


def is_meant(held: pb.SourceIdentity, wanted: pb.SourceIdentity) -> bool:
    """By its path and options alone."""
    return held.options == wanted.options and not set(held.paths).isdisjoint(wanted.paths)


def is_same(held: pb.SourceIdentity, wanted: pb.SourceIdentity) -> bool:
    if wanted.code not in ("", held.code):
        return False
    if not wanted.stamps:
        return is_meant(held, wanted)
    is_same_place = held.real_paths == wanted.real_paths or held.inodes == wanted.inodes
    return held.options == wanted.options and is_same_place and held.stamps == wanted.stamps


def _add_files(identity: pb.SourceIdentity, source: Source) -> None:
    with contextlib.suppress(OSError):
        if paths := source.files():
            found = [file.stat() for path in paths for file in files_read_in(path)]
            identity.real_paths = _digest(list(map(os.path.realpath, paths)))
            identity.inodes = _digest([(each.st_dev, each.st_ino) for each in found])
            identity.stamps = _digest(list(map(stat_stamp, found)))


def _own(request: LoadRequest, source: Source, options: tuple[str, ...]) -> list[str]:
    """In the order in which they apply: those for all sources, and then those for this one."""
    scoped = list(map(request.scope, options))
    return [option for wanted in (None, source.name) for name, option in scoped if name == wanted]


def _pairs(options: list[str]) -> list[tuple[str, str]]:
    return [(key.strip(), text) for key, _, text in (option.partition("=") for option in options)]


def _value(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return text


def _absolute(spec: str) -> str:
    place, _, name = spec.rpartition(":")
    return f"{os.path.realpath(place)}:{name}" if place.lower().endswith(".py") else spec


def _digest(facts: Any) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
