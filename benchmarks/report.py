"""Markdown tables on stdout."""

import statistics
from collections.abc import Sequence


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n## {title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def at_least(value: float, target: float, form: str = "{:.1f}x") -> str:
    return _beside(value, target, form, value >= target)


def at_most(value: float, target: float, form: str = "{:.1f}x") -> str:
    return _beside(value, target, form, value <= target)


def ratio(
    numerators: Sequence[float],
    denominators: Sequence[float],
    target: float | None = None,
    form: str = "{:.1f}x",
    less_is_better: bool = False,
) -> str:
    """Of two series from interleaved rounds: the median, least and most of their ratio in a round, and the verdict.

    The host's speed drifts, so a target is met or missed only if every round agrees.
    """
    ratios = [above / below for above, below in zip(numerators, denominators, strict=True)]
    median, least, most = (form.format(pick(ratios)) for pick in (statistics.median, min, max))
    if target is None:
        return f"{median} ({least}-{most})"
    met = [each <= target if less_is_better else each >= target for each in ratios]
    verdict = "met" if all(met) else "*undecided*" if any(met) else "**missed**"
    return f"{median} ({least}-{most}; {form.format(target)} {verdict})"


def peer_wins(cases: Sequence[str]) -> None:
    print(f"\nWhere a peer wins: {'; '.join(cases) or 'nowhere'}.", flush=True)


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def _beside(value: float, target: float, form: str, is_met: bool) -> str:
    return f"{form.format(value)} ({form.format(target)}{'' if is_met else ', **missed**'})"
