"""Consecutive layers that can be planned together."""

from __future__ import annotations

from pycaffe_lite.backends.base import Backend
from pycaffe_lite.engine.interpreter import Interpreter
from pycaffe_lite.graph import shapes
from pycaffe_lite.graph.dag import Graph, Node


class Segment:
    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self.span = range(nodes[0].index, nodes[-1].index + 1)
        self._graph = graph
        self._interpreter = Interpreter(graph.blobs, lambda node: node.own_blobs)

    def abandon(self, diffs: bool) -> None:
        pass

    def forward(self, backend: Backend, span: range, for_solver: bool) -> None:
        with backend.active():
            for index in span:
                shapes.reshape(self._graph, self._graph.nodes[index])
                self._interpreter.forward(self._graph.nodes[index], backend)

    def backward(self, backend: Backend, span: range) -> None:
        with backend.active():
            for index in reversed(span):
                self._interpreter.backward(self._graph.nodes[index], backend)
