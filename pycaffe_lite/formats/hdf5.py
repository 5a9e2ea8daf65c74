"""Reading and writing HDF5 files that stand alone: nothing in one may point to another file."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pycaffe_lite.core.errors import CaffeError, FormatError, Where, printable
from pycaffe_lite.core.imports import preload
from pycaffe_lite.formats.blobs import check_stored_shape
from pycaffe_lite.formats.files import PathLike, path_name, write_bytes

# Deflate packs at most 1032 bytes into one. An array that claims more was never stored, and a tiny
# file must not make us allocate it.
_MAX_COMPRESSION = 1100
_ALWAYS_ALLOWED_BYTES = 2**20
#: Room for the index of a dataset's chunks to grow a level.
_INDEX_BYTES = 2**16


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[Any]:
    """Gives the open file, and turns what h5py raises in the block into a FormatError."""
    import h5py

    name = path_name(path)
    try:
        with open(name, "rb") as stream, h5py.File(stream, "r") as file:
            yield file
    except CaffeError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise FormatError(
            Where(name),
            f"the HDF5 file is damaged or ends early ({printable(str(error))}); "
            "copy or download it again",
        ) from None


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[Any]:
    """Gives an empty file, which replaces `path` when the block succeeds.

    It is put together in memory, because the HDF5 library does not recover from a full disk.
    """
    preload("h5py")  # HDF5Output gets here in a pass
    import h5py

    image = io.BytesIO()
    with h5py.File(image, "w", libver=("earliest", "v108")) as file:  # for Caffe's old HDF5
        yield file
    write_bytes(path, [image.getvalue()])


@contextlib.contextmanager
def appending(path: str, nbytes: int) -> Iterator[Any]:
    """Gives the open file, with room for `nbytes` more of data.

    The room is taken first, by plain writing, so that a full disk leaves the file as it was. The
    HDF5 library gives back what it has not used.
    """
    import h5py

    size = os.path.getsize(path)
    try:
        with open(path, "ab") as stream:
            stream.write(bytes(nbytes + nbytes // 100 + _INDEX_BYTES))
        # Closing a dataset crashes if it cannot write out its cache, so it gets none.
        file = h5py.File(path, "r+", rdcc_nbytes=0)
    except BaseException:
        os.truncate(path, size)
        raise
    with file:
        yield file


def member(group: Any, name: str | bytes, where: Where) -> Any:
    """The group or dataset that is stored under `name` directly in `group`."""
    import h5py

    key = name if isinstance(name, bytes) else name.encode()
    shown = printable(f"{group.name.rstrip('/')}/{key.decode(errors='replace')}")
    if not group.id.links.exists(key):
        raise FormatError(where, f'the HDF5 file has no "{shown}"')
    if group.id.links.get_info(key).type == h5py.h5l.TYPE_HARD:
        found = group[key]
        if not isinstance(found, h5py.Dataset) or not (found.external or found.is_virtual):
            return found
    raise FormatError(
        where,
        f'"{shown}" is a link, which could lead to another file and is not followed; '
        "store the values in this file",
    )


def is_group(item: Any) -> bool:
    import h5py

    return isinstance(item, h5py.Group)


def read_array(dataset: Any, where: Where, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    shown = printable(str(dataset.name))
    if getattr(dataset, "shape", None) is None or dataset.dtype.kind not in "fiu":
        raise FormatError(where, f'"{shown}" is not an array of numbers')
    check_stored_shape(dataset.shape, where)
    stored_bytes = dataset.id.get_storage_size()
    if dataset.nbytes > max(stored_bytes * _MAX_COMPRESSION, _ALWAYS_ALLOWED_BYTES):
        raise FormatError(
            where, f'"{shown}" claims shape {dataset.shape} but holds only {stored_bytes} bytes'
        )
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(dataset[()], dtype)
