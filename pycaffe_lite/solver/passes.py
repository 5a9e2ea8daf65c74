"""A training pass, whose loss is read late so that the host never waits for a GPU in mid-step.

The update, and then the next pass's Python data layers, run before the loss is looked at. So a
pass keeps what they overwrite, in case a bad loss has to be explained.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pycaffe_lite.arrays import Shape
from pycaffe_lite.blob import Blob
from pycaffe_lite.engine.interpreter import blob_on
from pycaffe_lite.memory import Snapshot
from pycaffe_lite.net import Net
from pycaffe_lite.runtime import current_backend


@dataclass
class TrainingPass:
    #: Waits for the forward pass, and raises any error that a GPU has met in it.
    loss: Callable[[], float]
    #: The tops of the Python data layers.
    inputs: dict[Blob, tuple[Shape, Snapshot]]
    #: The solver's counts when the pass ran.
    iteration: int = 0
    schedule_step: int = 0
    #: Whether it is the last of the iteration's `iter_size` passes.
    is_last: bool = True

    def inputs_as_they_were(self) -> dict[Blob, Blob]:
        return {blob: blob_on(pin.frozen(), shape) for blob, (shape, pin) in self.inputs.items()}


def start_pass(net: Net, settle_previous: Callable[[], None]) -> TrainingPass:
    """Queues forward and backward. The previous pass's blobs last until `settle_previous`."""
    engine = net._engine
    sources, rest = engine.python_sources, engine.everything[len(engine.python_sources) :]
    net._zero_diffs.rest()
    tops = [net._graph.blobs[top.blob] for at in sources for top in net._graph.nodes[at].outputs]
    if sources:
        net._run_forward(sources)
        for top in tops:  # the layer's next turn waits for these uploads, so they start first
            top._data.read(current_backend())
    settle_previous()
    net._run_forward(rest, for_solver=True)
    loss = engine.loss_soon()
    net._run_backward(engine.everything)
    return TrainingPass(loss, {top: (top._shape, top._data.snapshot()) for top in tops})
