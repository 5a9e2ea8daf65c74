"""Sums, joins and changes of format."""

from __future__ import annotations

import math

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.ops.base import GpuBuilder, GpuEmitter
from pycaffe_lite.core.arrays import Array
from pycaffe_lite.plan.generic import ChannelConcat
from pycaffe_lite.plan.ir import FusedOp
from pycaffe_lite.plan.lower import RefusalError
from pycaffe_lite.plan.steps import MOST_TERMS, PLAIN, Format, Out, Tensor


def combine(b: GpuEmitter, terms: list[Tensor], target: Tensor) -> None:
    if not terms:
        b.emit("zero", _zero, Out(target))
    elif terms[0].format != target.format:
        _transpose(b, terms[0], target)
    elif len(terms) > MOST_TERMS:
        subtotal = b.new(target.shape, target.format)
        combine(b, terms[:MOST_TERMS], subtotal)
        combine(b, [subtotal, *terms[MOST_TERMS:]], target)
    else:
        _add(b, [_as_rows(term) for term in terms], _as_rows(target))


def _zero(array: Array) -> None:
    array.fill(0)


def _as_rows(tensor: Tensor) -> Tensor:
    if tensor.format.channels_last:
        return tensor
    width = math.gcd(tensor.size, 4)
    return Tensor(tensor.buffer, (tensor.size // width, width, 1, 1), Format(channels_last=True))


def _add(b: GpuEmitter, terms: list[Tensor], target: Tensor) -> None:
    width, channels = launch.vector_width(*terms, target), target.shape[1]
    rows = target.size // channels
    kernel = launch.kernel("layout", "add_terms", TERMS=len(terms), **launch.storage(target, width))
    b.emit(
        "sum" if len(terms) > 1 else "copy", b.over_rows(kernel, rows, channels // width),
        *launch.term_arguments(terms), Out(target), target.pitch, rows, channels,
    )  # fmt: skip


def _transpose(b: GpuEmitter, source: Tensor, target: Tensor) -> None:
    images, channels, pixels = source.shape[0], source.shape[1], math.prod(source.shape[2:])
    if target.format.channels_last:
        pitches, size = (pixels, target.pitch), (channels, pixels)
    else:
        pitches, size = (source.pitch, pixels), (pixels, channels)
    types = {"FROM": launch.C_TYPES[source.format.dtype], "TO": launch.C_TYPES[target.format.dtype]}
    tiles = images * -(-channels // 32) * -(-pixels // 32)
    run = launch.kernel("layout", "transpose", **types).on((tiles,), (32, 8))
    b.emit("transpose", run, source, pitches[0], Out(target), pitches[1], *size)


class Concat(ChannelConcat):
    b: GpuBuilder

    def __init__(self, builder: GpuBuilder, op: FusedOp) -> None:
        super().__init__(builder, op)
        if all(builder.value(value).format == PLAIN for value in op.inputs):
            raise RefusalError("its inputs may be labels, which 16 bits would round")

    def join(self, parts: list[Tensor], whole: Tensor) -> None:
        first = 0
        for start in range(0, len(parts), MOST_TERMS):
            group = parts[start : start + MOST_TERMS]
            channels = sum(part.shape[1] for part in group)
            target, rows = whole.channels(first, channels), whole.size // whole.shape[1]
            width = launch.vector_width(*group, target)
            kernel = launch.kernel("layout", "join", **launch.storage(whole, width))
            self.b.emit(
                "join", self.b.over_rows(kernel, rows, channels // width),
                *launch.term_arguments(group), Out(target), target.pitch, rows, channels,
            )  # fmt: skip
            first += channels
