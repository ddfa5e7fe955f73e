"""Datasets on one server get the same rules, widths and category codes, or the load stops."""

from collections import defaultdict

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError

from .schema import ONE, Dataset, Field, Ref

Peers = list[tuple[Dataset, Field]]


def agree(stores: list[Dataset]) -> None:
    coded: dict[str, Peers] = defaultdict(list)
    alike: dict[tuple[frozenset[str], str], Peers] = defaultdict(list)
    for store in stores:
        names = frozenset(field.name for field in store.fields)
        for field in store.fields:
            alike[names, field.name].append((store, field))
            if field.categories is not None:  # also where the other fields differ, as in a test set
                coded[field.name].append((store, field))
    for peers in coded.values():
        _share_codes(peers)
    for peers in alike.values():
        if len(peers) > 1:
            _share_rule(peers)


def _share_codes(peers: Peers) -> None:
    try:
        names = sorted({name for _, field in peers for name in field.categories or ()})
    except TypeError:
        raise _conflict(peers[0], peers[-1], "one has strings as categories, and the other numbers") from None
    code = {name: at for at, name in enumerate(names)}
    for _, field in peers:
        if field.categories != names:
            field.data = np.array([code[name] for name in field.categories or ()], np.int64)[field.data.view(np.int64)]
            field.categories, field.fingerprint = names, ""


def _share_rule(peers: Peers) -> None:
    """Mends what differs only because one dataset is too small to show it."""
    blank = [field.join != "list" and not store.sizes(field).any() for store, field in peers]
    lead = max(range(len(peers)), key=lambda at: (not blank[at], peers[at][1].join == "pad"))
    model = peers[lead][1]
    for (_, field), is_blank in zip(peers, blank):
        if is_blank and not blank[lead] and 0 in field.shape[:1]:
            _adopt(field, model)
    if any(field.dtype == "float32" for _, field in peers):
        for _, field in peers:
            if field.from_python and field.dtype in ("int64", "bool") and field.join != "index":
                field.data, field.dtype, field.fingerprint = field.data.astype(np.float32), "float32", ""

    for peer in peers:
        field = peer[1]
        is_coded = field.categories is not None
        if (field.join, model.join) == ("stack", "pad") and field.shape and (is_coded or not field.chosen):
            field.join, field.fill = "pad", model.fill
        widths = [
            (own, other)
            for dim, (own, other) in enumerate(zip(field.shape, model.shape))
            if dim != field.axis or field.join not in ("concat", "index")
        ]
        same_widths = all(own == other or None in (own, other) for own, other in widths)
        if _traits(field) != _traits(model) or not same_widths:
            raise _conflict(peers[lead], peer, f"{_describe(model)} in the one, and {_describe(field)} in the other")
    if model.join != "list":
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(f.shape for _, f in peers)))
        for _, field in peers:
            field.shape = shape


def _adopt(field: Field, model: Field) -> None:
    """A field that is empty in every sample says nothing about its kind."""
    if model.join == "list" and field.from_python and not model.sparse:
        field.data, field.dims = np.frombuffer(b"\x90", np.uint8), (Ref(ONE),)  # msgpack's empty list
    elif model.join in ("concat", "pad") and field.join != "index":
        length = field.dims[0]
        field.data = np.empty(0, DTYPES[model.dtype])
        field.dims = (length, *(Ref(ONE, size or 0) for size in model.shape[1:]))
    else:
        return
    field.join, field.dtype, field.fill, field.shape = model.join, model.dtype, model.fill, model.shape
    field.start, field.fingerprint = Ref(ONE, 0), ""


def _traits(field: Field) -> tuple[object, ...]:
    return field.rule, field.join, field.dtype, len(field.shape), field.axis, repr(float(field.fill))


def _describe(field: Field) -> str:
    rule = field.full_rule
    return f"{rule} {field.dtype} {list(field.shape)}".replace("None", "any") if field.dtype else rule


def _conflict(one: tuple[Dataset, Field], other: tuple[Dataset, Field], how: str) -> LoadError:
    name = one[1].name
    return LoadError(
        f"The datasets {one[0].name} and {other[0].name} have the same fields, but disagree on {name}: {how}.\n"
        f"Fix the data, or give both one rule with --rule {name}=RULE. If they are unrelated, serve them apart, "
        f"or pass --rename {other[0].name}/{name}=NEW."
    )
