"""The ranks that mpiexec or srun has started."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import os
import time
from collections.abc import Iterator
from threading import Event
from typing import Any, NoReturn

from pycaffe_lite.core import settings
from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.parallel.group import Item

#: Waking takes long enough to slow a short step, so a rank that waits spins at first.
_SPIN_SECONDS = 0.1
_NAP_SECONDS = 0.002
_ALONE = "To train them apart, set PYCAFFE_LITE_DISABLE=mpi"


def launched_size() -> int:
    """How many processes a launcher has started, this one among them. 1 without a launcher."""
    env = os.environ
    # A shell that srun has started hands its sizes down, so those of an mpiexec count first:
    # Open MPI's, and PMI_SIZE if the Hydra launcher of MPICH and its kin has set it.
    sizes = [env.get("OMPI_COMM_WORLD_SIZE"), env.get("MPI_LOCALNRANKS") and env.get("PMI_SIZE")]
    if not any(sizes):
        sizes = [env.get("PMI_SIZE"), env.get("SLURM_STEP_NUM_TASKS")]
    several = (int(size) for size in sizes if size and size.isdecimal() and int(size) > 1)
    return 1 if settings.disabled("mpi") else next(several, 1)


@functools.cache
def world() -> MpiGroup:
    started = f"this is one of {launched_size()} processes from mpiexec or srun"
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as problem:  # the second is mpi4py without a library
        reason = str(problem).partition("\n")[0]
        raise DefinitionError(
            None,
            f"{started}, but MPI cannot be loaded ({reason}); in pycaffe-lite's folder, run "
            f"pip install '.[mpi]', and pip install mpich if the system has no MPI. {_ALONE}",
        ) from None
    if (size := mpi.COMM_WORLD.size) != launched_size():
        raise DefinitionError(
            None,
            f"{started}, but MPI has joined {size}; use the mpiexec of the MPI library that "
            f"mpi4py loads, or give srun --mpi=pmi2 or --mpi=pmix. {_ALONE}",
        )
    return MpiGroup(mpi)


class MpiGroup:
    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._ranks = mpi.COMM_WORLD.Dup()  # apart from a script's own messages
        self.rank: int = self._ranks.rank
        self.size: int = self._ranks.size

    def gather(self, item: Item) -> list[Item]:
        _wait(self._ranks.Ibarrier(), _SPIN_SECONDS, None)
        return self._ranks.allgather(item)

    def add_up(self, array: HostArray, awaited: Event | None = None) -> None:
        _wait(self._ranks.Ibarrier(), _SPIN_SECONDS, awaited)
        _wait(self._ranks.Iallreduce(self._mpi.IN_PLACE, array), math.inf, awaited)

    @contextlib.contextmanager
    def in_step(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            # Otherwise this process would wait at its exit for those that wait for it.
            importlib.import_module("mpi4py.run").set_abort_status(1)
            raise

    def abort(self, status: int) -> NoReturn:
        time.sleep(0.2)  # the launcher drops the output that it has yet to pass on
        self._mpi.COMM_WORLD.Abort(status)
        os._exit(status)


def _wait(request: Any, spin_seconds: float, awaited: Event | None) -> None:
    """MPI's own wait spins all through backward or rank 0's test, and blocks signal handlers."""
    start = time.perf_counter()
    while not request.Test():
        if awaited and not awaited.is_set():
            awaited.wait(_NAP_SECONDS)
            start = time.perf_counter()
        elif time.perf_counter() - start > spin_seconds:
            time.sleep(_NAP_SECONDS)
        elif hasattr(os, "sched_yield"):
            os.sched_yield()
