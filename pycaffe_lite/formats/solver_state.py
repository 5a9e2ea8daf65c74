"""Solver states: .solverstate, binary or HDF5."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycaffe_lite.errors import FormatError, Where
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats import hdf5, wire
from pycaffe_lite.formats.blobs import StoredBlob, decode_blob, encode_blob
from pycaffe_lite.formats.files import PathLike, path_name, read_bytes, write_bytes
from pycaffe_lite.formats.kinds import Kind, explaining_damage, kind_of, wrong_kind

# SolverState's field numbers.
_ITER, _LEARNED_NET, _HISTORY, _CURRENT_STEP = 1, 2, 3, 4

_WANTED = "a solver state (.solverstate)"
_USE_WEIGHTS = "these are weights, so use -weights (in Python, net.copy_from) to start from them"


@dataclass(frozen=True)
class StoredState:
    iteration: int
    #: The path of the weights as it was when they were saved; empty if the file names none.
    learned_net: str
    current_step: int
    history: list[StoredBlob]


def read_state(path: PathLike) -> StoredState:
    """Reads either format, told from the content."""
    content, where = read_bytes(path), Where(path_name(path))
    kind = kind_of(content)
    if kind is Kind.HDF5:
        del content
        state = _read_hdf5(where)
    elif kind is Kind.STATE:
        with explaining_damage(where, content) as message:
            state = _decode(message, where)
    else:
        raise wrong_kind(where, _WANTED, kind, _USE_WEIGHTS if kind is Kind.WEIGHTS else "")
    for name, count in (("iter", state.iteration), ("current_step", state.current_step)):
        if not 0 <= count < 2**31:
            raise FormatError(where, f"the file is damaged: its {name} is {count}")
    return state


def write_state(path: PathLike, state: StoredState, hdf5: bool = False) -> None:
    if hdf5:
        _write_hdf5(path, state)
        return
    pieces: wire.Pieces = [pb.SolverState(iter=state.iteration).SerializeToString()]
    pieces += wire.nested(_LEARNED_NET, [os.fsencode(state.learned_net)])
    for blob in state.history:
        pieces += wire.nested(_HISTORY, encode_blob(blob))
    pieces.append(pb.SolverState(current_step=state.current_step).SerializeToString())
    write_bytes(path, pieces)


def _decode(message: memoryview, where: Where) -> StoredState:
    counts, learned_net, history = {_ITER: 0, _CURRENT_STEP: 0}, "", []
    for field in wire.fields(message):
        if field.kind == wire.VARINT:
            counts[field.number] = field.integer
        elif field.kind == wire.BYTES and field.number == _LEARNED_NET:
            learned_net = os.fsdecode(bytes(field.content))
        elif field.kind == wire.BYTES and field.number == _HISTORY:
            history.append(decode_blob(field.content, where))
    return StoredState(counts[_ITER], learned_net, counts[_CURRENT_STEP], history)


def _read_hdf5(where: Where) -> StoredState:
    with hdf5.reading(where.file) as file:
        names = set(file)
        if "history" not in names:
            advice = _USE_WEIGHTS if "data" in names else "it has no history"
            raise wrong_kind(where, _WANTED, Kind.HDF5, advice)
        group = hdf5.member(file, "history", where)
        if not hdf5.is_group(group):
            raise FormatError(where, '"/history" is not a group of arrays')
        arrays = [
            hdf5.read_array(hdf5.member(group, str(i), where), where) for i in range(len(group))
        ]
        named = "learned_net" in names
        return StoredState(
            int(_hdf5_value(file, "iter", "iu", where)),
            os.fsdecode(_hdf5_value(file, "learned_net", "SO", where)) if named else "",
            int(_hdf5_value(file, "current_step", "iu", where)),
            [StoredBlob(array.shape, array) for array in arrays],
        )


def _hdf5_value(file: Any, name: str, dtype_kinds: str, where: Where) -> Any:
    item = hdf5.member(file, name, where)
    single = not hdf5.is_group(item) and item.size == 1 and item.nbytes < 2**16
    if not single or item.dtype.kind not in dtype_kinds:
        raise FormatError(where, f'"/{name}" does not hold one value of the type that Caffe writes')
    return np.asarray(item[()]).item()


def _write_hdf5(path: PathLike, state: StoredState) -> None:
    with hdf5.writing(path) as file:
        file["iter"] = np.array([state.iteration], np.int32)
        # Caffe reads the string into a buffer of the stored size, so that has to end in a NUL.
        name = os.fsencode(state.learned_net)
        file["learned_net"] = np.array(name, f"S{len(name) + 1}")
        file["current_step"] = np.array([state.current_step], np.int32)
        history = file.create_group("history")
        for index, blob in enumerate(state.history):
            history[str(index)] = np.asarray(blob.data, np.float32).reshape(blob.shape)
