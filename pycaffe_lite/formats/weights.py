"""Weights files: .caffemodel in its three generations, and HDF5."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pycaffe_lite.core.errors import FormatError, Where, warn
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats import hdf5, wire
from pycaffe_lite.formats.blobs import StoredBlob, decode_blob, encode_blob
from pycaffe_lite.formats.files import PathLike, path_name, read_bytes, write_bytes
from pycaffe_lite.formats.kinds import (
    LAYER_FIELD,
    V1_LAYER_FIELD,
    Kind,
    explaining_damage,
    kind_of,
    wrong_kind,
)
from pycaffe_lite.formats.solver_state import read_state
from pycaffe_lite.formats.strings import decode_name

_WANTED = "weights (.caffemodel)"
_PROTOBUF_LIMIT_BYTES = 2**31 - 1


@dataclass(frozen=True)
class StoredLayer:
    name: str
    blobs: list[StoredBlob]
    #: Each blob's position in the layer, if there are gaps: HDF5 leaves out borrowed blobs.
    positions: Sequence[int] | None = None
    #: Known only in today's .caffemodel, as is whether it is a Scale layer over axis 1.
    bottoms: tuple[bytes, ...] = ()
    tops: tuple[bytes, ...] = ()
    scales_channels: bool = False

    def by_position(self) -> dict[int, StoredBlob]:
        return dict(zip(self.positions or range(len(self.blobs)), self.blobs))


@dataclass(frozen=True)
class StoredWeights:
    #: Every layer in the file, those without blobs too.
    layers: list[StoredLayer]
    hdf5: bool


@dataclass(frozen=True)
class _Generation:
    """The field numbers in one kind of layer message."""

    name: int
    blobs: int


_V0, _V1, _V2 = _Generation(1, 50), _Generation(4, 6), _Generation(1, 7)
_V0_LAYER_FIELD = 1  # inside a V1 layer
_TYPE, _BOTTOM, _TOP, _SCALE_PARAM = 2, 3, 4, 142  # in today's layer
_SCALE_AXIS = 1


def read_weights(path: PathLike) -> StoredWeights:
    """The names and blobs in a weights file, whose format is told from its content.

    The layers' settings are not needed, since forks gave other meanings to the same numbers.
    """
    content, where = read_bytes(path), Where(path_name(path))
    if kind_of(content) is Kind.HDF5:
        del content
        return StoredWeights(_read_hdf5(where), hdf5=True)
    return decode_weights(content, where)


def decode_weights(content: bytes, where: Where) -> StoredWeights:
    """The same from a .caffemodel's bytes."""
    refuse_other_kinds(kind_of(content), where)
    with explaining_damage(where, content) as message:
        layers = [
            _decode_layer(field.content, _V2 if field.number == LAYER_FIELD else _V1, where)
            for field in wire.fields(message)
            if field.kind == wire.BYTES and field.number in (V1_LAYER_FIELD, LAYER_FIELD)
        ]
    if not layers:
        raise FormatError(where, "the file holds no layers; copy or download it again")
    return StoredWeights(layers, hdf5=False)


def refuse_other_kinds(kind: Kind, where: Where) -> None:
    if kind is Kind.STATE:
        raise _state_error(where)
    if kind is not Kind.WEIGHTS:
        advice = "if it is the prototxt, the arguments look swapped" if kind is Kind.TEXT else ""
        raise wrong_kind(where, _WANTED, kind, advice)


def write_weights(
    path: PathLike, net_name: str, layers: Iterable[tuple[pb.LayerParameter, Sequence[StoredBlob]]]
) -> None:
    """Writes a .caffemodel. The blobs given replace any that a layer's message holds."""
    pieces: wire.Pieces = [pb.NetParameter(name=net_name).SerializeToString()]
    for spec, blobs in layers:
        bare = pb.LayerParameter()
        bare.CopyFrom(spec)
        bare.ClearField("blobs")
        layer: wire.Pieces = [bare.SerializePartialToString()]
        for blob in blobs:
            layer += wire.nested(_V2.blobs, encode_blob(blob))
        pieces += wire.nested(LAYER_FIELD, layer)
    write_bytes(path, pieces)
    if sum(map(len, pieces)) > _PROTOBUF_LIMIT_BYTES:
        warn(Where(path_name(path)), "other programs cannot read over 2 GiB; use HDF5 for them")


def write_weights_hdf5(
    path: PathLike, layers: Iterable[tuple[str, Mapping[int, StoredBlob]]]
) -> None:
    """Writes `data/<layer>/<position>`, and the same under `diff` for the blobs that have one."""
    with hdf5.writing(path) as file:
        data = file.create_group("data")
        for name, blobs in layers:
            key = _hdf5_key(name, data)
            group = data.create_group(key)
            if key != name:
                group.attrs["name"] = np.frombuffer(name.encode() + b"\n", np.uint8)
            for position, blob in blobs.items():
                group[str(position)] = np.asarray(blob.data, np.float32).reshape(blob.shape)
                if blob.diff is not None:
                    diff = np.asarray(blob.diff, np.float32).reshape(blob.shape)
                    file[f"diff/{key}/{position}"] = diff


def _hdf5_key(name: str, group: Any) -> str:
    """A new member name for a layer, which HDF5 cannot take for a path."""
    key = name.replace("/", "%2F").replace("\0", "%00")
    while key in ("", ".") or key in group:
        key += "%"
    return key


def _decode_layer(message: memoryview, generation: _Generation, where: Where) -> StoredLayer:
    name, blobs = "", []
    others: dict[int, list[memoryview]] = defaultdict(list)
    for field in wire.fields(message):
        if field.kind != wire.BYTES:
            continue
        if generation is _V1 and field.number == _V0_LAYER_FIELD:
            return _decode_layer(field.content, _V0, where)
        if field.number == generation.name:
            name = decode_name(bytes(field.content))
        elif field.number == generation.blobs:
            blobs.append(field.content)
        elif generation is _V2:
            others[field.number].append(field.content)
    is_scale = bool(blobs) and list(map(bytes, others[_TYPE])) == [b"Scale"]
    return StoredLayer(
        name,
        [decode_blob(blob, replace(where, layer=name)) for blob in blobs],
        bottoms=tuple(map(bytes, others[_BOTTOM])),
        tops=tuple(map(bytes, others[_TOP])),
        scales_channels=is_scale and all(map(_is_over_channels, others[_SCALE_PARAM])),
    )


def _is_over_channels(scale_param: memoryview) -> bool:
    try:
        return all(f.integer == 1 for f in wire.fields(scale_param) if f.number == _SCALE_AXIS)
    except wire.WireError:  # a fork has something else under that number
        return False


def _read_hdf5(where: Where) -> list[StoredLayer]:
    with hdf5.reading(where.file) as file:
        names = set(file)
        if "history" in names and "data" not in names:
            raise _state_error(where)
        if "data" not in names or not hdf5.is_group(data := hdf5.member(file, "data", where)):
            raise wrong_kind(where, _WANTED, Kind.HDF5, "it has no data/<layer>/<number> arrays")
        diff = hdf5.member(file, "diff", where) if "diff" in names else None
        return list(_hdf5_layers(data, diff, where))


def _hdf5_layers(data: Any, diff: Any, where: Where) -> Iterator[StoredLayer]:
    """Groups within groups are layers too: other programs store "a/b" as b inside a."""
    pending: list[tuple[str | None, Any, Any]] = [(None, data, diff)]
    seen = set()
    while pending:
        name, group, diffs = pending.pop()
        if group.id in seen:
            raise FormatError(where, "the HDF5 file's groups are linked to each other")
        seen.add(group.id)
        if "name" in group.attrs and name is not None:
            name = decode_name(bytes(group.attrs["name"])).removesuffix("\n")
        here = replace(where, layer=name)
        blobs, children = {}, []
        for key in group.id:
            item, text = hdf5.member(group, key, here), decode_name(key)
            has_diff = hdf5.is_group(diffs) and diffs.id.links.exists(key)
            diff_item = hdf5.member(diffs, key, here) if has_diff else None
            if hdf5.is_group(item):
                children.append((text if name is None else f"{name}/{text}", item, diff_item))
            elif name is not None and re.fullmatch(r"[0-9]{1,9}", text):
                blobs[int(text)] = _hdf5_blob(item, diff_item, here)
        if name is not None and (blobs or not children):
            positions = sorted(blobs)
            yield StoredLayer(name, [blobs[position] for position in positions], positions)
        pending += reversed(children)


def _hdf5_blob(data_item: Any, diff_item: Any, where: Where) -> StoredBlob:
    data = hdf5.read_array(data_item, where)
    diff = None if diff_item is None else hdf5.read_array(diff_item, where)
    if diff is not None and diff.shape != data.shape:
        raise FormatError(where, f"a stored diff has shape {diff.shape}, its data {data.shape}")
    return StoredBlob(data.shape, data, diff)


def _state_error(where: Where) -> FormatError:
    try:
        weights = read_state(where.file).learned_net
    except FormatError:
        return wrong_kind(where, _WANTED, Kind.UNKNOWN)
    advice = f"its weights are in {weights!r}" if weights else "give the .caffemodel saved with it"
    return wrong_kind(where, _WANTED, Kind.STATE, advice)
