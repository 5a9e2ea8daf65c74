"""The seed, and the random streams that layers draw from on any device."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core.arrays import HostArray, Shape

_seeds = np.random.SeedSequence()


def set_random_seed(seed: int) -> None:
    """Makes the fillers, data order and random layers of the nets built after it repeatable."""
    global _seeds
    _seeds = np.random.SeedSequence(operator.index(seed) % 2**64)


def new_generator() -> np.random.Generator:
    """An independent generator. The nth one after `set_random_seed` is always the same."""
    return np.random.default_rng(_seeds.spawn(1)[0])


def new_stream() -> HostArray:
    """A stream is three uint32 stored as float32 bits: two of seed, and a count of draws.

    Its numbers are a hash of these and the element's index, so a pass can be repeated from a
    copy of the stream, and a GPU needs no new recording for new numbers.
    """
    return np.append(new_generator().integers(2**32, size=2), 0).astype(np.uint32).view(np.float32)


def _mix(x: NDArray[Any]) -> NDArray[Any]:
    """Chris Wellons's `lowbias32` integer hash, in place. kernels/feed.cu has its twin."""
    x ^= x >> 16
    x *= np.uint32(0x7FEB352D)
    x ^= x >> 15
    x *= np.uint32(0x846CA68B)
    x ^= x >> 16
    return x


def draw_uniform(stream: HostArray, shape: Shape) -> HostArray:
    """The stream's next numbers in [0, 1). Advances it by one draw."""
    words = stream.view(np.uint32)
    keys = _mix(words[:2] + _mix(words[2:].copy()))
    words[2:] += 1
    x = _mix(np.arange(math.prod(shape), dtype=np.uint32) + keys[0])
    x ^= keys[1]
    return ((_mix(x) >> 8).astype(np.float32) * np.float32(2**-24)).reshape(shape)
