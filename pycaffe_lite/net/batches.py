"""Feeds any number of rows through a net with a fixed batch size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pycaffe_lite.core.errors import ShapeError

Arrays = Mapping[str, NDArray[Any]]


def row_count(arrays: Mapping[str, ArrayLike]) -> int:
    counts = {name: np.shape(values)[:1] for name, values in arrays.items()}
    if len(set(counts.values())) != 1 or () in counts.values():
        raise ShapeError(
            None,
            "give each input as a keyword, all with the same number of rows; got "
            + (", ".join(f"{name}: {np.shape(x)}" for name, x in arrays.items()) or "none"),
        )
    return next(iter(counts.values()))[0]


def in_batches(arrays: Mapping[str, ArrayLike], size: int) -> Iterator[dict[str, NDArray[Any]]]:
    """The last batch is padded with zeros."""
    whole = {name: np.asarray(values) for name, values in arrays.items()}
    for start in range(0, row_count(whole), size):
        batch = {name: values[start : start + size] for name, values in whole.items()}
        yield {
            name: np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))
            for name, rows in batch.items()
        }


def join(results: list[Arrays], rows: int, size: int) -> dict[str, NDArray[Any]]:
    """Joins the batches' results and drops the padding. A scalar gives one value a batch."""
    joined = {}
    for name, first in results[0].items() if results else ():
        values = np.concatenate([np.atleast_1d(result[name]) for result in results])
        joined[name] = values[:rows] if first.shape[:1] == (size,) else values
    return joined


def copies(arrays: Arrays) -> Arrays:
    return {name: arrays[name].copy() for name in arrays}
