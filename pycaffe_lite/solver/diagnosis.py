"""Looks inside a net in training: for `debug_info`, and for where it stopped being finite."""

from __future__ import annotations

import numpy as np

from pycaffe_lite import log
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import printable
from pycaffe_lite.net import Net
from pycaffe_lite.solver.monitor import DivergenceError, PendingLoss

_ADVICE = "lower base_lr or set clip_gradients, and check the data"


def bad_weights(net: Net, iteration: int) -> DivergenceError | None:
    for node in net._graph.nodes:
        if not all(map(_finite, node.layer.blobs)):
            return DivergenceError(
                node.layer.where,
                f"the weights are not finite at iteration {iteration}, so no snapshot is written; "
                + _ADVICE,
            )
    return None


def bad_loss(net: Net, loss: float, iteration: int) -> DivergenceError:
    """Names the first layer whose weights or tops, after the last pass, are not finite."""
    problem = f"the loss is {loss} at iteration {iteration}"
    for node in net._graph.nodes:
        tops = [net._graph.blobs[value.blob] for value in node.outputs]
        if not all(map(_finite, [*node.layer.blobs, *tops])):
            problem += ", and this is the first layer with values that are not finite"
            return DivergenceError(node.layer.where, f"{problem}; {_ADVICE}")
    return DivergenceError(net._graph.where, f"{problem}; {_ADVICE}")


def traced_pass(net: Net) -> PendingLoss:
    """Forward and backward a layer at a time, logging each mean magnitude. Returns the loss."""
    nodes = list(enumerate(net._graph.nodes))
    loss = 0.0
    for index, node in nodes:
        loss += net._forward(index, index)
        start = f"    [Forward] Layer {printable(node.name)},"
        for name in node.tops:
            log.info(f"{start} top blob {printable(name)} data: {_size(net.blobs[name]):g}")
        for number, blob in enumerate(node.layer.blobs):
            log.info(f"{start} param blob {number} data: {_size(blob):g}")
    for index, node in reversed(nodes):
        if not node.needs_backward:
            continue
        net._backward(index, index)
        start = f"    [Backward] Layer {printable(node.name)},"
        for name in node.bottoms:
            size = _size(net.blobs[name], diff=True)
            log.info(f"{start} bottom blob {printable(name)} diff: {size:g}")
        for number, blob in enumerate(node.layer.blobs):
            log.info(f"{start} param blob {number} diff: {_size(blob, diff=True):g}")
    l1, l2 = (
        ", ".join(f"{_norm(net, order, diff):g}" for diff in (False, True)) for order in (1, 2)
    )
    log.info(f"    [Backward] All net params (data, diff): L1 norm = ({l1}); L2 norm = ({l2})")
    return lambda: loss


def _finite(blob: Blob) -> bool:
    return bool(np.isfinite(blob._peek()).all())


def _size(blob: Blob, diff: bool = False) -> float:
    return float(np.abs(blob._peek(diff)).sum(dtype=np.float64)) / max(blob.count, 1)


def _norm(net: Net, order: int, diff: bool) -> float:
    powers = (
        np.abs(entry.blob._peek(diff), dtype=np.float64) ** order for entry in net._learnables
    )
    return sum(float(values.sum()) for values in powers) ** (1 / order)
