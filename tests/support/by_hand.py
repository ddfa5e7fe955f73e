"""Serves datasets whose fields a test describes itself, so that the kernel is tested apart from the rules."""

import numpy as np

from graphfeed_server.rules.schema import FIRST_STORED, ROW, Dataset, Field, Group, Ref


class Table:
    """Makes the fields of one dataset."""

    def __init__(self):
        self._columns = {}

    def counts(self, values, role=""):
        """Equal counts of one role share a column."""
        return Ref(self._columns.setdefault((role, tuple(values)), FIRST_STORED + len(self._columns)))

    def field(self, name, join, arrays, dtype=None, *, role="", axis=0, is_transposed=False, **attributes):
        """`arrays` are the samples' values, in the batch's layout and in the dtype in which they rest."""
        data = np.concatenate([(array.T if is_transposed else array).ravel() for array in arrays])
        sizes = list(zip(*(array.shape for array in arrays)))
        is_joined = join in ("concat", "index")
        shape = tuple(
            None if len(set(each)) > 1 or (is_joined and dim == axis) else each[0] for dim, each in enumerate(sizes)
        )
        dims = tuple(self.counts(each, role if dim == axis else "width") for dim, each in enumerate(sizes))
        start = self.counts(np.cumsum([0] + [array.size for array in arrays[:-1]]), "start")
        dtype = dtype or data.dtype.name
        return Field(name, join, dtype, shape, data, start, dims, axis, is_transposed=is_transposed, **attributes)

    def dataset(self, root):
        table = np.array([values for _, values in self._columns], np.uint32).T.copy()
        return Dataset("data", root, table, Ref(ROW), len(table), fingerprint="by hand")


def group(*children, name="", kind="dict", **attributes):
    return Group(name, kind, {child.name.rpartition(".")[2]: child for child in children}, **attributes)
