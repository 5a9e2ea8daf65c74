"""Softmax and SoftmaxWithLoss where each prediction's classes are contiguous."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.backends.cuda.launch import THREADS, Launch, kernel
from pycaffe_lite.core import ops
from pycaffe_lite.core.arrays import Array
from pycaffe_lite.core.context import Context
from pycaffe_lite.plan.generic import NodeLowering, Plain
from pycaffe_lite.plan.ir import FusedOp
from pycaffe_lite.plan.lower import Builder
from pycaffe_lite.plan.steps import PLAIN, Out

#: Four classes for each thread of a warp.
_LONGEST_SHORT_ROW = 128
_LOSS = kernel("softmax", "log_loss")
_LOSS_BACKWARD = kernel("softmax", "log_loss_backward")


def _over_rows(name: str, rows: int, classes: int) -> Launch:
    """A long row takes a block. A short one, such as a prior box's, takes a few threads."""
    group = THREADS if classes > _LONGEST_SHORT_ROW else 1 << ((classes - 1) // 4).bit_length()
    return kernel("softmax", name, GROUP=group).over(rows * group)


class Softmax(NodeLowering):
    op: ops.Softmax

    def forward(self) -> None:
        b, node, sizes = self.b, self.node, (self.op.rows, self.op.classes)
        x, self.p = b.value(node.inputs[0], PLAIN), b.output(node.outputs[0], PLAIN)
        b.emit("softmax", _over_rows("softmax_rows", *sizes), x, Out(self.p), *sizes, 0.0, None)

    def backward(self) -> None:
        b, node, sizes = self.b, self.node, (self.op.rows, self.op.classes)
        dp, dx = b.gradient(node.outputs[0], PLAIN), b.new_gradient(node.inputs[0], PLAIN)
        run = _over_rows("softmax_rows_backward", *sizes)
        b.emit("softmax backward", run, self.p, dp, Out(dx), *sizes)


class SoftmaxLoss(Plain):
    def __init__(self, builder: Builder, op: FusedOp) -> None:
        assert isinstance(op.head, ops.SoftmaxLoss)
        super().__init__(builder, op, _Loss(op.head))


class _Loss:
    def __init__(self, op: ops.SoftmaxLoss) -> None:
        self._rows, self._classes, self._ignore = op.rows, op.classes, op.ignored_label
        self._fixed_divisor, self._smoothing = op.divisor, op.smoothing
        self._softmax = _over_rows("softmax_rows", op.rows, op.classes)

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        p, divisor = ctx.xp.empty_like(bottoms[0]), ctx.xp.empty(1, "float32")
        labels = ctx.indices(bottoms[1], self._classes, ignore=self._ignore)
        smoothed = ctx.xp.empty(self._rows, "float32") if self._smoothing else None
        self._softmax(bottoms[0], p, self._rows, self._classes, self._smoothing, smoothed)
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
