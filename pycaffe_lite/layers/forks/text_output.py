"""DetectionOutput as TextBoxes++ has it, with the outline of each word."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.blob import BlobVec
from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers.base import register
from pycaffe_lite.layers.forks.detection_output import COLUMNS, DetectionOutput

#: The edges of a prior that a polygon's corners start from, clockwise from the top left.
POLYGON_EDGES = [0, 1, 2, 1, 2, 3, 0, 3]


@register("DetectionOutput", forks=["textboxes++"])
class TextDetectionOutput(DetectionOutput):
    """Each box has more offsets, and each row as many more columns.

    With `use_polygon`, which is the default, these are x and y of four corners. Without, they are
    x and y of the two upper corners, and a height. Suppression goes by the plain boxes.
    """

    def setup_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        super().setup_blobs(bottom, top)
        param = self.spec.detection_output_param
        self.has_polygons = param.use_polygon or not param.HasField("use_polygon")
        self.columns = COLUMNS + (8 if self.has_polygons else 5)
        if param.code_type != pb.PriorBoxParameter.CENTER_SIZE or not self.code.scales_offsets:
            raise DefinitionError(
                self.where.at("code_type"),
                "outlines need code_type: CENTER_SIZE, without variance_encoded_in_target",
            )

    def decode(self, offsets: HostArray, priors: HostArray, variances: HostArray) -> HostArray:
        boxes, size = (
            super().decode(offsets[:, :4], priors, variances),
            priors[:, 2:] - priors[:, :2],
        )
        units = np.tile(size * variances[:, :2], 4)
        if self.has_polygons:
            return np.hstack([boxes, priors[:, POLYGON_EDGES] + offsets[:, 4:] * units])
        ends = np.tile(priors[:, :2] + size / 2, 2) + offsets[:, 4:8] * units[:, :4]
        return np.hstack([boxes, ends, np.exp(offsets[:, 8:] * variances[:, 3:]) * size[:, 1:]])
