"""Samples as bytes, for a client that cannot map the store. Unlike `stored_values`, it keeps the user's classes."""

from typing import Any

from . import stored_values
from .store import container_of, kind_of, saved_class_of


def encode(sample: Any) -> bytes:
    return stored_values.Encoder().encode(_taken_apart(sample))


def decode(data: bytes, count: int) -> list[Any]:
    return list(map(_put_together, stored_values.decode(data, count)))


def _taken_apart(value: Any) -> list[Any]:
    kind = kind_of(type(value))
    if not kind or (type(value) in (list, tuple) and not any(map(kind_of, set(map(type, value))))):
        return [value]
    names = [type(value).__name__, *value._fields] if hasattr(value, "_fields") else []
    keys, items = (list(value), value.values()) if isinstance(value, dict) else ([], value)
    return [kind, saved_class_of(type(value)), names, keys, list(map(_taken_apart, items))]


def _put_together(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    kind, saved_class, names, keys, items = parts
    return container_of(kind, saved_class, tuple(names), keys, list(map(_put_together, items)))
