"""The schema as plain tables, which read the same under every version of protobuf."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from google.protobuf import descriptor_pb2

from pycaffe_lite.formats import caffe_pb2 as pb

_Proto = descriptor_pb2.FieldDescriptorProto


@dataclass(frozen=True)
class Field:
    name: str
    #: As in the .proto file ("float", "uint32", "string"...), or "enum" or "message".
    type: str
    repeated: bool
    required: bool
    #: The name of a "message" field's type.
    message: str
    #: The values of an "enum" field.
    values: Mapping[str, int]


@functools.cache
def settings_blocks() -> Mapping[str, str]:
    """From a layer type to the field of its settings: "ReLU" gives "relu_param"."""
    return {
        field.message.removesuffix("Parameter"): name
        for name, field in fields_of("LayerParameter").items()
        if name.endswith("_param")
    }


@functools.cache
def _schema() -> descriptor_pb2.FileDescriptorProto:
    """Pure-Python protobuf can give back the whole file's description, but not one message's."""
    return descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)


@functools.cache
def fields_of(message: str) -> Mapping[str, Field]:
    """The fields of the message type of this name."""
    descriptor = pb.DESCRIPTOR.message_types_by_name[message]
    (proto,) = (entry for entry in _schema().message_type if entry.name == message)
    fields = {}
    for field in proto.field:
        enum = descriptor.fields_by_name[field.name].enum_type
        fields[field.name] = Field(
            field.name,
            _Proto.Type.Name(field.type).removeprefix("TYPE_").lower(),
            field.label == _Proto.LABEL_REPEATED,
            field.label == _Proto.LABEL_REQUIRED,
            field.type_name.rpartition(".")[2],
            {value.name: value.number for value in enum.values} if enum else {},
        )
    return fields
