"""How a run is watched: the loss that is shown, and the hooks for a command's progress bar."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

from pycaffe_lite.errors import CaffeError, warn

#: The loss of one forward pass. Calling it waits for the device.
PendingLoss = Callable[[], float]


class LossWindow:
    """The losses of the last `average_loss` iterations, left on the device until one is shown."""

    def __init__(self) -> None:
        self._iterations: deque[Sequence[PendingLoss]] = deque()

    def clear(self) -> None:
        self._iterations.clear()

    def add(self, passes: Sequence[PendingLoss], length: int) -> None:
        self._iterations.append(passes)
        while len(self._iterations) > length:
            self._iterations.popleft()

    def latest(self) -> float:
        return _mean_loss(self._iterations[-1])

    def mean(self) -> float:
        return sum(map(_mean_loss, self._iterations)) / len(self._iterations)


def _mean_loss(passes: Sequence[PendingLoss]) -> float:
    return sum(loss() for loss in passes) / len(passes)


class DivergenceError(CaffeError):
    """The loss or the weights are no longer finite."""


class Monitor:
    """The Python API's way: no bar, and a run that diverges goes on after one warning."""

    def __init__(self) -> None:
        #: Requests, which a signal handler may make. The solver heeds them between iterations.
        self.stop_wanted = False
        self.snapshot_wanted = False
        self.divergence_reported = False

    def wants_loss(self) -> bool:
        """Whether to wait for this iteration's loss although `display` is not due."""
        return False

    def trained(self, iteration: int, loss: float | None) -> None:
        """Called after each update, with the iteration's loss if it was read."""

    def testing(self, batch: int, batches: int) -> None:
        """Called with the number of batches done, before each batch of a test and at its end."""

    def diverged(self, error: DivergenceError) -> None:
        self.divergence_reported = True
        warn(error.where, error.problem)
