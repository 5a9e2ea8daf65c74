"""For layers that choose by value, which takes sorting and loops that only the host runs well."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core.arrays import Array
from pycaffe_lite.core.context import Context


def on_host(array: Array, ctx: Context) -> NDArray[Any]:
    """Read-only. It waits for the device, so the layer must not be `capturable`."""
    if ctx.device.is_host:
        return array
    copy = np.empty(array.shape, array.dtype)
    if copy.size:
        ctx.device.download(ctx.xp.ascontiguousarray(array), copy)
    return copy
