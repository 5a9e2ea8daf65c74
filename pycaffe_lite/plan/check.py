"""PYCAFFE_LITE_CHECK: steps that compare each op with its layers' plain code, on the CPU.

An op is given the very inputs that it had, so the first to disagree is the one at fault.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from pycaffe_lite.core.arrays import Array, Device, HostArray
from pycaffe_lite.core.context import Context
from pycaffe_lite.core.errors import CaffeError
from pycaffe_lite.graph.dag import Node, Value
from pycaffe_lite.plan.ir import FusedOp

#: Rounding flips a few ReLUs and maxima, which changes gradients far more than values.
_GRADIENT_SLACK = 30


class StepMismatchError(CaffeError):
    """A tuned op does not give what its layers give. That is our fault, not the user's."""


class OpCheck:
    """Each of its methods is a step. `own` holds the params and state of all the op's layers."""

    def __init__(self, op: FusedOp, cpu: Device, tolerance: float) -> None:
        self._op, self._cpu, self._tolerance = op, cpu, tolerance
        self._shapes = {v: s for node in op.nodes for v, s in zip(node.outputs, node.top_shapes)}
        self._values: dict[Value, HostArray] = {}
        self._contexts: dict[Node, Context] = {}
        self._diffs_before: list[HostArray] = []

    def before_forward(self, inputs: list[Array], own: list[Array]) -> None:
        self._values = values = dict(zip(self._op.inputs, map(_on_host, inputs)))
        arrays = map(_on_host, own)
        for node in self._op.nodes:
            ctx = self._contexts[node] = node.context(self._cpu, [next(arrays) for _ in node.own])
            values.update((v, np.empty(self._shapes[v], np.float32)) for v in node.outputs)
            if node.layer.is_view:
                values[node.outputs[0]].flat[:] = values[node.inputs[0]]
            else:
                node.layer.forward(_of(values, node.inputs), _of(values, node.outputs), ctx)

    def after_forward(self, outputs: list[Array]) -> None:
        for value, found in zip(self._op.outputs, outputs):
            self._compare(f'"{value.name}"', _on_host(found), self._values[value], self._tolerance)

    def before_backward(self, param_diffs: list[Array]) -> None:
        self._diffs_before = list(map(_on_host, param_diffs))

    def after_backward(
        self, top_diffs: list[Array], bottom_diffs: list[Array], param_diffs: list[Array]
    ) -> None:
        op, values = self._op, self._values
        gradients = dict(zip(op.outputs, map(_on_host, top_diffs)))
        for node in reversed(op.nodes):
            ctx = self._contexts[node]
            wanted = [learns and node.runs_backward for learns in node.param_gradients]
            ctx.param_diffs = [np.zeros_like(p) if w else None for p, w in zip(ctx.params, wanted)]
            gradients.update((v, np.zeros_like(values[v])) for v in node.inputs if v.has_gradient)
            if node.runs_backward and node.layer.is_view:
                gradients[node.inputs[0]].flat[:] = gradients[node.outputs[0]]
            elif node.runs_backward:
                node.layer.backward(
                    _of(values, node.inputs), _of(values, node.outputs),
                    _of(gradients, node.outputs), _of(gradients, node.inputs), ctx,
                )  # fmt: skip
        tolerance = min(_GRADIENT_SLACK * self._tolerance, 0.5)
        inputs = [value for value in op.inputs if value.has_gradient]
        pairs = [(_on_host(found), gradients[v]) for v, found in zip(inputs, bottom_diffs)]
        if op.branches and pairs:  # the first input takes the gradients of all
            pairs = [np.sum(pairs, axis=0)]
        for value, (found, plain) in zip(inputs, pairs):
            self._compare(f'the diff of "{value.name}"', found, plain, tolerance)
        expected = [d for n in op.nodes for d in self._contexts[n].param_diffs if d is not None]
        added = [_on_host(now) - before for now, before in zip(param_diffs, self._diffs_before)]
        if expected:  # together, since a bias before a BatchNorm has only rounding for a gradient
            ours, theirs = (np.concatenate(diffs, axis=None) for diffs in (added, expected))
            self._compare("the params' diffs", ours, theirs, tolerance)

    def _compare(self, what: str, found: HostArray, expected: HostArray, tolerance: float) -> None:
        if not np.isfinite(expected).all():  # the net has diverged, through no fault of the op
            return
        size = float(np.linalg.norm(expected.astype(np.float64)))
        error = float(np.linalg.norm((found - expected).astype(np.float64)))
        if not error <= tolerance * size + 1e-6:
            raise StepMismatchError(
                self._op.nodes[0].layer.where,
                f"the step {self._op} disagrees with the plain layers in {what}, by "
                f"{error / (size or 1):.2g} of its norm; please report this, and meanwhile set "
                "PYCAFFE_LITE_DISABLE=tuned",
            )


def _of(arrays: Mapping[Value, HostArray], values: Sequence[Value]) -> list[Array]:
    return [arrays.get(value) for value in values]


def _on_host(array: Array) -> HostArray:
    """A copy."""
    return array.copy() if isinstance(array, np.ndarray) else array.get()
