"""Layers that multiply by a matrix, once or at every step of a sequence."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.export.torch.site import Site, Weight, call, converts
from pycaffe_lite.layers.embed import Embed
from pycaffe_lite.layers.forks.sequences import ContinuationIndicator, Lstm
from pycaffe_lite.layers.inner_product import InnerProduct
from pycaffe_lite.layers.lstm import LSTM
from pycaffe_lite.layers.recurrent import Recurrent
from pycaffe_lite.layers.rnn import RNN


@converts(InnerProduct)
def inner_product(s: Site[InnerProduct]) -> str:
    weight, *bias = s.params
    if s.layer.transpose:
        weight = weight._replace(values=weight.values.T)
    axis = s.layer.axis % s.rank
    x = "{0}" if axis == s.rank - 1 else f"{{0}}.flatten({axis})"
    return f"{_linear(s, '', weight, *bias)}({x})"


def _linear(s: Site[InnerProduct | RNN], suffix: str, *params: Weight) -> str:
    constructor = call("nn.Linear", *params[0].values.shape[::-1], bias=(len(params) > 1, True))
    return s.module(constructor, suffix, **dict(zip(("weight", "bias"), params)))


@converts(Embed)
def embed(s: Site[Embed]) -> str:
    table, *bias = s.params
    y = s.module(call("nn.Embedding", *table.values.shape), weight=table) + "({0}.long())"
    return " + ".join([y, *(s.parameter(weight, "bias") for weight in bias)])


def _cells(s: Site[Recurrent], w_x: Weight, w_h: Weight, bias: Weight) -> str:
    """Caffe's gates are i, f, o, g and PyTorch's i, f, g, o. Its second bias starts at 0."""
    is_lstm = isinstance(s.layer, LSTM)
    weights = {"weight_ih_l0": w_x, "weight_hh_l0": w_h, "bias_ih_l0": bias}
    weights["bias_hh_l0"] = bias._replace(values=np.zeros_like(bias.values))
    for key, (values, blob) in weights.items() if is_lstm else ():
        i, f, o, g = np.split(values, 4)
        weights[key] = Weight(np.concatenate([i, f, g, o]), blob)
    constructor = call("nn.LSTM" if is_lstm else "nn.RNN", w_x.values.shape[1], s.layer.num_output)
    return s.module(constructor, "", **weights)


def _recur(s: Site[Recurrent]) -> str:
    layer, (w_x, bias) = s.layer, s.params[:2]
    if layer.has_static:
        w_x = w_x._replace(values=np.hstack([w_x.values, s.params[2].values]))
    state = f"[{', '.join(s.bottoms[layer.hidden_index :])}]" if layer.expose_hidden else None
    cells = _cells(s, w_x, s.params[layer.hidden_index], bias)
    return call("recur", cells, *s.bottoms[: 2 + layer.has_static], state=(state, None))


@converts(LSTM)
def lstm(s: Site[LSTM]) -> str:
    return _recur(s) + ("" if s.layer.expose_hidden else "[0]")


@converts(RNN)
def rnn(s: Site[RNN]) -> list[str]:
    hidden, output = _recur(s), _linear(s, "output", *s.params[-2:])
    return [f"torch.tanh({output}({hidden}[0]))", f"{hidden}[1]"]


@converts(Lstm)
def forks_lstm(s: Site[Lstm]) -> str:
    if s.layer.lead == 2:
        cont = (
            "{1}.reshape({0}.shape[:2]) != 0"
            if s.bottoms[1:]
            else "starting_now({0}, *{0}.shape[:2])"
        )
        return f"recur({_cells(s, *s.params)}, {{0}}, {cont})[0]"
    streams = s.layer.streams
    cont = f"starting_now({{0}}, len({{0}}) // {streams}, {streams})"
    if len(s.bottoms) == 2:
        cont = f"{{1}}.reshape(-1, {streams}) != 0"
    return f"recur({_cells(s, *s.params)}, {{0}}, {cont})[0].flatten(0, 1)"


@converts(ContinuationIndicator)
def continuation_indicator(s: Site[ContinuationIndicator]) -> str:
    if streams := s.layer.streams:
        return s.constant(f"(torch.arange({s.layer.time_step}) > 0).float().repeat({streams}, 1).T")
    return f"starting_now({{0}}, {s.layer.time_step}, {{0}}.shape[{s.layer.axis}])"
