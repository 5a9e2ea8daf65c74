"""The BatchNorm, Scale, Eltwise, ReLU chain on (pixels, channels) matrices."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.arrays import Array
from pycaffe_lite.backends.cpu import threads
from pycaffe_lite.layers.batch_norm import BatchNorm
from pycaffe_lite.plan.ir import Chain, ParamRef
from pycaffe_lite.plan.lower import Builder
from pycaffe_lite.plan.steps import Out, Tensor


class Norm:
    """y = relu(gain * x + shift + residual). A table's rows are gain, shift, mean and 1 / std."""

    def __init__(self, builder: Builder, chain: Chain) -> None:
        self.b, self.chain = builder, chain

    def forward(self) -> None:
        b, chain = self.b, self.chain
        self.x = b.value(chain.x, b.native)
        residual = b.value(chain.residual, b.native) if chain.residual else None
        self.table = emit_table(b, chain, self.x)
        self.y = b.output(chain.y, b.native)
        self.positive = None
        if chain.slope is not None and b.runs_backward(chain):
            self.positive = b.new(self.y.shape, b.native._replace(dtype="uint8"))
        outputs = Out(self.y), Out(self.positive)
        b.emit("normalise", _apply, self.x, self.table, residual, chain.slope, *outputs)

    def backward(self) -> None:
        b, chain = self.b, self.chain
        g = b.gradient(chain.y, b.native)
        if self.positive:
            dy, g = g, b.new(g.shape, b.native)
            b.emit("gate", gate, dy, self.positive, chain.slope, Out(g))
        if chain.residual and chain.residual.has_gradient:
            b.add_gradient(chain.residual, g)
        if self.table is None:
            if chain.x.has_gradient:
                b.add_gradient(chain.x, g)
            return
        diffs = b.param_diff(chain.gamma), b.param_diff(chain.beta)
        dx = Out(b.new_gradient(chain.x, b.native) if chain.x.has_gradient else None)
        batch = chain.uses_batch_statistics
        b.emit("normalise backward", _backward, g, self.x, self.table, batch, *diffs, dx)


def emit_table(b: Builder, chain: Chain, x: Tensor | None) -> Tensor | None:
    """Only batch statistics need `x`; any other table changes with the weights alone."""
    if not (chain.norm or chain.scale):
        return None
    table = b.new((4, b.shape(chain.y)[1]))
    affine = b.param(chain.gamma), b.param(chain.beta), Out(table)
    layer = chain.norm.layer if chain.norm else None
    stored = [b.param(ParamRef(chain.norm, i)) for i in range(3)] if chain.norm else []
    if chain.uses_batch_statistics:
        b.emit("statistics", _batch_table, layer, x, [Out(s) for s in stored], *affine)
    else:
        b.emit("coefficients", _stored_table, layer, stored, *affine, phase="prepare")
    return table


def rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def column_sums(matrix: Array) -> Array:
    return np.ones(len(matrix), np.float32) @ matrix  # several times as fast as sum(axis=0)


def _fill_table(
    mean: Array, inverse_std: Array, gamma: Array | None, beta: Array | None, table: Array
) -> None:
    table[2], table[3] = mean, inverse_std
    table[0] = inverse_std if gamma is None else inverse_std * gamma
    table[1] = (0 if beta is None else beta) - mean * table[0]


def _stored_table(layer: BatchNorm | None, stored: list[Array], *affine: Array) -> None:
    mean, inverse_std = (column[:, 0] for column in layer.stored_statistics(stored)) if layer else (0, 1)
    _fill_table(mean, inverse_std, *affine)


def _batch_table(layer: BatchNorm, x: Array, stored: list[Array], *affine: Array) -> None:
    x = rows(x)

    def moments(part: slice) -> tuple[int, Array, Array]:
        mean = column_sums(x[part]) / len(x[part])
        centred = x[part] - mean
        return len(centred), mean, column_sums(np.square(centred, out=centred))

    counts, means, squares = map(np.array, zip(*threads.each(moments, threads.batches(x))))
    mean = counts @ means.astype(np.float64) / len(x)
    variance = (squares.sum(0, np.float64) + counts @ (means - mean) ** 2) / len(x)
    layer.remember_statistics(mean, variance, len(x), stored)
    _fill_table(mean, 1 / np.sqrt(variance + layer.eps), *affine)


def _apply(
    x: Array,
    table: Array | None,
    residual: Array | None,
    slope: float | None,
    y: Array,
    positive: Array | None,
) -> None:
    x, y = rows(x), rows(y)

    def run(part: slice) -> None:
        source, out = x[part], y[part]
        if table is not None:
            source = np.multiply(source, table[0], out=out)
            out += table[1]
        if residual is not None:
            source = np.add(source, rows(residual)[part], out=out)
        if positive is not None:
            np.greater(source, 0, out=rows(positive)[part].view(bool))
        if slope:
            np.add(np.minimum(source, 0) * slope, np.maximum(source, 0), out=out)
        elif slope is not None:
            np.maximum(source, 0, out=out)

    threads.each(run, threads.batches(x))


def gate(dy: Array, y: Array, slope: float, g: Array) -> None:
    """ReLU's backward: g = dy where y > 0, and slope * dy elsewhere."""
    dy, y, g = rows(dy), rows(y), rows(g)

    def run(part: slice) -> None:
        positive = y[part] > 0
        factor = np.where(positive, np.float32(1), np.float32(slope)) if slope else positive
        np.multiply(dy[part], factor, out=g[part])

    threads.each(run, threads.batches(g))


def _backward(
    g: Array,
    x: Array,
    table: Array,
    batch: bool,
    gamma_diff: Array | None,
    beta_diff: Array | None,
    dx: Array | None,
) -> None:
    """dx = gain * (g - mean(g) - n * mean(g * n)) with n = (x - mean) / std, or gain * g."""
    g, x, (gain, _, mean, inverse_std) = rows(g), rows(x), table
    parts = threads.batches(g)

    def sums(part: slice) -> tuple[Array, Array]:
        product = x[part] - mean
        product *= g[part]
        return column_sums(g[part]), column_sums(product)

    if batch or gamma_diff is not None or beta_diff is not None:
        total, weighted = np.sum(threads.each(sums, parts), axis=0)
        weighted *= inverse_std
        for diff, gradient in (gamma_diff, weighted), (beta_diff, total):
            if diff is not None:
                diff += gradient
    if dx is None:
        return
    if not batch:
        np.multiply(g, gain, out=rows(dx))
        return
    slope, offset = weighted * inverse_std / -len(g), total / len(g)

    def run(part: slice) -> None:
        out = np.subtract(x[part], mean, out=rows(dx)[part])
        out *= slope
        out += g[part]
        out -= offset
        out *= gain

    threads.each(run, parts)
