"""From the arguments of `launch` and `load` to what a server is asked to load."""

import functools
import inspect
import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from graphfeed_common import lease
from graphfeed_common.keeping import parse_duration
from graphfeed_common.load_request import LoadRequest, Source, cache_folder, split_lists
from graphfeed_protos.errors import UsageError, choices

_LISTS = ("preprocess", "drop", "rename", "rule", "dtype", "fill")
_SWITCHES = ("skip_bad", "trust", "mmap", "parts", "samples_only", "single")
_ANOTHER_PROCESS = "The server is another process, and imports your code by its name."


def request_for(sources: Any, **options: Any) -> LoadRequest:
    """`sources` and `options` are those of `launch`."""
    known = (*_LISTS, "args", *_SWITCHES, "workers", "cache", "keep")
    for name in options.keys() - set(known):
        raise UsageError(f"There is no option {name!r}. {choices(name, known)}")
    if isinstance(sources, Mapping):
        parsed = [Source.of(_location(location), str(name)) for name, location in sources.items()]
    else:
        several = sources if isinstance(sources, list | tuple) else [sources]
        parsed = [
            (Source.parse if isinstance(each, str | os.PathLike) else Source.of)(_location(each)) for each in several
        ]
    fields: dict[str, Any] = {name: _option(name, options.get(name)) for name in _LISTS}
    fields |= {name: bool(options.get(name)) for name in _SWITCHES}
    fields |= {"workers": options.get("workers") or 0, "cache": cache_folder(options.get("cache"))}
    fields |= {"keep": parse_duration(options.get("keep"))}
    request = LoadRequest(tuple(parsed), arg=_arguments(options.get("args")), **fields)
    lease.note_as_inputs(request)
    return request


def _location(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if inspect.isroutine(value) or inspect.isclass(value):
        return _spec_of(value, "Pass what it needs as args={...}.")
    raise UsageError(
        f"A source is a path, a glob, 'FILE.py:NAME', a function or a class; got a {type(value).__name__}. "
        f"{_ANOTHER_PROCESS} Pass the function or class that builds this object, and its arguments as args={{...}}."
    )


def _option(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping) and name == "preprocess":
        return tuple(f"{scope}/{spec}" for scope, steps in value.items() for spec in _option(name, steps))
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    is_one = isinstance(value, str) or callable(value) or not isinstance(value, Iterable)
    values = [] if value is None else [value] if is_one else list(value)
    if name == "preprocess":
        values = [_spec_of(each) if inspect.isroutine(each) else each for each in values]
    if all(isinstance(each, str) for each in values):
        return split_lists(values)
    if name == "preprocess":
        raise UsageError(
            f"preprocess takes functions, or strings such as 'FILE.py:FUNCTION'; got {value!r}. {_ANOTHER_PROCESS} "
            "To use an object, call it in a function at the top level of a .py file, and pass that."
        )
    raise UsageError(f"{name} takes strings, such as those of the command line; got {value!r}.")


def _spec_of(code: Any, for_closures: str = "") -> str:
    """The `FILE.py:NAME` or `module:NAME` under which the server finds this very function or class."""
    owner = code.__self__ if inspect.ismethod(code) and inspect.isclass(code.__self__) else None
    name = f"{owner.__qualname__}.{code.__name__}" if owner else code.__qualname__
    module = sys.modules.get((owner or code).__module__)
    if functools.reduce(lambda parent, part: getattr(parent, part, None), name.split("."), module) != code:
        raise UsageError(
            f"{name} cannot be imported: it is a lambda, an object's method, or is defined inside a function. "
            f"{_ANOTHER_PROCESS} Define it with `def` or `class` at the top level of a .py file. {for_closures}".strip()
        )
    imported_as = getattr(getattr(module, "__spec__", None), "name", "__main__")  # `python -m` keeps it here too
    top = imported_as.partition(".")[0]
    if top != "__main__" and any(
        finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec")
    ):
        return f"{imported_as}:{name}"
    file = getattr(module, "__file__", None) or ""
    if not file.lower().endswith(".py") or not os.path.isfile(file):
        raise UsageError(
            f"{name} is defined in a notebook or at a prompt, and not in a .py file. {_ANOTHER_PROCESS} "
            "Put it in a file (in a notebook, with %%writefile my_data.py), and import it from there."
        )
    return f"{os.path.abspath(file)}:{name}"


def _arguments(args: Any) -> tuple[str, ...]:
    """Sorted, so that their order does not make another server."""
    if args is None:
        return ()
    if not isinstance(args, Mapping) or not all(isinstance(key, str) and "=" not in key for key in args):
        raise UsageError(f"args is a dict of keyword arguments, such as {{'split': 'train'}}; got {args!r:.200}.")
    for key, value in args.items():
        if odd := _not_json(value):
            raise UsageError(
                f"args[{key!r}] holds {odd}, which would not reach the server as it is. Arguments travel as JSON: "
                "pass None, bools, ints, floats, strings, lists, and dicts with string keys. "
                "Build the rest in the source."
            )
    return tuple(f"{key}={json.dumps(args[key])}" for key in sorted(args))


def _not_json(value: Any) -> str:
    """What JSON would refuse, or give back as another type."""
    if type(value) is dict and any(type(key) is not str for key in value):
        return "a dict with a key that is no string"
    if type(value) in (dict, list):
        return next(filter(None, map(_not_json, value.values() if type(value) is dict else value)), "")
    return "" if type(value) in (type(None), bool, int, float, str) else f"a {type(value).__name__}"
