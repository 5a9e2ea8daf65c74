"""Spreads steps over parallel streams, so that branches and weight gradients overlap."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from pycaffe_lite.plan.steps import Buffer, Step


@dataclass(frozen=True)
class Placement:
    stream: int
    #: The steps, on other streams, that must end before this one starts.
    waits: tuple[int, ...]


def dependencies(steps: list[Step]) -> list[set[int]]:
    """For each step, the earlier ones that touch the same bytes, unless both only read them."""
    buffers = {b for step in steps for b in (*step.reads, *step.writes) if b.port is None}
    edges = sorted({edge for b in buffers for edge in (b.offset, b.offset + b.nbytes)})

    def regions(buffer: Buffer) -> Iterable[Hashable]:
        if buffer.port:
            return [buffer]
        stop = buffer.offset + buffer.nbytes
        return range(bisect.bisect_left(edges, buffer.offset), bisect.bisect_left(edges, stop))

    writer: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = defaultdict(list)
    result = []
    for index, step in enumerate(steps):
        reads = [region for buffer in step.reads for region in regions(buffer)]
        writes = [region for buffer in step.writes for region in regions(buffer)]
        before = {writer[region] for region in (*reads, *writes) if region in writer}
        for region in reads:
            readers[region].append(index)
        for region in writes:
            before.update(readers.pop(region, ()))
            writer[region] = index
        result.append(before - {index})
    return result


def place(steps: list[Step], streams: int) -> list[Placement]:
    """A step follows on the stream of a step that it waits for, or else takes the idlest one.

    Plain steps all take stream 0, because they share cuBLAS's workspace and a memory pool.
    """
    placements: list[Placement] = []
    tails = [-1] * streams  # the latest step on each stream
    known = [[-1] * streams for _ in tails]  # known[a][b]: the last step of b that a waited for
    working = range(streams)
    for index, (step, before) in enumerate(zip(steps, dependencies(steps))):
        ready = [stream for stream in working if tails[stream] in before]
        if step.plain:
            stream = 0
        elif ready:
            stream = max(ready, key=tails.__getitem__)
        else:
            stream = min(working, key=tails.__getitem__)
        waits = []
        for earlier in sorted(before, reverse=True):
            other = placements[earlier].stream
            if other != stream and earlier > known[stream][other]:
                known[stream][other] = earlier
                waits.append(earlier)
        tails[stream] = index
        placements.append(Placement(stream, tuple(waits)))
    return placements
