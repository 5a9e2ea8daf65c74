"""Plots training logs with matplotlib: a panel each for the losses, the scores and the rate."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

from pycaffe_lite.core.errors import printable
from pycaffe_lite.pictures import require
from pycaffe_lite.pictures.training_log import Curve, TrainingLog

_PANELS = {"loss": "Loss", "score": "Accuracy", "rate": "Learning rate"}
#: A panel's values are shown on a log scale if they span more than this factor.
_WIDE_RANGE = 50
_MOST_MARKERS, _MOST_LEGEND_LINES = 60, 12
#: A user's names are not mathematics, and an SVG keeps them as text.
_STYLE = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 10}


def plot(logs: Sequence[TrainingLog], format: str) -> bytes:
    picture = io.BytesIO()
    with require("matplotlib").rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        make_figure(logs).savefig(picture, format=format, dpi=120)
    return picture.getvalue()


def make_figure(logs: Sequence[TrainingLog]) -> Any:
    present = {curve.kind for log in logs for curve in log.curves}
    kinds = [kind for kind in _PANELS if kind in present]
    heights = [1.4 if kind == "rate" else 2.6 for kind in kinds]
    figure = require("matplotlib.figure").Figure((8, sum(heights) + 0.7), layout="constrained")
    panels = figure.subplots(len(kinds), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    colors: dict[tuple[str, str], str] = {}
    for kind, axes in zip(kinds, panels):
        _fill_panel(axes, kind, logs, colors)
    panels[-1].set_xlabel("Iteration")
    panels[-1].xaxis.get_major_locator().set_params(integer=True)
    if len(logs) == 1:
        figure.suptitle(_short(logs[0].name))
    return figure


def _fill_panel(
    axes: Any, kind: str, logs: Sequence[TrainingLog], colors: dict[tuple[str, str], str]
) -> None:
    """A phase of a log has one colour in all panels. Its further outputs differ by their dashes."""
    shown: list[tuple[Any, str]] = []
    values: list[float] = []
    names = set()
    for log in logs:
        curves = sorted(
            (curve for curve in log.curves if curve.kind == kind), key=lambda c: c.phase != "train"
        )
        for position, curve in enumerate(curves):
            iterations, ys = zip(*sorted(log.curves[curve].items()))
            earlier = sum(other.phase == curve.phase for other in curves[:position])
            is_sparse = curve.phase != "train" and len(ys) <= _MOST_MARKERS
            (line,) = axes.plot(
                iterations,
                ys,
                color=colors.setdefault((log.name, curve.phase), f"C{len(colors)}"),
                linestyle=("-", "--", ":", "-.")[earlier % 4],
                linewidth=1.2 if curve.phase == "train" else 1.8,
                marker="o" if is_sparse or len(ys) == 1 else "",
                markersize=4,
            )
            label = f"{_name(curve)}: {ys[-1]:.4g}"
            shown.append((line, f"{_short(log.name)}, {label}" if len(logs) > 1 else label))
            values += filter(math.isfinite, ys)
            names.add(curve.name.lower())
    is_accuracy = all("acc" in name or "top" in name for name in names)
    axes.set_ylabel("Outputs" if kind == "score" and not is_accuracy else _PANELS[kind])
    if kind == "loss" and values and 0 < _WIDE_RANGE * min(values) < max(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if kind != "rate":
        axes.legend(*zip(*shown[:_MOST_LEGEND_LINES]), fontsize=9).set_in_layout(False)


def _name(curve: Curve) -> str:
    return f"{curve.phase} {_short(curve.name) or curve.kind}"


def _short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= 60 else f"...{text[-57:]}"
