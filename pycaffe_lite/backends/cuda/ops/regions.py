"""Pooling within regions."""

from __future__ import annotations

import math

import numpy as np

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.ops.base import GpuBuilder
from pycaffe_lite.backends.cuda.ops.generated import checked_indices
from pycaffe_lite.backends.cuda.ops.loops import Loops
from pycaffe_lite.core import ops
from pycaffe_lite.core.arrays import Array
from pycaffe_lite.plan.generic import NodeLowering
from pycaffe_lite.plan.steps import PLAIN, Format, Out, Tensor
from pycaffe_lite.symbolic.arrays import Trace


class RegionPool(NodeLowering):
    b: GpuBuilder
    op: ops.RegionPool

    def forward(self) -> None:
        b, node = self.b, self.node
        x, self.regions = b.value(node.inputs[0], b.native), b.value(node.inputs[1], PLAIN)
        self.images = self._checked_images(x.shape[0])
        y, chooses = b.output(node.outputs[0], b.native), self.training and not self.op.is_sensitive
        self.choice = b.new(y.shape, Format("int32", channels_last=True)) if chooses else None
        self._emit("regions_forward", y, x, Out(y), Out(self.choice))

    def _checked_images(self, count: int) -> Tensor:
        """The image of each region. A region with an impossible corner is reported too."""
        regions: Array = Trace().stored(self.regions, self.regions.shape).reshape(-1, 5)
        is_usable = (abs(regions).max(axis=1) < ops.LARGEST_COORDINATE) & (regions[:, 0] >= 0)
        marked: Array = np.where(is_usable, regions[:, 0], np.nan)
        limits = count, None, self.node.layer.where, "a region's image (or corner)"
        return checked_indices(self.b, Loops(self.b), marked, *limits)

    def backward(self) -> None:
        b, node = self.b, self.node
        dy, dx = b.gradient(node.outputs[0], b.native), b.new_gradient(node.inputs[0], b.native)
        self._emit("regions_backward", dx, dy, self.choice, Out(dx))

    def _emit(self, name: str, target: Tensor, *arguments: object) -> None:
        op, (_, channels, *size) = self.op, self.node.bottom_shapes[0]
        width = 1 if op.is_sensitive else math.gcd(channels, 4)
        kernel = launch.kernel(
            "regions", name, DOWN=op.grid[0], ACROSS=op.grid[1], SENSITIVE=op.is_sensitive,
            **launch.storage(target, width),
        )  # fmt: skip
        count = target.size // width
        self.b.emit(
            name.replace("_", " "), kernel.over(count), *arguments, self.regions, self.images,
            self.images.size, float(op.scale), count, *size, channels,
        )  # fmt: skip
