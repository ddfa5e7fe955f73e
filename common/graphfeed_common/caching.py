"""`functools.cache` for functions of a class, which mypy does not take for hashable."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def cache(function: Function) -> Function:
    return cast(Function, functools.cache(function))
