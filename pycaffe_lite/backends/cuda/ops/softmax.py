"""Softmax and SoftmaxWithLoss where each prediction's classes are contiguous."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pycaffe_lite.arrays import Array
from pycaffe_lite.backends.cuda.launch import kernel
from pycaffe_lite.graph.dag import Node
from pycaffe_lite.layers.context import Context
from pycaffe_lite.layers.softmax import Softmax
from pycaffe_lite.layers.softmax_loss import SoftmaxWithLoss
from pycaffe_lite.plan.generic import Code

_SOFTMAX = kernel("softmax", "softmax_rows")
_LOSS = kernel("softmax", "log_loss")
_LOSS_BACKWARD = kernel("softmax", "log_loss_backward")


def code_for(node: Node) -> Code | None:
    layer = node.layer
    if not (type(layer) is Softmax or type(layer) is SoftmaxWithLoss) or len(node.outputs) > 1:
        return None
    shape = node.bottom_shapes[0]
    axis = layer.axis % len(shape)
    if math.prod(shape[axis + 1 :]) > 1:
        return None
    size = math.prod(shape[:axis]), shape[axis]
    return _Loss(layer, *size) if isinstance(layer, SoftmaxWithLoss) else _Softmax(layer, *size)


class _Softmax:
    def __init__(self, layer: Softmax, rows: int, classes: int) -> None:
        self._rows, self._classes = rows, classes
        self.backward = layer.backward

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        _SOFTMAX.on((self._rows,))(bottoms[0], tops[0], self._classes, 0.0, None)


class _Loss:
    def __init__(self, layer: SoftmaxWithLoss, rows: int, classes: int) -> None:
        self._rows, self._classes, self._ignore = rows, classes, layer.ignore_label
        self._fixed_divisor = float({"VALID": 0, "NONE": 1}.get(layer.normalization, rows))
        self._smoothing = float(layer.label_smoothing)

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        p, divisor = ctx.xp.empty_like(bottoms[0]), ctx.xp.empty(1, "float32")
        labels = ctx.indices(bottoms[1], self._classes, ignore=self._ignore)
        smoothed = ctx.xp.empty(self._rows, "float32") if self._smoothing else None
        _SOFTMAX.on((self._rows,))(bottoms[0], p, self._classes, self._smoothing, smoothed)
        _LOSS.on((1,))(
            p, labels, self._rows, self._classes, self._fixed_divisor, tops[0], divisor,
            bottoms[0], self._smoothing, smoothed,
        )  # fmt: skip
        ctx.saved.update(p=p, labels=labels, divisor=divisor)

    def backward(
        self,
        bottoms: Sequence[Array],
        tops: Sequence[Array],
        top_diffs: Sequence[Array],
        bottom_diffs: Sequence[Array | None],
        ctx: Context,
    ) -> None:
        p, labels, divisor = (ctx.saved[name] for name in ("p", "labels", "divisor"))
        _LOSS_BACKWARD.over(p.size)(
            p, labels, top_diffs[0], divisor, bottom_diffs[0], p.size, self._classes,
            self._smoothing,
        )  # fmt: skip
