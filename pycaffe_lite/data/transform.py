"""`transform_param`: resizing, augmentation, crop, mirror, mean and scale."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.arrays import HostArray, Shape
from pycaffe_lite.blob import MAX_COUNT, check_shape
from pycaffe_lite.data.augmentation import draw_distortion, draw_rotation, rotation_margins
from pycaffe_lite.data.batch import RawImages
from pycaffe_lite.data.framing import Frame, Framing
from pycaffe_lite.data.packing import Packer
from pycaffe_lite.data.prefetch import Workspace
from pycaffe_lite.data.problems import missing, within
from pycaffe_lite.data.sampling import draws
from pycaffe_lite.errors import CaffeError, DataError, printable
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.blobs import read_blob

#: Serves where nothing is drawn, because making a generator takes longer than framing an image.
_UNUSED = Random()


def read_mean(path: str) -> HostArray:
    """A mean file's image, as (C, H, W)."""
    if not os.path.exists(path):
        raise missing("mean file", path)
    blob = read_blob(path)
    if len(blob.shape) not in (3, 4) or not blob.data.size:
        raise DataError(
            None,
            f"the mean file {printable(path)} has shape {blob.shape}, not (1, channels, height, "
            "width); make one with compute_image_mean",
        )
    return np.ascontiguousarray(blob.data.reshape(-1, *blob.shape[-3:])[0], np.float32)


def size_text(shape: Shape) -> str:
    return "x".join(map(str, shape))


class Transform:
    """Checks the images and makes the random choices. `RawImages` does the arithmetic.

    Of a position's four `draws`, two place the crop, one mirrors, and one seeds all else.
    """

    def __init__(
        self,
        param: pb.TransformationParameter,
        mean_image: HostArray | None,
        training: bool,
        seed: int,
        new_size: tuple[int, int] | None = None,
    ) -> None:
        self._param = param
        self.framing = framing = Framing(param, training, new_size)
        self.mirror: bool = param.mirror
        self.mean_image = mean_image
        self.mean_values = tuple(param.mean_value)
        self._pad_values = tuple(param.resize_param.pad_value)
        self.seed = seed
        self._distorts = param.HasField("distort_param")
        self._max_degrees = param.max_rotation_angle if training else 0
        self._draws_more = bool(framing.is_random or self._distorts or self._max_degrees)
        self._only_crops = not (framing.reshapes or self._draws_more or new_size)
        self._per_channel: dict[tuple[tuple[float, ...], int], HostArray] = {}

    def output_shape(self, image: NDArray[Any]) -> Shape:
        """What becomes of a (C, H, W) image. Raises if it does not suit the settings."""
        return (len(image), *self._frame(image, [0, 0], Random(0)).size)

    def check_channels(self, channels: int) -> None:
        for name, values in (("mean_value", self.mean_values), ("pad_value", self._pad_values)):
            if len(values) not in (0, 1, channels):
                raise DataError(
                    None,
                    f"the image has {channels} channel(s) but there are {len(values)} "
                    f"{name} entries; give one, or one for each channel",
                )

    def mean(self, channels: int) -> HostArray | None:
        """(C, H, W) or (C, 1, 1), and the same array each time."""
        return (
            self._for_channels(self.mean_values, channels) if self.mean_values else self.mean_image
        )

    def whole(
        self, pixels: NDArray[np.uint8], positions: range, workspace: Workspace
    ) -> RawImages | HostArray:
        """The batch for (N, C, H, W) images that are known to suit the settings."""
        if not self._only_crops:
            return self.gather(pixels.__getitem__, str, positions, workspace, threads=1)
        size, chances = self.framing.crop or pixels.shape[2:], self._chances(positions)
        windows = np.empty((len(pixels), 5), np.int32)
        for axis in (0, 1):
            slack, chance = pixels.shape[2 + axis] - size[axis], chances[:, axis]
            windows[:, axis] = windows[:, 2 + axis] = self.framing.offset(slack, chance)
        windows[:, 4] = chances[:, 2] & self.mirror
        return RawImages(pixels, windows, size, self.mean(pixels.shape[1]), self._param.scale)

    def gather(
        self,
        image: Callable[[int], NDArray[Any]],
        name: Callable[[int], str],
        positions: range,
        workspace: Workspace,
        threads: int | None = None,
    ) -> RawImages | HostArray:
        """The batch of the (C, H, W) arrays `image(0)`, `image(1)` and so on, shaped by the first.

        `threads` limits how many call `image` at once.
        """
        count, param, chances = len(positions), self._param, self._chances(positions).tolist()
        packer = Packer(workspace, count, param.resize_param.pad_mode)
        shapes: list[Any] = [None] * count
        windows: list[Any] = [None] * count
        distortions: list[Any] = [None] * count * self._distorts
        turns: list[Any] = [None] * count * bool(self._max_degrees)

        def add(item: int) -> None:
            rng = Random(chances[item][3]) if self._draws_more else _UNUSED
            try:
                pixels = image(item)
                frame = self._frame(pixels, chances[item], rng)
            except CaffeError as error:
                raise within(name(item), error) from error.__cause__
            shapes[item] = shape = (len(pixels), *frame.size)
            if count * math.prod(shape) > MAX_COUNT:  # refused before it is collected
                check_shape((count, *shape), what="the batch")
            windows[item] = (0, 0, *self._mean_corner(frame), chances[item][2] & self.mirror)
            if distortions:
                distortions[item] = draw_distortion(param.distort_param, rng)
            if turns:
                turns[item] = draw_rotation(self._max_degrees, rng)
            margins = rotation_margins(frame.size, self._max_degrees) if turns else (0, 0)
            packer.add(item, pixels.transpose(1, 2, 0), frame, margins)

        workspace.workers.run(add, range(count), threads)
        for item, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise DataError(None, _misfit(name(item), shape, name(0), shapes[0]))
        channels, size = shapes[0][0], shapes[0][1:]
        fill = self._for_channels(self._pad_values or (0,), channels)
        resampling = packer.finish(size, fill, distortions, turns)
        images = RawImages(
            resampling, np.array(windows, np.int32), size, self.mean(channels), param.scale
        )
        if all(part.dtype == np.uint8 for part in resampling.parts):
            return images
        out = np.empty(images.shape, np.float32)
        images.transform(out)
        return out

    def _frame(self, image: NDArray[Any], chances: list[int], rng: Random) -> Frame:
        if not self._only_crops and image.dtype != np.uint8:
            raise DataError(
                None,
                "the Datum holds floats, and only bytes can be resized, padded or augmented; "
                "store bytes, or leave those fields out of transform_param",
            )
        channels, height, width = image.shape
        frame = self.framing.frame(height, width, chances, rng)
        if self.mean_image is not None:
            self._check_mean(self.mean_image.shape, channels, frame)
        self.check_channels(channels)
        return frame

    def _check_mean(self, mean: Shape, channels: int, frame: Frame) -> None:
        shape = (channels, frame.rows.resized, frame.columns.resized)
        if self.framing.reshapes:
            shape = (channels, *frame.size)
            if mean[0] == channels and mean[1] >= shape[1] and mean[2] >= shape[2]:
                return
        if mean != shape:
            raise DataError(
                None,
                f"the image is {size_text(shape)} but the mean file is {size_text(mean)}; "
                "compute the mean from these images (before cropping), or use mean_value",
            )

    def _mean_corner(self, frame: Frame) -> tuple[int, int]:
        """A mean image is read at the source pixel, or at its centre if images change shape."""
        if self.mean_image is None or not self.framing.reshapes:
            return frame.rows.first, frame.columns.first
        _, height, width = self.mean_image.shape
        return (height - frame.size[0]) // 2, (width - frame.size[1]) // 2

    def _for_channels(self, values: Sequence[float], channels: int) -> HostArray:
        key = tuple(values), channels
        array = np.resize(np.array(values, np.float32), (channels, 1, 1))
        return self._per_channel.setdefault(key, array)

    def _chances(self, positions: range) -> NDArray[np.int64]:
        if self.framing.crops_at_random or self.mirror or self._draws_more:
            return draws(self.seed, positions)
        return np.zeros((len(positions), 4), np.int64)


def _misfit(name: str, shape: Shape, first_name: str, first_shape: Shape) -> str:
    advice = (
        "set force_color or force_gray for encoded images"
        if shape[0] != first_shape[0]
        else "resize the images, or set crop_size or batch_size: 1"
    )
    return (
        f"{name}: the image is {size_text(shape)}, but the first of its batch ({first_name}) is "
        f"{size_text(first_shape)}; {advice}"
    )
