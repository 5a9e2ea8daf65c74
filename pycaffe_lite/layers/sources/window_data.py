"""WindowData: R-CNN's training windows, cut from images."""

from __future__ import annotations

from pycaffe_lite.core.errors import DefinitionError, printable, warn
from pycaffe_lite.data.window_reader import WindowReader
from pycaffe_lite.layers.base import register
from pycaffe_lite.layers.sources.prefetched import ImageSource

#: The fields of TransformationParameter with higher numbers are from forks, or ours.
_LAST_OF_BVLC = 7


@register("WindowData")
class WindowData(ImageSource):
    """top = (window warped to crop_size - mean) * scale, with the window's class as its label.

    `scale` comes from `window_data_param`; crop_size, mirror and the mean from `transform_param`.
    """

    block = "window_data_param"
    top_count = (2, 2)
    moved_fields = ("mean_file", "crop_size", "mirror")

    def check_settings(self) -> None:
        super().check_settings()
        param, crop_size = self.spec.window_data_param, self.spec.transform_param.crop_size
        for field, _ in self.spec.transform_param.ListFields():
            if field.number > _LAST_OF_BVLC:
                raise DefinitionError(
                    self.where.at(field.name),
                    f"WindowData warps each window itself, and takes no {field.name}; remove it",
                )
        if not crop_size:
            raise DefinitionError(self.where, "set crop_size in transform_param")
        if 2 * param.context_pad >= crop_size:
            raise DefinitionError(
                self.where.at("context_pad"),
                f"context_pad {param.context_pad} leaves no room in crop_size {crop_size}; "
                f"use at most {(crop_size - 1) // 2}",
            )
        if not 0 <= param.fg_fraction <= 1:
            raise DefinitionError(
                self.where.at("fg_fraction"), f"fg_fraction {param.fg_fraction:g} must be in 0..1"
            )
        if param.crop_mode not in ("warp", "square"):
            warn(
                self.where.at("crop_mode"),
                f'crop_mode "{printable(param.crop_mode)}" is taken as "warp", as in Caffe; '
                'the other mode is "square"',
            )
        if self.spec.transform_param.scale not in (1, param.scale):
            warn(
                self.where.at("scale"),
                "scale in transform_param has no effect on this layer, as in Caffe; "
                "move it to window_data_param",
            )

    def open_reader(self) -> WindowReader:
        return WindowReader(self.spec.window_data_param, self.transform, self.shard)
