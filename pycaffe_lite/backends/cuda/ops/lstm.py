"""LSTM with one matrix product and one kernel for each step, in each direction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.arrays import Array
from pycaffe_lite.backends.cuda.launch import kernel
from pycaffe_lite.graph.dag import Node
from pycaffe_lite.layers.context import Context
from pycaffe_lite.layers.lstm import LSTM
from pycaffe_lite.plan.generic import Code

_FORWARD, _BACKWARD = kernel("lstm", "lstm_forward"), kernel("lstm", "lstm_backward")


def code_for(node: Node) -> Code | None:
    return _FusedCells(node.layer) if type(node.layer) is LSTM else None


class _FusedCells:
    def __init__(self, layer: LSTM) -> None:
        self._layer = layer

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        layer, cont, y = self._layer, bottoms[1], tops[0]
        w_h = ctx.params[layer.hidden_index]
        gates, h_in = layer.project(bottoms, ctx), np.empty_like(y)
        cells = ctx.xp.empty((len(y) + 1, *y.shape[1:]), y.dtype)
        h, cells[0] = layer.first_states(bottoms, ctx)
        np.multiply(h, cont[0, :, None], out=h_in[0])
        cell = _FORWARD.over(h.size)
        for t in range(len(y)):
            ctx.matmul(h_in[t], w_h.T, out=gates[t], add=True)
            following = (cont[t + 1], h_in[t + 1]) if t + 1 < len(y) else (None, None)
            cell(gates[t], cont[t], cells[t], cells[t + 1], y[t], *following, h.size, h.shape[1])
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
        cell = _BACKWARD.over(dh.size)
        for t in reversed(range(len(dy))):
            next_cont = cont[t + 1] if t + 1 < len(dy) else None
            cell(
                gates[t], cont[t], cells[t], cells[t + 1], dy[t], next_cont, dh, dc, dz[t],
                dh.size, dh.shape[1],
            )  # fmt: skip
            ctx.matmul(dz[t], w_h, out=dh)
        dh *= cont[0, :, None]
        layer.spread_gradients(dz, [dh, dc], bottoms, bottom_diffs, ctx)
