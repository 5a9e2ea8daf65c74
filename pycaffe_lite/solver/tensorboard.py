"""Writes a run's curves for TensorBoard. It needs the `tensorboard` extra."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

from pycaffe_lite.solver.scores import Scores, read_scores
from pycaffe_lite.solver.solver import Solver

#: Iterations between points, for a solver without a `display`.
_INTERVAL = 20


@contextlib.contextmanager
def recording(solver: Solver, folder: str) -> Iterator[None]:
    """Call it after `restore`, so that it hides an earlier run's points beyond the snapshot."""
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise ImportError('-tensorboard needs: pip install "pycaffe-lite[tensorboard]"') from error
    mark = solver.iter, time.perf_counter()

    def write(group: str, scores: Scores) -> None:
        for name, value in scores.items():
            if isinstance(value, float):
                writer.add_scalar(f"{group}/{name}", value, solver.iter)

    def trained() -> None:
        nonlocal mark
        if solver.iter % (solver.param.display or _INTERVAL):
            return
        write("train", read_scores(solver.net))
        write("solver", {"loss": solver._loop.mean_loss, "lr": solver.lr})
        now = time.perf_counter()
        if solver.iter > mark[0]:
            write("solver", {"iterations_per_second": (solver.iter - mark[0]) / (now - mark[1])})
        mark = solver.iter, now

    def tested() -> None:
        for number, scores in enumerate(solver.test_results):
            write(f"test{number or ''}", scores)

    # As an absolute path, a name with a colon is not taken for the address of a cloud's bucket.
    with SummaryWriter(os.path.abspath(folder), purge_step=solver.iter, flush_secs=10) as writer:
        solver.add_callback(on_gradients_ready=trained, on_test=tested)
        yield
