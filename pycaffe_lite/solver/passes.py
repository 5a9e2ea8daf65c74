"""A training pass, whose loss can be read while a GPU still runs its backward half."""

from __future__ import annotations

from collections.abc import Callable

from pycaffe_lite.net import Net


def start_pass(net: Net) -> Callable[[], float]:
    """Queues forward and backward, and returns a function that gives the loss.

    That function waits only for the forward half, and raises any error that a GPU has met in it.
    """
    engine = net._engine
    net._zero_diffs.rest()
    net._run_forward(engine.everything, for_solver=True)
    loss = engine.loss_soon()
    net._run_backward(engine.everything)
    return loss
