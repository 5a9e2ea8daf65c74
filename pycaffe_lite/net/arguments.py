"""Checks what users pass to Net."""

from __future__ import annotations

import contextlib
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pycaffe_lite.core.blob import Blob
from pycaffe_lite.core.errors import ShapeError, printable
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.files import PathLike


def read_arguments(
    phase: object = None,
    level: int = 0,
    stages: Sequence[str] | None = None,
    weights: PathLike | None = None,
) -> tuple[pb.NetState, PathLike | None]:
    if weights is None and isinstance(phase, str | os.PathLike) and os.path.isfile(phase):
        weights = phase  # Net(model, weights), as scripts of 2014 have it
        phase = pb.TEST
    if not isinstance(phase, numbers.Integral) or phase not in (pb.TRAIN, pb.TEST):
        raise TypeError(f"the phase must be caffe.TEST or caffe.TRAIN, not {phase!r}")
    state = pb.NetState(level=level, stage=as_names(stages))
    state.phase = pb.TRAIN if phase == pb.TRAIN else pb.TEST
    return state, weights


def as_names(names: Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def fit_to_blob(values: ArrayLike, name: str, blob: Blob) -> NDArray[Any]:
    array = np.asarray(values, np.float32)
    if array.shape == blob.storage.shape:
        return array
    if array.shape[:1] == blob.storage.shape[:1] or not blob.storage.shape:
        with contextlib.suppress(ValueError):
            return np.broadcast_to(
                array if blob.storage.shape else array.squeeze(), blob.storage.shape
            )
    raise ShapeError(
        None,
        f'"{printable(name)}" has shape {blob.shape}, but is given {array.shape}; reshape the '
        "blob first, or use forward_all for another number of rows",
    )
