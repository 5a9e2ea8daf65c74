"""DetectionOutput, from SSD."""

from __future__ import annotations

import math

import numpy as np

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.blob import BlobVec
from pycaffe_lite.core.errors import DefinitionError, warn
from pycaffe_lite.layers.base import HostLayer, register
from pycaffe_lite.layers.forks.boxes import BoxCode, best_first, suppress
from pycaffe_lite.layers.forks.checks import count_priors, require_positive

#: image, label, score, xmin, ymin, xmax, ymax
COLUMNS = 7
_SCORE = 2


@register("DetectionOutput")
class DetectionOutput(HostLayer):
    """From offsets, scores and PriorBox's boxes to (1, 1, K, 7), a row for each detection.

    A row is (image, label, score, xmin, ymin, xmax, ymax). Rows go by image, then label, then
    falling score. If nothing at all is found, each image gets one row: its index, then -1s.
    """

    bottom_count = (3, 4)  # a fourth is the image, which the fork drew on
    in_place = False
    differentiable = False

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

    def reshape_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        offsets = 4 if self.share_location else 4 * self.num_classes
        count_priors(self, [blob.shape for blob in bottom], offsets, self.num_classes)
        self.images = bottom[0].shape[0]
        top[0].reshape(1, 1, 1, COLUMNS)

    def forward_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        offsets, scores, priors = (blob.storage.peek() for blob in bottom[:3])
        priors = priors[0].reshape(2, -1, 4)
        with np.errstate(all="ignore"):
            rows = [
                self._detect(image, offsets[image], scores[image], priors)
                for image in range(len(offsets))
            ]
        if any(map(len, rows)):
            table = np.concatenate(rows)
        else:
            table = np.full((len(rows), COLUMNS), -1, np.float32)
            table[:, 0] = range(len(rows))
        top[0].reshape(1, 1, *table.shape)
        top[0].storage.store(table)

    def _detect(
        self, image: int, offsets: HostArray, scores: HostArray, priors: HostArray
    ) -> HostArray:
        """The rows of one image."""
        offsets = offsets.reshape(priors.shape[1], -1, 4)
        found: list[HostArray] = [np.empty((0, COLUMNS), np.float32)]
        for label, column in enumerate(scores.reshape(-1, self.num_classes).T):
            chosen = np.flatnonzero(column > self.confidence_threshold)
            if label == self.background_label_id or not chosen.size:
                continue
            chosen = chosen[best_first(column[chosen], self.top_k)]
            own = 0 if self.share_location else label
            boxes = self.code.decode(offsets[chosen, own], *priors[:, chosen])
            boxes = boxes.clip(0, 1) if self.clip else boxes
            kept = suppress(boxes, self.nms_threshold, self.keep_top_k, self.eta)
            heads = np.full((len(kept), 2), (image, label), np.float32)
            found.append(np.column_stack([heads, column[chosen[kept]], boxes[kept]]))
        rows = np.concatenate(found)
        return rows[np.sort(best_first(rows[:, _SCORE], self.keep_top_k))]
