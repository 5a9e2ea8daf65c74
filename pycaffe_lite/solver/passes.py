"""A training pass, whose loss is read late so that the host never waits for a GPU in mid-step.

The update, and then the next pass's Python data layers, run before the loss is looked at. So a
pass keeps what they overwrite, in case a bad loss has to be explained.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pycaffe_lite.backends.runtime import current_backend
from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.memory import Pin
from pycaffe_lite.core.storage import Storage
from pycaffe_lite.net import Net


@dataclass
class TrainingPass:
    #: Waits for the forward pass, and raises any error that a GPU has met in it.
    loss: Callable[[], float]
    #: The tops of the Python data layers.
    inputs: dict[Storage, tuple[Shape, Pin]]
    #: The solver's counts when the pass ran.
    iteration: int = 0
    schedule_step: int = 0
    #: Whether it is the last of the iteration's `iter_size` passes.
    is_last: bool = True

    def inputs_as_they_were(self) -> dict[Storage, Storage]:
        return {blob: Storage(shape, pin.frozen()) for blob, (shape, pin) in self.inputs.items()}


def start_pass(net: Net, settle_previous: Callable[[], None]) -> TrainingPass:
    """Queues forward and backward. The previous pass's blobs last until `settle_previous`."""
    engine = net._engine
    sources, inputs = engine.python_sources, []
    net._zero_diffs.rest()
    if sources:
        graph = net._graph
        net._run_forward(sources)
        inputs = [
            graph.blobs[top.blob].storage for at in sources for top in graph.nodes[at].outputs
        ]
        for top in inputs:  # the layer's next turn waits for these uploads, so they start first
            graph.mutex.run(top.read, current_backend())
    settle_previous()
    net._run_forward(engine.everything[len(sources) :], for_solver=True)
    loss = engine.loss_soon()
    net._run_backward(engine.everything)
    return TrainingPass(loss, {top: (top.shape, top.data.pin()) for top in inputs})
