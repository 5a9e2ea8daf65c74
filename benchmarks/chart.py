"""Draws the README's chart from the table in docs/benchmarks.md: python -m benchmarks.chart"""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLOURS = {"fp32": "#1b4965", "tf32": "#5fa8d3", "bf16": "#e07a2f"}
NAMES = {
    "resnet18": "ResNet-18",
    "googlenet": "GoogLeNet",
    "train": "training",
    "infer": "inference",
}


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    before, _, after = page.partition("### Against `torch.compile`")
    section, card = after.partition("###")[0], re.findall(r"NVIDIA H\d+", before)[-1]
    rows = re.findall(r"\| (\w+ \w+ \d+) \| (\w+) \|.*\*\*([\d.]+)x", section)
    works = list(dict.fromkeys(work for work, _, _ in rows))
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    for offset, (precision, colour) in enumerate(COLOURS.items(), -1):
        ratios = [float(ratio) for _, kind, ratio in rows if kind == precision]
        bars = axes.bar(np.arange(len(works)) + 0.27 * offset, ratios, 0.25, color=colour)
        bars.set_label(precision)
        axes.bar_label(bars, fmt="%.1fx", fontsize=9)
    labels = [f"{NAMES[m]}\n{NAMES[w]}\nbatch {b}" for m, w, b in map(str.split, works)]
    axes.set_xticks(range(len(works)), labels, fontsize=9)
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--", zorder=0)
    axes.set_title(f"Speed-up over torch.compile in a CUDA graph (dashed line), {card}")
    axes.margins(y=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=3, frameon=False, loc="upper left")
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
