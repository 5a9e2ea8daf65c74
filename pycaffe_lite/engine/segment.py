"""Consecutive layers, any span of which can be planned."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from pycaffe_lite.backends.base import Backend
from pycaffe_lite.core import settings
from pycaffe_lite.engine.cache import RunnerCache
from pycaffe_lite.engine.checkpoint import DiffPromise
from pycaffe_lite.engine.interpreter import Interpreter
from pycaffe_lite.engine.runner import PlannedPass, Runner
from pycaffe_lite.engine.span import Span
from pycaffe_lite.graph import advice, shapes
from pycaffe_lite.graph.dag import Graph
from pycaffe_lite.plan.boundary import Boundary

_MOST_SPANS = 64


@dataclass(eq=False)
class _Pass:
    """A forward call."""

    span: Span
    #: Of the net, when it ran.
    revision: int
    #: None if it ran layer by layer, or once the interpreter has taken over from it.
    planned: PlannedPass | None = None
    #: Whether it is still the latest pass of all its layers.
    is_whole: bool = True
    backward_calls: list[range] = field(default_factory=list)


class Segment:
    """A call runs planned once its span and shapes are known, and until then layer by layer."""

    def __init__(self, graph: Graph, span: range, interpreter: Interpreter) -> None:
        self.span, self._graph, self._interpreter = span, graph, interpreter
        self._may_plan = not settings.disabled("plan")
        self._spans = functools.lru_cache(_MOST_SPANS)(functools.partial(Span, graph))
        self._cache = RunnerCache()
        #: For each layer of the net, its latest forward pass.
        self._passes: list[_Pass | None] = [None] * span.stop
        self._diffs: list[DiffPromise] = []

    def forward(self, backend: Backend, span: range, for_solver: bool) -> None:
        self._guarded(self._run_forward, backend, span, for_solver)

    def backward(self, backend: Backend, span: range) -> None:
        self._guarded(self._run_backward, backend, span)

    def release_checkpoints(self, span: range, diffs: bool) -> None:
        """A forward pass over `span` must follow, or with `diffs` a backward pass too.

        The passes that it wholly replaces then need not keep their inputs. After a reshape it may
        replace only the first part of each blob.
        """
        for earlier in set(self._passes[span.start : span.stop]):
            if earlier is None:
                continue
            earlier.is_whole, layers = False, earlier.span.boundary.span
            is_inside = span.start <= layers.start and layers.stop <= span.stop
            if earlier.planned and is_inside and earlier.revision == self._graph.revision.count:
                earlier.planned.promise.record = None
                for promise in self._diffs if diffs else ():
                    promise.abandon()

    def _guarded(self, run: Callable[..., None], backend: Backend, *arguments: object) -> None:
        try:
            self._graph.mutex.run(run, backend, *arguments)
        except MemoryError as error:
            self._cache.clear()
            problem = f"the {backend.name} ran out of memory ({str(error).rstrip('.')})"
            raise advice.out_of_memory(self._graph, problem) from None

    def _run_forward(self, backend: Backend, layers: range, for_solver: bool) -> None:
        graph = self._graph
        # One layer alone has nothing to fuse. Callbacks run them so, hundreds of spans in turn.
        span = self._spans(layers) if len(layers) > 1 or layers == self.span else None
        with backend.active():
            runner = self._runner(backend, span, for_solver) if span and self._may_plan else None
            self.release_checkpoints(layers, diffs=False)
            self._passes[layers.start : layers.stop] = [None] * len(layers)
            planned = None
            if runner:
                planned = runner.forward(self._interpreter)
            else:
                for node in graph.nodes[layers.start : layers.stop]:
                    shapes.reshape(graph, node)
                    self._interpreter.forward(node, backend)
        if span:
            for value in span.boundary.inputs:
                graph.blobs[value.blob].storage.data.was_read = True
            latest = _Pass(span, graph.revision.count, planned)
            self._passes[layers.start : layers.stop] = [latest] * len(layers)

    def _run_backward(self, backend: Backend, layers: range) -> None:
        stop = layers.stop
        with backend.active():
            for latest, run in itertools.groupby(self._passes[layers.start : stop][::-1]):
                part = range(stop - len(list(run)), stop)
                nodes, stop = self._graph.nodes[part.start : stop], part.start
                if not any(node.runs_backward for node in reversed(nodes)):
                    continue
                if latest and self._backward_as_planned(backend, latest, part):
                    continue
                for node in nodes:  # after a reshape with no forward pass, they still have to fit
                    shapes.reshape(self._graph, node)
                for node in reversed(nodes):
                    self._interpreter.backward(node, backend)

    def _backward_as_planned(self, backend: Backend, latest: _Pass, layers: range) -> bool:
        """If it cannot, it gives the interpreter what the forward pass would have left it."""
        number, planned = len(latest.backward_calls), latest.planned
        latest.backward_calls.append(layers)
        if len(layers) > 1 or layers == latest.span.boundary.span:
            latest.span.habit.saw(latest.backward_calls)
        if not (planned and (record := planned.promise.record)):
            return False
        if (
            latest.is_whole
            and planned.runner.backend is backend
            and not latest.span.has_changed()
            and planned.runner.can_follow(planned, number, layers, self._interpreter)
        ):
            self._diffs[number:] = [planned.runner.backward(record, number)]
            return True
        nodes = [node for node in latest.span.boundary.nodes if self._passes[node.index] is latest]
        self._interpreter.adopt(record.replay(), nodes)
        latest.planned = None
        return False

    def _runner(self, backend: Backend, span: Span, for_solver: bool) -> Runner | None:
        boundary, calls = span.boundary, span.habit.expected()
        if for_solver and boundary.has_backward:
            calls = (boundary.span,)
        if not span.is_current:
            span.reshape()
            blobs_moved, params_moved = span.survey()
            if params_moved:
                self._cache.clear()
            elif blobs_moved:
                self._cache.blobs_have_moved()
        if not span.can_plan:
            return None
        arithmetic = settings.arithmetic()
        data = span.data_reads.blobs_to_keep()
        diffs = span.diff_reads.blobs_to_keep() if calls else frozenset()
        scales = for_solver and arithmetic.precision.scales_loss

        def compile(shared: dict[Hashable, Any] | None) -> Runner:
            backward = [Boundary(self._graph, call) for call in calls]
            plan = boundary.plan(backward, data, diffs)
            plan.shared, plan.scales_loss = shared, scales
            return Runner(boundary, backward, plan, backend, arithmetic)

        key = (span, calls, id(backend), arithmetic, scales, data, diffs), span.shapes
        # Which kind of plan a size gets depends on the past, and the two round differently.
        has_quick = backend.has_quick_plans and not arithmetic.deterministic
        urgent = for_solver and not (data or diffs)
        runner = self._cache.get(key, compile, urgent, has_quick)
        if runner and not runner.still_holds():
            self._cache.clear()
            return self._cache.get(key, compile, urgent, has_quick)
        return runner
