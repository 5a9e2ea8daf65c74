"""Power, Exp and Log, each a function of u = shift + scale x."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers.activations import Elementwise
from pycaffe_lite.layers.base import register


class _OfAffine(Elementwise):
    def read_affine(self, options: pb.PowerParameter | pb.ExpParameter | pb.LogParameter) -> None:
        self.scale: float = options.scale
        self.shift: float = options.shift

    def affine(self, x: Array) -> Array:
        scaled = x if self.scale == 1 else self.scale * x
        return scaled if self.shift == 0 else scaled + self.shift

    def log_of_base(self, base: float) -> float:
        if base == -1:
            return 1.0
        if not 0 < base < math.inf:
            raise DefinitionError(
                self.where.at("base"), f"base is {base:g}; use a positive number, or -1 for e"
            )
        return math.log(base)


@register("Power")
class Power(_OfAffine):
    """y = (shift + scale x) ^ power."""

    def setup(self, bottoms: Sequence[Shape]) -> None:
        self.read_affine(self.spec.power_param)
        self.power: float = self.spec.power_param.power
        self.is_constant = self.power * self.scale == 0
        self.is_linear = self.is_constant or self.power == 1
        self.backward_reads = () if self.is_linear else ("bottom",)

    def apply(self, x: Array, y: Array) -> None:
        if self.is_constant:  # x is not read, so that an infinite x does not give NaN
            y.fill(self.shift)
            y **= self.power
        else:
            y[...] = self.affine(x) if self.power == 1 else self.affine(x) ** self.power

    def derivative(self, x: Array, y: Array) -> Array:
        factor = self.power * self.scale
        return factor if self.is_linear else factor * self.affine(x) ** (self.power - 1)


@register("Exp")
class Exp(_OfAffine):
    """y = base ^ (shift + scale x). A base of -1 means e."""

    backward_reads: tuple[str, ...] = ("top",)

    def setup(self, bottoms: Sequence[Shape]) -> None:
        self.read_affine(self.spec.exp_param)
        self.log_base = self.log_of_base(self.spec.exp_param.base)

    def apply(self, x: Array, y: Array) -> None:
        np.exp(self.log_base * self.affine(x), out=y)

    def derivative(self, x: Array, y: Array) -> Array:
        return self.log_base * self.scale * y


@register("Log")
class Log(_OfAffine):
    """y = log(shift + scale x) / log(base). A base of -1 means e."""

    backward_reads = ("bottom",)

    def setup(self, bottoms: Sequence[Shape]) -> None:
        self.read_affine(self.spec.log_param)
        self.log_base = self.log_of_base(self.spec.log_param.base)
        if self.log_base == 0:
            raise DefinitionError(
                self.where.at("base"), "there is no logarithm to base 1; use another, or -1 for e"
            )

    def apply(self, x: Array, y: Array) -> None:
        np.divide(np.log(self.affine(x)), self.log_base, out=y)

    def derivative(self, x: Array, y: Array) -> Array:
        return self.scale / self.log_base / self.affine(x)
