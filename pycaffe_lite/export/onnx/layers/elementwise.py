"""Layers that work value by value."""

from __future__ import annotations

import functools

import numpy as np

from pycaffe_lite.export.onnx.builder import Builder
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.layers.activations import BNLL, ELU, AbsVal, Clip, Sigmoid, Swish, TanH, Threshold
from pycaffe_lite.layers.base import Layer
from pycaffe_lite.layers.dropout import Dropout
from pycaffe_lite.layers.eltwise import Eltwise
from pycaffe_lite.layers.power import Exp, Log, Power
from pycaffe_lite.layers.prelu import PReLU
from pycaffe_lite.layers.relu import ReLU

_OPERATORS: dict[type[Layer], str] = {
    AbsVal: "Abs",
    BNLL: "Softplus",
    Sigmoid: "Sigmoid",
    TanH: "Tanh",
}


@converts(*_OPERATORS)
def one_operator(b: Builder, s: Site[Layer]) -> str:
    return b.op(_OPERATORS[type(s.layer)], s.x)


@converts(ReLU)
def relu(b: Builder, s: Site[ReLU]) -> str:
    return b.op("LeakyRelu", s.x, alpha=s.layer.slope) if s.layer.slope else b.op("Relu", s.x)


@converts(PReLU)
def prelu(b: Builder, s: Site[PReLU]) -> str:
    return b.op("PRelu", s.x, s.params[0].reshape(-1, *[1] * (s.rank - 2)))


@converts(ELU)
def elu(b: Builder, s: Site[ELU]) -> str:
    return b.op("Elu", s.x, alpha=s.layer.alpha)


@converts(Swish)
def swish(b: Builder, s: Site[Swish]) -> str:
    return b.op("Mul", s.x, b.op("Sigmoid", b.affine(s.x, s.layer.beta)))


@converts(Clip)
def clip(b: Builder, s: Site[Clip]) -> str:
    """Where the limits cross, Caffe's lower one wins and ONNX's upper one."""
    return b.op("Clip", s.x, s.layer.min, max(s.layer.min, s.layer.max))


@converts(Threshold)
def threshold(b: Builder, s: Site[Threshold]) -> str:
    return b.cast(b.op("Greater", s.x, s.layer.spec.threshold_param.threshold))


@converts(Power)
def power(b: Builder, s: Site[Power]) -> str:
    layer = s.layer
    if layer.is_constant:
        with np.errstate(all="ignore"):
            value = np.float32(layer.shift) ** np.float32(layer.power)
        return b.op("Expand", value, b.op("Shape", s.x))
    u = b.affine(s.x, layer.scale, layer.shift)
    return u if layer.power == 1 else b.op("Pow", u, layer.power)


@converts(Exp)
def exp(b: Builder, s: Site[Exp]) -> str:
    return b.op("Exp", b.affine(b.affine(s.x, s.layer.scale, s.layer.shift), s.layer.log_base))


@converts(Log)
def log(b: Builder, s: Site[Log]) -> str:
    return b.affine(b.op("Log", b.affine(s.x, s.layer.scale, s.layer.shift)), 1 / s.layer.log_base)


@converts(Dropout)
def dropout(b: Builder, s: Site[Dropout]) -> str:
    return b.affine(s.x, s.layer.gain)


@converts(Eltwise)
def eltwise(b: Builder, s: Site[Eltwise]) -> str:
    terms = s.bottoms
    if s.layer.operation == "SUM":
        terms = [b.affine(x, coeff) for x, coeff in zip(terms, s.layer.coeffs)]
    kind = {"SUM": "Add", "PROD": "Mul", "MAX": "Max"}[s.layer.operation]
    return functools.reduce(lambda total, term: b.op(kind, total, term), terms)
