"""A training step of single layers in fp32, beside eager PyTorch or torchvision without TF32.

    python -m benchmarks.gpu_layers [PATTERN] [--kernels]

A step adds a learned number to the input, so that this takes a gradient, and then runs the layer,
the sum of its top's squares unless it is a loss, and backward. Only ours also updates the params.
The top and the input's gradient must first agree between the two sides.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import caffe
from benchmarks.layer_peers import CASES, Array, Case, Draws
from benchmarks.timing import steps_for, table, time_in_turn
from pycaffe_lite.core import settings

#: How far apart the two sides' tops and gradients may lie, by relative L2 norm.
TOLERANCE = 1e-3
#: After this many passes a net is tuned and recorded.
_PASSES = 6
_HEADER = "Layer", "Ours, ms", "Peer, ms", "Ratio", "Difference"


def _layers(case: Case, arrays: list[Array], first: str) -> str:
    """The inputs and the layer. `first` is the name of the first input."""
    names = [first, *(f"input{at}" for at in range(1, len(arrays)))]
    shapes = " ".join(f"shape {{ dim: {list(array.shape)} }}" for array in arrays)
    text = f'layer {{ name: "inputs" type: "Input" top: {names} input_param {{ {shapes} }} }}'
    if first != "x":
        text += f'layer {{ name: "x" type: "Bias" bottom: "{first}" top: "x" '
        text += "bias_param { num_axes: 0 } }"
    bottoms = list(case.bottoms) or ["x", *names[1:]]
    return f'{text} {case.before} layer {{ name: "y" bottom: {bottoms} top: "y" {case.fields} }}'


def _fill(net: caffe.Net, arrays: list[Array]) -> None:
    for name, array in zip(net.inputs, arrays):
        net.blobs[name].data[...] = array


def _our_results(case: Case, arrays: list[Array]) -> tuple[list[Array], Array, list[Array]]:
    """The params, a gradient for the top, and then the top and the input's gradient."""
    caffe.set_random_seed(0)
    net = caffe.Net(f"force_backward: true {_layers(case, arrays, 'x')}", caffe.TRAIN)
    _fill(net, arrays)
    dy = np.ones((), np.float32) if case.is_loss else Draws(seed=1).normal(*net.blobs["y"].shape)
    net.blobs["y"].diff[...] = dy
    for _ in range(_PASSES):
        net.forward()
        net.backward()
    params = [blob.data.copy() for blob in net.params.get("y", ())]
    return params, dy, [case.factor * net.blobs["y"].data, net.blobs["x"].diff.copy()]


def _our_steps(case: Case, arrays: list[Array]) -> Callable[[int], object]:
    text = _layers(case, arrays, "input0")
    if not case.is_loss:
        text += 'layer { name: "loss" type: "Reduction" bottom: "y" top: "loss" loss_weight: 1 '
        text += "reduction_param { operation: SUMSQ coeff: 1e-9 } }"
    solver = caffe.SGDSolver(f'train_net_param {{ {text} }} base_lr: 1e-9 lr_policy: "fixed"')
    _fill(solver.net, arrays)

    def run(steps: int) -> float:
        solver.step(steps)
        return solver.net.params["x"][0].data.item()  # waits for the card

    run(_PASSES)
    return run


def compile_kernels(name: str) -> None:
    """Only fills CuPy's cache. What is tuned here, on a crowded card, is thrown away."""
    with tempfile.TemporaryDirectory() as os.environ["PYCAFFE_LITE_CACHE"]:
        caffe.set_mode_gpu()
        arrays = CASES[name].inputs(Draws())
        _our_results(CASES[name], arrays)
        _our_steps(CASES[name], arrays)


def load_peer() -> None:
    import torch

    with contextlib.suppress(ImportError):  # only its own rows then fail
        import torchvision  # noqa: F401

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True


def measure(name: str, lists_kernels: bool) -> list[object]:
    """The cells of a row, after its name."""
    import torch

    caffe.set_mode_gpu()
    case, device = CASES[name], "cuda" if torch.cuda.is_available() else "cpu"
    arrays = case.inputs(Draws())
    params, dy, ours = _our_results(case, arrays)
    peer = case.peer(*(torch.tensor(p, device=device, requires_grad=True) for p in params))
    x, *others = (torch.tensor(array, device=device) for array in arrays)
    bias = torch.zeros(1, device=device, requires_grad=True)
    y = peer(moved := x + bias, *others)
    (dx,) = torch.autograd.grad(y, moved, torch.tensor(dy, device=device))
    pairs = zip(ours, (y.detach(), dx))
    difference = max(
        float((torch.tensor(own, device=device) - other).norm().div(other.norm()).nan_to_num(1))
        for own, other in pairs
    )

    def their_steps(steps: int) -> float:
        for _ in range(steps):
            top = peer(x + bias, *others)
            (top if case.is_loss else top.square().sum()).backward()
        assert bias.grad is not None
        return bias.grad.item()

    sides = _our_steps(case, arrays), their_steps
    their_steps(2)
    own, theirs = time_in_turn(sides, rounds=3, steps=steps_for(their_steps, 0.02))
    if lists_kernels:
        _list_kernels(name, sides[0])
    verdict = f"{difference:.0e}" + " DIFFERS" * (difference > TOLERANCE)
    return [own, theirs, f"{theirs.ms / own.ms:.2f}", verdict]


def _list_kernels(name: str, run: Callable[[int], object]) -> None:
    """Prints the kernels of one of our steps in order, with their microseconds."""
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as found:
        run(1)
    events = sorted(found.events() or (), key=lambda event: event.time_range.start)
    times = [f"{e.name[:20]} {e.device_time:.0f}" for e in events if e.device_type.name == "CUDA"]
    print(f"{name}, {len(times)} kernels: {', '.join(times[:40])}", file=sys.stderr, flush=True)


def main() -> bool:
    """Whether any row failed."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--kernels", action="store_true", help="also list the kernels of our steps")
    options = parser.parse_args()
    if not (names := [name for name in CASES if re.search(options.pattern, name)]):
        parser.error(f"no layer matches {options.pattern!r}; they are {', '.join(CASES)}")
    context = multiprocessing.get_context("spawn")

    def start_timer() -> ProcessPoolExecutor:
        timer = ProcessPoolExecutor(1, context)
        timer.submit(load_peer)
        return timer

    timer, failed = start_timer(), False
    with ProcessPoolExecutor(min(len(names), settings.core_count(), 12), context) as compilers:
        for name in names:
            compilers.submit(compile_kernels, name)  # a failure comes again when it is measured
    print(table(_HEADER, []), flush=True)
    for name in names:
        try:
            cells = timer.submit(measure, name, options.kernels).result()
        except Exception as error:  # a faulty kernel spoils its process, so the rest get a new one
            cells = [
                "",
                "",
                "",
                f"FAILED: {type(error).__name__}: {' '.join(str(error).split())[:200]}",
            ]
            timer.shutdown()
            timer = start_timer()
        failed |= bool(re.search("FAILED|DIFFERS", str(cells[-1])))
        print("| " + " | ".join(map(str, [name, *cells])) + " |", flush=True)
    timer.shutdown()
    return failed


if __name__ == "__main__":
    sys.exit(main())
