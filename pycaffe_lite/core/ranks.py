"""Which of the solvers that train one net this is.

A thread follows the main thread until it makes a choice of its own.
"""

from __future__ import annotations

import operator
from typing import NamedTuple

from pycaffe_lite.core import settings
from pycaffe_lite.core.errors import DefinitionError


class Shard(NamedTuple):
    """One rank's share of an endless stream of rows: every `ranks`-th, as in data_layer.cpp."""

    rank: int = 0
    ranks: int = 1

    def positions(self, batch: int, batch_size: int) -> range:
        """Where the rows of its batch number `batch` are in the stream."""
        rows = batch_size * self.ranks
        return range(batch * rows + self.rank, (batch + 1) * rows, self.ranks)


def solver_count() -> int:
    return settings.solver_count.get()


def solver_rank() -> int:
    return settings.solver_rank.get()


def set_solver_count(count: int) -> None:
    """The data layers of TRAIN nets that are built after it read one record in `count`."""
    if operator.index(count) < 1:
        raise ValueError(f"the solver count is at least 1, not {count}")
    settings.solver_count.set(int(count))


def set_solver_rank(rank: int) -> None:
    """Chooses which records those are. Only a solver of rank 0 logs, tests and snapshots."""
    if operator.index(rank) < 0:
        raise ValueError(f"the solver rank is at least 0, not {rank}")
    settings.solver_rank.set(int(rank))


def current_shard() -> Shard:
    shard = Shard(solver_rank(), solver_count())
    if shard.rank >= shard.ranks:
        raise DefinitionError(
            None,
            f"the solver rank is {shard.rank}, but the solver count is {shard.ranks}; "
            "call set_solver_count with the number of ranks first",
        )
    return shard
