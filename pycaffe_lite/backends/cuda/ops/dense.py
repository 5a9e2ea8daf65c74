"""A small InnerProduct: one kernel forward, and two side by side backward."""

from __future__ import annotations

from pycaffe_lite.backends.cuda.matmul import is_small, small_matmul
from pycaffe_lite.core import ops
from pycaffe_lite.plan.generic import NodeLowering
from pycaffe_lite.plan.ir import FusedOp, ParamRef
from pycaffe_lite.plan.lower import Builder, RefusalError
from pycaffe_lite.plan.steps import PLAIN, Out


class Dense(NodeLowering):
    op: ops.Dense

    def __init__(self, builder: Builder, op: FusedOp) -> None:
        super().__init__(builder, op)
        self.sizes = items, inputs, outputs = self.op.items, self.op.inputs, self.op.outputs
        backward = is_small(items, inputs, outputs) and is_small(outputs, inputs, items)
        if not (is_small(items, outputs, inputs) and (backward or not self.training)):
            raise RefusalError("cuBLAS is the faster for a product of this size")
        self.transpose = self.op.transposed
        self.weights, self.bias = ParamRef(self.node, 0), op.parts[0].param(self.op.bias)
        self.pitch = outputs if self.transpose else inputs

    def forward(self) -> None:
        b, node = self.b, self.node
        items, inputs, outputs = self.sizes
        self.x, y = b.value(node.inputs[0], PLAIN), b.output(node.outputs[0], PLAIN)
        b.emit(
            "multiply", small_matmul(items, outputs, False, self.transpose), self.x, inputs,
            b.param(self.weights), self.pitch, Out(y), outputs, 1, False, b.param(self.bias), None,
            items, outputs, inputs,
        )  # fmt: skip

    def backward(self) -> None:
        b, node = self.b, self.node
        items, inputs, outputs = self.sizes
        dy = b.gradient(node.outputs[0], PLAIN)
        if node.inputs[0].has_gradient:
            b.emit(
                "input gradient", small_matmul(items, inputs, False, not self.transpose), dy,
                outputs, b.param(self.weights), self.pitch,
                Out(b.new_gradient(node.inputs[0], PLAIN)), inputs, 1, False, None, None, items,
                inputs, outputs,
            )  # fmt: skip
        dw, db = b.param_diff(self.weights), b.param_diff(self.bias)
        columns = inputs if dw.tensor else 0
        if columns or db.tensor:
            strides = (1, outputs) if self.transpose else (inputs, 1)
            b.emit(
                "weight gradient", small_matmul(outputs, columns + bool(db.tensor), True, True), dy,
                outputs, self.x, inputs, dw, *strides, True, None, db, outputs, columns, items,
            )  # fmt: skip
