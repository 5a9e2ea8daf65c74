"""Caffe's `transform_param`: crop, mirror, mean and scale."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.arrays import HostArray, Shape
from pycaffe_lite.blob import check_shape
from pycaffe_lite.data.batch import RawImages
from pycaffe_lite.data.prefetch import Workspace
from pycaffe_lite.data.problems import missing, within
from pycaffe_lite.data.sampling import draws
from pycaffe_lite.errors import CaffeError, DataError, printable
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.blobs import read_blob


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
    """top = (crop(image) - mean) * scale, mirrored for half of the images if asked.

    This class checks the images and draws the crops; `RawImages` does the arithmetic.
    """

    def __init__(
        self,
        param: pb.TransformationParameter,
        mean_image: HostArray | None,
        training: bool,
        seed: int,
    ) -> None:
        self.crop_size: int = param.crop_size
        self.mirror: bool = param.mirror
        self.mean_image = mean_image
        self.mean_values = tuple(param.mean_value)
        self.seed = seed
        self._scale = param.scale
        self._random_crop = training and self.crop_size > 0
        self._channel_means: dict[int, HostArray] = {}

    def output_shape(self, shape: Shape) -> Shape:
        """What becomes of an image of `shape`. Raises if it does not suit the crop or the mean."""
        channels, height, width = shape
        if self.crop_size > min(height, width):
            raise DataError(
                None,
                f"crop_size {self.crop_size} does not fit in this {height}x{width} image; "
                "resize the images or crop less",
            )
        if self.mean_image is not None and self.mean_image.shape != shape:
            raise DataError(
                None,
                f"the image is {size_text(shape)} but the mean file is "
                f"{size_text(self.mean_image.shape)}; compute the mean from these images "
                "(before cropping), or use mean_value",
            )
        if len(self.mean_values) not in (0, 1, channels):
            raise DataError(
                None,
                f"the image has {channels} channel(s) but there are {len(self.mean_values)} "
                "mean_value entries; give one, or one for each channel",
            )
        return (channels, self.crop_size or height, self.crop_size or width)

    def mean(self, channels: int) -> HostArray | None:
        """(C, H, W) or (C, 1, 1), and the same array each time."""
        if not self.mean_values:
            return self.mean_image
        if channels not in self._channel_means:
            values = np.resize(np.array(self.mean_values, np.float32), (channels, 1, 1))
            self._channel_means[channels] = values
        return self._channel_means[channels]

    def whole(self, pixels: NDArray[Any], positions: range) -> RawImages | HostArray:
        """The batch for uncropped images of one size."""
        _, height, width = self.output_shape(pixels.shape[1:])
        chances = self._chances(positions)
        windows = np.empty((len(pixels), 3), np.int32)
        windows[:, 0] = self._offset(pixels.shape[2] - height, chances[:, 0])
        windows[:, 1] = self._offset(pixels.shape[3] - width, chances[:, 1])
        windows[:, 2] = chances[:, 2] & self.mirror
        images = RawImages(
            pixels, windows, (height, width), self.mean(pixels.shape[1]), self._scale
        )
        if pixels.dtype == np.uint8:
            return images
        out = np.empty(images.shape, np.float32)
        images.transform(out)
        return out

    def gather(
        self,
        image: Callable[[int], NDArray[Any]],
        name: Callable[[int], str],
        positions: range,
        workspace: Workspace,
        dtype: type = np.uint8,
        parallel: bool = True,
    ) -> RawImages | HostArray:
        """The batch of the (C, H, W) arrays `image(0)`, `image(1)` and so on, shaped by the first.

        Their sizes may differ, so they are cropped here, unless a mean image rules that out.
        """
        chances = self._chances(positions).tolist()

        def prepare(index: int) -> NDArray[Any]:
            try:
                pixels = image(index)
                _, height, width = self.output_shape(pixels.shape)
            except CaffeError as error:
                raise within(name(index), error) from error.__cause__
            if not self.crop_size or self.mean_image is not None:
                return pixels
            row = self._offset(pixels.shape[1] - height, chances[index][0])
            column = self._offset(pixels.shape[2] - width, chances[index][1])
            return pixels[:, row : row + height, column : column + width]

        def place(index: int) -> None:
            pixels = prepare(index)
            if pixels.shape != first.shape:
                raise DataError(None, _misfit(name(index), pixels.shape, name(0), first.shape))
            batch[index] = pixels

        first = prepare(0)
        check_shape((len(positions), *first.shape), what="the batch")
        batch = workspace.buffer((len(positions), *first.shape), dtype)
        batch[0] = first
        workspace.workers.run(place, range(1, len(positions)), None if parallel else 1)
        return self.whole(batch, positions)

    def _chances(self, positions: range) -> NDArray[np.int64]:
        if self._random_crop or self.mirror:
            return draws(self.seed, positions)
        return np.zeros((len(positions), 4), np.int64)

    def _offset(self, slack: int, chance: Any) -> Any:
        return chance % (slack + 1) if self._random_crop else slack // 2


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
