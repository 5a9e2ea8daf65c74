"""BlobProto: one array, alone in a mean file or inside weights and solver states."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.core.blob import MAX_AXES, MAX_COUNT
from pycaffe_lite.core.errors import FormatError, Where
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats import wire
from pycaffe_lite.formats.files import PathLike, path_name, read_bytes, write_bytes
from pycaffe_lite.formats.kinds import Kind, explaining_damage, kind_of, wrong_kind

# BlobProto's field numbers.
_LEGACY_AXES = (1, 2, 3, 4)
_VOLUME_AXES = (*_LEGACY_AXES, 5)
_DATA, _DIFF, _SHAPE, _DOUBLE_DATA, _DOUBLE_DIFF = 5, 6, 7, 8, 9
_RAW_DATA_TYPE, _RAW_DIFF_TYPE, _RAW_DATA, _RAW_DIFF = 10, 11, 12, 13
#: NVCaffe's BlobProto.RawType, in order.
_RAW_DTYPES = dict(enumerate(["<f8", "<f4", "<f2", "<i4", "<u4", "?"]))


@dataclass(frozen=True, eq=False)
class StoredBlob:
    """Arrays that were read have `shape`, and may be read-only views of the file's content."""

    shape: Shape
    data: HostArray
    diff: HostArray | None = None
    #: The shape was given as num, channels, height and width, so leading 1s may be padding.
    legacy: bool = False

    def fits(self, shape: Shape) -> bool:
        if len(self.shape) == 2 and self.shape[0] == 1 and tuple(shape) == (*self.shape, 1, 1):
            return True  # BN's blobs are (1, C) in yjxiong/caffe and (1, C, 1, 1) elsewhere
        padding = (1,) * (len(self.shape) - len(shape)) if self.legacy else ()
        return tuple(self.shape) == (*padding, *shape)


def from_proto(proto: pb.BlobProto, where: Where) -> StoredBlob:
    return decode_blob(memoryview(proto.SerializeToString()), where)


def to_proto(data: ArrayLike, diff: ArrayLike | None = None) -> pb.BlobProto:
    values = np.asarray(data, np.float32)
    blob = StoredBlob(values.shape, values, None if diff is None else np.asarray(diff, np.float32))
    return pb.BlobProto.FromString(b"".join(encode_blob(blob)))


def read_blob(path: PathLike) -> StoredBlob:
    """Reads a .binaryproto."""
    content, where = read_bytes(path), Where(path_name(path))
    kind = kind_of(content)
    # A few floats can pass for text, so text is refused only if it does not start as a blob does.
    if kind is not Kind.BLOB and not (kind is Kind.TEXT and content.startswith(b"\x2a")):
        advice = "convert it with caffe.io.array_to_blobproto" if kind is Kind.NUMPY else ""
        raise wrong_kind(where, "an array (.binaryproto)", kind, advice)
    with explaining_damage(where, content) as message:
        return decode_blob(message, where)


def write_blob(path: PathLike, array: ArrayLike, legacy: bool = False) -> None:
    """Writes a .binaryproto. With `legacy`, the shape is padded to four axes as in a mean file."""
    values = np.asarray(array, np.float32)
    write_bytes(path, encode_blob(StoredBlob(values.shape, values, legacy=legacy)))


def check_stored_shape(shape: Shape, where: Where) -> None:
    if len(shape) > MAX_AXES:
        raise FormatError(where, f"a stored array has more than {MAX_AXES} axes")
    if min(shape, default=0) < 0 or math.prod(max(size, 1) for size in shape) > MAX_COUNT:
        raise FormatError(where, f"a stored array has the impossible shape {shape}")


def decode_blob(message: memoryview, where: Where) -> StoredBlob:
    legacy: dict[int, int] = {}
    raw_types: dict[int, int] = {}
    sizes: list[int] = []
    contents: dict[int, list[memoryview]] = defaultdict(list)
    is_volume = False  # C3D 1.0 has five legacy axes, so its data and diff are a number later
    for field in wire.fields(message):
        if field.number in _VOLUME_AXES and field.kind == wire.VARINT:
            legacy[field.number] = field.integer
            is_volume |= field.number == _DATA
        elif is_volume:
            contents[field.number - 1].append(field.content)
        elif field.number in (_RAW_DATA_TYPE, _RAW_DIFF_TYPE) and field.kind == wire.VARINT:
            raw_types[field.number] = field.integer
        elif field.number == _SHAPE and field.kind == wire.BYTES:
            for dim in wire.fields(field.content):
                if dim.number == 1:
                    sizes += itertools.islice(wire.integers(dim), MAX_AXES + 1)
        elif field.content:
            contents[field.number].append(field.content)
    axes = _VOLUME_AXES if is_volume else _LEGACY_AXES
    shape = tuple(legacy.get(axis, 0) for axis in axes) if legacy else tuple(sizes)
    check_stored_shape(shape, where)

    def values(single: int, double: int, raw: int, raw_type: int) -> HostArray:
        number, dtype = (double, "<f8") if double in contents else (single, "<f4")
        if number not in contents and raw in contents:
            if (code := raw_types.get(raw_type, 0)) not in _RAW_DTYPES:
                raise FormatError(where, f"a stored array has the unknown raw type {code}")
            number, dtype = raw, _RAW_DTYPES[code]
        parts = contents.get(number, [])
        content = parts[0] if len(parts) == 1 else b"".join(parts)
        count, spare = divmod(len(content), np.dtype(dtype).itemsize)
        if spare or count != math.prod(shape):
            raise FormatError(
                where,
                f"a stored array of shape {shape} needs {math.prod(shape)} values but has {count}",
            )
        with np.errstate(over="ignore", invalid="ignore"):
            return np.frombuffer(content, dtype).astype(np.float32, copy=False).reshape(shape)

    data = values(_DATA, _DOUBLE_DATA, _RAW_DATA, _RAW_DATA_TYPE)
    has_diff = contents.keys() & {_DIFF, _DOUBLE_DIFF, _RAW_DIFF}
    diff = values(_DIFF, _DOUBLE_DIFF, _RAW_DIFF, _RAW_DIFF_TYPE) if has_diff else None
    return StoredBlob(shape, data, diff, bool(legacy))


def encode_blob(blob: StoredBlob) -> wire.Pieces:
    """The bytes that Caffe would write, as views of the arrays."""
    arrays: wire.Pieces = []
    for number, array in ((_DATA, blob.data), (_DIFF, blob.diff)):
        if array is None:
            continue
        if array.size != math.prod(blob.shape):
            raise ValueError(f"an array of shape {array.shape} does not fill shape {blob.shape}")
        if array.size:
            flat = np.ascontiguousarray(array, "<f4").reshape(-1)
            arrays += wire.nested(number, [flat.view(np.uint8).data])
    if not blob.legacy:
        shape = pb.BlobProto(shape={"dim": blob.shape}) if blob.shape else pb.BlobProto()
        return [*arrays, shape.SerializeToString()]
    if len(blob.shape) > 4:
        raise ValueError(f"the legacy format has four axes, too few for shape {blob.shape}")
    num, channels, height, width = (1, 1, 1, 1, *blob.shape)[-4:]
    sizes = pb.BlobProto(num=num, channels=channels, height=height, width=width)
    return [sizes.SerializeToString(), *arrays]
