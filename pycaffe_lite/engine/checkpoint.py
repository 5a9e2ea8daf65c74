"""How to get back the blobs that a planned pass never wrote.

A pass pins what it read, and leaves a promise in each such blob. The first one to be read
replays the pass layer by layer on scratch blobs, with no side effects, for all of them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pycaffe_lite.arrays import Shape
from pycaffe_lite.backends.base import Backend
from pycaffe_lite.blob import Blob
from pycaffe_lite.engine.interpreter import Interpreter, blob_on, copy_of
from pycaffe_lite.graph.dag import Node
from pycaffe_lite.memory import Memory, Snapshot


@dataclass(frozen=True)
class Sources:
    """What the passes of one plan have in common."""

    backend: Backend
    nodes: list[Node]
    #: Of every blob that the nodes touch.
    shapes: Mapping[int, Shape]
    #: Where each input blob, and each param and state of a node, is among a pass's snapshots.
    #: Running statistics are nowhere: they do not affect the pass that updates them.
    inputs: Mapping[int, int]
    own: Mapping[Node, Sequence[tuple[Shape, int | None]]]


class Record:
    """One forward pass."""

    def __init__(self, sources: Sources, snapshots: list[Snapshot]) -> None:
        self.sources, self.snapshots = sources, snapshots
        self._replay: Interpreter | None = None

    def replay(self) -> Interpreter:
        if self._replay is None:
            backend = self.sources.backend
            with backend.active():
                interpreter = self._scratch()
                for node in self.sources.nodes:
                    interpreter.forward(node, backend)
            self._replay = interpreter
        return self._replay

    def _scratch(self) -> Interpreter:
        sources = self.sources
        blobs = {index: Blob(shape) for index, shape in sources.shapes.items()}
        for index, at in sources.inputs.items():
            blobs[index] = self._copy(sources.shapes[index], at)
        for node in sources.nodes:
            for value in node.outputs:
                if value.root != value.blob:
                    blobs[value.blob]._share_data(blobs[node.inputs[0].blob])
        own = {
            node: [Blob(shape) if at is None else self._copy(shape, at) for shape, at in places]
            for node, places in sources.own.items()
        }
        return Interpreter(blobs, own.__getitem__)

    def _copy(self, shape: Shape, at: int) -> Blob:
        return copy_of(blob_on(self.snapshots[at].frozen(), shape), self.sources.backend)


class DataPromise:
    """The data of the blobs that one forward pass fused away."""

    def __init__(self, record: Record) -> None:
        self.record: Record | None = record

    def fulfil(self, memory: Memory) -> None:
        if self.record:
            _fill(memory, self.record.replay().blobs[memory.slot], False, self.record)


class DiffPromise:
    """The diffs that one backward pass fused away. They outlive later forward passes."""

    def __init__(self, record: Record, seeds: Mapping[int, Snapshot]) -> None:
        self.record: Record | None = record
        self._seeds: Mapping[int, Snapshot] | None = seeds

    def fulfil(self, memory: Memory) -> None:
        if not self.record:
            return
        interpreter, sources = self.record.replay(), self.record.sources
        if self._seeds is not None:
            with sources.backend.active():
                for index, snapshot in self._seeds.items():
                    blob = interpreter.blobs[index]
                    seed = blob._view(snapshot.frozen().read(sources.backend))
                    blob._diff.assign(seed, sources.backend)
                for node in reversed(sources.nodes):
                    interpreter.backward(node, sources.backend, param_gradients=False)
            self._seeds = None
        _fill(memory, interpreter.blobs[memory.slot], True, self.record)

    def abandon(self) -> None:
        self.record = self._seeds = None


def _fill(memory: Memory, blob: Blob, diff: bool, record: Record) -> None:
    backend = record.sources.backend
    with backend.active():
        memory.assign(blob._view((blob._diff if diff else blob._data).read(backend)), backend)
