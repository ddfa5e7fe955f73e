"""Markdown tables on stdout."""

from collections.abc import Sequence


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n## {title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def at_least(value: float, target: float, form: str = "{:.1f}x") -> str:
    return _beside(value, target, form, value >= target)


def at_most(value: float, target: float, form: str = "{:.1f}x") -> str:
    return _beside(value, target, form, value <= target)


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def _beside(value: float, target: float, form: str, is_met: bool) -> str:
    return f"{form.format(value)} ({form.format(target)}{'' if is_met else ', **missed**'})"
