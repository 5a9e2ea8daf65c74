"""DetectionOutput, from SSD."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.blob import Blob, BlobVec
from pycaffe_lite.core.errors import DefinitionError, warn
from pycaffe_lite.layers.base import HostLayer, register
from pycaffe_lite.layers.forks.boxes import BoxCode, best_first, suppress
from pycaffe_lite.layers.forks.checks import count_priors, require_positive

#: image, label, score, xmin, ymin, xmax, ymax
COLUMNS = 7


class Detector(HostLayer):
    """Its top is a table of detections. If there are none, each image gets a row of -1."""

    in_place = False
    differentiable = False
    columns = COLUMNS

    def check_shapes(self, bottom: BlobVec) -> None:
        raise NotImplementedError

    def detect(self, image: int, bottoms: Sequence[HostArray]) -> HostArray:
        """The rows of one image, without their first column."""
        raise NotImplementedError

    def labels(self) -> Sequence[int]:
        """Those that its rows can have."""
        raise NotImplementedError

    def corners(self, rows: HostArray) -> HostArray:
        """xmin, ymin, xmax and ymax for some of the top's rows."""
        return rows[:, 3:COLUMNS]

    def reshape_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        self.check_shapes(bottom)
        self.images = bottom[0].shape[0]
        top[0].reshape(1, 1, 1, self.columns)

    def forward_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        bottoms = [blob.storage.peek() for blob in self.read_bottoms(bottom)]
        with np.errstate(all="ignore"):
            rows = [self.detect(image, bottoms) for image in range(self.images)]
        if not any(map(len, rows)):
            rows = [np.full((1, self.columns - 1), -1, np.float32)] * self.images
        tables = [np.insert(own, 0, image, axis=1) for image, own in enumerate(rows)]
        table = np.concatenate([np.empty((0, self.columns), np.float32), *tables])
        top[0].reshape(1, 1, *table.shape)
        top[0].storage.store(table)

    def read_bottoms(self, bottom: BlobVec) -> Sequence[Blob]:
        return bottom


@register("DetectionOutput")
class DetectionOutput(Detector):
    """From offsets, scores and PriorBox's boxes to (1, 1, K, 7), a row for each detection.

    A row is (image, label, score, xmin, ymin, xmax, ymax). Rows go by image, then label, then
    falling score. If nothing at all is found, each image gets one row: its index, then -1s.
    """

    bottom_count = (3, 4)  # a fourth is the image, which the fork drew on

    def setup_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        param = self.spec.detection_output_param
        nms = param.nms_param
        self.num_classes: int = param.num_classes
        self.share_location: bool = param.share_location
        self.background_label_id: int = param.background_label_id
        self.code = BoxCode(param.code_type, not param.variance_encoded_in_target)
        self.clip: bool = param.clip
        has_threshold = param.HasField("confidence_threshold")
        self.confidence_threshold = param.confidence_threshold if has_threshold else -math.inf
        self.nms_threshold: float = nms.nms_threshold
        self.eta: float = nms.eta
        #: The most candidates of each class, and the most rows of each image. None is no limit.
        self.top_k = nms.top_k if nms.HasField("top_k") and nms.top_k >= 0 else None
        self.keep_top_k = param.keep_top_k if param.keep_top_k >= 0 else None
        self._check_settings()

    def _check_settings(self) -> None:
        param = self.spec.detection_output_param
        require_positive(self.where, "num_classes", self.num_classes)
        if not self.nms_threshold >= 0:
            raise DefinitionError(
                self.where.at("nms_threshold"),
                f"nms_threshold must be 0 or more, not {self.nms_threshold:g}",
            )
        if not 0 < self.eta <= 1:
            raise DefinitionError(
                self.where.at("eta"), f"eta must be above 0 and at most 1, not {self.eta:g}"
            )
        # Not an error, since SSD's published deploy nets name their author's output folder.
        if param.save_output_param.output_directory or param.visualize:
            warn(
                self.where.at("visualize").at("save_output_param"),
                "detections are neither saved to files nor shown; read them from the top",
            )

    def check_shapes(self, bottom: BlobVec) -> None:
        offsets = (self.columns - 3) * (1 if self.share_location else self.num_classes)
        count_priors(self, [blob.shape for blob in bottom], offsets, self.num_classes)

    def labels(self) -> Sequence[int]:
        return [label for label in range(self.num_classes) if label != self.background_label_id]

    def read_bottoms(self, bottom: BlobVec) -> Sequence[Blob]:
        return bottom[:3]

    def detect(self, image: int, bottoms: Sequence[HostArray]) -> HostArray:
        priors = bottoms[2][0].reshape(2, -1, 4)
        offsets = bottoms[0][image].reshape(priors.shape[1], -1, self.columns - 3)
        found: list[HostArray] = [np.empty((0, self.columns - 1), np.float32)]
        for label, column in enumerate(bottoms[1][image].reshape(-1, self.num_classes).T):
            chosen = np.flatnonzero(column > self.confidence_threshold)
            if label == self.background_label_id or not chosen.size:
                continue
            chosen = chosen[best_first(column[chosen], self.top_k)]
            own = 0 if self.share_location else label
            boxes = self.decode(offsets[chosen, own], *priors[:, chosen])
            kept = suppress(boxes[:, :4], self.nms_threshold, self.keep_top_k, self.eta)
            labels = np.full(len(kept), label, np.float32)
            found.append(np.column_stack([labels, column[chosen[kept]], boxes[kept]]))
        rows = np.concatenate(found)
        return rows[np.sort(best_first(rows[:, 1], self.keep_top_k))]

    def decode(self, offsets: HostArray, priors: HostArray, variances: HostArray) -> HostArray:
        boxes = self.code.decode(offsets, priors, variances)
        return boxes.clip(0, 1) if self.clip else boxes
