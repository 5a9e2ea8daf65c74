"""Draws the README's chart from the table in docs/benchmarks.md: python -m benchmarks.chart"""

from __future__ import annotations

import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLOURS = {"fp32": "#1b4965", "tf32": "#5fa8d3", "bf16": "#e07a2f", "fp16": "#8a9a5b"}
#: Its work, its precision and the speed-up.
Row = tuple[str, str, float]


def _draw(axes: Axes, title: str, rows: list[Row]) -> None:
    works, precisions, ratios = zip(*rows)
    bars = axes.barh(range(len(rows)), ratios, color=[COLOURS[name] for name in precisions])
    axes.bar_label(bars, fmt="%.2fx", fontsize=8, padding=2)
    axes.set_yticks(range(len(rows)), list(map("{}, {}".format, works, precisions)), fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_title(title, fontsize=10)
    axes.margins(x=0.14, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    before, _, after = page.partition("### Against `torch.compile`")
    section, card = after.partition("###")[0], re.findall(r"NVIDIA H\d+", before)[-1]
    found = re.findall(r"\| (\S+ \w+ \d+) \| (\w+) \|.*\*\*([\d.]+)x", section)
    rows = [(work, precision, float(ratio)) for work, precision, ratio in found]
    own = [row for row in rows if row[0].split()[0] in ("resnet18", "googlenet")]
    published = sorted((row for row in rows if row not in own), key=lambda row: -row[2])
    figure = Figure(figsize=(9.5, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw(left, "Published nets, and one with PReLU", published)
    _draw(right, "ResNet-18 and GoogLeNet", [row for row in own if not row[0].endswith(" 1")])
    figure.suptitle(f"Speed-up over torch.compile in a CUDA graph (dashed line), {card}")
    figure.supxlabel("The number after train or infer is the batch size.", fontsize=8)
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
