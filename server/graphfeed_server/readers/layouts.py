"""Finds the samples in a file's top-level object, and stops where two readings are both likely."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from graphfeed_protos.dtypes import DTYPE_NAMES
from graphfeed_protos.errors import LoadError

from ..limits import MAX_DIMENSIONS
from .pyg_collated import is_collated, separate
from .rows import PYTHON_REMEDY, dict_rows, is_array, length_of, rows_of
from .samples import FEW_PARTS, Graph, LateTensor, Sink, add_all

_FEW_KEYS = 32  # a dict this small may be named fields, and a larger one of like values may be ids
_WORDS = re.compile(r"[A-Za-z][a-z_ ]*")
_FIELD_WORDS = re.compile(
    r"(.*[_ ])?(x|y|z|pos|data|input|output|target|label|feature|feat|token|id|mask|text|src|dst|tgt|source"
    r"|image|embedding|attr|index|weight|score|value)s?",
    re.IGNORECASE,
)
_SPLIT = re.compile(r"(?:^|[_ -])(train|val|dev|test|eval)(?:ing|id|idation)?(?:$|[_ -])", re.IGNORECASE)
_CHECKPOINT_KEY = re.compile(r"(.*_)?state_dict|optimizer_states?|.*\.(weight|bias|running_mean)")
_EDGE_DIMENSIONS = {  # in a single graph; a column of graphs has one more
    **dict.fromkeys(("edge_index", "edge_indices", "edge_list", "edges", "face"), 2),
    **dict.fromkeys(("senders", "receivers"), 1),
}


def add_container(container: Any, sink: Sink) -> None:
    add_all(sink, [container] if _is_own_file(container, sink) else _samples_in(container))


def add_named_arrays(arrays: dict[str, Any], sink: Sink) -> None:
    """As `add_container`, for a format where columns are the custom."""
    add_all(sink, [arrays] if _is_own_file(arrays, sink) else _dict_samples(arrays, prefer_columns=True))


def _is_own_file(container: Any, sink: Sink) -> bool:
    """A glob of graphs has one in each file. A lone file like that may be many signals on one graph."""
    return getattr(sink, "many_files", False) and _is_one_graph(container)


def _is_one_graph(container: Any) -> bool:
    if not isinstance(container, dict) or isinstance(container, Graph) or len(container) > _FEW_KEYS:
        return False
    return any(name in container and _kind(container[name])[0] == count for name, count in _EDGE_DIMENSIONS.items())


def _samples_in(container: Any) -> Iterable[Any]:
    if isinstance(container, np.ndarray) and container.dtype == object and not container.shape:
        container = container.item()  # numpy.save of a dict
    if isinstance(container, Graph):
        return [container]
    if isinstance(container, dict):
        return _dict_samples(container, prefer_columns=False)
    if length_of(container) is None:
        found = "number" if is_array(container) else type(container).__name__
        raise LoadError(f"it holds a single {found}, not samples.\nSave a list of samples, {PYTHON_REMEDY}")
    if is_array(container):
        return rows_of(container)
    if is_collated(container):
        return separate(container)
    if isinstance(container, tuple):
        return _tuple_samples(container)
    if 1 < len(container) <= FEW_PARTS and all(map(_is_list_of_many_graphs, container)):
        raise _several_datasets(f"it holds {len(container)} long lists of graphs")
    return container


def _is_list_of_many_graphs(part: Any) -> bool:
    return type(part) is list and len(part) > _FEW_KEYS and isinstance(part[0], Graph)


def _tuple_samples(parts: tuple[Any, ...]) -> Iterable[Any]:
    lengths = [length_of(part) for part in parts]
    if None in lengths or all(_is_tuple(part) for part in parts):
        return parts
    alike = len({_kind(part) for part in parts}) == 1
    if alike and len(parts) > FEW_PARTS:
        return parts
    if alike and len(parts) > 1 and _holds_mappings(parts[0]):
        raise _several_datasets(f"it holds a tuple of {len(parts)} lists of samples")
    if len(set(lengths)) > 1:
        raise LoadError(
            f"it holds a tuple of arrays or lists with different lengths ({_listed(lengths)}), so they are "
            f"not columns.\nSave a list if each is one sample, {PYTHON_REMEDY}"
        )
    return zip(*map(rows_of, parts))


def _dict_samples(mapping: dict[Any, Any], prefer_columns: bool) -> Iterable[Any]:
    if not mapping:
        return []
    if all(_is_number(key) or isinstance(key, tuple) for key in mapping):
        return mapping.values()
    if len(mapping) == 1 and _holds_mappings(only := next(iter(mapping.values()))):
        return rows_of(only)  # {"graphs": [...]}
    _refuse_other_things(mapping)
    present = [value for value in mapping.values() if value is not None]
    if present and all(isinstance(value, dict) for value in present):
        return mapping.values()
    lengths = {length_of(value) for value in mapping.values()}

    few = len(mapping) <= _FEW_KEYS
    names = [str(key) for key in islice(mapping, _FEW_KEYS)]
    field_names = few and any(_FIELD_WORDS.fullmatch(name) for name in names)
    word_names = few and all(_WORDS.fullmatch(name) for name in names)
    kinds = {_kind(value) for value in present}
    if len(lengths) == 1 and None not in lengths and not any(map(_is_record, present)):
        widths = {value.shape[1:] if is_array(value) else length_of(value and value[0]) for value in present}
        embeddings = not prefer_columns and len(widths) == 1 and any("float" in name for _, name in kinds)
        if len(kinds) > 1 or field_names or (word_names and not embeddings):
            return dict_rows(mapping)
        if few or len(widths) == 1:
            raise LoadError(
                f"its {len(mapping)} entries ({_listed(mapping)}) are alike and all of length "
                f"{lengths.pop()}, so each could be a sample or a column.\n"
                f"Save a list of samples, {PYTHON_REMEDY}"
            )
    if not field_names and not word_names and (len(kinds) == 1 or not few):
        return mapping.values()
    sizes = (f"{key}: {_size_text(value)}" for key, value in mapping.items())
    raise LoadError(
        f"its entries are neither samples of one kind nor columns of one length ({_listed(sizes)}).\n"
        f"Save only the list of samples (a list of one, if this is one sample), {PYTHON_REMEDY}"
    )


def _refuse_other_things(mapping: dict[Any, Any]) -> None:
    names = [key for key in mapping if isinstance(key, str)]
    weights = [name for name in names if _CHECKPOINT_KEY.fullmatch(name)]
    if weights or set(names) == {"weight", "bias"}:
        raise LoadError(
            f"it looks like a model checkpoint ({_listed(weights or names)}), not a dataset.\n"
            f"Name the file with the samples, {PYTHON_REMEDY}"
        )
    if len(mapping) > _FEW_KEYS:
        return
    splits = {name: match for name in names if (match := _SPLIT.search(name)) and not re.search(r"mask|^is_|\d", name)}
    whole_names = [name for name, match in splits.items() if match[0] == name]
    if len({match[1].lower() for match in splits.values()}) > 1 or len(whole_names) == len(mapping):
        raise _several_datasets(f"it holds splits ({_listed(splits)})")
    if _is_one_graph(mapping):
        raise LoadError(
            f"it looks like one graph ({_listed(mapping)}), whose rows are not samples.\n"
            f"Save it in a list to serve it as one sample, name many such files with a quoted glob, {PYTHON_REMEDY}"
        )
    if all(type(value) is dict and value and all(map(_is_number, value)) for value in mapping.values()):
        raise LoadError(
            f"its entries ({_listed(mapping)}) map row numbers to values, as pandas writes columns.\n"
            f'Save it with orient="records", {PYTHON_REMEDY}'
        )


def _several_datasets(finding: str) -> LoadError:
    return LoadError(f"{finding}, which would be mixed up as one dataset.\nSave each in its own file, {PYTHON_REMEDY}")


def _kind(value: Any) -> tuple[int, str]:
    """Its dimensions and innermost type: equal across one dataset's samples. It never loads a tensor."""
    for depth in range(MAX_DIMENSIONS):
        if type(value) is LateTensor:
            return depth + len(value.shape), value.dtype
        if isinstance(value, np.ndarray) and value.dtype != object:
            return depth + value.ndim, DTYPE_NAMES.get(value.dtype, value.dtype.kind)
        if length_of(value) is None:
            break
        value = next((item for item in value if item is not None and length_of(item) != 0), 0)
    if isinstance(value, dict):
        return depth, "mapping"
    return depth, "number" if isinstance(value, (int, float)) else type(value).__name__


def _holds_mappings(value: Any) -> bool:
    return _kind(value) == (1, "mapping")


def _is_record(value: Any) -> bool:
    """Like (graph, label): the parts of one sample, which no column would mix."""
    if is_array(value) or len(value) > FEW_PARTS:
        return False
    parts = {(isinstance(part, dict), length_of(part) is None) for part in value if part is not None}
    return len(parts) > 1


def _is_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and type(value) is not LateTensor


def _is_number(key: Any) -> bool:
    return isinstance(key, (int, np.integer)) or (isinstance(key, str) and key.isdecimal())


def _size_text(value: Any) -> str:
    length = length_of(value)
    return "no rows" if length is None else f"{length} rows"


def _listed(items: Iterable[Any]) -> str:
    shown = [str(item)[:60] for item in islice(items, 7)]
    return ", ".join(shown[:6]) + (", ..." if len(shown) > 6 else "")
