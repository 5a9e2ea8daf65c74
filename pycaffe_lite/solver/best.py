"""Keeps the snapshot that did best in a test."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pycaffe_lite.core.errors import DefinitionError, printable, suggestion
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.net import Net
from pycaffe_lite.solver.scores import verdict_outputs

Mode = Literal["max", "min"]


@dataclass(frozen=True)
class BestSnapshot:
    iteration: int
    score: float
    #: The paths of the .caffemodel and the .solverstate.
    weights: str
    state: str


class BestKeeper:
    """Watches one output of one test net."""

    def __init__(self, nets: list[Net], test_net: int, output: str, mode: Mode | None) -> None:
        if mode not in ("max", "min", None):
            raise ValueError(f'mode is "max" or "min", not {mode!r}')
        if not 0 <= test_net < len(nets):
            raise DefinitionError(
                None,
                f"there is no test net #{test_net} to judge by; the solver has {len(nets)}, "
                "one for each test_iter",
            )
        net = nets[test_net]
        scalars = [name for name in net.outputs if net.blobs[name].count == 1]
        scalars += verdict_outputs(net)
        if output not in scalars:
            raise DefinitionError(
                None,
                printable(
                    f'the test net has no output "{output}" that is one number; it has '
                    f"{', '.join(scalars) or 'none'}{suggestion(str(output), scalars)}"
                ),
            )
        self.test_net, self.output = test_net, output
        self.mode = mode or ("min" if net.blob_loss_weights[output] > 0 else "max")
        self.best: BestSnapshot | None = None

    def record(self) -> pb.BestProgress | None:
        """For a snapshot."""
        if self.best is None:
            return None
        return pb.BestProgress(
            test_net=self.test_net, output=self.output, is_highest=self.mode == "max",
            iter=self.best.iteration, score=self.best.score,
        )  # fmt: skip

    def resume(self, record: pb.BestProgress, paths: Callable[[int], tuple[str, str]]) -> None:
        """Takes the record if it is of the same contest. `paths` names an iteration's files."""
        theirs = record.test_net, record.output, "max" if record.is_highest else "min"
        if theirs == (self.test_net, self.output, self.mode):
            self.best = BestSnapshot(record.iter, record.score, *paths(record.iter))

    def improves(self, score: float) -> bool:
        if not math.isfinite(score):
            return False
        if self.best is None:
            return True
        return score > self.best.score if self.mode == "max" else score < self.best.score

    def replace(self, snapshot: BestSnapshot) -> None:
        """Removes the files of the best so far, now that those of a better one are whole."""
        beaten, self.best = self.best, snapshot
        if beaten is not None and beaten.state != snapshot.state:
            for path in (beaten.state, beaten.weights):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(path)
