"""Runs one compiled plan on a net's blobs, and keeps the blob contract around it."""

from __future__ import annotations

from collections.abc import Iterable

from pycaffe_lite import debugging
from pycaffe_lite.arrays import Array, Shape
from pycaffe_lite.backends.base import Arithmetic, Backend
from pycaffe_lite.blob import Blob
from pycaffe_lite.engine.checkpoint import DataPromise, DiffPromise, Record, Sources
from pycaffe_lite.graph.dag import Node, Value
from pycaffe_lite.memory import Memory, Snapshot, Watch
from pycaffe_lite.plan.boundary import Boundary
from pycaffe_lite.plan.ir import Plan, Port
from pycaffe_lite.plan.sending import SENDING, finished_buckets

#: Outputs up to this many elements are sent to the host unasked, which saves a round trip.
_MOST_SENT = 1 << 20


class Runner:
    """It is tied to the shapes and buffers that the blobs had when it was made."""

    def __init__(
        self, boundary: Boundary, plan: Plan, backend: Backend, arithmetic: Arithmetic
    ) -> None:
        self.backend, self.training = backend, plan.training
        self._blobs = blobs = boundary.graph.blobs
        self._sort_sources(boundary, plan)
        self._outputs = [(blobs[v.blob]._data, blobs[v.blob]._count) for v in plan.outputs]
        results = [] if plan.training else set(boundary.graph.outputs) & boundary.data.keys()
        self._results = [blobs[i]._data for i in results if blobs[i]._data.capacity <= _MOST_SENT]
        self._fused = [blobs[i]._data for i, v in boundary.data.items() if v not in plan.outputs]

        self._seeds = {value.blob: blobs[value.blob]._diff for value in plan.seeds}
        self._diff_outputs = [(b._diff, b._count) for b in self._of(plan.gradient_outputs)]
        self._fused_diffs = [
            blobs[i]._diff for i, v in boundary.diffs.items() if v not in plan.gradient_outputs
        ]
        self._param_diffs = [
            blob._diff
            for node in boundary.nodes
            for blob, wanted in zip(node.layer.blobs, node.param_gradients)
            if wanted and node.runs_backward
        ]
        self._sender, self._buckets = plan.graph.sender, finished_buckets(plan)
        debugging.show(1, plan)
        #: The buffers that the program uses in place. It copies other weights as it prepares.
        self._bound: set[Memory] = set()
        self._program = backend.compile(plan, arithmetic, self._array_of)
        self.nbytes = self._program.nbytes
        self._prepared_for: list[int] | None = None
        #: Pins on the weights, which hold while `Watch.events` is still this.
        self._pins: list[Snapshot] = []
        self._pinned_at = -1
        for memory in self._weights:
            memory.watched = True

    def _of(self, values: Iterable[Value]) -> list[Blob]:
        return [self._blobs[value.blob] for value in values]

    def _array_of(self, port: Port) -> Array:
        memory = port.blob._diff if port.diff else port.blob._data
        self._bound.add(memory)
        return memory.address(self.backend)

    def _sort_sources(self, boundary: Boundary, plan: Plan) -> None:
        """Sorts what forward reads by when it has to be pinned."""
        self._statistics: list[Memory] = []
        self._weights: list[Memory] = []
        self._changing = [self._blobs[v.blob]._data for v in plan.inputs if v.overwritten]
        for node in boundary.nodes:
            self._changing += [blob._data for blob in node.state]
            for blob, changes in zip(node.layer.blobs, node.changed_by_forward):
                (self._statistics if changes else self._weights).append(blob._data)
        self._inputs = [self._blobs[v.blob]._data for v in plan.inputs if not v.overwritten]
        self._steady = self._inputs + self._weights
        place = {memory: at for at, memory in enumerate(self._changing + self._steady)}
        shapes: dict[int, Shape] = {
            value.blob: self._blobs[value.blob]._shape
            for node in boundary.nodes
            for value in (*node.inputs, *node.outputs)
        }
        own: dict[Node, list[tuple[Shape, int | None]]] = {
            node: [(blob._shape, place.get(blob._data)) for blob in node.own_blobs]
            for node in boundary.nodes
        }
        input_places = {v.blob: place[self._blobs[v.blob]._data] for v in plan.inputs}
        self._sources = Sources(self.backend, boundary.nodes, shapes, input_places, own)

    def forward(self) -> Pass:
        backend = self.backend
        snapshots = []
        for memory in self._changing:
            memory.read(backend)
            snapshots.append(memory.snapshot())
            memory.modify(backend)
        for memory in self._inputs:
            memory.read(backend)
        for memory in self._statistics:
            memory.modify(backend)
        for memory, count in self._outputs:
            memory.overwrite(backend, count)
        is_current = self._pinned_at == Watch.events
        if not is_current:
            self._prepare()
        self._program.run("forward")
        # A GPU is at work by now, so the rest costs no time.
        for memory in self._results:
            memory.send_home()
        snapshots += [memory.snapshot() for memory in self._inputs]
        snapshots += self._pins if is_current else self._pin_weights()
        promise = DataPromise(Record(self._sources, snapshots))
        for memory in self._fused:
            memory.defer(promise)
        witnesses = []
        if self.training:
            witnesses = list(zip(self._steady, snapshots[len(self._changing) :]))
            witnesses += [(memory, memory.snapshot()) for memory, _ in self._outputs]
        return Pass(self, promise, witnesses)

    def _prepare(self) -> None:
        for memory in self._weights:
            if memory in self._bound:
                memory.read(self.backend)
            else:
                memory.take_in()
        if self.training:  # its forward phase does the preparing
            return
        versions = [memory.version for memory in self._weights]
        if versions != self._prepared_for:
            self._program.run("prepare")
            self._prepared_for = versions

    def _pin_weights(self) -> list[Snapshot]:
        pins = [memory.snapshot() for memory in self._weights]
        steady = not (self.training or any(memory.exposed for memory in self._weights))
        self._pins, self._pinned_at = (pins, Watch.events) if steady else ([], -1)
        return pins

    def can_follow(self, forward: Pass) -> bool:
        """Whether the planned backward pass is still what running layer by layer would give."""
        return (
            all(memory.promise is forward.promise for memory in self._fused)
            and not any(memory.exposed and memory.held for memory in self._fused_diffs)
            and all(self._is_unchanged(*witness) for witness in forward.witnesses)
        )

    def _is_unchanged(self, memory: Memory, snapshot: Snapshot) -> bool:
        now = memory.read(self.backend)
        if snapshot.memory is memory:
            return True
        return bool((snapshot.frozen().read(self.backend).view("int32") == now.view("int32")).all())

    def backward(self, record: Record) -> DiffPromise:
        backend = self.backend
        seeds = {}
        for index, memory in self._seeds.items():
            memory.read(backend)
            seeds[index] = memory.snapshot()
        for memory, count in self._diff_outputs:
            memory.overwrite(backend, count)
        for memory in self._param_diffs:
            memory.modify(backend)
        sends = self._sender and self._sender.hand_over(self._buckets)
        self._program.run(SENDING if sends else "backward")
        promise = DiffPromise(record, seeds)
        for memory in self._fused_diffs:
            memory.defer(promise)
        return promise


class Pass:
    """A planned forward pass that nothing has followed yet."""

    def __init__(
        self, runner: Runner, promise: DataPromise, witnesses: list[tuple[Memory, Snapshot]]
    ) -> None:
        self.runner, self.promise = runner, promise
        #: The buffers that its backward pass relies on, as they were.
        self.witnesses = witnesses
        #: Backward reuses the space of what forward saved, so it can run only once.
        self.is_spent = not runner.training
