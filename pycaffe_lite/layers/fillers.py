"""Fillers: the first values of learnable blobs, and DummyData's tops."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.core.errors import DefinitionError, Where, printable, suggestion
from pycaffe_lite.formats import caffe_pb2 as pb


def check_filler(filler: pb.FillerParameter, shape: Shape, where: Where) -> None:
    """Raises DefinitionError if `filler` cannot fill an array of this shape."""
    kind = filler.type
    if kind not in _FILLERS:
        hint = suggestion(kind, _FILLERS) or f"; use one of {', '.join(_FILLERS)}"
        raise DefinitionError(where, f'there is no filler of type "{printable(kind)}"{hint}')
    if filler.sparse != -1:
        if kind != "gaussian":
            raise DefinitionError(
                where.at("sparse"), f'sparse needs a "gaussian" filler, not "{kind}"; remove it'
            )
        if not shape or not 0 <= filler.sparse <= shape[0]:
            limit = f"use 0..{shape[0]}, or remove it" if shape else "remove it"
            raise DefinitionError(
                where.at("sparse"), f"sparse {filler.sparse} does not suit shape {shape}; {limit}"
            )
    if kind == "uniform" and not -math.inf < filler.min <= filler.max < math.inf:
        raise DefinitionError(
            where.at("min"),
            f"a uniform filler needs finite min <= max, not {filler.min:g} and {filler.max:g}",
        )
    if kind == "gaussian" and not 0 < filler.std < math.inf:
        raise DefinitionError(
            where.at("std"),
            f'a gaussian filler needs a positive std, not {filler.std:g}; for none use "constant"',
        )
    if kind == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
        raise DefinitionError(
            where, f"a bilinear filler needs four axes and a square kernel, not shape {shape}"
        )


def fill(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    """A new array from a filler that has passed `check_filler`."""
    if 0 in shape:
        return np.zeros(shape, np.float32)
    return _FILLERS[filler.type](filler, shape, rng)


def _constant(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    return np.full(shape, filler.value, np.float32)


def _uniform(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    return _between(filler.min, filler.max, shape, rng)


def _gaussian(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    """N(mean, std^2). With `sparse`, each value is kept with probability sparse / shape[0]."""
    values = _normal(filler.std, shape, rng)
    values += filler.mean
    if filler.sparse >= 0:
        values[rng.random(shape, np.float32) >= filler.sparse / shape[0]] = 0
    return values


def _unitball(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    """Positive values that sum to 1 in each slice along the first axis."""
    rows = 1 - rng.random(shape, np.float32).reshape(shape[0] if shape else 1, -1)  # never 0
    rows /= rows.sum(axis=1, keepdims=True)
    return rows.reshape(shape)


def _unit_rows(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    """Each slice along the first axis has length 1, in a random direction (happynear's fork)."""
    rows = _normal(1, shape, rng).reshape(shape[0] if shape else 1, -1)
    rows /= np.sqrt((rows * rows).sum(axis=1, keepdims=True) + 1e-12)
    return rows.reshape(shape)


def _xavier(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    """Uniform within +-sqrt(3 / n), so of variance 1 / n (Glorot and Bengio)."""
    bound = math.sqrt(3 / _fan(filler, shape))
    return _between(-bound, bound, shape, rng)


def _msra(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    """N(0, 2 / n) (He et al.)."""
    return _normal(math.sqrt(2 / _fan(filler, shape)), shape, rng)


def _bilinear(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    """The same tent in every kernel: 1 - |i - (k - 1) / 2| / ceil(k / 2) along each axis."""
    size = shape[-1]
    tent = 1 - np.abs(np.arange(size) - (size - 1) / 2) / math.ceil(size / 2)
    return np.full(shape, np.outer(tent, tent), np.float32)


def _diagonal(filler: pb.FillerParameter, shape: Shape, rng: np.random.Generator) -> HostArray:
    """Output c is `diag_val[c]`, or 1, times the mean of input c's window (FlowNet 2)."""
    outputs, inputs = (*shape, 1, 1)[:2]
    values = np.zeros((outputs, inputs, math.prod(shape[2:])), np.float32)
    own = np.arange(min(outputs, inputs))
    factors = np.concatenate([filler.diag_val, np.ones(len(own))])[own]
    values[own, own] = factors[:, None] / values.shape[2]
    return values.reshape(shape)


def _fan(filler: pb.FillerParameter, shape: Shape) -> float:
    """n. Caffe takes axis 0 for outputs and axis 1 for inputs, whatever the layer's own order."""
    count = math.prod(shape)
    outputs, inputs = (*shape, 1, 1)[:2]
    fan_in, fan_out = count / outputs, count / inputs
    if filler.variance_norm == pb.FillerParameter.AVERAGE:
        return (fan_in + fan_out) / 2
    return fan_out if filler.variance_norm == pb.FillerParameter.FAN_OUT else fan_in


def _between(low: float, high: float, shape: Shape, rng: np.random.Generator) -> HostArray:
    values = rng.random(shape, np.float32)
    values *= high - low
    values += low
    return np.clip(values, low, high, out=values)  # rounding can step past either end


def _normal(std: float, shape: Shape, rng: np.random.Generator) -> HostArray:
    values = rng.standard_normal(shape, np.float32)
    values *= std
    return values


_FILLERS: dict[str, Callable[[pb.FillerParameter, Shape, np.random.Generator], HostArray]] = {
    "constant": _constant,
    "uniform": _uniform,
    "gaussian": _gaussian,
    "positive_unitball": _unitball,
    "gaussian_unitball": _unit_rows,
    "xavier": _xavier,
    "msra": _msra,
    "bilinear": _bilinear,
    "diagonal": _diagonal,
}
