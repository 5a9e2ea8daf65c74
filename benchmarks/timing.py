"""Times two sides in turn, so that a change in the machine's speed meets both."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    #: The median, in milliseconds a step.
    ms: float
    #: (slowest - fastest) / median.
    spread: float

    def __str__(self) -> str:
        number = f"{self.ms:.0f}" if self.ms >= 100 else f"{self.ms:#.3g}"
        return f"{number} ±{50 * self.spread:.0f}%"


def time_in_turn(
    sides: Sequence[Callable[[int], object]], rounds: int = 5, steps: int | list[int] = 10
) -> list[Timing]:
    """Each side is called with a number of steps, and returns when they are done."""
    samples: list[list[float]] = [[] for _ in sides]
    counts = [steps] * len(sides) if isinstance(steps, int) else steps
    gc.collect()  # or a full collection, which takes 0.2 s beside PyTorch, may fall in a round
    for _ in range(1 + rounds):  # the first round warms up
        for side, count, times in zip(sides, counts, samples):
            start = time.perf_counter()
            side(count)
            times.append((time.perf_counter() - start) * 1000 / count)
    medians = [statistics.median(times[1:]) for times in samples]
    return [Timing(m, (max(t[1:]) - min(t[1:])) / m) for m, t in zip(medians, samples)]


def steps_for(side: Callable[[int], object], seconds: float = 0.012) -> int:
    """How many steps make a round of about that length."""
    start = time.perf_counter()
    side(2)
    return max(round(2 * seconds / (time.perf_counter() - start)), 3)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
