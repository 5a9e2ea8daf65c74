"""Consecutive layers that can be planned together."""

from __future__ import annotations

from collections.abc import Hashable

from pycaffe_lite import debugging, runtime
from pycaffe_lite.backends.base import Backend
from pycaffe_lite.engine.cache import RunnerCache
from pycaffe_lite.engine.checkpoint import DiffPromise
from pycaffe_lite.engine.interpreter import Interpreter
from pycaffe_lite.engine.runner import Pass, Runner
from pycaffe_lite.engine.usage import Usage
from pycaffe_lite.errors import warn
from pycaffe_lite.graph import advice, shapes
from pycaffe_lite.graph.dag import Graph, Node
from pycaffe_lite.memory import Memory
from pycaffe_lite.plan.boundary import Boundary
from pycaffe_lite.plan.lower import UnsupportedError


class Segment:
    """A whole pass runs planned. A partial one runs layer by layer, and writes every blob."""

    def __init__(self, graph: Graph, nodes: list[Node], interpreter: Interpreter) -> None:
        self.span = range(nodes[0].index, nodes[-1].index + 1)
        self._graph, self._nodes, self._interpreter = graph, nodes, interpreter
        self._boundary = Boundary(graph, nodes)
        self._may_plan = not debugging.disabled("plan")
        self._cache = RunnerCache()
        self._data_usage, self._diff_usage = Usage(), Usage()
        #: What was last found out about the blobs, and at which revision of the net.
        self._revision = -1
        self._buffers: list[Memory] = []
        self._shapes: Hashable = None
        self._can_plan = False
        #: The latest passes, if they were planned.
        self._forward: Pass | None = None
        self._diffs: DiffPromise | None = None
        self._has_tapes = False
        self._expects_backward = graph.force_backward or nodes[0].layer.training

    def abandon(self, diffs: bool) -> None:
        """Lets go of the latest pass's checkpoint. A whole pass must follow."""
        if self._forward:
            self._forward.promise.record = None
            self._forward = None
        if diffs and self._diffs:
            self._diffs.abandon()

    def forward(self, backend: Backend, span: range, for_solver: bool) -> None:
        try:
            self._run_forward(backend, span, for_solver)
        except MemoryError as error:
            raise self._out_of_memory(backend, error) from None

    def backward(self, backend: Backend, span: range) -> None:
        try:
            self._run_backward(backend, span)
        except MemoryError as error:
            raise self._out_of_memory(backend, error) from None

    def _out_of_memory(self, backend: Backend, error: MemoryError) -> MemoryError:
        self._cache.clear()
        problem = f"the {backend.name} ran out of memory ({str(error).rstrip('.')})"
        return advice.out_of_memory(self._graph, problem)

    def _run_forward(self, backend: Backend, span: range, for_solver: bool) -> None:
        with backend.active():
            runner = self._runner(backend, for_solver) if span == self.span else None
            if runner:
                self.abandon(diffs=False)
                if self._has_tapes:
                    self._interpreter.forget(self._nodes)
                    self._has_tapes = False
                self._forward = runner.forward()
                return
            if span == self.span:
                self._forward = None
            self._take_over()
            for index in span:
                shapes.reshape(self._graph, self._graph.nodes[index])
                self._interpreter.forward(self._graph.nodes[index], backend)

    def _run_backward(self, backend: Backend, span: range) -> None:
        if not self._boundary.has_backward:
            return
        with backend.active():
            if span == self.span:
                self._expects_backward = True
                if self._backward_as_planned(backend):
                    return
            self._take_over()
            self._check_shapes(span)
            for index in reversed(span):
                self._interpreter.backward(self._graph.nodes[index], backend)

    def _backward_as_planned(self, backend: Backend) -> bool:
        last = self._forward
        if last is None or last.is_spent or last.runner.backend is not backend:
            return False
        if self._revision != self._graph.revision.count and self._survey_changed():
            return False
        if not last.runner.can_follow(last):
            return False
        assert last.promise.record
        last.is_spent = True
        self._diffs = last.runner.backward(last.promise.record)
        return True

    def _take_over(self) -> None:
        """Gives the interpreter what the planned forward pass would have left it."""
        last, self._forward, self._has_tapes = self._forward, None, True
        if last and last.promise.record and self._boundary.has_backward:
            self._interpreter.adopt(last.promise.record.replay())

    def _check_shapes(self, span: range) -> None:
        """Backward after a reshape, with no forward between, still gets blobs that fit."""
        for index in span:
            shapes.reshape(self._graph, self._graph.nodes[index])

    def _runner(self, backend: Backend, for_solver: bool) -> Runner | None:
        training = self._boundary.has_backward and (for_solver or self._expects_backward)
        self._expects_backward = False
        if not self._may_plan:
            return None
        if self._revision != self._graph.revision.count:
            self._check_shapes(self.span)
            self._survey()
        if not self._can_plan:
            return None
        arithmetic = runtime.current_arithmetic()
        data = self._data_usage.blobs_to_keep()
        diffs = self._diff_usage.blobs_to_keep() if training else frozenset()

        def compile() -> Runner:
            plan = self._boundary.plan(training, data, diffs)
            return Runner(self._boundary, plan, backend, arithmetic)

        key: Hashable = (id(backend), arithmetic, training, self._shapes, data, diffs)
        try:
            return self._cache.get(key, compile, urgent=for_solver and not (data or diffs))
        except UnsupportedError as error:
            warn(error.where, f"{error.problem}, so the net runs layer by layer, which is slower")
            self._may_plan = False
            return None

    def _look(self) -> tuple[list[Memory], Hashable]:
        blobs = [
            blob
            for node in self._nodes
            for blob in (*shapes.blobs_of(self._graph, node.inputs + node.outputs), *node.own_blobs)
        ]
        buffers = [memory for blob in blobs for memory in (blob._data, blob._diff)]
        return buffers, _Shapes(blob._shape for blob in blobs)

    def _survey_changed(self) -> bool:
        return self._look() != (self._buffers, self._shapes)

    def _survey(self) -> None:
        boundary, blobs = self._boundary, self._graph.blobs
        buffers, self._shapes = self._look()
        if buffers != self._buffers:
            self._cache.clear()
        self._buffers, self._revision = buffers, self._graph.revision.count
        self._data_usage.watched = {
            i: blobs[i]._data for i in boundary.data.keys() - boundary.needed_data
        }
        self._diff_usage.watched = {
            i: blobs[i]._diff for i in boundary.diffs.keys() - boundary.needed_diffs
        }
        sizes = [shape for node in self._nodes for shape in node.bottom_shapes + node.top_shapes]
        self._can_plan = boundary.can_be_planned() and not any(0 in shape for shape in sizes)


class _Shapes(tuple[tuple[int, ...], ...]):
    """A long tuple that is hashed on every pass, so it works its hash out once."""

    _hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = super().__hash__()
        return self._hash
