"""Has a decoding process make a whole batch, for readers whose batches take much Python.

A batch of SSD's takes 5 ms under the GIL besides its decoding, which is as long as a small net's
step on a GPU. Handing over the batch leaves this process a tenth of that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.data.batch import Batch, RawImages, Resampling
from pycaffe_lite.data.prefetch import Workspace
from pycaffe_lite.data.transform import Transform
from pycaffe_lite.data.workers import Workers

#: Makes a batch whose first top is images. It must survive pickling.
Maker = Callable[[Workspace], Batch]


def made_elsewhere(
    make: Maker, count: int, transform: Transform, workspace: Workspace
) -> Batch | None:
    """None if no process could make it. Making it here then sizes the buffer, or tells why."""
    decoders, buffer = workspace.workers.decoders, workspace.packed
    if not (buffer.size and decoders.are_ready_for(count)):
        return None
    if not (result := decoders.run(functools.partial(_make, make), buffer)):
        return None
    images, used, channels, rest = result
    parts = [
        np.ndarray((height, width, channels), np.uint8, buffer, offset, strides)
        for offset, height, width, *strides, _ in images.pixels.layouts.tolist()
    ]
    pixels = replace(images.pixels, parts=parts, packed=buffer[:used], **transform.fills(channels))
    return [replace(images, pixels=pixels, mean=transform.mean(channels)), *rest]


def _make(make: Maker, buffer: NDArray[np.uint8]) -> Any:
    """The batch, without what is in the buffer."""
    workspace = Workspace(Workers(1))
    workspace.packed = buffer
    images, *rest = make(workspace)
    if not isinstance(images, RawImages) or workspace.packed is not buffer:
        return None
    pixels = images.pixels
    assert isinstance(pixels, Resampling)
    bare = replace(images, pixels=replace(pixels, parts=[], packed=buffer[:0]), mean=None)
    return bare, pixels.packed.size, images.shape[1], rest
