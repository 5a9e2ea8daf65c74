"""BatchNorm's blobs as NVCaffe has stored them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.formats.blobs import StoredBlob

#: The third blob, which divides the mean and the variance, when they are averages already.
UNIT_FACTOR = StoredBlob((1,), np.ones(1, np.float32))


def in_todays_order(blobs: Sequence[StoredBlob]) -> list[StoredBlob]:
    """Vectors: the mean, the variance, their factor, and perhaps the scale and the bias.

    NVCaffe 0.15 and DIGITS stored scale, bias, mean, variance and a counter, and with cuDNN each
    as (1, C, 1, 1). Like NVCaffe 0.17, we know that order by the single number at its end.
    """
    vectors = list(map(_as_vector, blobs))
    if len(blobs) != 5 or blobs[4].data.size != 1:
        return vectors
    # With one channel all blobs are single numbers, so only their shape and the factor can tell.
    if blobs[2].data.size == 1 and (len(blobs[2].shape) == 1 or blobs[2].data.item() == 1):
        return vectors
    scale, bias, mean, variance, _ = vectors
    return [mean, variance, UNIT_FACTOR, scale, bias]


def _as_vector(blob: StoredBlob) -> StoredBlob:
    if blob.data.size not in blob.shape:
        return blob
    diff = None if blob.diff is None else blob.diff.ravel()
    return StoredBlob((blob.data.size,), blob.data.ravel(), diff)
