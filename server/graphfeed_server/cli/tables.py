"""Plain text tables."""

from collections.abc import Sequence

from graphfeed_protos.text import printable


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
