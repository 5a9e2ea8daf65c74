"""Shares a batch out among the decoding processes, each of which makes a run of its images.

They also do the framing, which under one GIL would take longer than a GPU's step. Every choice
follows from a position in the stream, so the batch is the same however it is shared out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.data import decoders
from pycaffe_lite.data.batch import Resampling
from pycaffe_lite.data.prefetch import Workspace
from pycaffe_lite.data.workers import Workers

#: Enough that handing them over takes a small share of their time.
_IMAGES_IN_A_PART = 32


class Part(NamedTuple):
    """Some or all of a batch's images."""

    pixels: Resampling
    #: Those of `RawImages`.
    windows: NDArray[np.int32]
    #: A row for each image, or for each of their objects.
    labels: NDArray[Any]


#: It must survive pickling.
Maker = Callable[[Workspace], Part]


def _runs(count: int) -> list[range]:
    length = -(-count // -(-count // _IMAGES_IN_A_PART))
    return [range(count)[start : start + length] for start in range(0, count, length)]


def batches_at_once(batch_size: int) -> int:
    """So many batches in progress keep all the processes busy."""
    return 1 + -(-decoders.process_count() // len(_runs(batch_size)))


def made_elsewhere(
    maker_of: Callable[[range], Maker], count: int, workspace: Workspace
) -> Part | None:
    """None if the processes cannot make it. Making it here then tells why, if it is at fault."""
    workers, runs = workspace.workers, _runs(count)
    if not workers.decoders.are_ready_for(count):
        return None

    def ask(number: int) -> Part | int | None:
        region = slice(number * size, (number + 1) * size)
        task = functools.partial(_make, maker_of(runs[number]), buffer.base, region)
        return workers.decoders.run(task)

    for _ in range(2):  # the first may only find out how large the buffer must be
        buffer = workspace.packed
        size = buffer.size // len(runs)
        answers = list(workers.map(ask, range(len(runs))))
        if any(answer is None for answer in answers):
            return None
        parts = [answer for answer in answers if isinstance(answer, Part)]
        if len(parts) == len(runs):
            return _joined(parts, buffer, size)
        wanted = max(answer for answer in answers if isinstance(answer, int))
        workspace.packed = decoders.new_buffer(wanted * len(runs))
    return None


def _make(make: Maker, memory: Any, region: slice) -> Part | int | None:
    """The part, less what is in its region of the buffer; or the size that a region must have."""
    workspace = Workspace(Workers(1))
    workspace.packed = own = np.frombuffer(memory or b"", np.uint8)[region]
    part = make(workspace)
    if workspace.packed is not own:
        return workspace.packed.size
    if part.pixels.floats:
        return None
    return part._replace(pixels=replace(part.pixels, packed=own[:0]))


def _joined(parts: list[Part], buffer: NDArray[np.uint8], size: int) -> Part | None:
    works = [part.pixels for part in parts]
    if len({(work.channels, work.size) for work in works}) > 1:
        return None
    spans = []
    for start, work in zip(range(0, buffer.size, size), works):
        work.layouts[:, 0] += start
        spans.append(slice(start, start + work.spans[0].stop))
    layouts, first = np.concatenate([work.layouts for work in works]), works[0]
    tables = {
        name: _stacked([getattr(work, name) for work in works])
        for name in ("rows", "columns", "distortions", "turns")
        if getattr(first, name) is not None
    }
    pixels = replace(
        first, packed=buffer, spans=spans, layouts=layouts,
        interpolations=[mode for work in works for mode in work.interpolations], **tables,
    )  # fmt: skip
    _, windows, labels = zip(*parts)
    return Part(pixels, np.concatenate(windows), np.concatenate(labels))


def _stacked(tables: Sequence[NDArray[Any]]) -> Any:
    """Tables of fewer taps get weights of zero."""
    width = max(table.shape[-1] for table in tables)
    return np.concatenate(
        [
            t if t.shape[-1] == width else np.pad(t, [(0, 0), (0, 0), (0, width - t.shape[-1])])
            for t in tables
        ]
    )
