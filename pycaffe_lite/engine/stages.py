"""The layers that always run by themselves: sources of data, and layers that work on the host."""

from __future__ import annotations

from typing import Protocol

from pycaffe_lite.backends.base import Backend
from pycaffe_lite.core.memory import sync_views
from pycaffe_lite.data.batch import Batch, RawImages
from pycaffe_lite.engine.interpreter import Interpreter
from pycaffe_lite.graph import shapes
from pycaffe_lite.graph.dag import Graph, Node, Value
from pycaffe_lite.layers.base import HostLayer, SourceLayer


class Stage(Protocol):
    """Consecutive layers that run together. `span` holds the indices of those to run."""

    span: range

    def forward(self, backend: Backend, span: range, for_solver: bool) -> None: ...

    def backward(self, backend: Backend, span: range) -> None: ...


class SourceStage:
    def __init__(self, graph: Graph, node: Node, layer: SourceLayer) -> None:
        self.span = range(node.index, node.index + 1)
        self._layer, self._mutex = layer, graph.mutex
        self._tops = shapes.blobs_of(graph, node.outputs)

    def forward(self, backend: Backend, span: range, for_solver: bool) -> None:
        self._mutex.run(self._fill, backend, self._layer.next_batch())

    def _fill(self, backend: Backend, batch: Batch) -> None:
        for top, values in zip(self._tops, batch):
            if values is None:
                continue
            top.storage.resize(values.shape)
            if isinstance(values, RawImages):
                with backend.active():
                    backend.transform(values, top.storage.overwrite(backend))
            else:
                top.storage.store(values)

    def backward(self, backend: Backend, span: range) -> None:
        pass


class HostStage:
    """The layer is handed Blobs, so it sees and changes them exactly as a user's script does."""

    def __init__(
        self, graph: Graph, node: Node, layer: HostLayer, interpreter: Interpreter
    ) -> None:
        self.span = range(node.index, node.index + 1)
        self._graph, self._node, self._layer = graph, node, layer
        self._interpreter = interpreter
        self._bottoms = shapes.blobs_of(graph, node.inputs)
        self._tops = shapes.blobs_of(graph, node.outputs)

    def forward(self, backend: Backend, span: range, for_solver: bool) -> None:
        for value in self._node.inputs:
            if value.overwritten and value.needed:
                self._graph.mutex.run(self._keep, value, backend)
        sync_views()
        shapes.reshape(self._graph, self._node)
        self._layer.forward_blobs(self._bottoms, self._tops)

    def _keep(self, value: Value, backend: Backend) -> None:
        with backend.active():
            self._interpreter.keep(value, self._graph.blobs[value.blob].storage.copy(backend))

    def backward(self, backend: Backend, span: range) -> None:
        if self._node.needs_backward:
            sync_views()
            self._layer.backward_blobs(self._tops, list(self._node.propagate_down), self._bottoms)
