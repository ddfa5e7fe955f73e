"""Warnings for a top-level object that is read one way, and could well be meant another."""

from collections.abc import Collection, Sequence
from typing import Any

from graphfeed_common.roles import Role, has

from ..samples import FEW_PARTS
from .rows import PYTHON_REMEDY, is_array, kind_of, length_of, listed, shape_of

_MOST_ROWS_OF_A_SAMPLE = 1000  # files with more, and no telling names, are taken for chunks
_MANY_ROWS = 32
_SETTLE = (
    f'To settle it, save a list of dicts, one for each sample, or columns as {{"x": ..., "y": ...}}, {PYTHON_REMEDY}'
)


def about_columns(parts: Sequence[Any]) -> str | None:
    """For a tuple that is read as columns."""
    shapes = set(map(shape_of, parts))
    inputs_and_targets = len(shapes) > 1 and len(parts) <= min(3, (length_of(parts[0]) or 0) - 1)
    if len(parts) < 2 or len(set(map(kind_of, parts))) > 1 or inputs_and_targets:
        return None
    return f"a tuple of {len(parts)} like entries was read as columns, but each entry may be one sample. {_SETTLE}"


def about_samples(parts: Sequence[Any]) -> str | None:
    """For a list or tuple whose entries are read as samples."""
    if len(parts) < 2 or (isinstance(parts, list) and len(parts) > FEW_PARTS):
        return None
    lengths = set(map(length_of, parts))
    if None in lengths:
        return None
    is_long = min(filter(None, lengths), default=0) > _MANY_ROWS
    if is_long and len(parts) <= FEW_PARTS and all(kind_of(part) == (1, "mapping") for part in parts):
        return (
            f"its {len(parts)} long lists of dicts were read as {len(parts)} samples, but they may be splits or "
            f"columns. If so, save each in its own file, {PYTHON_REMEDY}"
        )
    is_tuple_of_rows = isinstance(parts, tuple) and (is_array(parts[0]) or isinstance(parts[0], list))
    if len(lengths) == 1 and (is_tuple_of_rows or (is_long and len(parts) <= 3)):
        kind = type(parts).__name__
        return f"each entry of a {kind} of {len(parts)} was read as one sample, but they may be columns. {_SETTLE}"
    return None


def about_named_columns(columns: dict[Any, Any]) -> str | None:
    """For a dict that is read as columns."""
    values = list(columns.values())
    if len(values) < 3 or any(has(key, Role.FIELD | Role.LIKELY_OF_NODES) for key in columns):
        return None
    if all(map(is_array, values)) and len({(kind_of(v), v.shape) for v in values}) == 1 and len(values[0].shape) > 1:
        return f"its like entries ({listed(columns)}) were read as columns, but each may be one sample. {_SETTLE}"
    return None


def about_named_samples(samples: dict[Any, Any]) -> str | None:
    """For a dict of dicts, whose values are read as samples."""
    if len(samples) > FEW_PARTS or not all(has(key, Role.FIELD) for key in samples):
        return None
    return (
        f"its entries ({listed(samples)}) were read as samples, but they may be the fields of one sample, or groups "
        f"of columns. If this is one sample, pass --single. Or save a list of samples, {PYTHON_REMEDY}"
    )


def about_rows(container: Any, rows: int, earlier_files: Collection[int], *, many_files: bool) -> str | None:
    """For an array or a dict of columns, whose rows are read as samples. `earlier_files` has their row counts."""
    columns = container if isinstance(container, dict) else {}
    if not many_files and shows_nodes(columns):
        return (
            "its rows were read as samples, but they may be the nodes of one graph. "
            f"If so, pass --single, {PYTHON_REMEDY}"
        )
    most = max(rows, *earlier_files, 0)
    # Chunks are equally long, give or take a row, but for the last. A label on each row speaks for chunks too.
    is_uneven = most <= _MOST_ROWS_OF_A_SAMPLE and most - min(earlier_files, default=most) > 1
    if shows_nodes(columns) or (is_uneven and not any(has(key, Role.LABELS) for key in columns)):
        remedy = "add a single number such as num_nodes to each file" if columns else "save a list of the arrays"
        return (
            "the files were read as chunks of columns, with a sample in each row, but each file may be one graph or "
            f"one sample. If so, {remedy}, {PYTHON_REMEDY}"
        )
    return None


def about_file_as_sample(mapping: dict[Any, Any]) -> str | None:
    """For a dict in a glob that cannot be columns as it is."""
    if shows_nodes(mapping) or not any(map(length_of, mapping.values())):
        return None
    return (
        f"each file was read as one sample, since its entries ({listed(mapping)}) are not of one length. If the files "
        f"are chunks of columns, save them without the other entries, {PYTHON_REMEDY}"
    )


def shows_nodes(mapping: dict[Any, Any]) -> bool:
    """Whether a field's name and shape are those of one graph's nodes. In a column, it has a dimension more."""
    for key, value in mapping.items():
        shape = shape_of(value)
        if (
            (has(key, Role.POSITION | Role.IN_SPACE) and shape[1:] in ((2,), (3,)))
            or (has(key, Role.NODE_KINDS) and len(shape) == 1 and not _is_float(value))
            or (has(key, Role.OF_NODES) and len(shape) == 2 and _is_float(value))
            or (has(key, Role.NODE_COUNT) and not shape)
        ):
            return True
    return False


def _is_float(column: Any) -> bool:
    first = column
    for _ in shape_of(column):
        first = first if is_array(first) else first[0]
    return isinstance(first, float) or "float" in kind_of(first)[1]
