"""A small InnerProduct: one kernel forward, and two side by side backward."""

from __future__ import annotations

import math

from pycaffe_lite.backends.cuda.matmul import is_small, small_matmul
from pycaffe_lite.graph.dag import Node
from pycaffe_lite.layers.inner_product import InnerProduct
from pycaffe_lite.plan.generic import NodeLowering
from pycaffe_lite.plan.ir import Op, ParamRef
from pycaffe_lite.plan.lower import Builder
from pycaffe_lite.plan.steps import PLAIN, Out


def fits(node: Node, training: bool) -> bool:
    if type(node.layer) is not InnerProduct:
        return False
    items, inputs, outputs = _sizes(node, node.layer)
    backward = is_small(items, inputs, outputs) and is_small(outputs, inputs, items)
    return is_small(items, outputs, inputs) and (backward or not training)


def _sizes(node: Node, layer: InnerProduct) -> tuple[int, int, int]:
    return math.prod(node.top_shapes[0][:-1]), layer.num_input, layer.num_output


class Dense(NodeLowering):
    def __init__(self, builder: Builder, op: Op) -> None:
        super().__init__(builder, op)
        layer = self.node.layer
        assert isinstance(layer, InnerProduct)
        self.sizes, self.transpose = _sizes(self.node, layer), layer.transpose
        self.weights = ParamRef(self.node, 0)
        self.bias = ParamRef(self.node, 1) if layer.bias_term else None
        self.pitch = layer.num_output if layer.transpose else layer.num_input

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
