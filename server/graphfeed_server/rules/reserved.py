"""Refuses a field that has the name of a key that a batch gains."""

from graphfeed_common.batches.reserved import find_clash
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from .schema import Dataset, child_name


def check_clashes(dataset: Dataset, source: str) -> None:
    if clash := find_clash(dataset):
        group, key = clash
        source, name, key = map(printable, (source, child_name(group.name, key), key))
        raise LoadError(
            f"{source}, field {name}: every sample has it, but graphfeed gives each batch a {key} of its own.\n"
            f"Pass --rename {name}=own_{key}, or --drop {name}."
        )
