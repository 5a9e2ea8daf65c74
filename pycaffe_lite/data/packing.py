"""Collects a batch's images in one buffer, which a GPU fetches at once, and makes their taps."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.arrays import HostArray
from pycaffe_lite.data.batch import Resampling
from pycaffe_lite.data.framing import Axis, Frame
from pycaffe_lite.data.prefetch import Workspace
from pycaffe_lite.data.resize import REACH, Taps, early_shift, resample, taps
from pycaffe_lite.formats import caffe_pb2 as pb

#: A part is resized as soon as it is decoded if it has more pixels than both of these allow. A
#: batch of large photographs then takes no more memory than one of small ones.
_MOST_PIXELS = 1 << 18
_MOST_SHRINKING = 8


class Packer:
    """Several threads may `add` at once."""

    def __init__(
        self, workspace: Workspace, count: int, pad_mode: int = pb.ResizeParameter.CONSTANT
    ) -> None:
        self._workspace, self._pad_mode = workspace, pad_mode
        self._margins = 0, 0
        self._lock = threading.Lock()
        self._used = 0
        self._parts: list[Any] = [None] * count
        self._offsets = [0] * count
        #: The numbers of each image's frame, with `start` being where its part starts within it.
        self._frames: list[Any] = [None] * count

    def add(
        self, item: int, pixels: NDArray[Any], frame: Frame, margins: tuple[int, int] = (0, 0)
    ) -> None:
        """Keeps what `frame` needs of an (H, W, C) image. `margins` widen it on both sides."""
        self._margins = margins
        rows, down, visible_rows = _needed(frame.rows, frame.size[0], margins[0])
        columns, across, visible_columns = _needed(frame.columns, frame.size[1], margins[1])
        part, shown = pixels[down, across], len(visible_rows) * len(visible_columns)
        if part.shape[0] * part.shape[1] > max(_MOST_PIXELS, _MOST_SHRINKING * shown):
            axes = (rows, visible_rows), (columns, visible_columns)
            tables = [_taps(np.array(a), np.array(at), frame.interpolation) for a, at in axes]
            part = resample(part, tables[0], tables[1], frame.interpolation)
            rows, columns = (Axis(at.start, a.resized, a.resized, a.first) for a, at in axes)
        self._frames[item] = (*rows, *columns, frame.interpolation, frame.flipped)
        self._parts[item] = part
        if part.dtype == np.uint8:
            with self._lock:
                self._offsets[item], self._used = self._used, self._used + part.size
            self._pack(item)

    def _pack(self, item: int) -> None:
        """Moves a part into the buffer, if there is room, in the order in which it lies."""
        part, offset = self._parts[item], self._offsets[item]
        room = self._workspace.packed[offset : offset + part.size]
        if room.size == part.size:
            height, width, channels = part.shape
            if part.strides[2] > 1:
                room = room.reshape(channels, height, width).transpose(1, 2, 0)
            self._parts[item] = room = room.reshape(part.shape)
            room[...] = part
        else:  # a view would keep the whole image
            self._parts[item] = part.copy(order="K")

    def finish(
        self,
        size: tuple[int, int],
        fill: HostArray,
        distortions: Sequence[Sequence[float]] = (),
        turns: Sequence[Sequence[float]] = (),
    ) -> Resampling:
        if self._used > self._workspace.packed.size:
            self._workspace.packed = np.empty(self._used * 9 // 8, np.uint8)
            for item, part in enumerate(self._parts):
                if part.dtype == np.uint8:
                    self._pack(item)
        frames = np.array(self._frames)
        modes = frames[:, 8].tolist()
        layouts = [
            (offset, *part.shape[:2], *part.strides, early_shift(mode))
            for offset, part, mode in zip(self._offsets, self._parts, modes)
        ]
        return Resampling(
            self._parts,
            self._workspace.packed[: self._used],
            np.array(layouts, np.int64),
            modes,
            self._table(frames[:, :4], size[0] + 2 * self._margins[0], frames[:, 8]),
            self._table(frames[:, 4:8], size[1] + 2 * self._margins[1], frames[:, 8], frames[:, 9]),
            size,
            fill,
            np.array(distortions, np.float32) if distortions else None,
            np.array(turns, np.float32) if turns else None,
        )

    def _table(self, axes: NDArray[Any], size: int, modes: NDArray[Any], flipped: Any = 0) -> Taps:
        """The taps of one axis, for all images."""
        axis = axes.T[:, :, None]
        last, wanted = axis[2] - 1, axis[3] + np.arange(size)
        if np.any(flipped):
            wanted = np.where(flipped[:, None], last - wanted, wanted)
        if self._pad_mode == pb.ResizeParameter.MIRRORED:
            wanted = abs((wanted + last) % np.maximum(2 * last, 1) - last)
        positions = wanted.clip(0, last)
        groups = [(modes == mode, mode) for mode in set(modes.tolist())]
        tables = [_taps(axis[:, among], positions[among], mode) for among, mode in groups]
        table = tables[0]
        if len(tables) > 1:
            table = np.zeros((*positions.shape, max(t.shape[2] for t in tables)), np.int32)
            for (among, _), some in zip(groups, tables):
                table[among, :, : some.shape[2]] = some
        if self._pad_mode == pb.ResizeParameter.CONSTANT:
            table[positions != wanted, 1:] = 0
        return table


def _needed(axis: Axis, size: int, margin: int) -> tuple[Axis, slice, range]:
    """The axis as a Packer keeps it, the image's pixels to keep, and the resized ones in use."""
    start, length, resized, first = axis
    first, last = first - margin, first + size + margin
    # Padding may mirror the pixels next to the edge.
    low, high = max(min(first, 2 * resized - 1 - last), 0), min(max(last, 1 - first), resized)
    visible = range(low, high)
    if length != resized:
        low = max(low * length // resized - REACH, 0)
        high = min(math.ceil(high * length / resized) + REACH, length)
    return Axis(low, length, resized, first), slice(start + low, start + high), visible


def _taps(axis: NDArray[Any], positions: NDArray[Any], interpolation: int) -> Taps:
    """Taps that count from the start of the part."""
    start, length, resized, _ = axis
    table = taps(length, resized, positions, interpolation)
    table[..., 0] -= start
    return table
