"""Images of optical flow in LRCN (LisaAnne/lisa-caffe-public).

Their first channel is the motion across, so a mirror image has it reversed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pycaffe_lite.compat import images as plain
from pycaffe_lite.compat.forks.members import member_of
from pycaffe_lite.compat.transformer import Transformer
from pycaffe_lite.core.arrays import HostArray


@member_of(Transformer, property)
def is_flow(self: Transformer) -> dict[str, bool]:
    """What `set_is_flow` has noted, by input."""
    return vars(self).setdefault("_is_flow", {})


@member_of(Transformer)
def set_is_flow(self: Transformer, in_: str, is_flow: bool) -> None:
    """Notes that an input is optical flow. As in the fork, `preprocess` does not look at it."""
    self._shape(in_)
    vars(self).setdefault("_is_flow", {})[in_] = is_flow


def flip_image(im: ArrayLike, scale: float = 128, is_flow: bool = False) -> NDArray[Any]:
    """The mirror of an (H, W, K) image. With `is_flow`, its first channel x becomes scale - x."""
    mirror = np.array(np.asarray(im)[:, ::-1])
    if is_flow:
        mirror[:, :, 0] = scale - mirror[:, :, 0]
    return mirror


def oversample(
    images: Sequence[ArrayLike] | NDArray[Any], crop_dims: Iterable[int], flow: bool = False
) -> HostArray:
    """Ten crops of each (H, W, K) image: the four corners, the centre, and then their mirrors.

    With `flow`, the first channel x of each mirror becomes 1 - x.
    """
    crops = plain.oversample(images, crop_dims)
    if flow:
        is_mirror = np.arange(len(crops)) % 10 >= 5
        crops[is_mirror, :, :, 0] = 1 - crops[is_mirror, :, :, 0]
    return crops
