"""The message classes and enums of caffe.proto."""

from typing import Any as _Any

from pycaffe_lite.formats.caffe_pb2 import *  # noqa: F403
from pycaffe_lite.formats.caffe_pb2 import DESCRIPTOR


def _name_descriptors(prefix: str, messages: _Any, enums: _Any) -> None:
    """As protoc does: `_V1LAYERPARAMETER_LAYERTYPE` describes V1LayerParameter.LayerType."""
    for name, descriptor in (*messages.items(), *enums.items()):
        globals()[f"{prefix}_{name.upper()}"] = descriptor
    for name, message in messages.items():
        inner = message.nested_types_by_name, message.enum_types_by_name
        _name_descriptors(f"{prefix}_{name.upper()}", *inner)


_name_descriptors("", DESCRIPTOR.message_types_by_name, DESCRIPTOR.enum_types_by_name)
