"""LSTM with one kernel for each step and direction. In bf16 it includes the product with W_h."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.arrays import Array
from pycaffe_lite.backends.cuda.launch import kernel, to_bfloat16
from pycaffe_lite.graph.dag import Node
from pycaffe_lite.layers.context import Context
from pycaffe_lite.layers.lstm import LSTM
from pycaffe_lite.plan.generic import Code


def code_for(node: Node, precision: str) -> Code | None:
    if type(node.layer) is not LSTM:
        return None
    return _FusedCells(node.layer, node.top_shapes[0][1], precision)


class _FusedCells:
    def __init__(self, layer: LSTM, streams: int, precision: str) -> None:
        self._layer = layer
        size = layer.num_output
        self._sizes = streams, size
        # Each 16 streams read all of W_h again, so for many of them cuBLAS is the faster.
        self._has_product = precision == "bf16" and size % 32 == 0 and streams <= 128
        kernels = [
            kernel("lstm", name, PRODUCT=self._has_product)
            for name in ("lstm_forward", "lstm_backward")
        ]
        self._forward, self._backward = (
            k.on((size // 16, -(-streams // 16))) if self._has_product else k.over(streams * size)
            for k in kernels
        )

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        layer, cont, y = self._layer, bottoms[1], tops[0]
        w_h = ctx.params[layer.hidden_index]
        gates, h_in = layer.project(bottoms, ctx), np.empty_like(y)
        cells = ctx.xp.empty((len(y) + 1, *y.shape[1:]), y.dtype)
        h, cells[0] = layer.first_states(bottoms, ctx)
        np.multiply(h, cont[0, :, None], out=h_in[0])
        narrow = [None] * 3
        if self._has_product:
            narrow = [to_bfloat16(w_h), to_bfloat16(h_in[0]), ctx.xp.empty(h.shape, np.uint16)]
        for t in range(len(y)):
            if not self._has_product:
                ctx.matmul(h_in[t], w_h.T, out=gates[t], add=True)
            following = (cont[t + 1], h_in[t + 1]) if t + 1 < len(y) else (None, None)
            self._forward(
                gates[t], cont[t], cells[t], cells[t + 1], y[t], *following, *narrow, *self._sizes
            )
            narrow[1:] = narrow[:0:-1]
        layer.keep_last_states([y[-1], cells[-1]], tops, ctx)
        ctx.saved.update(gates=gates, cells=cells, h_in=h_in)

    def backward(
        self,
        bottoms: Sequence[Array],
        tops: Sequence[Array],
        top_diffs: Sequence[Array],
        bottom_diffs: Sequence[Array | None],
        ctx: Context,
    ) -> None:
        layer, cont, dy = self._layer, bottoms[1], top_diffs[0]
        w_h = ctx.params[layer.hidden_index]
        gates, cells = ctx.saved["gates"], ctx.saved["cells"]
        dz = np.empty_like(gates)
        dh, dc = layer.last_state_diffs(top_diffs, ctx)
        narrow = [None] * 3
        if self._has_product:
            narrow = [to_bfloat16(w_h.T), *ctx.xp.empty((2, *dz.shape[1:]), np.uint16)]
        for t in reversed(range(len(dy))):
            next_cont = cont[t + 1] if t + 1 < len(dy) else None
            self._backward(
                gates[t], cont[t], cells[t], cells[t + 1], dy[t], next_cont, dh, dc, dz[t],
                *narrow, *self._sizes,
            )  # fmt: skip
            narrow[1:] = narrow[:0:-1]
            if t == 0 or not self._has_product:
                ctx.matmul(dz[t], w_h, out=dh)
        dh *= cont[0, :, None]
        layer.spread_gradients(dz, [dh, dc], bottoms, bottom_diffs, ctx)
