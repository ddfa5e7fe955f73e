"""Finds the named parts of a top-level object, such as splits or tables, to be served as a dataset each."""

from typing import Any

from graphfeed_common.roles import Role, has

from ...limits import MAX_FIELDS
from ..samples import FEW_PARTS, Graph
from .rows import is_array, kind_of, length_of
from .sorting import LiveSamples, Sorter, has_ids, is_model_state, names_split

_MOST_PARTS = 256


class Parts:
    def __init__(self, top: Any, sorter: Sorter, *, is_asked_for: bool) -> None:
        """`top` has been through `look`. With --parts, whatever has rows is a part, also in a short list or tuple."""
        self._sorter, self._is_asked_for = sorter, is_asked_for
        entries: dict[Any, Any] = {}
        if isinstance(top, dict) and len(top) <= _MOST_PARTS and not (isinstance(top, Graph) or is_model_state(top)):
            entries = top
        elif is_asked_for and type(top) in (list, tuple) and len(top) <= FEW_PARTS and not sorter.is_collated(top):
            entries = dict(enumerate(top))
        self._values = {key: sorter.look(saved) for key, saved in entries.items()}
        takes_rows = is_asked_for and bool(entries) and not sorter.holds_samples(top)
        self.found = {key: entries[key] for key, value in self._values.items() if self._is_part(key, value, takes_rows)}
        self.left_out = [key for key in entries if key not in self.found]

    def are_likely(self) -> bool:
        """They may be served unasked, if the object cannot be read as one dataset."""
        has_columns = any(length_of(self._values[key]) for key in self.left_out)  # such as labels for the samples
        return bool(self.found) and (any(map(names_split, self.found)) or not has_columns)

    def are_tables(self) -> bool:
        """The layout would take each for one sample."""
        return bool(self.found) and not has_ids(self._values) and all(map(self._is_table, self._values.values()))

    def could_be_samples(self, *, may_differ: bool) -> bool:
        """Whether a batch could hold these tables. `may_differ`: an option may even out their differences."""
        tables = list(self._values.values())
        if any(isinstance(table, LiveSamples) or len(table) > MAX_FIELDS for table in tables):
            return False
        forms = {(frozenset(table), *map(kind_of, self._sorter.first_items(table, 1))) for table in tables}
        return may_differ or len(forms) == 1

    def _is_table(self, value: Any) -> bool:
        return isinstance(value, dict | LiveSamples) and not isinstance(value, Graph)

    def _is_part(self, key: Any, value: Any, takes_rows: bool) -> bool:
        sorter = self._sorter
        if sorter.is_collated(value) or (value and names_split(key) if isinstance(value, dict) else False):
            return True
        if length_of(value) == 0 or not (isinstance(value, dict | LiveSamples) or length_of(value)):
            return False
        if has(key, Role.SPLIT) or (takes_rows and self._has_rows(value)):
            return True
        # A list of bare tensors is as likely a column.
        is_column = isinstance(value, list | tuple) and not is_array(value) and not names_split(key)
        return sorter.holds_samples(value) and not (is_column and all(map(is_array, sorter.first_items(value))))

    def _has_rows(self, value: Any) -> bool:
        if not isinstance(value, dict) or isinstance(value, Graph):
            return True
        lengths = set(map(length_of, self._sorter.first_items(value)))
        return len(lengths) == 1 and bool(lengths.pop())
