"""FLOWriter, by which FlowNet's descendants hand over their results."""

from __future__ import annotations

import os

import numpy as np

from pycaffe_lite.core.blob import BlobVec
from pycaffe_lite.core.errors import DefinitionError, ShapeError
from pycaffe_lite.formats.files import write_bytes
from pycaffe_lite.formats.strings import local_path
from pycaffe_lite.layers.base import HostLayer, register
from pycaffe_lite.layers.shapes import describe_bottom


@register("FLOWriter")
class FloWriter(HostLayer):
    """Writes each item's optical flow to a Middlebury .flo file, numbered by the pass."""

    top_count = (0, 0)
    differentiable = False

    def setup_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        param = self.spec.writer_param
        if not (param.file or param.folder):
            raise DefinitionError(self.where, "writer_param needs a folder or a file")
        self._passes = 0

    def reshape_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        shape = tuple(bottom[0].shape)
        if len(shape) != 4 or shape[1] != 2:
            raise ShapeError(self.where, f"{describe_bottom(self, 0, shape)} must be (N, 2, H, W)")
        if self.spec.writer_param.file and shape[0] > 1:
            raise ShapeError(self.where.at("file"), "a file holds one item; name a folder instead")

    def forward_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        param, flows = self.spec.writer_param, bottom[0].storage.peek()
        header = b"PIEH" + np.array(flows.shape[:1:-1], "<i4").tobytes()  # width, height
        for item, flow in enumerate(flows):
            number = f"{self._passes:07d}" + f"({item:03d})" * (len(flows) > 1)
            name = f"{param.folder}/{param.prefix}{number}{param.suffix}.flo"
            path = local_path(param.file or name)
            os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
            write_bytes(path, [header, flow.transpose(1, 2, 0).astype("<f4").tobytes()])
        self._passes += 1
