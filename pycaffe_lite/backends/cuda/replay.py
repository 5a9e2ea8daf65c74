"""Records steps as CUDA graphs. All real work runs on the default stream; others only record."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Callable, Sequence
from typing import Any

import cupy

from pycaffe_lite.plan.streams import Placement

STREAMS = 6


@functools.cache
def _streams(device_id: int) -> list[Any]:
    return [cupy.cuda.Stream(non_blocking=True) for _ in range(STREAMS)]


def capture(calls: Sequence[Callable[[], object]], placements: Sequence[Placement]) -> Any:
    """A graph of these calls, which do not run."""
    streams = _streams(cupy.cuda.Device().id)
    collecting = gc.isenabled()
    gc.disable()  # freeing another net's memory now would spoil the recording
    streams[0].begin_capture()
    joined = {0}
    try:
        start = _mark(streams[0])
        awaited = {index for placement in placements for index in placement.waits}
        marks: dict[int, Any] = {}
        for index, (call, placement) in enumerate(zip(calls, placements)):
            with streams[placement.stream] as stream:
                if placement.stream not in joined:
                    joined.add(placement.stream)
                    stream.wait_event(start)
                for earlier in placement.waits:
                    stream.wait_event(marks[earlier])
                call()
                if index in awaited:
                    marks[index] = _mark(stream)
        return _finish(streams, joined)
    except BaseException:
        with contextlib.suppress(RuntimeError):
            _finish(streams, joined)
        _streams.cache_clear()  # these may still be part of the broken recording
        raise
    finally:
        if collecting:
            gc.enable()


def _mark(stream: Any) -> Any:
    return stream.record(cupy.cuda.Event(disable_timing=True))


def _finish(streams: list[Any], joined: set[int]) -> Any:
    try:
        for index in joined - {0}:
            streams[0].wait_event(_mark(streams[index]))
    finally:
        graph = streams[0].end_capture()
    return graph


def first_milliseconds(call: Callable[[], object]) -> float:
    """The time for one call, with Python's and with that for loading its kernels."""
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    call()
    stop.record()
    stop.synchronize()
    return cupy.cuda.get_elapsed_time(start, stop)


def milliseconds(call: Callable[[], object], repeats: int = 3) -> float:
    """The card's time for one call, without Python's. It must have run before."""
    graph = capture([call] * repeats, [Placement(0, ())] * repeats)
    marks = [cupy.cuda.Event() for _ in range(3)]
    for mark in marks:
        graph.launch()
        mark.record()
    marks[-1].synchronize()
    return min(map(cupy.cuda.get_elapsed_time, marks, marks[1:])) / repeats
