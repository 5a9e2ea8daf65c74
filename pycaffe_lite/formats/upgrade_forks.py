"""Rewrites what is only a fork's other spelling of a setting that we have."""

from __future__ import annotations

from typing import Any

from pycaffe_lite.core.errors import DefinitionError, Where
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.schema import fields_of
from pycaffe_lite.formats.upgrade_v0 import copy_field

#: C3D 1.0 kept its volumes' settings in the blocks of the 2-D layers.
_VOLUME_BLOCKS = {
    "Convolution3D": ("convolution_param", "convolution3d_param"),
    "Pooling3D": ("pooling_param", "pooling3d_param"),
}
_CLIP_FIELDS = ("new_length", "use_image", "use_temporal_jitter", "sampling_rate", "mean_value")
_TIME_FIELDS = ("kernel_depth", "temporal_stride", "temporal_pad")


def respell(layer: pb.LayerParameter, where: Where) -> None:
    if layer.HasField("convolution_param"):
        param = layer.convolution_param
        _join(param, ["hole_h", "hole_w"], "dilation", 1, where)
        _join(param, ["hole"], "dilation", 1, where)
    if layer.HasField("crop_param"):
        _join(layer.crop_param, ["offset_height", "offset_width"], "offset", 0, where)
    if layer.HasField("transform_param"):
        _join(layer.transform_param, ["crop_height"], "crop_h", 0, where)
        _join(layer.transform_param, ["crop_width"], "crop_w", 0, where)
    if layer.type == "EltwiseAccuracy":
        layer.type = "Accuracy"
        _move(layer, "eltwise_accuracy_param", "accuracy_param", where)
    _respell_clips(layer, where)
    for kind, (flat, volume) in _VOLUME_BLOCKS.items():
        if layer.type == kind:
            _move(layer, flat, volume, where)
        for field, _ in getattr(layer, flat).ListFields():
            if field.name in _TIME_FIELDS:
                problem = f"only {kind} has {field.name}; here, give a size for each axis"
                raise DefinitionError(where.at(field.name), problem)


def _respell_clips(layer: pb.LayerParameter, where: Where) -> None:
    """C3D 1.0 keeps all of VideoData's settings in `image_data_param`, its transforms too."""
    param, is_video = layer.image_data_param, layer.type == "VideoData"
    for field, value in param.ListFields():
        if is_video and field.name in ("scale", "mean_file", "crop_size", "mirror", "mean_value"):
            values = [value] if field.name == "mean_value" else value
            copy_field(layer.transform_param, field.name, values)
            param.ClearField(field.name)
        elif not is_video and field.name in _CLIP_FIELDS:
            raise DefinitionError(where.at(field.name), f"only VideoData has {field.name}")
    if is_video and layer.HasField("image_data_param"):
        _move(layer, "image_data_param", "video_data_param", where)


def _join(param: Any, names: list[str], usual: str, default: int, where: Where) -> None:
    """Moves these fields' values to the field `usual`."""
    if not (given := list(filter(param.HasField, names))):
        return
    if any(field.name == usual for field, _ in param.ListFields()):
        raise DefinitionError(where.at(given[0]), f"give {given[0]} or {usual}, not both")
    values = [getattr(param, name) if name in given else default for name in names]
    if fields_of(param.DESCRIPTOR.name)[usual].repeated:
        getattr(param, usual).extend(values)
    else:
        setattr(param, usual, values[0])
    for name in given:
        param.ClearField(name)


def _move(layer: pb.LayerParameter, source: str, target: str, where: Where) -> None:
    """Moves the fields of one block to those of the same names in another."""
    block = getattr(layer, target)
    repeated = {
        n for n, f in fields_of(getattr(layer, source).DESCRIPTOR.name).items() if f.repeated
    }
    for field, value in getattr(layer, source).ListFields():
        is_list = field.name in repeated
        if field.name not in fields_of(block.DESCRIPTOR.name) or (is_list and len(value) > 1):
            problem = f"{layer.type} cannot take this {field.name}; its settings are {target}'s"
            raise DefinitionError(where.at(field.name), problem)
        copy_field(block, field.name, value[0] if is_list else value)
    layer.ClearField(source)
