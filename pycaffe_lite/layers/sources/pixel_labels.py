"""Sources of images with a label for each pixel: those of SegNet, DeepLab, RCF and HED."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.errors import DataError, DefinitionError, printable
from pycaffe_lite.data.images import read_image
from pycaffe_lite.data.lists import PairList
from pycaffe_lite.data.pair_reader import PairReader, PairSettings, read_class_map
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers.base import register
from pycaffe_lite.layers.forks.checks import require_positive
from pycaffe_lite.layers.sources.prefetched import ImageSource

_TRANSFORMS = ("scale", "mirror", "crop_size", "crop_h", "crop_w", "mean_file", "mean_value")


class _PairSource(ImageSource):
    """The image and its labels get the same crop, and are mirrored together."""

    block = "image_data_param"
    top_count = (2, 2)
    #: The fields of `transform_param` that it has.
    transforms: tuple[str, ...] = _TRANSFORMS
    has_second_field = True

    def check_settings(self) -> None:
        for field, _ in self.spec.transform_param.ListFields():
            if field.name not in self.transforms:
                problem = f"it cannot change an image and its labels by {field.name}; remove it"
                raise DefinitionError(self.where.at(field.name), problem)
        super().check_settings()
        self.pair_settings = self.read_settings()

    def new_size(self) -> tuple[int, int] | None:
        return self.size_of("new_height", "new_width")

    def read_settings(self) -> PairSettings:
        raise NotImplementedError

    def open_reader(self) -> PairReader:
        param, scale = self.settings, self.spec.transform_param.scale
        pairs = PairList(param.source, param.root_folder, self.has_second_field)
        return PairReader(pairs, param, self.pair_settings, self.transform, scale, self.shard)

    def declared_shapes(self) -> list[Shape] | None:
        size, items = self.pair_settings.crop or self.new_size(), self.settings.batch_size
        channels = 3 if self.settings.is_color else 1
        return size and [(items, channels, *size), (items, 1, *size), (items, 1, 1, 2)]


def _class_map(pairs: PairList, name: str, size: Shape) -> NDArray[Any]:
    return read_class_map(pairs.path(name))


@register("DenseImageData")
class DenseImageData(_PairSource):
    """Reads an image and its image of classes for each line of `source`."""

    block = "dense_image_data_param"
    moved_fields = ("mean_file",)

    def read_settings(self) -> PairSettings:
        param, transform = self.settings, self.spec.transform_param
        crop = self.size_of("crop_height", "crop_width")
        if crop and self.transform.framing.crop:
            raise DefinitionError(self.where.at("crop_height"), "it has two crops; keep one")
        return PairSettings(
            _class_map,
            crop=crop or self.transform.framing.crop,
            crops_at_random=bool(crop) or self.training,
            mirror=param.mirror or transform.mirror,
        )


@register("ImageSegData")
class ImageSegData(_PairSource):
    """Reads an image for each line of `source`, and as `label_type` says its classes.

    An image smaller than the crop is padded with the mean, and its classes with `ignore_label`.
    A third top has each image's height and width within the crop.
    """

    top_count = (1, 3)
    transforms = (*_TRANSFORMS, "scale_factors")

    def read_settings(self) -> PairSettings:
        param, transform = self.settings, self.spec.transform_param
        kind = param.label_type if param.has_label else pb.ImageDataParameter.NONE
        self.has_second_field = kind != pb.ImageDataParameter.NONE
        if transform.scale_factors:
            require_positive(self.where, "scale_factors", *transform.scale_factors)
        one_class = functools.partial(
            _one_class, None if self.has_second_field else param.ignore_label
        )
        return PairSettings(
            _class_map if kind == pb.ImageDataParameter.PIXEL else one_class,
            scale_factors=tuple(transform.scale_factors),
            padding_label=param.ignore_label,
            crop=self.transform.framing.crop,
            crops_at_random=self.training,
            mirror=transform.mirror,
        )


def _one_class(label: int | None, pairs: PairList, field: str, size: Shape) -> NDArray[Any]:
    if label is None and not (field.isdecimal() and len(field) < 8):
        raise DataError(
            None,
            f'"{printable(field[:200])}" is not a class; for an image of classes, set '
            "label_type: PIXEL",
        )
    return np.full((*size, 1), int(field) if label is None else label, np.int32)


@register("ImageLabelmapData", forks=["hed"])
@register("ImageLabelmapData")
class ImageLabelmapData(_PairSource):
    """Reads an image and its grey image of edges for each line of `source`.

    An edge above half of white is 1. One below keeps its fraction in RCF, and is 0 in HED.
    As there, crops are at random in testing too.
    """

    warns_if_assumed = True

    def read_settings(self) -> PairSettings:
        fractions = np.arange(256, dtype=np.float32) / 255
        return PairSettings(
            _edge_map,
            has_classes=False,
            crop=self.transform.framing.crop,
            mirror=self.spec.transform_param.mirror,
            levels=np.where(fractions > 0.5, 1, fractions * (self.forks != ("hed",))),
        )


def _edge_map(pairs: PairList, name: str, size: Shape) -> NDArray[Any]:
    return read_image(pairs.path(name), "gray")
