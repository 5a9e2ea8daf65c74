"""Runs layers one at a time on their blobs, as Caffe does. The oracle for planned passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pycaffe_lite.arrays import Array, Device, Shape
from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.dag import Node, Value
from pycaffe_lite.layers.context import Context
from pycaffe_lite.memory import Memory


@dataclass
class _Tape:
    """What a layer saved for backward, and the pass that it fits."""

    saved: dict[str, Array]
    device: Device
    shapes: list[Shape]


class Interpreter:
    """Works on a net's own blobs, or on scratch ones for a replay.

    `own` gives a node's params followed by its state.
    """

    def __init__(
        self, blobs: Sequence[Blob] | Mapping[int, Blob], own: Callable[[Node], Sequence[Blob]]
    ) -> None:
        self.blobs = blobs
        self._own = own
        self._tapes: dict[Node, _Tape] = {}
        #: Values that an in-place layer has replaced in their blob, but that backward reads.
        self._shadows: dict[Value, Blob] = {}

    def forward(self, node: Node, device: Device) -> None:
        for value in node.outputs:
            self._shadows.pop(value, None)
        bottoms = [self._bottom(value, device) for value in node.inputs]
        if node.layer.is_view:
            for value in node.outputs:
                if value.root == value.blob:
                    self.blobs[value.blob]._data.assign(bottoms[0], device)
            return
        ctx = self._context(node, device, side_effects=True)
        tops = [self.blobs[value.blob] for value in node.outputs]
        arrays = [top._view(top._data.overwrite(device, top._count)) for top in tops]
        node.layer.forward(bottoms, arrays, ctx)
        if node.runs_backward:
            self._tapes[node] = _Tape(ctx.saved, device, [bottom.shape for bottom in bottoms])

    def backward(self, node: Node, device: Device, param_gradients: bool = True) -> None:
        if not node.runs_backward:
            return
        top_diffs = [self._top_diff(node, i, device) for i in range(len(node.outputs))]
        bottom_diffs = [
            blob._view(blob._diff.overwrite(device, blob._count)) if wanted else None
            for blob, wanted in zip((self.blobs[v.blob] for v in node.inputs), node.propagate_down)
        ]
        if node.layer.is_view:
            (total,) = bottom_diffs
            assert total is not None
            total[...] = top_diffs[0].reshape(total.shape)
            for diff in top_diffs[1:]:
                total += diff
            return
        bottoms = [self._recall(value, device) for value in node.inputs]
        tops = [self._recall(value, device) for value in node.outputs]
        ctx = self._context(node, device, side_effects=False)
        tape = self._tapes.get(node)
        if tape and tape.device is device and tape.shapes == [x.shape for x in bottoms]:
            ctx.saved = tape.saved
        else:  # no forward pass has run on these shapes and this device
            node.layer.forward(bottoms, [device.xp.empty_like(top) for top in tops], ctx)
        ctx.param_diffs = [
            blob._view(blob._diff.modify(device)) if wanted and param_gradients else None
            for blob, wanted in zip(self._own(node), node.param_gradients)
        ]
        if any(diff is not None for diff in (*bottom_diffs, *ctx.param_diffs)):
            node.layer.backward(bottoms, tops, top_diffs, bottom_diffs, ctx)

    def adopt(self, other: Interpreter) -> None:
        """Takes over what `other`'s forward pass left for backward."""
        self._tapes.update(other._tapes)
        self._shadows.update(other._shadows)

    def forget(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._tapes.pop(node, None)
            for value in node.inputs:
                self._shadows.pop(value, None)

    def preserve(self, value: Value, device: Device) -> Blob:
        """A copy of a value that an in-place layer is about to replace."""
        copy = copy_of(self.blobs[value.blob], device)
        if value.needed:
            self._shadows[value] = copy
        return copy

    def _bottom(self, value: Value, device: Device) -> Array:
        blob = self.preserve(value, device) if value.overwritten else self.blobs[value.blob]
        return blob._view(blob._data.read(device))

    def _recall(self, value: Value, device: Device) -> Array:
        blob = self.blobs[value.blob]
        shadow = self._shadows.get(value)
        if shadow is not None and shadow._shape == blob._shape:
            blob = shadow
        return blob._view(blob._data.read(device))

    def _top_diff(self, node: Node, position: int, device: Device) -> Array:
        value = node.outputs[position]
        blob = self.blobs[value.blob]
        if value.overwritten and not value.has_gradient:
            return device.xp.zeros(blob._shape, "float32")
        diff = blob._view(blob._diff.read(device))
        return diff.copy() if node.is_in_place(position) else diff

    def _context(self, node: Node, device: Device, side_effects: bool) -> Context:
        arrays = []
        for blob, changes in zip(self._own(node), node.changed_by_forward):
            if not changes:
                arrays.append(blob._view(blob._data.read(device)))
            elif side_effects:
                arrays.append(blob._view(blob._data.modify(device)))
            else:
                arrays.append(blob._view(device.clone(blob._data.read(device))))
        return node.context(device, arrays)


def blob_on(memory: Memory, shape: Shape) -> Blob:
    blob = Blob(shape)
    blob._data = memory
    return blob


def copy_of(blob: Blob, device: Device) -> Blob:
    copy = Blob(blob._shape)
    copy._data.assign(blob._view(blob._data.read(device)), device)
    return copy
