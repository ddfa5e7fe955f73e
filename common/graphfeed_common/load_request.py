"""What to load: the SOURCE arguments and the load options, as the command line and `launch` both take them."""

import glob
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphfeed_protos.errors import UsageError

_NAME = r"[\w.-]+"
_MOST_WORKERS = 256
PACKED = re.compile(r"\.(gz|bz2|xz|zst|lz4)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    name: str
    location: str
    is_named: bool = False  # by the user, so that its parts are NAME.KEY

    @classmethod
    def parse(cls, argument: str) -> "Source":
        named = re.fullmatch(f"({_NAME})=(.*)", argument, re.DOTALL)
        if named and not os.path.exists(argument):
            return cls.of(named[2], named[1])
        return cls.of(argument)

    @classmethod
    def of(cls, location: str, name: str | None = None) -> "Source":
        if not location:
            raise UsageError("A SOURCE is empty. Name a file, a folder, a quoted glob or FILE.py:NAME.")
        location, is_named = os.path.expanduser(location), name is not None
        if name is None:
            stem = Path(PACKED.sub("", os.path.abspath(location))).stem
            stem = location.rpartition(":")[2] if is_python(location) else stem
            if not os.path.exists(location):
                stem = re.sub(r"\[.*?\]|[*?]", "", stem).strip("_-.")
            name = as_name(stem) or "data"
        if not re.fullmatch(_NAME, name):
            raise UsageError(f"{name!r} cannot name a dataset. Use letters, digits, '_', '-' and '.'.")
        return cls(name, location, is_named)

    def argument(self) -> str:
        """What `parse` takes."""
        return self.location if Source.parse(self.location) == self else f"{self.name}={self.location}"

    def files(self) -> list[Path]:
        """The one path, or the matches of a glob in natural order. None of them need exist."""
        if not self.is_glob():
            return [Path(self.location)]
        return [Path(match) for match in sorted(glob.glob(self.location, recursive=True), key=_natural_order)]

    def is_glob(self) -> bool:
        return not os.path.lexists(self.location) and bool(re.search(r"[*?[]", self.location))

    def name_of(self, part: str) -> str:
        """The dataset's name for one of its parts, or with "", for the whole."""
        return self.name if not part else f"{self.name}.{part}" if self.is_named else part

    def other_name_of(self, part: str) -> str:
        """`qm9.pt` and `qm9=qm9.pt` share a launched server, so their parts answer to both KEY and qm9.KEY."""
        return (
            replace(self, is_named=not self.is_named).name_of(part) if self.name == self.of(self.location).name else ""
        )


@dataclass(frozen=True)
class LoadRequest:
    sources: tuple[Source, ...]
    preprocess: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    rename: tuple[str, ...] = ()
    rule: tuple[str, ...] = ()
    skip_bad: bool = False
    trust: bool = False
    mmap: bool = False
    dtype: tuple[str, ...] = ()
    fill: tuple[str, ...] = ()
    arg: tuple[str, ...] = ()  # KEY=VALUE, for a Python source
    parts: bool = False
    samples_only: bool = False
    # These three change how soon the data is there, and not what it is.
    workers: int = 0
    cache: str = ""  # a folder
    keep: float = 0  # seconds
    single: bool = False  # a dict of arrays is one graph

    def __post_init__(self) -> None:
        if type(self.workers) is not int or not 0 <= self.workers <= _MOST_WORKERS:
            raise UsageError(f"workers is {self.workers!r}. Give it a whole number from 0 to {_MOST_WORKERS}.")
        names = [source.name for source in self.sources]
        if not names:
            raise UsageError("There is nothing to load. Name at least one SOURCE.")
        for name in names:
            if names.count(name) > 1:
                raise UsageError(f"Two sources are both named {name}. Name them apart, as in train=a.pt val=b.pt.")
        python = [source.name for source in self.sources if is_python(source.location)]
        for argument in self.arg:
            scope, pair = self.scope(argument)
            if "=" not in pair or not pair.partition("=")[0].strip().isidentifier():
                raise UsageError(f"--arg {argument}: write it as KEY=VALUE, where KEY names a parameter.")
            if not (scope in python if scope else python):
                raise UsageError(f"--arg {argument}: only a FILE.py:NAME source takes arguments. Leave it out.")

    def arguments(self) -> list[str]:
        """For `data-server serve`."""
        sooner = [f"--{flag}={value}" for flag, value in (("workers", self.workers), ("cache", self.cache)) if value]
        return [*self.data_arguments(), *sooner, "--", *(source.argument() for source in self.sources)]

    def data_arguments(self) -> list[str]:
        lists = {flag: getattr(self, flag) for flag in ("preprocess", "drop", "rename", "rule", "dtype", "fill", "arg")}
        switches = {"skip-bad": self.skip_bad, "trust": self.trust, "mmap": self.mmap}
        switches |= {"parts": self.parts, "samples-only": self.samples_only, "single": self.single}
        return [
            *(f"--{flag}={value}" for flag, values in lists.items() for value in values),
            *(f"--{flag}" for flag, on in switches.items() if on),
        ]

    def scope(self, option: str, parts: Collection[str] = ()) -> tuple[str | None, str]:
        """Splits off the `NAME/` that limits an option to one source, or to one of these parts."""
        name, slash, rest = option.partition("/")
        is_path = ":" in option and os.path.isfile(option.rpartition(":")[0])
        if slash and not is_path and (name in parts or any(source.name == name for source in self.sources)):
            return name, rest
        return None, option

    def scope_of_code(self, spec: str) -> tuple[str | None, str]:
        """For --preprocess, whose code is needed before any part is known. A `NAME/` that is no folder may be one."""
        name, _, rest = spec.partition("/")
        place = rest.rpartition(":")[0]
        may_be_part = re.fullmatch(_NAME, name) and (os.path.isfile(place) or not place.lower().endswith(".py"))
        return self.scope(spec, [name] if may_be_part else ())

    @property
    def runs_code(self) -> bool:
        """Of the user's own, as opposed to a trusted pickle's."""
        return bool(self.preprocess) or any(is_python(source.location) for source in self.sources)


def cache_folder(given: Any) -> str:
    """From a path, or from True or "" for the user's own."""
    if given is None or given is False:
        return ""
    if given is True or given == "":
        given = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    if not isinstance(given, str | os.PathLike) or os.path.isfile(given):
        raise UsageError(f"--cache takes a folder, and {given!r} is none. For the default one, write --cache last.")
    return os.path.abspath(os.path.expanduser(given))


def as_name(text: str) -> str:
    return re.sub(r"[^\w.-]", "_", text)


def split_lists(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(part.strip() for value in values for part in value.split(",") if part.strip())


def is_python(location: str) -> bool:
    return not os.path.exists(location) and bool(re.fullmatch(r"(.+\.[pP][yY]|[\w.]+):[^\W\d][\w.]*", location))


def _natural_order(path: str) -> tuple[list[int | str], str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))], path
