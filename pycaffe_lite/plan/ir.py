"""A plan: consecutive layers, grouped into ops, and the blobs that must really be written."""

from __future__ import annotations

from dataclasses import dataclass, field

from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.dag import Graph, Node, Value


@dataclass(frozen=True)
class Port:
    """A blob's data or diff, as a plan reads or writes it."""

    blob: Blob
    diff: bool = False


@dataclass(frozen=True)
class ParamRef:
    node: Node
    position: int

    @property
    def blob(self) -> Blob:
        return self.node.layer.blobs[self.position]

    @property
    def wants_gradient(self) -> bool:
        return self.node.runs_backward and self.node.param_gradients[self.position]


@dataclass
class Op:
    """Layers that run as one. All values between them stay out of memory."""

    nodes: list[Node]

    @property
    def runs_backward(self) -> bool:
        return self.nodes[-1].runs_backward

    def __str__(self) -> str:
        return " + ".join(f"{node.name} ({node.layer.type})" for node in self.nodes)


@dataclass
class Chain(Op):
    """y = relu(gamma * normalise(convolve(x)) + beta + residual), on (N, C, H, W).

    Any part may be missing. With a convolution, the normalisation is by stored statistics and is
    folded into the filters, and a chain that runs backward has nothing else but the ReLU.
    """

    conv: Node | None = None
    norm: Node | None = None
    scale: Node | None = None
    add: Node | None = None
    relu: Node | None = None
    #: MAX pooling of the result, for backends that ask for it with `fuse.absorb_pooling`.
    pool: Node | None = None

    @property
    def x(self) -> Value:
        return self.nodes[0].inputs[0]

    @property
    def y(self) -> Value:
        return self.nodes[-1].outputs[0]

    @property
    def residual(self) -> Value | None:
        if self.add is None:
            return None
        position = self.nodes.index(self.add)
        ours = self.nodes[position - 1].outputs[0] if position else self.x
        return next(value for value in self.add.inputs if value is not ours)

    @property
    def gamma(self) -> ParamRef | None:
        if self.norm and len(self.norm.layer.blobs) > 3:
            return ParamRef(self.norm, 3)
        return ParamRef(self.scale, 0) if self.scale else None

    @property
    def beta(self) -> ParamRef | None:
        gamma = self.gamma
        if gamma and gamma.position + 1 < len(gamma.node.layer.blobs):
            return ParamRef(gamma.node, gamma.position + 1)
        return None

    @property
    def uses_batch_statistics(self) -> bool:
        return self.norm is not None and self.norm.layer.updates_statistics

    @property
    def slope(self) -> float | None:
        """The ReLU's slope below zero, or None without a ReLU."""
        return self.relu.layer.spec.relu_param.negative_slope if self.relu else None


@dataclass
class Plan:
    graph: Graph
    ops: list[Op]
    #: Whether the plan has a backward pass.
    training: bool
    #: Values that are read from their blobs.
    inputs: list[Value]
    #: Values that are written to their blobs. Any other blob is fused away or overwritten.
    outputs: set[Value]
    #: Values whose gradient is read from their blob's diff, and those whose gradient goes there.
    seeds: list[Value]
    gradient_outputs: set[Value]
    #: Why some neighbours were not fused.
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        def names(values: set[Value] | list[Value]) -> str:
            return ", ".join(sorted(value.name for value in values))

        lines = [f"reads {names(self.inputs)}", *map(str, self.ops)]
        lines.append(f"writes {names(self.outputs)}")
        if self.training:
            lines.append(f"reads the diffs of {names(self.seeds)}")
        if self.gradient_outputs:
            lines.append(f"writes the diffs of {names(self.gradient_outputs)}")
        return "\n".join(lines + self.notes)
