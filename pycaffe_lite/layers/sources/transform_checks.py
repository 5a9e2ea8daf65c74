"""Refuses a `transform_param` that cannot work, when the net is loaded."""

from __future__ import annotations

import math
from typing import Any

from pycaffe_lite.core.blob import check_shape
from pycaffe_lite.core.errors import DefinitionError, Where
from pycaffe_lite.formats import caffe_pb2 as pb

#: No side of an image is resized or padded to more than this.
_LONGEST_SIDE = 1 << 16
_MOST_STRETCH = 100
_MOST_ATTEMPTS = 1000
_MOST_SCALES = 100
_WITH_MASKS = ("DenseImageData", "ImageSegData", "ImageLabelmapData")


def check_transform(param: pb.TransformationParameter, where: Where) -> None:
    def refuse_if(condition: object, field: str, problem: str) -> None:
        if condition:
            raise DefinitionError(where.at(field), problem)

    def within(block: Any, field: str, low: float, high: float = 1e6) -> None:
        value = getattr(block, field)
        refuse_if(not low <= value <= high, field, f"{field} is {value:g}; use {low:g}..{high:g}")

    def ordered(block: Any, lower: str, upper: str, low: float, high: float = 1e6) -> None:
        within(block, lower, low, high)
        within(block, upper, getattr(block, lower), high)

    has = param.HasField
    refuse_if(
        has("mean_file") and param.mean_value,
        "mean_value",
        "give mean_file or mean_value, not both",
    )
    sides = param.crop_h, param.crop_w
    side = "crop_h" if param.crop_h else "crop_w"
    refuse_if(any(sides) and not all(sides), side, "set both crop_h and crop_w, or neither")
    refuse_if(
        param.crop_size and set(sides) not in ({0}, {param.crop_size}),
        side,
        "give crop_size, or crop_h and crop_w, not both",  # the forks disagree on which wins
    )
    refuse_if(
        param.scale_factors and where.layer_type != "ImageSegData",
        "scale_factors",
        "only ImageSegData takes scale_factors; remove them",
    )
    refuse_if(
        has("drawn_on") and where.layer_type not in _WITH_MASKS,
        "drawn_on",
        "only the layers that read masks take drawn_on; for boxes, give it to convert_annoset",
    )
    within(param, "crop_padding", 0, _LONGEST_SIDE)
    within(param, "max_rotation_angle", 0, 180)

    if has("resize_param"):
        for field in ("height", "width"):
            within(param.resize_param, field, 1, _LONGEST_SIDE)
        size = param.resize_param.height, param.resize_param.width
        check_shape((3, *size), where.at("resize_param"), "a resized image")
        values = param.resize_param.pad_value
        refuse_if(not all(map(math.isfinite, values)), "pad_value", "pad_value must be finite")

    colors = param.distort_param
    for name in ("brightness", "contrast", "hue", "saturation", "random_order"):
        within(colors, f"{name}_prob", 0, 1)
    within(colors, "brightness_delta", 0)
    within(colors, "hue_delta", 0)
    for name in ("contrast", "saturation"):
        if getattr(colors, f"{name}_prob"):
            ordered(colors, f"{name}_lower", f"{name}_upper", 0)

    for field in ("random_resize_param", "random_aspect_ratio_param"):
        refuse_if(
            has(field) and not (param.crop_size or param.crop_h),
            field,
            f"{field} needs a size to crop to; set crop_size",
        )
    refuse_if(
        has("random_resize_param") and has("random_aspect_ratio_param"),
        "random_aspect_ratio_param",
        "give random_resize_param or random_aspect_ratio_param, not both",
    )
    within(param.random_resize_param, "min_size", 0, _LONGEST_SIDE)
    if param.random_resize_param.max_size:
        ordered(param.random_resize_param, "min_size", "max_size", 0, _LONGEST_SIDE)
    refuse_if(
        param.multi_scale and not (param.crop_size or param.crop_h),
        "multi_scale",
        "multi_scale needs a size to crop to; set crop_size",
    )
    ratios = param.scale_ratios
    refuse_if(
        len(ratios) > _MOST_SCALES or not all(0 < ratio <= 1 for ratio in ratios),
        "scale_ratios",
        f"give up to {_MOST_SCALES} scale_ratios, each above 0 and at most 1",
    )
    within(param, "max_distort", 0)
    part = param.random_aspect_ratio_param
    ordered(part, "min_area_ratio", "max_area_ratio", 0, 1)
    within(part, "aspect_ratio_change", 1 / _MOST_STRETCH, _MOST_STRETCH)
    within(part, "max_attempt", 0, _MOST_ATTEMPTS)

    if param.img_rand_resize_lower or param.img_rand_resize_upper:
        ordered(param, "img_rand_resize_lower", "img_rand_resize_upper", 1, _LONGEST_SIDE)
    for name in ("rand_resize_ratio", "vertical_stretch", "horizontal_stretch"):
        ordered(param, f"{name}_lower", f"{name}_upper", 0, _MOST_STRETCH)
