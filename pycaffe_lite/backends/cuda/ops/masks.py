"""MAX pooling with a mask, and unpooling by one.

A mask blob holds positions as floats. Between a pooling and the unpooling that undoes it, the byte
that pooling keeps for its own backward pass says the same. The mask is then never written, and
unpooling is pooling's backward kernel.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.ops.base import GpuBuilder
from pycaffe_lite.backends.cuda.ops.loops import Loops
from pycaffe_lite.backends.cuda.ops.windows import Pooler
from pycaffe_lite.core import ops
from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.windows import Window
from pycaffe_lite.graph.dag import Value
from pycaffe_lite.plan.generic import NodeLowering
from pycaffe_lite.plan.steps import PLAIN, Format, Out, Tensor
from pycaffe_lite.symbolic.arrays import Trace
from pycaffe_lite.symbolic.indices import Place
from pycaffe_lite.symbolic.scalars import Load

#: With winners, unpooling's backward reads every tap of a window.
_MOST_TAPS = 16
_FLOATS, _WHOLE = Format("float32", channels_last=True), Format("int32", channels_last=True)


class Winners(NamedTuple):
    """What a mask stands for: the tap of each maximum, in a window over a map of this size."""

    taps: Tensor
    window: Window
    size: Shape

    def can_unpool(self, shape: Shape) -> bool:
        """In a map of another size, the mask's positions are other cells."""
        return shape[2:] == self.size and self.window.taps <= _MOST_TAPS


class MaskBuilder(GpuBuilder):
    """A builder that remembers its poolings for their unpoolings."""

    @functools.cached_property
    def winners(self) -> dict[Tensor, Winners]:
        """By each mask so far, what it stands for."""
        return {}


class MaskedPool(NodeLowering):
    """No fusion moves it ahead of a ReLU, where it would choose other cells among equals."""

    b: MaskBuilder
    op: ops.MaskedPool

    def forward(self) -> None:
        b, (value, mask_value) = self.b, self.node.outputs
        x, y = b.value(self.node.inputs[0], b.native), b.output(value, b.native)
        self.pooler = Pooler(b, ops.Pool(self.op.window, largest=True), (x.shape, y.shape), True)
        self.pooler.forward(x, y)
        assert self.pooler.choice
        winners = Winners(self.pooler.choice, self.op.window, x.shape[2:])
        mask = b.output(mask_value, PLAIN)
        b.winners[mask] = winners
        if b.checker or self._is_read(mask_value, winners):
            positions = b.new(mask.shape, _FLOATS)
            Loops(b).fill("mask", (positions, _positions(winners)))
            b.combine([positions], mask)

    def _is_read(self, mask: Value, winners: Winners) -> bool:
        """Whether anybody needs the mask itself."""
        reader = self.b.reader_of(mask)
        if mask in self.b.plan.outputs or not reader:
            return True
        node = reader.nodes[0]
        if isinstance(reader.head, ops.View) and node.top_shapes[0] == node.bottom_shapes[0]:
            return any(self._is_read(top, winners) for top in node.outputs)
        unpools = isinstance(reader.head, ops.Unpool) and mask is node.inputs[1]
        return not (unpools and winners.can_unpool(node.top_shapes[0]))

    def backward(self) -> None:
        b, node = self.b, self.node
        (dy,) = b.terms(node.outputs[0], b.native, most=1)
        self.pooler.backward(dy, b.new_gradient(node.inputs[0], b.native))


def _positions(winners: Winners) -> Array:
    trace, (taps, window, (_, width)) = Trace(), winners
    tap: Array = trace.stored(taps, taps.shape)
    rows, columns = (
        trace.arange(-pad, count * stride - pad, stride, dtype=np.float32)
        for count, stride, pad in zip(taps.shape[2:], window.stride, window.pad)
    )
    down = np.floor(tap / window.kernel[1])
    return (rows[:, None] + down) * width + (columns + tap - down * window.kernel[1])


class Unpool(NodeLowering):
    """Unpooling and Upsample, by winners if it can, and else by any mask."""

    b: MaskBuilder

    def forward(self) -> None:
        b, node = self.b, self.node
        x, y = b.value(node.inputs[0], b.native, sliced=True), b.output(node.outputs[0], b.native)
        winners = b.winners.get(b.value(node.inputs[1]))
        self.winners = winners if winners and winners.can_unpool(y.shape) else None
        if self.winners:
            pooler = Pooler(b, ops.Pool(self.winners.window, True), (y.shape, x.shape), True)
            pooler.unpool(x, self.winners.taps, y)
            return
        mask = b.converted(b.value(node.inputs[1], PLAIN), _FLOATS)
        self.places, sources = b.new(x.shape, _WHOLE), b.new(y.shape, _WHOLE)
        limits = math.prod(y.shape[2:]), None, node.layer.where, "mask value"
        device = b.device

        def check(floats: Array, places: Array, sources: Array) -> None:
            places[...] = device.indices(floats, *limits)
            sources.fill(-1)

        b.emit("check indices", check, mask, Out(self.places), Out(sources), plain=True)
        run = launch.kernel("unpool", "claim_cells").over(x.size)
        b.emit("claim cells", run, self.places, Out(sources), x.size, *_sizes(x, y))
        self._take(x, sources, y)

    def _take(self, source: Tensor, places: Tensor, target: Tensor) -> None:
        width = launch.vector_width(places)
        count = target.size // width
        run = launch.kernel("unpool", "take_cells", **launch.storage(target, width)).over(count)
        self.b.emit(
            "take cells", run, source, source.pitch, places, Out(target), count,
            *_sizes(target, source),
        )  # fmt: skip

    def backward(self) -> None:
        b, node = self.b, self.node
        (dy,) = b.terms(node.outputs[0], b.native, most=1)
        dx = b.new_gradient(node.inputs[0], b.native)
        if self.winners:
            Loops(b).fill("unpool backward", (dx, _chosen_cells(dy, self.winners)))
        else:
            self._take(dy, self.places, dx)


def _sizes(own: Tensor, other: Tensor) -> tuple[int, int, int]:
    """The channels, and the pixels of an image in each."""
    return own.shape[1], math.prod(own.shape[2:]), math.prod(other.shape[2:])


def _chosen_cells(source: Tensor, winners: Winners) -> Array:
    trace, (taps, window, _) = Trace(), winners

    def cell(tap: Shape, at: Place) -> Load:
        axes = zip(at[2:], window.stride, tap, window.pad)
        return Load(source, (*at[:2], *(index * step + (t - pad) for index, step, t, pad in axes)))

    chosen: Array = trace.stored(taps, taps.shape)
    result: Array = 0.0
    for number, tap in enumerate(np.ndindex(window.kernel)):
        cells: Array = trace.new(taps.shape, np.float32, functools.partial(cell, tap))
        result = np.where(chosen == number, cells, result)
    return result
