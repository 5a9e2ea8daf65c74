"""Lstm (junhyukoh/caffe-lstm) and ContinuationIndicator (jolibrain/caffe)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.context import Context
from pycaffe_lite.core.errors import ShapeError
from pycaffe_lite.layers.base import Layer, Param, register
from pycaffe_lite.layers.forks.checks import require_positive
from pycaffe_lite.layers.lstm import LSTM
from pycaffe_lite.layers.shapes import describe_bottom


@register("Lstm")
class Lstm(LSTM):
    """LSTM's cell, for a bottom (T * N, ...) and a top (T * N, H), where N is `batch_size`.

    An optional second bottom is 0 where a sequence starts. Without it, each pass starts afresh.
    The blobs are W_x, W_h and b.
    """

    bottom_count = (1, 2)
    top_count = (1, 1)

    def setup(self, bottoms: Sequence[Shape]) -> list[Param]:
        param = self.spec.lstm_param
        for field in "num_output", "batch_size":
            require_positive(self.where, field, getattr(param, field))
        self.num_output = param.num_output
        self.streams: int = param.batch_size
        self.clipping_threshold = param.clipping_threshold
        self.expose_hidden = self.has_static = False
        self._input_sizes = [math.prod(bottoms[0][1:])]
        width = self.gate_count * self.num_output
        return [
            Param((width, *self._input_sizes), param.weight_filler),
            Param((width, self.num_output), param.weight_filler),
            Param((width,), param.bias_filler),
        ]

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        x, *clip = bottoms
        if not x or x[0] % self.streams or [math.prod(x[1:])] != self._input_sizes:
            raise ShapeError(
                self.where,
                f"{describe_bottom(self, 0, x)} must have a multiple of batch_size {self.streams} "
                f"rows, each of {self._input_sizes[0]} values",
            )
        if clip and math.prod(clip[0]) != x[0]:
            raise ShapeError(
                self.where,
                f"{describe_bottom(self, 1, clip[0])} must have one value for each of {x[0]} rows",
            )
        return [(x[0], self.num_output)]

    def state_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        return [(self.streams, self.num_output)] * len(self.state_names)

    def multiplications(self, bottoms: Sequence[Shape], tops: Sequence[Shape]) -> int:
        return super().multiplications([(bottoms[0][0], 1)], tops)

    def _by_step(self, array: Array | None) -> Array:
        """A view (T, N, values)."""
        if array is None:
            return None
        return array.reshape(len(array) // self.streams, self.streams, math.prod(array.shape[1:]))

    def _as_lstm(self, bottoms: Sequence[Array], ctx: Context) -> tuple[list[Array], Context]:
        """The bottoms and the params as LSTM has them."""
        x = self._by_step(bottoms[0])
        if len(bottoms) == 2:
            cont = (bottoms[1] != 0).astype(x.dtype).reshape(x.shape[:2])
        else:
            cont = ctx.xp.ones(x.shape[:2], x.dtype)
            cont[:1].fill(0)
        params, diffs = ([*blobs[::2], *blobs[1:2]] for blobs in (ctx.params, ctx.param_diffs))
        return [x, cont], replace(ctx, params=params, param_diffs=diffs)

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        bottoms, ctx = self._as_lstm(bottoms, ctx)
        super().forward(bottoms, [self._by_step(tops[0])], ctx)

    def backward(
        self,
        bottoms: Sequence[Array],
        tops: Sequence[Array],
        top_diffs: Sequence[Array],
        bottom_diffs: Sequence[Array | None],
        ctx: Context,
    ) -> None:
        bottoms, ctx = self._as_lstm(bottoms, ctx)
        y, dy, dx = map(self._by_step, (tops[0], top_diffs[0], bottom_diffs[0]))
        super().backward(bottoms, [y], [dy], [dx, None], ctx)


@register("ContinuationIndicator")
class ContinuationIndicator(Layer):
    """The `cont` of sequences that all start now: (time_step, streams), 0 in row 0, else 1.

    The streams are counted along `axis` of the bottom.
    """

    in_place = False
    differentiable = False
    backward_reads = ()

    def setup(self, bottoms: Sequence[Shape]) -> None:
        self.time_step: int = self.spec.continuation_indicator_param.time_step
        self.axis: int = self.spec.continuation_indicator_param.axis
        require_positive(self.where, "time_step", self.time_step)

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        (shape,) = bottoms
        return [(self.time_step, shape[self.resolve_axis(self.axis, shape)])]

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        tops[0].fill(1)
        tops[0][0].fill(0)
