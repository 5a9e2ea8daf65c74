"""Chooses each op's GPU lowering."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pycaffe_lite.backends.cuda.ops import conv, dense, layout, lstm, norm, softmax, windows
from pycaffe_lite.backends.cuda.ops.base import GpuBuilder
from pycaffe_lite.plan import generic
from pycaffe_lite.plan.ir import Op
from pycaffe_lite.plan.lower import Lowering
from pycaffe_lite.plan.steps import PLAIN, Tensor

_LOWERINGS: dict[str, Callable[..., Lowering]] = {
    "conv": conv.Conv,
    "norm": norm.Norm,
    "pool": windows.Pool,
    "lrn": windows.Lrn,
    "concat": layout.Concat,
    "view": generic.View,
}


class CudaBuilder(GpuBuilder):
    def lowering(self, op: Op) -> Lowering:
        kind = generic.kind_of(op)
        if kind != "plain" and not self._is_better_plain(kind, op):
            return _LOWERINGS[kind](self, op)
        (node,) = op.nodes
        if dense.fits(node, self.runs_backward(op)):
            return dense.Dense(self, op)
        precision = self.arithmetic.precision
        code = softmax.code_for(node) or lstm.code_for(node, precision, self.has_own_products)
        return generic.Plain(self, op, code)

    def _is_better_plain(self, kind: str, op: Op) -> bool:
        node = op.nodes[0]
        if kind == "concat":  # labels, perhaps, which bfloat16 would round
            return all(self.value(value).format == PLAIN for value in node.inputs)
        return kind == "lrn" and node.layer.spec.lrn_param.local_size > windows.LONGEST_LRN

    def combine(self, terms: Sequence[Tensor], target: Tensor) -> None:
        layout.combine(self, list(terms), target)
