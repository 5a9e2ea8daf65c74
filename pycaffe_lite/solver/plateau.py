"""SSD's `lr_policy: "plateau"`, which lowers the rate when the loss has stopped falling."""

from __future__ import annotations

import math

from pycaffe_lite.core import log
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.solver.rates import warm_up_length


class Plateau:
    """Watches the mean of the last `average_loss` losses.

    Unlike the log's mean, this one outlasts a call of `step` and a snapshot, so the schedule is
    the same however a run is cut up.
    """

    def __init__(self) -> None:
        self.progress = pb.PlateauProgress()

    def remember(self, param: pb.SolverParameter, loss: float) -> None:
        if param.lr_policy == "plateau":
            self.progress.loss.append(loss)
            del self.progress.loss[: -param.average_loss]

    def schedule_step(self, param: pb.SolverParameter, iteration: int, before: int) -> int:
        """How often the rate has dropped, once `iteration`'s loss is remembered."""
        seen, step = self.progress, before
        if iteration < warm_up_length(param):
            return step
        least = seen.minimum_loss if seen.HasField("minimum_loss") else math.inf
        if seen.loss and (mean := sum(seen.loss) / len(seen.loss)) < least:
            seen.minimum_loss, seen.iter_last_event = mean, iteration
        windows = param.plateau_winsize
        if step < len(windows) and iteration >= seen.iter_last_event + windows[step]:
            step, seen.iter_last_event = step + 1, iteration
            log.info(f"Plateau Status: Iteration {iteration}, step = {step}")
        every = param.display
        if every and iteration % every == 0 and seen.iter_last_event > iteration - every:
            log.routine(
                f"Plateau Status: Iteration {iteration}, "
                f"current minimum_loss = {seen.minimum_loss:g}"
            )
        return step
