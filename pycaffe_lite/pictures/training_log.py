"""Reads the curves out of a training log, ours or any Caffe's."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pycaffe_lite.core.errors import FormatError, Where
from pycaffe_lite.formats.files import PathLike, path_name
from pycaffe_lite.formats.text import read_text

_NUMBER = r"([-+]?(?:nan|inf|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))(?![\w.])"
#: glog's prefix, then perhaps NVCaffe's number of the GPU.
_PREFIX = re.compile(r"^[^\]]{0,200}:\d+\] (?:\[\d+\] )?")
_ITERATION = re.compile(r"Iteration (\d{1,12})\b")
_LOSS = re.compile(rf", loss = {_NUMBER}")
_RATE = re.compile(rf", lr = {_NUMBER}")
_TESTING = re.compile(r", Testing net(?: \(#(\d{1,6})\))?")
_OUTPUT = re.compile(rf"\s*(?:\(\d+\.\d+\)\s*)?(Train|Test) net output #\d+: (.*?) = {_NUMBER}(.*)")
#: Before outputs had names in the log.
_SCORE = re.compile(rf"\s*(Test) score (#\d+): {_NUMBER}(.*)")


class Curve(NamedTuple):
    kind: Literal["loss", "score", "rate"]
    #: `train`, `test`, or `test 1` for a further test net.
    phase: str
    #: The output's name, or nothing for the total loss and the rate.
    name: str = ""


@dataclass
class TrainingLog:
    name: str
    #: For each curve, its value at each iteration.
    curves: dict[Curve, dict[int, float]] = field(default_factory=dict)


def read_log(path: PathLike) -> TrainingLog:
    """Where a resumed run repeats iterations, the later lines win."""
    log = TrainingLog(path_name(path))
    iteration, test_phase = None, "test"
    seen: Counter[Curve] = Counter()  # in the present block of outputs
    for raw in read_text(path).split("\n"):
        line = _PREFIX.sub("", raw, count=1)
        if match := _ITERATION.match(line):
            if iteration is not None and int(match[1]) < iteration:
                _forget_from(log, int(match[1]))
            iteration = int(match[1])
            seen.clear()
            if testing := _TESTING.search(line):
                test_phase = f"test {testing[1]}" if int(testing[1] or 0) else "test"
            for pattern, curve in (
                (_LOSS, Curve("loss", "train")),
                (_RATE, Curve("rate", "train")),
            ):
                if found := pattern.search(line):
                    log.curves.setdefault(curve, {})[iteration] = float(found[1])
        elif iteration is not None and (match := _OUTPUT.match(line) or _SCORE.match(line)):
            side, name, value, rest = match.groups()
            is_loss = "loss" in rest or "loss" in name.lower()
            if is_loss and side == "Train":
                continue  # a part of the total, which has its own line
            curve = Curve("loss" if is_loss else "score", test_phase if side == "Test" else "train")
            curve = curve._replace(name=name)
            points = log.curves.setdefault(curve, {})
            seen[curve] += 1  # an output with several elements is shown by their mean
            mean = points[iteration] if seen[curve] > 1 else 0.0
            points[iteration] = mean + (float(value) - mean) / seen[curve]
    log.curves = {curve: points for curve, points in log.curves.items() if points}
    if not log.curves:
        raise FormatError(
            Where(log.name),
            'it has no line like "Iteration 100, loss = 0.5"; give the log of `caffe train`, which '
            "is its stderr (2> train.log) or the file caffe.INFO in the temporary folder",
        )
    return log


def _forget_from(log: TrainingLog, first: int) -> None:
    """A curve's points are in order of iteration, so only those that go are looked at."""
    for points in log.curves.values():
        while points and next(reversed(points)) >= first:
            points.popitem()
