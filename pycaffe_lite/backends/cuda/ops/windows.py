"""Pooling and LRN."""

from __future__ import annotations

import math

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.core import ops
from pycaffe_lite.plan.generic import NodeLowering
from pycaffe_lite.plan.ir import FusedOp
from pycaffe_lite.plan.lower import Builder, RefusalError
from pycaffe_lite.plan.steps import Format, Out, Tensor

#: The LRN kernels keep a window in registers.
_LONGEST_LRN = 15


class Pooler:
    """Emits one pooling layer's kernels. `table` is a normalisation that comes before it."""

    def __init__(self, b: Builder, op: FusedOp, table: Tensor | None = None) -> None:
        pool, node, training = op.find(ops.Pool), op.node_of(ops.Pool), b.plan.runs_backward(op)
        assert pool
        self.b, self.table = b, table
        (x,), (y,), window, largest = node.bottom_shapes, node.top_shapes, pool.window, pool.largest
        is_global = window.kernel == x[2:] and y[2:] == (1, 1) and not any(window.pad)
        sizes = (0, 0, 1, 1) if is_global else (*window.kernel, *window.stride)
        choice = Format("uint8" if window.taps <= 256 else "int32", channels_last=True)
        self.choice = b.new(y, choice) if largest and training else None
        self.defines: dict[str, int | str] = {
            **dict(zip(("KH", "KW", "SH", "SW"), sizes)),
            "LARGEST": largest,
            "GAINS": table is not None,
            "CHOOSES": self.choice is not None,
            "CHOICE": launch.C_TYPES[choice.dtype if self.choice else "uint8"],
        }
        self.geometry = (*x[2:], *y[2:], x[1], *window.pad)

    def forward(self, x: Tensor, y: Tensor) -> None:
        self._emit("pool_forward", x, y, x, self.table, Out(y), Out(self.choice))

    def backward(
        self, dy: Tensor, dx: Tensor, x: Tensor | None = None, pull: Tensor | None = None
    ) -> None:
        self._emit("pool_backward", dy, dx, dy, dy.pitch, self.choice, x, self.table, pull, Out(dx))

    def _emit(self, name: str, source: Tensor, target: Tensor, *arguments: object) -> None:
        width = launch.vector_width(source, target, self.choice or target)
        if target.shape[2:] == (1, 1):  # few outputs, each a long sum: more threads hide the wait
            width = math.gcd(width, 2)
        count = target.size // width
        kernel = launch.kernel("pool", name, **launch.storage(target, width), **self.defines)
        self.b.emit(name.replace("_", " "), kernel.over(count), *arguments, count, *self.geometry)


class Pool(NodeLowering):
    def __init__(self, builder: Builder, op: FusedOp) -> None:
        super().__init__(builder, op)
        self.pooler = Pooler(builder, op)

    def forward(self) -> None:
        b, node = self.b, self.node
        self.pooler.forward(b.value(node.inputs[0], b.native), b.output(node.outputs[0], b.native))

    def backward(self) -> None:
        b, node = self.b, self.node
        (dy,) = b.terms(node.outputs[0], b.native, most=1)
        self.pooler.backward(dy, b.new_gradient(node.inputs[0], b.native))


class Lrn(NodeLowering):
    op: ops.Lrn

    def __init__(self, builder: Builder, op: FusedOp) -> None:
        super().__init__(builder, op)
        if self.op.size > _LONGEST_LRN:
            raise RefusalError(f"its kernels take at most {_LONGEST_LRN} channels at a time")

    def forward(self) -> None:
        b, node = self.b, self.node
        self.x, y = b.value(node.inputs[0], b.native), b.output(node.outputs[0], b.native)
        self._emit("lrn_forward", self.x, self.x, Out(y))

    def backward(self) -> None:
        b, node = self.b, self.node
        (dy,) = b.terms(node.outputs[0], b.native, most=1)
        dx = b.new_gradient(node.inputs[0], b.native)
        self._emit("lrn_backward", dy, self.x, dy, dy.pitch, Out(dx))

    def _emit(self, name: str, source: Tensor, *arguments: object) -> None:
        op, width = self.op, launch.vector_width(source)
        count = source.size // width
        kernel = launch.kernel("lrn", name, HALF=op.size // 2, **launch.storage(source, width))
        self.b.emit(
            name.replace("_", " "), kernel.over(count), *arguments, count, source.shape[1],
            float(op.k), op.alpha / op.size, float(op.beta),
        )  # fmt: skip
