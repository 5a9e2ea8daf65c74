"""Decides which part of each image is used, and at what size: `transform_param`'s geometry.

Several resizings in a row become one, straight from the decoded pixels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.data.resize import AREA, CUBIC, LINEAR, NEAREST
from pycaffe_lite.errors import DataError
from pycaffe_lite.formats import caffe_pb2 as pb

_NVCAFFE_FIELDS = tuple(
    f"{name}_{end}"
    for name in ("img_rand_resize", "rand_resize_ratio", "vertical_stretch", "horizontal_stretch")
    for end in ("lower", "upper")
)
#: By the number of TransformationParameter.InterpolationAlgo.
_NVCAFFE_INTERPOLATIONS = (NEAREST, LINEAR, CUBIC, AREA)


class Axis(NamedTuple):
    """The `length` pixels from `start` on are resized to `resized`, and cropped from `first` on.

    The crop may reach outside the resized pixels, into padding.
    """

    start: int
    length: int
    resized: int
    first: int


class Frame(NamedTuple):
    """How one image becomes one item of a batch."""

    rows: Axis
    columns: Axis
    #: The height and width that come out.
    size: tuple[int, int]
    interpolation: int = LINEAR
    #: Whether the resized columns are read from right to left. Only for a crop of them all.
    flipped: bool = False


@dataclass(slots=True)
class _Picture:
    """A window of the image, as (top, left, height, width), and the size that it has by now."""

    window: tuple[int, int, int, int]
    height: int
    width: int
    interpolation: int = LINEAR

    def resize(self, height: float, width: float, interpolation: int) -> None:
        self.height, self.width = max(int(height), 1), max(int(width), 1)
        self.interpolation = interpolation

    def resize_shorter_side(self, size: int, interpolation: int) -> None:
        ratio = np.float32(max(self.height, self.width)) / np.float32(min(self.height, self.width))
        longer = float(ratio * size)
        height, width = (size, longer) if self.height < self.width else (longer, size)
        self.resize(height, width, interpolation)

    def narrow(self, top: int, left: int, height: int, width: int) -> None:
        """Keeps this part of the whole picture, to the nearest pixels of the image."""
        down, across = self.window[2] / self.height, self.window[3] / self.width
        height, width = max(int(height * down), 1), max(int(width * across), 1)
        self.window = int(top * down), int(left * across), height, width


class Framing:
    """`new_size` is ImageData's own resizing, which comes first."""

    def __init__(
        self, param: pb.TransformationParameter, training: bool, new_size: tuple[int, int] | None
    ) -> None:
        self._param, self.new_size = param, new_size
        size = (param.crop_h or param.crop_size, param.crop_w or param.crop_size)
        self.crop: tuple[int, int] | None = size if all(size) else None
        self._padding: int = param.crop_padding
        self.crops_at_random = training and bool(self.crop or self._padding)
        steps = {
            _draw_shorter_side: param.HasField("random_resize_param"),
            _draw_part: param.HasField("random_aspect_ratio_param"),
            _draw_stretch: any(map(param.HasField, _NVCAFFE_FIELDS)),
        }
        self._random_steps = [step for step, wanted in steps.items() if wanted]
        self._fit = param.resize_param if param.HasField("resize_param") else None
        self.is_random = bool(self._random_steps or len(param.resize_param.interp_mode) > 1)
        #: Whether `transform_param` does more to an image's shape than crop it.
        self.reshapes = bool(self._random_steps or self._fit is not None or self._padding)

    def fixed_size(self) -> tuple[int, int] | None:
        """The size that comes out, if that does not depend on the image."""
        if self.crop:
            return self.crop
        if self._fit is not None and self._fit.resize_mode != pb.ResizeParameter.FIT_SMALL_SIZE:
            return self._fit.height, self._fit.width
        return None if self._random_steps or self._fit is not None else self.new_size

    def frame(self, height: int, width: int, chances: list[int], rng: Random) -> Frame:
        """The first two `chances` place the crop, and `rng` serves for all else."""
        picture = _Picture((0, 0, height, width), *self.new_size or (height, width))
        for step in self._random_steps:
            step(picture, self._param, self.crop or (0, 0), rng)
        canvas = picture.height, picture.width
        if self._fit is not None:
            canvas = _fit(picture, self._fit, rng)
        size, padding = self.crop or canvas, self._padding
        if size[0] > canvas[0] + 2 * padding or size[1] > canvas[1] + 2 * padding:
            crop = f"crop_size {size[0]}" if size[0] == size[1] else "a crop of {}x{}".format(*size)
            raise DataError(
                None,
                f"{crop} does not fit in this {canvas[0]}x{canvas[1]} image; "
                "resize the images or crop less",
            )
        row = self.offset(canvas[0] + 2 * padding - size[0], chances[0]) - padding
        column = self.offset(canvas[1] + 2 * padding - size[1], chances[1]) - padding
        top, left, height, width = picture.window
        return Frame(
            Axis(top, height, picture.height, row - (canvas[0] - picture.height) // 2),
            Axis(left, width, picture.width, column - (canvas[1] - picture.width) // 2),
            size,
            picture.interpolation,
        )

    def offset(self, slack: int, chance: Any) -> Any:
        """Where a crop starts, for one of the `draws` or for an array of them."""
        return chance % (slack + 1) if self.crops_at_random else slack // 2


def _below(limit: int, rng: Random) -> int:
    """Python promises the same numbers in every version for `random` alone."""
    return int(rng.random() * limit)


def _interpolation(param: pb.ResizeParameter, rng: Random) -> int:
    modes = param.interp_mode or [LINEAR]
    return modes[_below(len(modes), rng) if len(modes) > 1 else 0]


def _draw_shorter_side(
    picture: _Picture, param: pb.TransformationParameter, crop: tuple[int, int], rng: Random
) -> None:
    """Intel's `random_resize_param`."""
    settings, sides = param.random_resize_param, (picture.height, picture.width)
    least = settings.min_size or min(sides)
    size = least + _below(max((settings.max_size or max(sides)) - least, 0) + 1, rng)
    picture.resize_shorter_side(size, _interpolation(settings.resize_param, rng))


def _draw_part(
    picture: _Picture, param: pb.TransformationParameter, crop: tuple[int, int], rng: Random
) -> None:
    """Intel's `random_aspect_ratio_param`, which others call a random resized crop."""
    settings, area = param.random_aspect_ratio_param, picture.height * picture.width
    interpolation, change = _interpolation(settings.resize_param, rng), settings.aspect_ratio_change
    for _ in range(settings.max_attempt):
        side = math.sqrt(area * rng.uniform(settings.min_area_ratio, settings.max_area_ratio))
        factor = rng.uniform(change, 1 / change)
        height, width = max(int(side * factor), 1), max(int(side / factor), 1)
        if rng.random() < 0.5:
            height, width = width, height
        if height <= picture.height and width <= picture.width:
            top, left = (
                _below(picture.height - height + 1, rng),
                _below(picture.width - width + 1, rng),
            )
            picture.narrow(top, left, height, width)
            picture.resize(*crop, interpolation)
            return
    picture.resize_shorter_side(max(crop), interpolation)


def _draw_stretch(
    picture: _Picture, param: pb.TransformationParameter, crop: tuple[int, int], rng: Random
) -> None:
    """NVCaffe's `img_rand_resize_lower` and the fields that go with it."""
    height: float = picture.height
    width: float = picture.width
    lower, upper = param.img_rand_resize_lower, param.img_rand_resize_upper
    if lower:
        scale = (lower + _below(upper - lower + 1, rng)) / min(height, width)
        height, width = height * scale, width * scale
    if param.rand_resize_ratio_lower >= 1 and param.rand_resize_ratio_upper > 1:
        ratio = rng.uniform(param.rand_resize_ratio_lower, param.rand_resize_ratio_upper)
        is_wide = rng.random() < 0.5 if width == height else width > height
        height, width = (height, height * ratio) if is_wide else (width * ratio, width)
    if param.vertical_stretch_lower > 0:
        height *= rng.uniform(param.vertical_stretch_lower, param.vertical_stretch_upper)
    if param.horizontal_stretch_lower > 0:
        width *= rng.uniform(param.horizontal_stretch_lower, param.horizontal_stretch_upper)
    height, width = max(int(height + 0.5), crop[0]), max(int(width + 0.5), crop[1])
    if not param.allow_upscale:
        height, width = min(height, picture.height), min(width, picture.width)
    if (height, width) != (picture.height, picture.width):
        shrinks = height <= picture.height and width <= picture.width
        algorithm = param.interpolation_algo_down if shrinks else param.interpolation_algo_up
        picture.resize(height, width, _NVCAFFE_INTERPOLATIONS[algorithm])


def _fit(picture: _Picture, param: pb.ResizeParameter, rng: Random) -> tuple[int, int]:
    """SSD's `resize_param`. Returns the size with its padding. The fork rounds as float32 does."""
    height, width = param.height, param.width
    if param.resize_mode != pb.ResizeParameter.WARP:
        aspect = np.float32(picture.width) / np.float32(picture.height)
        wanted = np.float32(width) / np.float32(height)
        covers = param.resize_mode == pb.ResizeParameter.FIT_SMALL_SIZE
        if aspect < wanted if covers else aspect > wanted:
            height = int(np.float32(width) / aspect)
        else:
            width = int(aspect * np.float32(height))
    picture.resize(height, width, _interpolation(param, rng))
    if param.resize_mode == pb.ResizeParameter.FIT_LARGE_SIZE_AND_PAD:
        return param.height, param.width
    return picture.height, picture.width
