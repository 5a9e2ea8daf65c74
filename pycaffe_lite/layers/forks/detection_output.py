"""DetectionOutput, from SSD."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycaffe_lite.core.arrays import Array
from pycaffe_lite.core.blob import BlobVec
from pycaffe_lite.core.errors import DefinitionError, warn
from pycaffe_lite.core.ops import Selection
from pycaffe_lite.layers.base import HostLayer, register
from pycaffe_lite.layers.forks.boxes import BoxCode, best_first
from pycaffe_lite.layers.forks.checks import count_priors, require_positive
from pycaffe_lite.layers.forks.selection import select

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
        self._selection = Selection(
            _Decoder(self.code, self.num_classes, self.clip), self.top_k, self.keep_top_k,
            self.nms_threshold, self.eta, self.confidence_threshold, self.background_label_id,
        )  # fmt: skip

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
        found = select(self._selection, bottom[:3])
        images, labels = np.divmod(found[:, 0], self.num_classes)
        parts = np.split(
            np.column_stack([images, labels, found[:, 1:]]),
            np.searchsorted(images, range(1, self.images)),
        )
        rows = [part[np.sort(best_first(part[:, _SCORE], self.keep_top_k))] for part in parts][
            : self.images
        ]
        if any(map(len, rows)):
            table = np.concatenate(rows)
        else:
            table = np.full((len(rows), COLUMNS), -1, np.float32)
            table[:, 0] = range(len(rows))
        top[0].reshape(1, 1, *table.shape)
        top[0].storage.store(table)


@dataclass(frozen=True)
class _Decoder:
    code: BoxCode
    classes: int
    clip: bool

    def __call__(
        self, xp: Any, offsets: Array, scores: Array, priors: Array
    ) -> tuple[Array, Array]:
        priors = priors[0].reshape(2, -1, 1, 4)
        images, count = len(offsets), priors.shape[1]
        sets = math.prod(offsets.shape[1:]) // (4 * count)
        boxes = self.code.decode(offsets.reshape(images, count, sets, 4), priors[0], priors[1])
        return boxes.clip(0, 1) if self.clip else boxes, scores.reshape(images, count, self.classes)
