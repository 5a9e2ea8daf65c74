"""What the engine knows about one span of layers that is run by itself."""

from __future__ import annotations

from collections.abc import Hashable

from pycaffe_lite.core.memory import Memory
from pycaffe_lite.engine.usage import BackwardHabit, BlobReads
from pycaffe_lite.graph import shapes
from pycaffe_lite.graph.dag import Graph
from pycaffe_lite.plan.boundary import Boundary


class Span:
    def __init__(self, graph: Graph, layers: range) -> None:
        self.boundary = boundary = Boundary(graph, layers)
        trains = graph.force_backward or boundary.nodes[0].layer.training
        self.inputs = [graph.blobs[value.blob].storage for value in boundary.inputs]
        self.habit = BackwardHabit((layers,) if trains and boundary.has_backward else ())
        self.data_reads, self.diff_reads = BlobReads(), BlobReads()
        #: What was last found out about the blobs, and at which revision of the net.
        self._revision = -1
        self._buffers: list[Memory] = []
        self._params: object = None
        self.shapes: Hashable = None
        self.can_plan = False

    @property
    def is_current(self) -> bool:
        return self._revision == self.boundary.graph.revision.count

    def has_changed(self) -> bool:
        return not self.is_current and self._look() != (self._buffers, self.shapes)

    def reshape(self) -> None:
        for node in self.boundary.nodes:
            shapes.reshape(self.boundary.graph, node)

    def survey(self) -> tuple[bool, bool]:
        """Returns whether any blob, and any param, has a new buffer since the last survey."""
        boundary, blobs = self.boundary, self.boundary.graph.blobs
        before = self._buffers, self._params
        self._buffers, self.shapes = self._look()
        self._params = [
            (b.storage, b.storage.data, b.storage.diff)
            for n in boundary.nodes
            for b in n.layer.blobs
        ]
        optional = boundary.data.keys() - boundary.needed_data
        self.data_reads.watched = {i: blobs[i].storage.data for i in optional}
        optional = boundary.diffs.keys() - boundary.needed_diffs
        self.diff_reads.watched = {i: blobs[i].storage.diff for i in optional}
        sizes = [shape for node in boundary.nodes for shape in node.bottom_shapes + node.top_shapes]
        self.can_plan = boundary.can_be_planned() and not any(0 in shape for shape in sizes)
        is_first, self._revision = self._revision < 0, boundary.graph.revision.count
        return not is_first and before[0] != self._buffers, not is_first and before[
            1
        ] != self._params

    def _look(self) -> tuple[list[Memory], Hashable]:
        nodes, blobs = self.boundary.nodes, self.boundary.graph.blobs
        storages = [blobs[v.blob].storage for node in nodes for v in node.inputs + node.outputs]
        storages += [storage for node in nodes for storage in node.own]
        buffers = [memory for storage in storages for memory in (storage.data, storage.diff)]
        return buffers, _Shapes(storage.shape for storage in storages)


class _Shapes(tuple[tuple[int, ...], ...]):
    """A long tuple that is hashed on every pass, so it works its hash out once."""

    _hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = super().__hash__()
        return self._hash
