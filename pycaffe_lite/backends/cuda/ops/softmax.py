"""Softmax and SoftmaxWithLoss where each prediction's classes are contiguous."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pycaffe_lite.backends.cuda.launch import kernel
from pycaffe_lite.core import ops
from pycaffe_lite.core.arrays import Array
from pycaffe_lite.core.context import Context
from pycaffe_lite.plan.generic import Plain
from pycaffe_lite.plan.ir import FusedOp
from pycaffe_lite.plan.lower import Builder

_SOFTMAX = kernel("softmax", "softmax_rows")
_LOSS = kernel("softmax", "log_loss")
_LOSS_BACKWARD = kernel("softmax", "log_loss_backward")


class Softmax(Plain):
    def __init__(self, builder: Builder, op: FusedOp) -> None:
        assert isinstance(op.head, ops.Softmax)
        super().__init__(builder, op, _Softmax(op.head, op.nodes[0].layer.backward))


class SoftmaxLoss(Plain):
    def __init__(self, builder: Builder, op: FusedOp) -> None:
        assert isinstance(op.head, ops.SoftmaxLoss)
        super().__init__(builder, op, _Loss(op.head))


class _Softmax:
    def __init__(self, op: ops.Softmax, backward: Callable[..., None]) -> None:
        self._rows, self._classes, self.backward = op.rows, op.classes, backward

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        _SOFTMAX.on((self._rows,))(bottoms[0], tops[0], self._classes, 0.0, None)


class _Loss:
    def __init__(self, op: ops.SoftmaxLoss) -> None:
        self._rows, self._classes, self._ignore = op.rows, op.classes, op.ignored_label
        self._fixed_divisor, self._smoothing = op.divisor, op.smoothing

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
