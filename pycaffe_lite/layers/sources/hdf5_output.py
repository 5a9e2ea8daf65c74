"""HDF5Output: writes its two bottoms to a file."""

from __future__ import annotations

import math
import os
from typing import Any

from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.core.blob import BlobVec
from pycaffe_lite.core.errors import DataError, DefinitionError, ShapeError, printable
from pycaffe_lite.core.ranks import solver_rank
from pycaffe_lite.data.problems import missing
from pycaffe_lite.formats import hdf5
from pycaffe_lite.formats.strings import local_path
from pycaffe_lite.layers.base import HostLayer, register

_NAMES = ("data", "label")
_CHUNK_BYTES = 64 << 10


@register("HDF5Output")
class HDF5Output(HostLayer):
    """Writes the datasets `data` and `label`, padded to four axes.

    The first pass replaces the file and later ones append to it. It is closed between passes, so
    it can be read at any time. Of several ranks, only the first writes.
    """

    bottom_count = (2, 2)
    top_count = (0, 0)
    differentiable = False

    def setup_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        name = local_path(self.spec.hdf5_output_param.file_name)
        if not name:
            raise DefinitionError(self.where, "set file_name in hdf5_output_param")
        folder = os.path.dirname(name)
        if folder and not self.inspect_only and not os.path.isdir(folder):
            raise DataError(self.where.at("file_name"), missing("folder", folder).problem)
        self.path = os.path.abspath(name)
        self.started = False
        self.writes = solver_rank() == 0

    def reshape_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        data, label = (tuple(blob.shape) for blob in bottom)
        if (data or (1,))[0] != (label or (1,))[0]:
            raise ShapeError(
                self.where, f"the bottoms must have as many rows, but they are {data} and {label}"
            )

    def forward_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        if not self.writes:
            return
        arrays = [
            blob.storage.peek().reshape(*blob.shape, *[1] * (4 - len(blob.shape)))
            for blob in bottom
        ]
        if self.started and os.path.exists(self.path):
            chunks = sum(4 * math.prod(_chunk_shape(array)) for array in arrays)
            opened = hdf5.appending(self.path, sum(array.nbytes for array in arrays) + chunks)
        else:
            opened = hdf5.writing(self.path)
        try:
            with opened as file:
                datasets = [self._dataset(file, *pair) for pair in zip(_NAMES, arrays)]
                for dataset, array in zip(datasets, arrays):
                    rows = len(dataset)
                    dataset.resize(rows + len(array), axis=0)
                    dataset[rows:] = array
        except OSError as error:
            problem = printable(f"cannot write {self.path}: {error}")
            raise DataError(self.where.at("file_name"), problem) from error
        self.started = True

    def _dataset(self, file: Any, name: str, array: HostArray) -> Any:
        row = array.shape[1:]
        if name not in file:
            chunks = _chunk_shape(array)
            file.create_dataset(name, (0, *row), "f4", maxshape=(None, *chunks[1:]), chunks=chunks)
        if file[name].shape[1:] != row:
            raise ShapeError(
                self.where,
                f'rows of shape {row} cannot follow those of {file[name].shape[1:]} in "{name}"; '
                "keep the shape, or write to another file",
            )
        return file[name]


def _chunk_shape(array: HostArray) -> Shape:
    row = [max(1, size) for size in array.shape[1:]]
    return (max(1, _CHUNK_BYTES // (4 * math.prod(row))), *row)
