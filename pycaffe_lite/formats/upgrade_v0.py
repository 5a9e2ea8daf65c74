"""The oldest syntax, `layers { layer { type: "conv" } }`, brought up to the next (V1)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from google.protobuf.message import Message

from pycaffe_lite.core.errors import DefinitionError, Where, printable, suggestion, warn
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.schema import fields_of

Placed: TypeAlias = tuple[pb.V1LayerParameter, Where]

_FILLED = "num_output biasterm weight_filler bias_filler"
# For each V0 type: its V1 type, the V1 block for its settings, and the V0 fields that go there.
_TYPES = {
    "accuracy": ("ACCURACY", "", ""),
    "bnll": ("BNLL", "", ""),
    "concat": ("CONCAT", "concat_param", "concat_dim"),
    "conv": ("CONVOLUTION", "convolution_param", f"{_FILLED} pad kernelsize group stride"),
    "data": ("DATA", "data_param", "source batchsize rand_skip"),
    "dropout": ("DROPOUT", "dropout_param", "dropout_ratio"),
    "euclidean_loss": ("EUCLIDEAN_LOSS", "", ""),
    "flatten": ("FLATTEN", "", ""),
    "hdf5_data": ("HDF5_DATA", "hdf5_data_param", "source batchsize"),
    "hdf5_output": ("HDF5_OUTPUT", "", "hdf5_output_param"),
    "im2col": ("IM2COL", "", ""),
    "images": (
        "IMAGE_DATA",
        "image_data_param",
        "source batchsize rand_skip shuffle_images new_height new_width",
    ),
    "infogain_loss": ("INFOGAIN_LOSS", "infogain_loss_param", "source"),
    "innerproduct": ("INNER_PRODUCT", "inner_product_param", _FILLED),
    "lrn": ("LRN", "lrn_param", "local_size alpha beta k"),
    "multinomial_logistic_loss": ("MULTINOMIAL_LOGISTIC_LOSS", "", ""),
    "pool": ("POOLING", "pooling_param", "pad kernelsize stride pool"),
    "relu": ("RELU", "", ""),
    "sigmoid": ("SIGMOID", "", ""),
    "softmax": ("SOFTMAX", "", ""),
    "softmax_loss": ("SOFTMAX_LOSS", "", ""),
    "split": ("SPLIT", "", ""),
    "tanh": ("TANH", "", ""),
    "window_data": (
        "WINDOW_DATA",
        "window_data_param",
        "source batchsize det_fg_threshold det_bg_threshold det_fg_fraction det_context_pad "
        "det_crop_mode",
    ),
}
_COMMON = ("name", "blobs", "blobs_lr", "weight_decay")
_TRANSFORM = ("scale", "meanfile", "cropsize", "mirror")
_RENAMED = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}


def upgrade_v0(layers: Sequence[Placed]) -> list[Placed]:
    """Changes the layers in place, and leaves out the padding layers, which V1 has no type for."""
    _fold_padding(layers)
    return [
        (layer, _upgrade_layer(layer, where) if layer.HasField("layer") else where)
        for layer, where in layers
        if layer.layer.type != "padding"
    ]


def copy_field(target: Message, name: str, value: Any) -> None:
    """Sets a field of any kind. One value suits a repeated field too."""
    field = fields_of(target.DESCRIPTOR.name)[name]
    if field.repeated:
        getattr(target, name).extend([value] if isinstance(value, int) else value)
    elif field.type == "message":
        getattr(target, name).SetInParent()
        getattr(target, name).CopyFrom(value)
    else:
        setattr(target, name, value)


def _fold_padding(layers: Sequence[Placed]) -> None:
    """Makes each reader of a padding layer's top pad that layer's bottom itself."""
    padded: dict[str, pb.V1LayerParameter] = {}
    for layer, where in layers:
        if layer.layer.type == "padding" and (len(layer.bottom), len(layer.top)) != (1, 1):
            raise DefinitionError(where, "a padding layer takes one bottom and one top")
        for padding in [padded[name] for name in layer.bottom if name in padded]:
            if layer.layer.type not in ("conv", "pool") or len(layer.bottom) != 1:
                raise DefinitionError(
                    where, 'only a "conv" or "pool" layer with one bottom can read a padding layer'
                )
            layer.layer.pad, layer.bottom[0] = padding.layer.pad, padding.bottom[0]
        for name in layer.top:
            padded.pop(name, None)
            if layer.layer.type == "padding":
                padded[name] = layer


def _upgrade_layer(layer: pb.V1LayerParameter, where: Where) -> Where:
    old = layer.layer
    if old.type not in _TYPES:
        hint = suggestion(old.type, _TYPES)
        raise DefinitionError(
            where.at("type"), f'the V0 syntax has no layer type "{printable(old.type)}"{hint}'
        )
    new_type, block, own_fields = _TYPES[old.type]
    copy_field(layer, "type", layer.LayerType.Value(new_type))
    lines = dict(where.field_lines)
    for field, value in old.ListFields():
        name = _RENAMED.get(field.name, field.name.removeprefix("det_"))
        if field.name in lines:
            lines[name] = lines[field.name]
        if field.name in _COMMON:
            copy_field(layer, name, value)
        elif field.name in _TRANSFORM:
            copy_field(layer.transform_param, name, value)
        elif field.name in own_fields.split():
            copy_field(getattr(layer, block) if block else layer, name, value)
        elif field.name != "type":
            warn(where.at(field.name), f"{field.name} means nothing to this type and is ignored")
    layer.ClearField("layer")
    return replace(where, field_lines=lines)
