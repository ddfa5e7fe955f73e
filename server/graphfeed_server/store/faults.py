"""Bad samples: an error that names the file, sample and field, or under --skip-bad, a counted drop."""

from array import array
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

_FEW, _FEW_SHARE = 2, 0.05  # more bad samples than both of these are a kind of sample, and no accident


class PlacedError(LoadError):
    """Its message already names the source."""


class Faults:
    def __init__(self, source: str, skip_bad: bool) -> None:
        self.source = source
        self.skips_bad = skip_bad
        self.count = 0  # positions in the source so far
        self._files: list[str] = []
        self._file_starts: list[int] = []
        self._none = array("q")
        self._bad = array("q")
        self._first_problem = self._first_remedy = ""

    def begin_file(self, name: str, position: int) -> None:
        self._files.append(name)
        self._file_starts.append(position)

    def drop_none(self, position: int) -> None:
        self._none.append(position)

    def sample(self, position: int, field: str, problem: str, other_remedy: str = "") -> None:
        self.samples([position], field, lambda _: problem, other_remedy)

    def samples(
        self, positions: Any, field: str, problem: Callable[[int], str], other_remedy: str = "", alike: int = 0
    ) -> None:
        """`alike` is how many are bad in this field, if that is more than these."""
        if not len(positions):
            return
        if not self._first_problem:
            self._first_problem = printable(f"{self.place(int(positions[0]), field)}: {problem(int(positions[0]))}")
            self._first_remedy = printable(other_remedy)
        if not self.skips_bad:
            alike = max(alike, len(positions))
            if 2 * alike > self.count or alike > max(_FEW, _FEW_SHARE * self.count):
                fix = f"{alike:,} of {self.count:,} samples are like this. Fix them." if alike > 1 else "Fix it."
            else:
                fix = "Fix the sample, or pass --skip-bad to leave out samples like it."
            raise PlacedError(f"{self._first_problem}\n{fix} {printable(other_remedy)}".rstrip())
        self._bad.frombytes(np.asarray(positions, np.int64).tobytes())

    def check_share_of_bad(self) -> None:
        if self._bad:
            self.kept()

    def would_skip(self, count: int) -> bool:
        """--skip-bad has always left out up to half, also where such samples could be kept."""
        return self.skips_bad and 2 * count <= self.count - len(self._none)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the samples that are None, and of the bad ones."""
        return np.array(self._none, np.int64), np.unique(np.array(self._bad, np.int64))

    def stop(self, field: str, problem: str, remedy: str) -> PlacedError:
        """An error about a field as a whole, which no skipping can mend."""
        lines = f"{self.source}{f', field {field}' if field else ''}: {problem}", remedy
        return PlacedError("\n".join(map(printable, lines)).rstrip())

    def place(self, position: int, field: str) -> str:
        return f"{self._files[bisect_right(self._file_starts, position) - 1]}, {self.place_in_file(position, field)}"

    def place_in_file(self, position: int, field: str) -> str:
        within = position - self._file_starts[bisect_right(self._file_starts, position) - 1]
        sample = f"sample {within}" + (f" (sample_index {position})" if within != position else "")
        return sample + (f", field {field}" if field else "")

    def kept(self) -> np.ndarray:
        """A mask over the source's positions. Raises if nothing is left, or most samples are bad."""
        count = self.count
        mask = np.ones(count, bool)
        mask[self._none] = mask[self._bad] = False
        if not mask.any():
            why = (
                f"every sample is bad or None. The first: {self._first_problem}"
                if self._bad
                else "every sample is None."
            )
            raise self.stop("", why if count else "it holds no samples.", "Check that this is the data that you meant.")
        left = np.count_nonzero(mask)
        if (bad := count - len(self._none) - left) > left:
            raise self.stop(
                "",
                f"{bad:,} of {bad + left:,} samples are bad, so the others may be the odd ones. "
                f"The first: {self._first_problem}",
                "--skip-bad leaves out at most half. Fix the samples, or drop the unwanted ones with --preprocess. "
                + self._first_remedy,
            )
        return mask

    def summary(self) -> list[str]:
        lines = [f"dropped {len(self._none):,} samples that were None"] if self._none else []
        if self._bad:
            lines.append(f"skipped {len(set(self._bad)):,} bad samples. The first: {self._first_problem}")
        return lines
