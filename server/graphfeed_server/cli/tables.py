"""Plain text tables."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
