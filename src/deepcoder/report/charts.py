"""The report's charts, as images that need no other file."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

Rows = Sequence[dict[str, Any]]
MOST_LAYERS = 12


def _axes(width: float = 4.6) -> Axes:
    axes = Figure(figsize=(width, 2.6), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def _image(axes: Axes) -> str:
    """An SVG inside an `img` element can run nothing, whatever its labels say."""
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _label(text: str) -> str:
    return "".join(mark for mark in text[-40:] if mark.isprintable()).replace("$", r"\$").lstrip("_")


def scores(rows: Rows, by: str) -> str:
    """Pass rates with their intervals, one series a split."""
    axes, names = _axes(), list(dict.fromkeys(row[by] for row in rows))
    splits = sorted({row["split"] for row in rows}, reverse=True)
    for number, split in enumerate(splits):
        mine = [row for row in rows if row["split"] == split and row["ci_low"] is not None]
        places = [names.index(row[by]) + 0.12 * (number - (len(splits) - 1) / 2) for row in mine]
        errors = [[abs(row["pass_at_1"] - row[end]) for row in mine] for end in ("ci_low", "ci_high")]
        axes.errorbar(places, [row["pass_at_1"] for row in mine], errors, fmt="o-", capsize=3, label=split)
    shown = range(0, len(names), -(-len(names) // 8))
    slant: dict[str, Any] = {"rotation": 20, "ha": "right", "fontsize": 8} if by == "run" else {}
    axes.set_xticks(shown, [_label(names[place]) for place in shown], **slant)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(frameon=False)
    return _image(axes)


def curve(rows: Rows) -> str:
    axes = _axes(3.1)
    axes.plot([row["step"] for row in rows], [row["value"] for row in rows], marker="." if len(rows) < 40 else "")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set_xlabel("GRPO step")
    return _image(axes)


def weights(rows: Rows) -> str:
    steps = sorted({row["step"] for row in rows})
    layers: dict[str, dict[int, float]] = defaultdict(lambda: dict.fromkeys(steps, 0.0))
    totals: dict[str, float] = defaultdict(float)
    for row in rows:
        totals[row["distribution"]] += row["weight"]
    largest = sorted(totals, key=lambda name: -totals[name])[:MOST_LAYERS]
    for row in rows:
        layers[row["distribution"] if row["distribution"] in largest else "others"][row["step"]] += row["weight"]
    axes, names = _axes(9.4), sorted(layers)
    colors = [colormaps["tab20"]((2 * number + number // 10) % 20) for number in range(len(names))]
    axes.stackplot(
        steps, [list(layers[name].values()) for name in names], labels=map(_label, names), colors=colors, alpha=0.85
    )
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8, reverse=True)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("GRPO step (0: after the sweep)")
    axes.margins(0)
    return _image(axes)
