"""Decodes a detector's boxes in a generated kernel, and suppresses them in another."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.ops.base import Target
from pycaffe_lite.backends.cuda.ops.eager import Steps, port
from pycaffe_lite.backends.cuda.ops.loops import Loops
from pycaffe_lite.core.arrays import Array, Device, HostArray, Shape
from pycaffe_lite.core.ops import Selection
from pycaffe_lite.plan.steps import Format, Out
from pycaffe_lite.symbolic.arrays import Trace

_CANDIDATE_BYTES = 32


@functools.lru_cache(256)
def _steps(selection: Selection, shapes: tuple[Shape, ...], target: Target) -> tuple[Steps, Shape]:
    """Also the shape of the port "rows". The others are "kept" and the numbers of the inputs."""
    b, trace = Steps(target), Trace()
    given = (trace.stored(port(at, shape), shape) for at, shape in enumerate(shapes, 1))
    formulas = selection.candidates(trace, *given)
    boxes, scores = (b.new(formula.shape) for formula in formulas)
    Loops(b).fill("decode", *zip((boxes, scores), formulas))
    images, count, classes = scores.shape
    room = min(count, count if selection.most_candidates is None else selection.most_candidates)
    limit = min(room, room if selection.most_kept is None else selection.most_kept)
    groups, threads = images * classes, launch.THREADS * (4 if room > 1024 else 1)
    scratch = b.new((groups * max(room, 1) * _CANDIDATE_BYTES,), Format("uint8"))
    rows, kept = port("rows", (groups, limit, 5)), port("kept", (groups,), Format("int32"))
    b.emit(
        "suppress", launch.kernel("boxes", "best_boxes").on((groups,), (threads,)), scores, boxes,
        Out(scratch), Out(rows), Out(kept), count if limit else 0, classes, boxes.shape[2],
        selection.background, float(selection.least_score), room, limit, float(selection.threshold),
        float(selection.eta), float(selection.border), selection.must_meet,
    )  # fmt: skip
    return b, rows.shape


def select(
    selection: Selection, arrays: Sequence[Array], device: Device, target: Target
) -> HostArray:
    steps, shape = _steps(selection, tuple(array.shape for array in arrays), target)
    rows, kept = device.xp.empty(shape, np.float32), device.xp.empty(shape[0], np.int32)
    steps.run({"rows": rows, "kept": kept, **dict(enumerate(arrays, 1))}, device.xp)
    rows, kept = device.download_soon([rows, kept])()
    groups, places = np.nonzero(np.arange(shape[1]) < kept[:, None])
    return np.column_stack([groups, rows[groups, places]]).astype(np.float32)
