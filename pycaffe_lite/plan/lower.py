"""Turns a plan into steps. Backends supply the tuned ops; all bookkeeping is here.

A gradient is kept as a list of terms, one from each reader, and a Split only joins those lists.
The op that needs the gradient can then add them up as it reads them.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from pycaffe_lite.arrays import Device, Shape
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph.dag import Value
from pycaffe_lite.plan import sending
from pycaffe_lite.plan.ir import Op, ParamRef, Plan, Port
from pycaffe_lite.plan.steps import ITEM_BYTES, PHASES, PLAIN, Buffer, Format, Out, Step, Tensor


class UnsupportedError(CaffeError):
    """The backend cannot lower an op, so the layers have to run one by one."""


class Lowering(Protocol):
    """Emits one op's steps."""

    def forward(self) -> None:
        """Reads inputs with `Builder.value`, and defines every output."""

    def backward(self) -> None:
        """Reads `Builder.gradient` or `.terms` of outputs, and adds to those of the inputs."""


class Builder(ABC):
    def __init__(self, plan: Plan, device: Device, native: Format) -> None:
        self.plan = plan
        #: For the plain code of layers that have no tuned form.
        self.device = device
        #: The format of feature maps between tuned ops.
        self.native = native
        self.steps: dict[str, list[Step]] = {phase: [] for phase in PHASES}
        self.phase = "forward"
        self._label = ""
        self._ports: dict[tuple[object, bool], Buffer] = {}
        #: Each value in the formats that it has been made in. A Split's tops share one list.
        self._values: dict[Value, list[Tensor]] = {}
        self._terms: dict[Value, list[Tensor]] = {}

    @abstractmethod
    def lowering(self, op: Op) -> Lowering: ...

    @abstractmethod
    def combine(self, terms: Sequence[Tensor], target: Tensor) -> None:
        """Emits target = sum(terms). One term may have any format; several have the target's."""

    def build(self) -> dict[str, list[Step]]:
        plan = self.plan
        for value in plan.inputs:
            self._values[value] = [self._import(value, diff=False, changes=value.overwritten)]
        lowerings = []
        for op in plan.ops:
            self._label = op.nodes[0].name
            lowerings.append(self.lowering(op))
            lowerings[-1].forward()
            for value in op.nodes[-1].outputs:
                if value in plan.outputs:
                    self._export(self._values[value][0], self.port(self._blob(value)))
        if not plan.training:
            return self.steps
        self.phase = "backward"
        rewritten = {value.blob for value in plan.gradient_outputs}
        for value in plan.seeds:
            self._terms[value] = [self._import(value, diff=True, changes=value.blob in rewritten)]
        for op, lowering in zip(reversed(plan.ops), reversed(lowerings)):
            if not op.runs_backward:
                continue
            self._label = op.nodes[0].name
            lowering.backward()
            for value in (value for node in op.nodes for value in node.inputs):
                if value in plan.gradient_outputs:
                    self._export(self.gradient(value), self.port(self._blob(value), diff=True))
        if sending.finished_buckets(plan):
            self.steps[sending.SENDING] = sending.with_sends(
                self.steps["backward"], plan, lambda blob: self.port(blob, diff=True)
            )
        return self.steps

    # Steps and tensors.

    def emit(
        self,
        name: str,
        function: Callable[..., object],
        *arguments: Any,
        phase: str | None = None,
        **flags: bool,
    ) -> None:
        step = Step(f"{self._label}: {name}", function, arguments, **flags)
        # In training the weights change for every pass, so preparing is part of it.
        self.steps[phase if phase and not self.plan.training else self.phase].append(step)

    def new(self, shape: Shape, format: Format = PLAIN) -> Tensor:
        return Tensor(Buffer(math.prod(shape) * ITEM_BYTES[format.dtype]), shape, format)

    def port(self, blob: Blob, diff: bool = False) -> Tensor:
        key = (blob._diff if diff else blob._data, diff)  # shared params are one buffer
        if key not in self._ports:
            self._ports[key] = Buffer(4 * blob._count, Port(blob, diff))
        return Tensor(self._ports[key], blob._shape)

    def param(self, param: ParamRef | None) -> Tensor | None:
        return self.port(param.blob) if param else None

    def param_diff(self, param: ParamRef | None) -> Out:
        """Where to add the param's gradient; it holds None if that is not wanted."""
        return Out(self.port(param.blob, diff=True) if param and param.wants_gradient else None)

    def runs_backward(self, op: Op) -> bool:
        return self.plan.training and op.runs_backward

    # Values.

    def shape(self, value: Value) -> Shape:
        return self._blob(value)._shape

    def value(self, value: Value, format: Format | None = None) -> Tensor:
        """The value in `format`, or as it was made."""
        made = self._values[value]
        if format is None:
            return made[0]
        for tensor in made:
            if same := tensor.seen_as(format):
                return same
        made.append(self._converted(made[0], format))
        return made[-1]

    def output(self, value: Value, format: Format) -> Tensor:
        """Defines the value as a tensor that the caller then writes."""
        tensor = (
            self.port(self._blob(value)).seen_as(format) if value in self.plan.outputs else None
        )
        self._values[value] = [tensor or self.new(self.shape(value), format)]
        return self._values[value][0]

    def alias(self, value: Value, source: Value) -> None:
        """Defines the value as another, perhaps under a new shape."""
        if self.shape(value) == self.shape(source):
            self._values[value] = self._values[source]
        else:
            self._values[value] = [Tensor(self.value(source, PLAIN).buffer, self.shape(value))]

    # Gradients.

    def add_gradient(self, value: Value, *terms: Tensor) -> None:
        self._terms.setdefault(value, []).extend(terms)

    def new_gradient(self, value: Value, format: Format) -> Tensor:
        """Adds a term that the caller then writes."""
        self.add_gradient(value, self.new(self.shape(value), format))
        return self._terms[value][-1]

    def pass_gradient(self, value: Value, source: Value) -> None:
        """The counterpart of `alias`: adds the gradient of `value` to that of `source`."""
        if self.shape(value) == self.shape(source):
            self.add_gradient(source, *self._terms.get(value, ()))
        else:
            self.add_gradient(
                source, Tensor(self.gradient(value, PLAIN).buffer, self.shape(source))
            )

    def terms(self, value: Value, format: Format, most: int) -> list[Tensor]:
        """One to `most` tensors, perhaps slices, whose sum is the value's gradient."""
        terms = [
            term.seen_as(format) or self._converted(term, format)
            for term in self._terms.get(value, ())
        ]
        if not 1 <= len(terms) <= most:
            total = self.new(self.shape(value), format)
            self.combine(terms, total)
            terms = [total]
        self._terms[value] = terms
        return list(terms)

    def gradient(self, value: Value, format: Format | None = None) -> Tensor:
        """The value's gradient as one whole tensor, in `format` or in whichever is at hand."""
        found = self._terms.get(value)
        (total,) = self.terms(value, found[0].format if found else format or PLAIN, most=1)
        whole = None if total.all_channels else total.seen_as(format or total.format)
        return whole or self._converted(total, format or total.format)

    def _blob(self, value: Value) -> Blob:
        return self.plan.graph.blobs[value.blob]

    def _converted(self, tensor: Tensor, format: Format) -> Tensor:
        target = self.new(tensor.shape, format)
        self.combine([tensor], target)
        return target

    def _import(self, value: Value, diff: bool, changes: bool) -> Tensor:
        """A blob that the plan goes on to overwrite is read from a copy."""
        self._label = value.name
        tensor = self.port(self._blob(value), diff)
        return self._converted(tensor, PLAIN) if changes else tensor

    def _export(self, tensor: Tensor, port: Tensor) -> None:
        if tensor.buffer is not port.buffer:
            self.combine([tensor], port)
