"""Bad samples: an error that names the file, sample and field, or under --skip-bad, a counted drop."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable

import numpy as np

from graphfeed_protos.errors import LoadError

SKIP = "Fix the sample, or pass --skip-bad to leave out samples like it."


class PlacedError(LoadError):
    """Its message already names the source."""


class Faults:
    def __init__(self, source: str, skip_bad: bool) -> None:
        self.source = source
        self._skip_bad = skip_bad
        self._files: list[str] = []
        self._file_starts: list[int] = []
        self._none = array("q")
        self._bad = array("q")
        self._first_problem = ""

    def begin_file(self, name: str, position: int) -> None:
        self._files.append(name)
        self._file_starts.append(position)

    def drop_none(self, position: int) -> None:
        self._none.append(position)

    def sample(self, position: int, field: str, problem: str, other_remedy: str = "") -> None:
        self.samples([position], field, lambda _: problem, other_remedy)

    def samples(
        self, positions: Iterable[int], field: str, problem: Callable[[int], str], other_remedy: str = ""
    ) -> None:
        for position in positions:
            if not self._first_problem:
                self._first_problem = f"{self.place(int(position), field)}: {problem(int(position))}"
            if not self._skip_bad:
                raise PlacedError(f"{self._first_problem}\n{SKIP} {other_remedy}".rstrip())
            self._bad.append(position)

    def stop(self, field: str, problem: str, remedy: str) -> PlacedError:
        """An error about a field as a whole, which no skipping can mend."""
        return PlacedError(f"{self.source}{f', field {field}' if field else ''}: {problem}\n{remedy}")

    def place(self, position: int, field: str) -> str:
        file = bisect_right(self._file_starts, position) - 1
        within = position - self._file_starts[file]
        sample = f"sample {within}" + (f" (sample_index {position})" if within != position else "")
        return f"{self._files[file]}, {sample}" + (f", field {field}" if field else "")

    def kept(self, count: int) -> np.ndarray:
        """A mask over the source's positions. Raises if nothing is left, or most samples are bad."""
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
                "--skip-bad leaves out at most half. Fix the samples, or drop the unwanted ones with --preprocess.",
            )
        return mask

    def summary(self) -> list[str]:
        lines = [f"dropped {len(self._none):,} samples that were None"] if self._none else []
        if self._bad:
            first = self._first_problem.splitlines()[0]
            lines.append(f"skipped {len(set(self._bad)):,} bad samples. The first: {first}")
        return lines
