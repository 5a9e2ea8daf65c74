"""A net's outputs as numbers, their means over batches, and their lines in the log."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core.errors import ShapeError, printable
from pycaffe_lite.net import Net

#: Each output by name, in Caffe's order: a float if it has one element, else an array.
Scores: TypeAlias = dict[str, "float | NDArray[np.float64]"]


def read_scores(net: Net) -> Scores:
    """The outputs of the last forward pass. Waits for the device."""
    arrays = {name: net.blobs[name].storage.peek() for name in net.outputs}
    return {
        name: values.item() if values.size == 1 else values.astype(np.float64)
        for name, values in arrays.items()
    }


def elements(scores: Scores) -> Iterator[tuple[str, float]]:
    """Caffe logs each element of an output as a value of its own."""
    for name, values in scores.items():
        for value in np.ravel(values).tolist():
            yield name, value


def score_lines(net: Net, scores: Scores) -> Iterator[str]:
    """`accuracy = 0.8188`, or for a loss `loss = 0.49 (* 1 = 0.49 loss)`."""
    weights = net.blob_loss_weights
    for name, value in elements(scores):
        weight = weights[name]
        share = f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
        yield f"{printable(name)} = {value:g}{share}"


class MeanScores:
    """The means of a net's outputs and loss over several forward passes."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self._sums: Scores = {}
        self._loss = 0.0
        self._batches = 0

    def add_batch(self) -> Scores:
        """Runs one forward pass, and returns its own outputs."""
        self._net._forward_pass()
        self._loss += self._net._loss()
        self._batches += 1
        scores = read_scores(self._net)
        for name, values in scores.items():
            total = self._sums.get(name)
            if total is not None and np.shape(total) != np.shape(values):
                raise ShapeError(
                    None,
                    f'the output "{printable(name)}" went from shape {np.shape(total)} to '
                    f"{np.shape(values)}, so it has no mean; end it in a Silence layer",
                )
            self._sums[name] = values if total is None else total + values
        return scores

    @property
    def scores(self) -> Scores:
        return {name: total / self._batches for name, total in self._sums.items()}

    @property
    def loss(self) -> float:
        return self._loss / max(self._batches, 1)
