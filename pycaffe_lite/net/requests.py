"""Lets each of a server's threads run backward on its own forward pass."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.blob import Blob
from pycaffe_lite.core.errors import DataError
from pycaffe_lite.graph.dag import Graph
from pycaffe_lite.layers.base import HostLayer, SourceLayer


class _Pass(NamedTuple):
    span: range
    #: Copies of what `forward` was given.
    inputs: list[tuple[Blob, HostArray]]


class Requests:
    """Each thread's last forward pass. Use it during a turn."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._passes: weakref.WeakKeyDictionary[threading.Thread, _Pass] = (
            weakref.WeakKeyDictionary()
        )
        self._latest = threading.current_thread()

    def note(self, span: range, inputs: Sequence[tuple[Blob, HostArray]], is_kept: bool) -> None:
        """This thread is about to run forward. Unless `is_kept`, it will not ask to go back."""
        self._latest = threading.current_thread()
        if is_kept:
            self._passes[self._latest] = _Pass(span, [(blob, x.copy()) for blob, x in inputs])

    def go_back(self, run_forward: Callable[[range], None]) -> None:
        """Repeats this thread's forward pass, if another thread's has overwritten its blobs."""
        thread = threading.current_thread()
        if (own := self._passes.get(thread)) and thread is not self._latest:
            if not (own.inputs and own.span.start == 0 and self._can_repeat()):
                raise DataError(
                    self._graph.where,
                    "another thread ran forward after this one, whose pass cannot be repeated; "
                    "run forward and backward in one thread and under one lock, or call "
                    "forward_backward_all",
                )
            for blob, values in own.inputs:
                blob.reshape(values.shape)
                blob.storage.store(values)
            self._latest = thread
            run_forward(own.span)
        # Once a pass has had its backward, a later call might mean it or another thread's.
        if used := self._passes.get(self._latest):
            used.inputs.clear()

    def _can_repeat(self) -> bool:
        """Not with data layers, Python layers, random numbers or anything else that moves on."""
        return not any(
            any(node.changed_by_forward) or isinstance(node.layer, HostLayer | SourceLayer)
            for node in self._graph.nodes
            if node.layer.type != "Input"
        )
