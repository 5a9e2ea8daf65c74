"""Writes an array as a MATLAB 5 file, which MATLAB and `scipy.io.loadmat` read."""

from __future__ import annotations

import struct

import numpy as np

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.formats.files import PathLike, write_bytes

# The format's numbers for the types of its elements, and for an array of floats.
_INT8, _INT32, _UINT32, _SINGLE, _MATRIX = 1, 5, 6, 7, 14
_SINGLE_CLASS = 7


def write_mat(path: PathLike, name: str, array: HostArray) -> None:
    """MATLAB's first axis is the quickest, so it sees the axes in reverse."""
    matrix = (
        _element(_UINT32, struct.pack("<II", _SINGLE_CLASS, 0))
        + _element(_INT32, np.array(array.shape[::-1], "<i4").tobytes())
        + _element(_INT8, name.encode())
        + _element(_SINGLE, array.astype("<f4").tobytes())
    )
    header = b"MATLAB 5.0 MAT-file".ljust(116) + bytes(8) + b"\x00\x01IM"
    write_bytes(path, [header, _element(_MATRIX, matrix)])


def _element(kind: int, content: bytes) -> bytes:
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)
