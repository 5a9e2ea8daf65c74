"""Filter."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.core.blob import BlobVec
from pycaffe_lite.core.errors import DefinitionError, ShapeError
from pycaffe_lite.layers.base import HostLayer, register
from pycaffe_lite.layers.shapes import describe_bottom


@register("Filter")
class Filter(HostLayer):
    """Keeps the items of each bottom whose value in the last bottom, the selector, is not zero."""

    bottom_count = (2, None)
    top_count = (1, None)
    in_place = False

    def setup_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        if len(top) != len(bottom) - 1:
            raise DefinitionError(
                self.where,
                f"there are {len(bottom)} bottoms and {len(top)} tops; "
                "give one top for each bottom but the last, which is the selector",
            )
        self.label_bottoms = (len(top),)
        self._is_first_reshape = True

    def reshape_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        *sources, selector = bottom
        if not selector.shape or any(size != 1 for size in selector.shape[1:]):
            raise ShapeError(
                self.where,
                f"the selector has shape {selector.shape}; it must be (N) or (N, 1, ...)",
            )
        count = selector.shape[0]
        for index, source in enumerate(sources):
            if source.shape[:1] != (count,):
                raise ShapeError(
                    self.where,
                    f"{describe_bottom(self, index, source.shape)} must have as many items as the "
                    f"selector, {count}",
                )
        # The selector has no values yet when the net is built, so later layers see a full batch.
        self._kept = (
            np.arange(count) if self._is_first_reshape else np.flatnonzero(selector.storage.peek())
        )
        self._is_first_reshape = False
        for source, target in zip(sources, top):
            target.reshape(len(self._kept), *source.shape[1:])

    def forward_blobs(self, bottom: BlobVec, top: BlobVec) -> None:
        for source, target in zip(bottom, top):
            target.storage.store(source.storage.peek()[self._kept])

    def backward_blobs(self, top: BlobVec, propagate_down: list[bool], bottom: BlobVec) -> None:
        for source, target, wanted in zip(bottom, top, propagate_down):
            if wanted:
                diff = np.zeros(source.shape, np.float32)
                diff[self._kept] = target.storage.peek(diff=True)
                source.storage.store(diff, diff=True)
