"""LSTM with one kernel a step and direction, which includes the product with W_h if that pays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.arrays import Array
from pycaffe_lite.backends.cuda.launch import kernel, to_bfloat16
from pycaffe_lite.graph.dag import Node
from pycaffe_lite.layers.context import Context
from pycaffe_lite.layers.lstm import LSTM
from pycaffe_lite.plan.generic import Code

#: The kernels' define PRODUCT.
PRODUCTS = {None: 0, "bf16": 1, "tf32": 2, "fp32": 3}
#: Each 16 streams read all of W_h again, and from this many bytes cuBLAS is the faster.
_MOST_BYTES_READ_AGAIN = 32 << 20


def code_for(node: Node, precision: str, has_tensor_cores: bool) -> Code | None:
    if type(node.layer) is not LSTM:
        return None
    streams, size = node.top_shapes[0][1], node.layer.num_output
    read_again = (streams - 1) // 16 * 4 * size**2 * (2 if precision == "bf16" else 4)
    pays = size % 32 == 0 and streams <= 128 and read_again <= _MOST_BYTES_READ_AGAIN
    return _FusedCells(node.layer, streams, precision if pays and has_tensor_cores else None)


class _FusedCells:
    def __init__(self, layer: LSTM, streams: int, product: str | None) -> None:
        self._layer, self._product = layer, product
        size = layer.num_output
        self._sizes = streams, size
        kernels = [
            kernel("lstm", name, PRODUCT=PRODUCTS[product])
            for name in ("lstm_forward", "lstm_backward")
        ]
        grid = (size // 16, -(-streams // 16))
        self._forward, self._backward = (
            k.on(grid, early=True) if product else k.over(streams * size, early=True)
            for k in kernels
        )

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        layer, cont, y = self._layer, bottoms[1], tops[0]
        w_h = ctx.params[layer.hidden_index]
        gates, h_in = layer.project(bottoms, ctx), np.empty_like(y)
        cells = ctx.xp.empty((len(y) + 1, *y.shape[1:]), y.dtype)
        h, cells[0] = layer.first_states(bottoms, ctx)
        np.multiply(h, cont[0, :, None], out=h_in[0])
        narrow = []
        if self._product == "bf16":
            w_h, narrow = to_bfloat16(w_h), [to_bfloat16(h_in[0]), ctx.xp.empty(h.shape, np.uint16)]
        for t in range(len(y)):
            if not self._product:
                ctx.matmul(h_in[t], w_h.T, out=gates[t], add=True)
            following = (cont[t + 1], h_in[t + 1]) if t + 1 < len(y) else (None, None)
            self._forward(
                gates[t], cont[t], cells[t], cells[t + 1], y[t], *following, w_h,
                *(narrow or (h_in[t], None)), *self._sizes,
            )  # fmt: skip
            narrow.reverse()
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
        dz, cells = ctx.saved["gates"], ctx.saved["cells"]  # a plan runs backward only once
        dh, dc = layer.last_state_diffs(top_diffs, ctx)
        narrow, columns = [], None
        if self._product == "bf16":
            columns, narrow = to_bfloat16(w_h.T), [*ctx.xp.empty((2, *dz.shape[1:]), np.uint16)]
        elif self._product:
            columns = w_h.T.copy(order="C")
        for t in reversed(range(len(dy))):
            next_cont, next_dz = (cont[t + 1], dz[t + 1]) if t + 1 < len(dy) else (None, None)
            self._backward(
                dz[t], cont[t], cells[t], cells[t + 1], dy[t], next_cont, dh, dc, columns,
                *(narrow or (next_dz, None)), *self._sizes,
            )  # fmt: skip
            narrow.reverse()
            if t == 0 or not self._product:
                ctx.matmul(dz[t], w_h, out=dh)
        dh *= cont[0, :, None]
        layer.spread_gradients(dz, [dh, dc], bottoms, bottom_diffs, ctx)
