"""`cache`."""

import json
import time
from typing import Any

from graphfeed_common.progress_display import duration_text
from graphfeed_protos.errors import GraphFeedError
from graphfeed_protos.text import printable

from ..cache.entries import entries_in
from ..memory import size_text
from .tables import table


def list_cache(cache: str, as_json: bool) -> None:
    found: list[dict[str, Any]] = [
        {
            "source": label and label.source,
            "options": label.options if label else [],
            "bytes": entry.size(),
            "last_used": entry.last_use(),
            "folder": str(entry.folder),
        }
        for entry in entries_in(cache)
        for label in [entry.label()]
    ]
    rows = [
        [
            each["source"] or "(unfinished or damaged)",
            size_text(each["bytes"]),
            f"{duration_text(time.time() - each['last_used'])} ago" if each["last_used"] else "-",
            " ".join(each["options"]),
        ]
        for each in found
    ]
    lines = table([["source", "size", "last used", "options"], *rows]) if rows else []
    total = f"{len(found)} in the cache in {printable(cache)}, {size_text(sum(each['bytes'] for each in found))} in all"
    print(json.dumps(found, indent=2) if as_json else "\n".join([total, *lines]))


def clear_cache(cache: str) -> None:
    try:
        found = [(entry.size(), entry.remove()) for entry in entries_in(cache)]
    except OSError as error:
        raise GraphFeedError(f"{printable(error.filename or cache)}: {error.strerror}. Mend that.") from None
    freed = [size for size, is_removed in found if is_removed]
    left = f" Left {len(found) - len(freed)} that a job is building." * (len(found) > len(freed))
    print(f"Removed {len(freed)} from the cache in {printable(cache)}, {size_text(sum(freed))} in all.{left}")
