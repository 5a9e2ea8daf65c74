"""The message classes and enums of proto/caffe.proto, as protoc's `caffe_pb2` would give them.

They are built from the shipped descriptor with protobuf's public calls, because code from protoc
runs only on a narrow range of protobuf versions. The pool is our own, so a process may also import
another package's `caffe.proto`.
"""

from pathlib import Path as _Path

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf import message_factory as _message_factory
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper

_POOL = _descriptor_pool.DescriptorPool()
DESCRIPTOR = _POOL.AddSerializedFile(_Path(__file__).with_name("caffe.binpb").read_bytes())

for _name, _message in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = _message_factory.GetMessageClass(_message)
    globals()[_name].__module__ = __name__  # where pickle looks for the class

for _name, _enum in DESCRIPTOR.enum_types_by_name.items():
    globals()[_name] = _enum_type_wrapper.EnumTypeWrapper(_enum)
    globals().update({value.name: value.number for value in _enum.values})
