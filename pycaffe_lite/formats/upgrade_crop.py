"""The first FCN code's CROP, later AutoCrop, which finds its offsets from the layers before it."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pycaffe_lite.core.errors import DefinitionError, Where, warn
from pycaffe_lite.formats import caffe_pb2 as pb

_KEEP_POSITIONS = {
    *("AbsVal", "BNLL", "Concat", "Dropout", "Eltwise", "Exp", "LRN", "MVN", "Power", "ReLU"),
    *("Sigmoid", "Slice", "Softmax", "Split", "TanH", "Threshold"),
    *("BN", "BatchNorm", "Bias", "Clip", "ELU", "Log", "PReLU", "ReLU6", "Scale", "Swish"),
}
_WINDOWED = {
    "Convolution": "convolution_param",
    "Deconvolution": "convolution_param",
    "Im2col": "convolution_param",
    "Pooling": "pooling_param",
}


@dataclass(frozen=True)
class _Axis:
    """Cell i of a blob is centred on cell first + i * step of the blob `origin`."""

    origin: str
    first: float = 0.0
    step: float = 1.0


def set_crop_offsets(
    layers: Sequence[pb.LayerParameter], places: Sequence[Where], aligns: Sequence[bool]
) -> None:
    """Gives each crop that `aligns` its bottoms the offsets that do so."""
    for layer in itertools.compress(layers, aligns):
        layer.ClearField("crop_param")
    for index, source, reference in _crops(layers, aligns):
        layers[index].crop_param.offset.append(_offset(source, reference, places[index]))


def warn_of_shifts(
    layers: Sequence[pb.LayerParameter], places: Sequence[Where], may_align: Sequence[bool]
) -> None:
    """Warns of the first crop without offsets that HED's Caffe would cut elsewhere."""
    for index, source, reference in _crops(layers, may_align):
        with contextlib.suppress(DefinitionError):  # which HED's could not align either
            if offset := _offset(source, reference, places[index]):
                return warn(
                    places[index],
                    f"it has no offsets, so as in Caffe it cuts at 0, and its top lies {offset} "
                    "cells off its second bottom. HED's Crop aligns them: for a net of that fork, "
                    'choose -fork hed or caffe.set_fork("hed"). To confirm 0, give the offset',
                )


def _crops(
    layers: Sequence[pb.LayerParameter], aligns: Sequence[bool]
) -> Iterator[tuple[int, _Axis, _Axis]]:
    """The index of each crop that `aligns`, and its bottoms' axes: all rows, then all columns."""
    for side in "hw":
        axes: dict[str, _Axis] = {}
        for index, (layer, is_aligning) in enumerate(zip(layers, aligns)):
            bottoms = [axes.get(name, _Axis(name)) for name in layer.bottom]
            if is_aligning and len(bottoms) == 2:
                yield index, bottoms[0], bottoms[1]
                axis: _Axis | None = bottoms[1]
            else:
                axis = _after(layer, bottoms[0], side) if bottoms else None
            axes.update({name: axis or _Axis(name) for name in layer.top})


def _after(layer: pb.LayerParameter, axis: _Axis, side: str) -> _Axis | None:
    """The axis of the layer's top, or None if its cells have no place in the bottom."""
    if layer.type not in _WINDOWED:
        return axis if layer.type in _KEEP_POSITIONS else None
    param = getattr(layer, _WINDOWED[layer.type])
    given = {field.name: value for field, value in param.ListFields()}

    def setting(name: str, default: int) -> int:
        value: Any = given.get(f"{name.removesuffix('_size')}_{side}", given.get(name, default))
        return value if isinstance(value, int) else value[0 if side == "h" else -1]

    kernel, stride = setting("kernel_size", 0), setting("stride", 1)
    if not kernel or not stride:
        return None
    centre = (kernel - 1) * setting("dilation", 1) / 2 - setting("pad", 0)
    if layer.type == "Deconvolution":
        return _Axis(axis.origin, axis.first - centre * axis.step / stride, axis.step / stride)
    return _Axis(axis.origin, axis.first + centre * axis.step, axis.step * stride)


def _offset(source: _Axis, reference: _Axis, where: Where) -> int:
    if source.origin != reference.origin:
        problem = "they do not come from one blob by way of spatial layers"
    elif not source.step or not math.isclose(source.step, reference.step):
        problem = f"their cells are {source.step:g} and {reference.step:g} input cells apart"
    else:
        offset = (reference.first - source.first) / source.step
        if -0.5 < offset < 2**31 and math.isclose(offset, round(offset), abs_tol=1e-6):
            return round(offset)
        problem = f"the offset would be {offset:g}, and it must be whole and not negative"
    raise DefinitionError(
        where,
        f"it cannot align its bottoms: {problem}; change the padding, or use today's Crop "
        "with crop_param { offset: ... }",
    )
