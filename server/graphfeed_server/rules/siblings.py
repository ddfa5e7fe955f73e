"""Datasets on one server get the same rules, widths and category codes, or the load stops.

Whatever one of them changes in another, the trainer of that other is told.
"""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from graphfeed_common.narrow import narrower_types
from graphfeed_common.store import ONE, Ref
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from .casting import promoted
from .categories import recoded
from .schema import Dataset, Field

Peers = list[tuple[Dataset, Field]]


def make_alike(datasets: list[Dataset], unrelated: Collection[str]) -> None:
    """Those named in `unrelated`, such as a file's tables of drugs and of proteins, share only category codes."""
    coded: dict[str, Peers] = defaultdict(list)
    alike: dict[tuple[frozenset[str], str], Peers] = defaultdict(list)
    for dataset in datasets:
        names = frozenset(field.name for field in dataset.fields)
        for field in dataset.fields:
            if dataset.name not in unrelated:
                alike[names, field.name].append((dataset, field))
            if field.categories is not None:  # also where the other fields differ, as in a test set
                coded[field.name].append((dataset, field))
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
    for dataset, field in peers:
        own = field.categories or []
        if own == names:
            continue
        field.data, field.categories, field.fingerprint = recoded(field.data[:], own, names), names, ""
        if len(own) < len(names):
            others = ", ".join(each.name for each, theirs in peers if not set(theirs.categories or ()) <= set(own))
            moved = "has other codes than" if sorted(own) != names[: len(own)] else "has more categories than"
            dataset.warnings.append(
                f"{field.name} {moved} it would have alone, because it shares them with {others}. So its fingerprint "
                "differs too: serve the same datasets together whenever you use this model or resume."
            )


def _share_rule(peers: Peers) -> None:
    """Mends what differs only because one dataset is too small to show it."""
    blank = [field.join != "list" and not dataset.sizes(field).any() for dataset, field in peers]
    lead = max(range(len(peers)), key=lambda at: (not blank[at], peers[at][1].join == "pad"))
    leader, model = peers[lead]
    for (dataset, field), is_blank in zip(peers, blank):
        before = field.dtype, field.shape[1:], _traits(field)
        if is_blank and not blank[lead] and 0 in field.shape[:1]:
            _adopt(field, model)
            if (field.dtype, field.shape[1:], _traits(field)) != before:
                _tell(dataset, field, f"is empty in every sample, and takes its dtype and shape from {leader.name}", "")
    _share_floats(peers)

    for dataset, field in peers:
        is_coded = field.categories is not None
        if (field.join, model.join) == ("stack", "pad") and field.shape and (is_coded or not field.has_given_rule):
            field.join, field.padding = "pad", model.padding
            remedy = "" if is_coded else f"Pass --rule {field.name}={model.full_rule} to have that in any company."
            _tell(dataset, field, f"is padded, because its length varies in {leader.name}", remedy)
        widths = [
            (own, other)
            for dim, (own, other) in enumerate(zip(field.shape, model.shape))
            if dim != field.axis or field.join not in ("concat", "index")
        ]
        same_widths = all(own == other or None in (own, other) for own, other in widths)
        same_dtype = field.dtype == model.dtype or field.has_given_dtype or model.has_given_dtype
        if _traits(field) != _traits(model) or not same_widths or not same_dtype:
            how = f"{_describe(model)} in the one, and {_describe(field)} in the other"
            raise _conflict(peers[lead], (dataset, field), how)
    if model.join != "list":
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(f.shape for _, f in peers)))
        for _, field in peers:
            field.shape = shape


def _share_floats(peers: Peers) -> None:
    floating = next(
        (dataset for dataset, field in peers if field.dtype == "float32" and not field.has_given_dtype), None
    )
    for dataset, field in peers if floating else ():
        if (
            floating
            and field.from_python
            and field.dtype in ("int64", "bool")
            and field.join != "index"
            and not field.has_given_dtype
        ):
            values, name = field.data[:], field.name
            floats = values if values.dtype in narrower_types(DTYPES["float32"]) else values.astype(np.float32)
            moved = values[floats.astype(np.float64) != values]
            example = f", so that {moved[0]} becomes {np.float32(moved[0]):.0f}" if len(moved) else ""
            remedy = (
                f"Pass --dtype {name}={'float64' if example else 'float32'} to have one type in any company, "
                f"or --dtype {dataset.name}/{name}={field.dtype} to keep this one's."
            )
            field.data, field.dtype, field.fingerprint = floats, "float32", ""
            _tell(dataset, field, f"is float32, because {floating.name} has fractions in it{example}", remedy)


def _adopt(field: Field, model: Field) -> None:
    """A field that is empty in every sample says nothing about its kind."""
    if model.join == "list" and field.from_python and not model.sparse:
        field.data, field.dims = np.frombuffer(b"\x90", np.uint8), (Ref(ONE),)  # msgpack's empty list
    elif model.join in ("concat", "pad") and field.join != "index" and not model.axis:
        length = field.dims[0]
        field.data = np.empty(0, DTYPES[model.dtype])
        field.dims = (length, *(Ref(ONE, size or 0) for size in model.shape[1:]))
    else:
        return
    field.join, field.dtype, field.padding, field.shape = model.join, model.dtype, model.padding, model.shape
    field.start, field.fingerprint = Ref(ONE, 0), ""


def _tell(dataset: Dataset, field: Field, change: str, remedy: str) -> None:
    field.reason += "; changed to match another dataset"
    text = f"{field.name} {change}. Served alone, it would differ, and so would the fingerprint. {remedy}"
    dataset.warnings.append(text.rstrip())


def _traits(field: Field) -> tuple[object, ...]:
    return field.rule, field.join, len(field.shape), field.axis, repr(float(field.padding))


def _describe(field: Field) -> str:
    rule = field.full_rule
    return f"{rule} {field.dtype} {list(field.shape)}".replace("None", "any") if field.dtype else rule


def _conflict(one: tuple[Dataset, Field], other: tuple[Dataset, Field], how: str) -> LoadError:
    first, second, name = one[1], other[1], printable(one[1].name)
    remedy = "Fix the data."
    if _traits(first)[:2] != _traits(second)[:2]:
        remedy = f"Fix the data, or give both one rule with --rule {name}=RULE."
    elif first.dtype != second.dtype and not first.sparse:
        remedy = f"Pass --dtype {name}={promoted([first.dtype, second.dtype], as_torch=True) or 'float32'}."
    return LoadError(
        f"The datasets {one[0].name} and {other[0].name} have the same fields, but disagree on {name}: {how}.\n"
        f"{remedy} If they are unrelated, serve them apart, or pass --rename {other[0].name}/{name}=NEW."
    )
