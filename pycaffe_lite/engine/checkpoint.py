"""How to get back the blobs that a planned pass never wrote.

A pass pins what it read, and leaves a promise in each such blob. The first one to be read
replays the pass layer by layer on scratch blobs, with no side effects, for all of them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pycaffe_lite.backends.base import Backend
from pycaffe_lite.core.arrays import Array, Device, Shape
from pycaffe_lite.core.memory import Memory, Pin
from pycaffe_lite.core.storage import Storage
from pycaffe_lite.engine.interpreter import Interpreter
from pycaffe_lite.graph.dag import Node


@dataclass(frozen=True)
class Sources:
    """What the passes of one plan have in common."""

    backend: Backend
    nodes: list[Node]
    #: Of every blob that the nodes touch.
    shapes: Mapping[int, Shape]
    #: Where each input blob, and each param and state of a node, is among a pass's pins.
    #: Running statistics are nowhere: they do not affect the pass that updates them.
    inputs: Mapping[int, int]
    own: Mapping[Node, Sequence[tuple[Shape, int | None]]]


class Record:
    """One forward pass."""

    def __init__(self, sources: Sources, pins: list[Pin]) -> None:
        self.sources, self._pins = sources, pins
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
        blobs = {index: Storage(shape) for index, shape in sources.shapes.items()}
        for index, at in sources.inputs.items():
            blobs[index] = self._copy(sources.shapes[index], at)
        for node in sources.nodes:
            for value in node.outputs:
                if value.root != value.blob:
                    blobs[value.blob].data = blobs[node.inputs[0].blob].data
        own = {
            node: [Storage(shape) if at is None else self._copy(shape, at) for shape, at in places]
            for node, places in sources.own.items()
        }
        return Interpreter(blobs, own.__getitem__)

    def _copy(self, shape: Shape, at: int) -> Storage:
        return Storage(shape, self._pins[at].frozen()).copy(self.sources.backend)


class DataPromise:
    """The data of the blobs that one forward pass fused away."""

    def __init__(self, record: Record) -> None:
        self.record: Record | None = record

    def values(self, memory: Memory) -> tuple[Array, Device | None]:
        if not self.record:
            return None, None
        return _contents(self.record.replay().blobs[memory.slot].data, self.record)


class DiffPromise:
    """The diffs that one backward call fused away. They outlive later forward passes."""

    def __init__(self, record: Record, nodes: list[Node], seeds: Mapping[int, Pin]) -> None:
        self._record: Record | None = record
        self._nodes, self._seeds = nodes, seeds
        self._diffs: dict[int, Memory] = {}

    def values(self, memory: Memory) -> tuple[Array, Device | None]:
        if not self._record:
            return None, None
        self._diffs = self._diffs or self._replay(self._record)
        return _contents(self._diffs[memory.slot], self._record)

    def _replay(self, record: Record) -> dict[int, Memory]:
        interpreter, backend = record.replay(), record.sources.backend
        blobs = {index: interpreter.blobs[index] for index in record.sources.shapes}
        with backend.active():
            for index, storage in blobs.items():  # another call's promise may have the old ones
                storage.diff = Memory(storage.count)
                if pin := self._seeds.get(index):
                    seed = Storage(storage.shape, pin.frozen()).read(backend)
                    storage.overwrite(backend, diff=True)[...] = seed
            for node in reversed(self._nodes):
                interpreter.backward(node, backend, param_gradients=False)
        return {index: storage.diff for index, storage in blobs.items()}

    def abandon(self) -> None:
        self._record, self._seeds, self._diffs = None, {}, {}


def _contents(memory: Memory, record: Record) -> tuple[Array, Device]:
    backend = record.sources.backend
    return memory.read(backend, memory.capacity), backend
