"""The chart in docs/performance.md."""

_COLOURS = {"graphfeed": "#1f6fb2", "memcpy": "#d9d9d9"}


def draw(rates: dict[str, dict[str, float]], path: str) -> None:
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(2, 2, figsize=(10, 6.4), layout="constrained")
    for axis, (workload, found) in zip(axes.flat, rates.items()):
        names = sorted(found, key=found.__getitem__)
        ratios = [found[name] / found["collate_fn"] for name in names]
        bars = axis.barh(names, ratios, color=[_COLOURS.get(name.split()[0], "#8c8c8c") for name in names])
        axis.bar_label(bars, [f"{ratio:.2g}x" if ratio < 10 else f"{ratio:.0f}x" for ratio in ratios], padding=3)
        axis.set_title(workload, loc="left", fontweight="bold")
        axis.set(xticks=[], xlim=(0, max(ratios) * 1.15))
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Graphs per second at the trainer, relative to DataLoader with a collate_fn")
    figure.savefig(path, dpi=100)
