"""The CPU with ONNX Runtime as the engine of TEST-phase forward passes."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from pycaffe_lite.backends.base import Program
from pycaffe_lite.backends.cpu import threads
from pycaffe_lite.backends.cpu.backend import CpuBackend
from pycaffe_lite.core import settings
from pycaffe_lite.core.arrays import Array, Device
from pycaffe_lite.core.errors import DefinitionError, Where, printable, warn
from pycaffe_lite.core.precision import Arithmetic
from pycaffe_lite.core.storage import Storage
from pycaffe_lite.export.onnx.model import (
    MOST_WEIGHT_BYTES,
    build_model,
    obstacle,
    open_session,
    runtime_errors,
    weight_bytes,
)
from pycaffe_lite.export.part import Part
from pycaffe_lite.export.sizes import Sizes, shape_of
from pycaffe_lite.graph.dag import Graph, Node, Value
from pycaffe_lite.plan.generic import PlainPass
from pycaffe_lite.plan.ir import Plan, Port

_Arrays = dict[Value, Array]
#: Is told why NumPy runs some layers, or all.
_Report = Callable[[Where | None, str], None]


class OnnxRuntimeBackend(CpuBackend):
    name = "ONNX Runtime"

    def compile(
        self, plan: Plan, arithmetic: Arithmetic, array_of: Callable[[Port], Array]
    ) -> Program:
        program = make_program(plan, self, lambda blob: blob.view(array_of(Port(blob))), warn)
        return program or super().compile(plan, arithmetic, array_of)


def make_program(
    plan: Plan, device: Device, array_of: Callable[[Storage], Array], report: _Report
) -> Program | None:
    """None if the plan has no work for ONNX Runtime."""
    nodes = sorted((node for op in plan.ops for node in op.nodes), key=lambda node: node.index)
    if plan.training or any(node.layer.training for node in nodes):
        return None
    exported = _exportable(plan.graph, nodes, report)
    if all(node.layer.is_view for node in exported):
        return None
    return OnnxRuntimeProgram(plan, nodes, exported, device, array_of, report)


def _exportable(graph: Graph, nodes: list[Node], report: _Report) -> set[Node]:
    """Reports the layers that stay on NumPy, unless they always do."""
    if weight_bytes(nodes) > MOST_WEIGHT_BYTES:
        report(graph.where, "the weights exceed an ONNX model's 2 GiB, so the net runs on NumPy")
        return set()
    candidates = [node for node in nodes if not _belongs_to_numpy(node)]
    refused = [node for node in candidates if obstacle(graph, node)]
    if refused:
        names = ", ".join(printable(f'"{node.name}" ({node.layer.type})') for node in refused)
        report(graph.where, f"ONNX Runtime cannot run {names}, so NumPy does")
    return set(candidates) - set(refused)


def _belongs_to_numpy(node: Node) -> bool:
    """Layers that keep state between passes, or whose labels and indices we check."""
    layer = node.layer
    return layer.is_loss or bool(layer.label_bottoms) or any(node.changed_by_forward)


class OnnxRuntimeProgram:
    """As few sessions as possible, with the other layers' plain code between them."""

    def __init__(
        self,
        plan: Plan,
        nodes: list[Node],
        exported: Set[Node],
        device: Device,
        array_of: Callable[[Storage], Array],
        report: _Report,
    ) -> None:
        graph = plan.graph
        self._inputs = {value: array_of(graph.blobs[value.blob].storage) for value in plan.inputs}
        self._outputs = {value: array_of(graph.blobs[value.blob].storage) for value in plan.outputs}
        self._sessions: list[_Session] = []
        self._steps: list[Callable[[_Arrays], None]] = []
        for stage, members in sorted(_stages(nodes, exported).items()):
            plain = [_Plain(graph, node, device, array_of) for node in members]
            if stage % 2:
                self._steps += plain
                continue
            session = _Session(graph, members, plan.outputs, array_of, plain, report)
            if session.outputs:
                self._sessions.append(session)
                self._steps.append(session)
        # The weights are there twice. ONNX Runtime does not say what its feature maps take.
        largest = max((np.prod(shape) for node in nodes for shape in node.top_shapes), default=0)
        self.nbytes = 2 * weight_bytes(exported) + 3 * 4 * int(largest)
        settings.show(1, f"{len(exported)} of {len(nodes)} layers run in ONNX Runtime")

    def run(self, phase: str) -> None:
        if phase == "prepare":
            for session in self._sessions:
                session.prepare()
            return
        arrays = dict(self._inputs)
        for step in self._steps:
            step(arrays)
        for value, target in self._outputs.items():
            target[...] = arrays[value]


def _stages(nodes: list[Node], exported: Set[Node]) -> Mapping[int, list[Node]]:
    """Each layer in the earliest stage that its bottoms allow. ONNX Runtime has the even ones."""
    stage_of: dict[int, int] = {}
    stages = defaultdict(list)
    for node in nodes:
        stage = max((stage_of.get(value.producer, 0) for value in node.inputs), default=0)
        stage_of[node.index] = stage + (stage % 2 == (node in exported))
        stages[stage_of[node.index]].append(node)
    return stages


class _Session:
    """Some layers in ONNX Runtime, or by their `plain` code once it has failed on them."""

    def __init__(
        self,
        graph: Graph,
        nodes: list[Node],
        kept: Set[Value],
        array_of: Callable[[Storage], Array],
        plain: list[_Plain],
        report: _Report,
    ) -> None:
        self._graph, self._nodes, self._plain, self._report = graph, nodes, plain, report
        inside = {node.index for node in nodes}
        read = [v for node in nodes for v in node.inputs if v.producer not in inside]
        written = [v for node in nodes for v in node.outputs if v in kept or v.reader not in inside]
        self._inputs = {f"input {i}": value for i, value in enumerate(read)}
        self.outputs = {f"output {i}": value for i, value in enumerate(written)}
        # As integers, so that a NaN equals itself.
        self._weights = [
            array_of(b.storage).view(np.int32) for node in nodes for b in node.layer.blobs
        ]
        self._baked: list[Array] = []
        self._session: Any = None
        self._has_failed = False
        _ALL_SESSIONS.add(self)

    def prepare(self) -> None:
        """A session has its weights baked in, and comparing them costs far less than a new one."""
        is_current = self._session and all(map(np.array_equal, self._weights, self._baked))
        if is_current or self._has_failed:
            return
        self._session = None
        model = build_model(
            Part(self._graph, self._nodes, self._inputs, self.outputs), Sizes(), for_speed=True
        )
        self._baked = [weights.copy() for weights in self._weights]
        try:
            self._session = open_session(model, self._graph.where, threads.count())
        except DefinitionError as error:
            self._give_up(error)

    def __call__(self, arrays: _Arrays) -> None:
        if self._session is None:
            self.prepare()
        if not self._has_failed:
            given = {name: arrays[value] for name, value in self._inputs.items()}
            try:
                with runtime_errors(self._graph.where):
                    arrays.update(zip(self.outputs.values(), self._session.run(None, given)))
                return
            except DefinitionError as error:
                self._give_up(error)
        for step in self._plain:
            step(arrays)

    def disown(self) -> None:
        """A forked child has none of the session's threads, and freeing it would wait for them."""
        if self._session is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
            self._session = None

    def _give_up(self, error: DefinitionError) -> None:
        self._session, self._baked, self._has_failed = None, [], True
        self._report(error.where, f"NumPy takes over, since {error.problem}")


_ALL_SESSIONS: weakref.WeakSet[_Session] = weakref.WeakSet()


def _disown_sessions() -> None:
    for session in _ALL_SESSIONS:
        session.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_sessions)


class _Plain:
    def __init__(
        self, graph: Graph, node: Node, device: Device, array_of: Callable[[Storage], Array]
    ) -> None:
        self._node, self._own = node, list(map(array_of, node.own))
        self._shapes = [shape_of(graph, value) for value in node.outputs]
        self._pass = PlainPass(node, node.layer, device, training=False)

    def __call__(self, arrays: _Arrays) -> None:
        node = self._node
        bottoms = [arrays[value] for value in node.inputs]
        if node.layer.is_view:
            tops = [bottoms[0].reshape(shape).copy() for shape in self._shapes]
        else:
            tops = [np.empty(shape, np.float32) for shape in self._shapes]
            self._pass.forward(bottoms, tops, self._own)
        arrays.update(zip(node.outputs, tops))
