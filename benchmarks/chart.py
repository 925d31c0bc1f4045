"""The README's chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from timing import Result

INK = "#767f8a"  # legible on a light page and on a dark one


def draw(results: list[Result], path: Path) -> None:
    bars = [(f"{r.headline} ({r.fastest})", r.ratio) for r in results if r.headline and r.ratio]
    style = {"svg.fonttype": "none", "svg.hashsalt": "", "text.color": INK, "axes.edgecolor": INK}
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(8, 0.9 + 0.28 * len(bars)), layout="constrained")
        axes = figure.add_subplot(xscale="log")
        names, ratios = zip(*reversed(bars), strict=True)
        colours = ["#2f81f7" if ratio >= 1 else "#e5534b" for ratio in ratios]
        drawn = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
        axes.bar_label(drawn, [f"{ratio:.2f}" for ratio in ratios], padding=3, color=INK)
        axes.axvline(1, color=INK, linewidth=1)
        axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
        axes.set_xlim(0.7 * min(*ratios, 1), 1.4 * max(ratios))
        axes.minorticks_off()
        axes.tick_params(colors=INK)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel("Speed as a multiple of the fastest peer's", color=INK)
        figure.savefig(path, transparent=True, metadata={"Date": None})
