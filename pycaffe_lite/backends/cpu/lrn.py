"""LRN across channels, on channels-last arrays."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backends.cpu import threads
from pycaffe_lite.backends.cpu.primitives import rows, scratch
from pycaffe_lite.core import ops
from pycaffe_lite.core.arrays import Array
from pycaffe_lite.plan.generic import NodeLowering
from pycaffe_lite.plan.steps import Out


class Lrn(NodeLowering):
    def forward(self) -> None:
        b, node = self.b, self.node
        self.x = b.value(node.inputs[0], b.native)
        b.emit("lrn", _forward, self.op, self.x, Out(b.output(node.outputs[0], b.native)))

    def backward(self) -> None:
        b, node = self.b, self.node
        dy, dx = b.gradient(node.outputs[0], b.native), b.new_gradient(node.inputs[0], b.native)
        b.emit("lrn backward", _backward, self.op, self.x, dy, Out(dx))


def _sum_neighbours(values: Array, size: int) -> None:
    """Sums over `size` channels, in place. With zeros between the pixels, a tap is a flat sum."""
    half, (pixels, channels) = size // 2, values.shape
    if not half:
        return
    count = pixels * (channels + half)
    spaced, total = scratch("frame", (count + 2 * half,)), scratch("half", (count,))
    spaced.fill(0)
    spaced[half : half + count].reshape(pixels, -1)[:, :channels] = values
    np.add(spaced[:count], spaced[1 : 1 + count], out=total)
    for tap in range(2, size):
        total += spaced[tap : tap + count]
    values[...] = total.reshape(pixels, -1)[:, :channels]


def _divisors(op: ops.Lrn, x: Array, out: Array) -> Array:
    """Returns s = k + alpha / n * sum(x^2), and writes s^beta to `out`."""
    s = np.square(x, out=scratch("sums", x.shape))
    _sum_neighbours(s, op.size)
    s *= op.alpha / op.size
    s += op.k
    if op.beta == 0.75:
        np.sqrt(s, out=out)
        out *= np.sqrt(out, out=scratch("half", x.shape))
    else:
        np.power(s, op.beta, out=out)
    return s


def _forward(op: ops.Lrn, x: Array, y: Array) -> None:
    x, y = rows(x), rows(y)

    def run(part: slice) -> None:
        out = y[part]
        _divisors(op, x[part], out)
        np.divide(x[part], out, out=out)

    threads.each(run, threads.batches(x))


def _backward(op: ops.Lrn, x: Array, dy: Array, dx: Array) -> None:
    """dx = dy s^-beta - 2 alpha beta / n * x * sum(dy x s^-beta / s)."""
    x, dy, dx = rows(x), rows(dy), rows(dx)

    def run(part: slice) -> None:
        out = dx[part]
        s = _divisors(op, x[part], out)
        np.divide(dy[part], out, out=out)
        shared = np.divide(out, s, out=s)
        shared *= x[part]
        _sum_neighbours(shared, op.size)
        shared *= x[part]
        shared *= 2 * op.alpha * op.beta / op.size
        out -= shared

    threads.each(run, threads.batches(x))
