"""LSTM and RNN, as a Scan over time, because ONNX's own have nothing like `cont`.

A model has no memory between calls. Without `expose_hidden`, each call starts from a zero state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import helper

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.export.onnx.builder import Builder, float_tensor
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.layers.lstm import LSTM, LSTMUnit
from pycaffe_lite.layers.recurrent import Recurrent
from pycaffe_lite.layers.rnn import RNN

#: From the gates' inputs, `cont` and the states after h, to all the new states.
Cell = Callable[..., list[str]]


def lstm_cell(b: Builder, z: str, cont: str, c: str) -> list[str]:
    """The new h and c."""
    *gates, g = b.ops(4, "Split", z, axis=-1)
    i, f, o = (b.op("Sigmoid", gate) for gate in gates)
    kept = b.op("Mul", b.op("Mul", cont, f), c)
    c = b.op("Add", kept, b.op("Mul", i, b.op("Tanh", g)))
    return [b.op("Mul", o, b.op("Tanh", c)), c]


def scan(
    b: Builder, cell: Cell, projected: str, cont: str, w_h: HostArray, states: Sequence[str]
) -> list[str]:
    """Runs the cell on z = projected + W_h (cont * h). Returns every h, then the last states.

    `projected` is (T, N, width), `cont` is (T, N), and each state is (N, H), with h first.
    """
    cont, first = b.unsqueeze(cont, 2), len(b.nodes)
    inputs = [b.unique(f"{b.scope}/step") for _ in range(len(states) + 2)]
    h, *others, z, keep = inputs
    z = b.op("Add", z, b.op("MatMul", b.op("Mul", h, keep), w_h.T))
    new = cell(b, z, keep, *others)
    outputs = [*new, b.op("Identity", new[0])]
    body = helper.make_graph(
        b.take_nodes(first), "step", [*map(float_tensor, inputs)], [*map(float_tensor, outputs)]
    )
    *last, every_h = b.ops(
        len(outputs), "Scan", *states, projected, cont, body=body, num_scan_inputs=2
    )
    return [every_h, *last]


def _run(b: Builder, s: Site[Recurrent], cell: Cell) -> list[str]:
    layer, cont = s.layer, s.bottoms[1]
    w_x, bias = s.params[:2]
    x = b.op("Reshape", s.x, b.ints([0, 0, w_x.shape[1]]))
    z = b.op("Add", b.op("MatMul", x, w_x.T), bias)
    if layer.has_static:
        z = b.op("Add", z, b.op("MatMul", b.op("Flatten", s.bottoms[2]), s.params[2].T))
    if layer.expose_hidden:
        states = [b.op("Squeeze", x, b.ints([0])) for x in s.bottoms[layer.hidden_index :]]
    else:
        states = [b.full([b.size(cont, 1), layer.num_output], 0)] * len(layer.state_names)
    h, *last = scan(b, cell, z, cont, s.params[layer.hidden_index], states)
    return [h, *(b.unsqueeze(state, 0) for state in last if layer.expose_hidden)]


@converts(LSTM)
def lstm(b: Builder, s: Site[LSTM]) -> list[str]:
    return _run(b, s, lstm_cell)


@converts(RNN)
def rnn(b: Builder, s: Site[RNN]) -> list[str]:
    h, *last = _run(b, s, lambda b, z, cont: [b.op("Tanh", z)])
    w_o, b_o = s.params[-2:]
    return [b.op("Tanh", b.op("Add", b.op("MatMul", h, w_o.T), b_o)), *last]


@converts(LSTMUnit)
def lstm_unit(b: Builder, s: Site[LSTMUnit]) -> list[str]:
    c, z, cont = s.bottoms
    return lstm_cell(b, z, b.unsqueeze(cont, 2), c)[::-1]
