"""The columns of a Parquet or Arrow table that lie outside its rows."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..layouts import Layout

_PARTITION = re.compile(r"(\w+)=(.*)", re.DOTALL)
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def named_ranges(schema: Any, count_rows: Callable[[], int]) -> dict[str, range]:
    """pandas saves an index such as 101, 102, 103 as three numbers. They may have outlived the rows that they had."""
    with contextlib.suppress(TypeError, ValueError, LookupError, AttributeError, OverflowError):
        indexes = [each for each in schema.pandas_metadata["index_columns"] if type(each) is dict and each["name"]]
        ranges = {str(each["name"]): range(each["start"], each["stop"], each["step"]) for each in indexes}
        return {name: values for name, values in ranges.items() if len(values) == count_rows()}
    return {}


def partition_values(path: Path, layout: Layout) -> dict[str, Any]:
    """From the folders such as label=1 that lie within a glob. A column is integers if it is in every file."""
    if not layout.many_files:
        return {}
    if not layout.found_in_files.get(__name__):
        layout.found_in_files[__name__] = _partitions_of(list(layout.files))
    values: dict[str, Any] = layout.found_in_files[__name__].get(path.parent, {})
    return values


def _partitions_of(files: list[Path]) -> dict[Path, dict[str, Any]]:
    folders = {path.parent for path in files}
    shared = len(Path(os.path.commonpath(folders)).parts) if folders else 0
    found: dict[Path, dict[str, Any]] = {}
    for folder in folders:
        pairs = filter(None, map(_PARTITION.fullmatch, folder.parts[shared:]))
        found[folder] = {pair[1]: None if pair[2] == _NULL else unquote(pair[2]) for pair in pairs}
    texts = {
        name for each in found.values() for name, text in each.items() if not (text is None or _WHOLE.fullmatch(text))
    }
    return {
        folder: {name: text if name in texts or text is None else int(text) for name, text in each.items()}
        for folder, each in found.items()
    }
