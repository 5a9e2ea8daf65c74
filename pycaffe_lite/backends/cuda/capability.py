"""A card's compute capability, without the point: 61 is a GTX 1080, and 90 an H100."""

from __future__ import annotations

import functools
import re

import cupy
from cupy_backends.cuda.libs import nvrtc

from pycaffe_lite.backends.cuda import driver, libraries
from pycaffe_lite.core import settings
from pycaffe_lite.core.errors import DeviceError

_VARIABLE = "PYCAFFE_LITE_CAPABILITY"
#: This version of cuDNN dropped the cards before Turing.
_CUDNN_FROM_TURING = 91100


@functools.cache
def capability(device_id: int) -> int:
    """That of the card, or of the older one whose code it is asked to run."""
    real, wanted = driver.capability(device_id), settings.pretended_capability()
    _check_libraries(real)
    if not wanted:
        return real
    if not re.fullmatch(r"\d+\.\d", wanted) or (older := int(wanted.replace(".", ""))) > real:
        raise DeviceError(None, f"{_VARIABLE} is {wanted!r}; use 7.5, say, or at most {real / 10}")
    # The driver compiles an older card's PTX for a newer one. CuPy has no setting for that.
    target = str(min(number for number in nvrtc.getSupportedArchs() if number >= older))
    compiler = cupy.cuda.compiler
    compiler._use_ptx, compiler._get_arch = True, lambda: target
    compiler._get_arch_for_options_for_nvrtc = lambda arch=None: (f"-arch=compute_{target}", "ptx")
    return older


def _check_libraries(card: int) -> None:
    """Either would otherwise fail at the first pass, and not say why."""
    cudnn_version = libraries.cudnn_frontend().backend_version()
    if card < min(nvrtc.getSupportedArchs()):
        too_new = "nvrtc"
    elif card < driver.TURING and cudnn_version >= _CUDNN_FROM_TURING:
        too_new = "cudnn"
    else:
        return
    raise RuntimeError(f"{libraries.load(too_new)} has no code for compute capability {card / 10}")
