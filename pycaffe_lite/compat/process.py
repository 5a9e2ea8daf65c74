"""pycaffe's small module-level calls: the log, the timer, the list of types, and solver ranks."""

from __future__ import annotations

import operator
import time
from typing import NoReturn

from pycaffe_lite import log as glog
from pycaffe_lite import runtime
from pycaffe_lite.errors import DeviceError, warn
from pycaffe_lite.layers import layer_types

_ONE_GPU = "pycaffe-lite trains on one GPU"
_solvers = {"count": 1, "rank": 0}


def layer_type_list() -> list[str]:
    """Every `type` that a prototxt may name, sorted."""
    return sorted(layer_types())


def init_log(level: int | None = None, to_stderr: bool | None = None) -> None:
    """Drops log lines below `level` (0 info, 1 warning, 2 error).

    With `to_stderr` false, only errors are printed.
    """
    glog.configure(level, to_stderr)


def log(text: str) -> None:
    """Writes a line of the log."""
    glog.info(str(text))


class Timer:
    """Measures the time from `start` to `stop`, waiting for the device at both."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = self._now()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = self._now() - self._started, None

    @property
    def ms(self) -> float:
        """The last interval in milliseconds. Reading it stops the timer."""
        self.stop()
        return 1000 * self._seconds

    @staticmethod
    def _now() -> float:
        runtime.current_backend().synchronize()
        return time.perf_counter()


def has_nccl() -> bool:
    return False


class NCCL:
    """Caffe's link between the solvers of several GPUs. Scripts ask `has_nccl` before using it."""

    def __init__(self, solver: object, uid: bytes | str) -> None:
        self.new_uid()

    @staticmethod
    def new_uid() -> NoReturn:
        raise DeviceError(None, f"{_ONE_GPU}, so it has no NCCL; use iter_size for a larger batch")


def solver_count() -> int:
    return _solvers["count"]


def solver_rank() -> int:
    return _solvers["rank"]


def set_solver_count(count: int) -> None:
    """Scripts read the count and the rank back, to share out their data. Nothing else does."""
    if operator.index(count) < 1:
        raise ValueError(f"the solver count is at least 1, not {count}")
    if count > 1:
        warn(None, f"{_ONE_GPU}, so these {count} solvers will not exchange gradients")
    _solvers["count"] = int(count)


def set_solver_rank(rank: int) -> None:
    if operator.index(rank) < 0:
        raise ValueError(f"the solver rank is at least 0, not {rank}")
    _solvers["rank"] = int(rank)


def set_multiprocess(multiprocess: bool) -> None:
    """Has no effect: it only lets Caffe use Python layers with several GPUs."""
