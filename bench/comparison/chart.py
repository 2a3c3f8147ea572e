"""Draws a comparison's ratios as a bar chart in SVG: chart.py FILE, with its JSON as the input.

It runs in an environment of its own, which has Matplotlib. Its mid tones suit light and dark pages.
"""

import json
import sys
from collections.abc import Iterator

import matplotlib
from matplotlib.figure import Figure

from comparison import report
from comparison.method import Json

_INK, _C_API, _PYTHON = "#777f8a", "#3d8bdb", "#d9861c"
_STYLE = {
    **dict.fromkeys(("text.color", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "tote",  # The same figures then give the same file.
    "text.parse_math": False,
}


def _bars(summary: Json) -> Iterator[tuple[str, float, bool]]:
    """Yields each label, its ratio, and whether that is through Python: then the lowest counts."""
    for group, rows in report.grouped(summary).items():
        timed = [row for row in rows if row["ratio"] and not row["series"]]
        timed = [row for row in timed if row["fastest"] != "static"]
        for title in dict.fromkeys(row["title"] for row in timed):
            ratios = {row["layer"]: row["ratio"] for row in timed if row["title"] == title}
            python = [ratios[layer] for layer in ("torch", "compat") if layer in ratios]
            yield f"{group}: {title}", min(python or ratios.values()), ratios.keys() != {"c"}
    for mean in summary["means"]:
        layer = next(row["layer"] for row in summary["rows"] if row["series"] == mean["title"])
        if mean["ratio"]:
            label = f"{mean['title']}: geometric mean of {mean['row_count']}"
            yield label, mean["ratio"], layer != "c"


def draw(summary: Json, path: str) -> None:
    bars = list(_bars(summary))
    figure = Figure((10, 1.4 + 0.2 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for through_python, colour, name in (True, _PYTHON, "from Python"), (False, _C_API, "C API"):
        if own := {y: bar[1] for y, bar in enumerate(bars) if bar[2] == through_python}:
            widths = [ratio - 1 for ratio in own.values()]
            drawn = axes.barh(list(own), widths, 0.6, left=1, color=colour, label=name)
            axes.bar_label(drawn, list(map(report.figure, own.values())), padding=3)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.set_yticks(range(len(bars)), [label for label, _, _ in bars])
    axes.use_sticky_edges = False
    axes.set(ylim=(len(bars), -1), xmargin=0.12)
    axes.axvline(1, color=_INK)
    axes.legend(frameon=False)
    figure.suptitle("Times faster than the fastest of FBGEMM and PyTorch", weight="bold")
    figure.supxlabel(report.heading(summary["machine"]), size=8)
    figure.savefig(path, format="svg", transparent=True, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    matplotlib.rcParams.update(_STYLE)
    draw(json.load(sys.stdin), sys.argv[1])
