"""One workload at one precision, in pycaffe-lite and in PyTorch, in one process.

Many such processes run side by side, because `torch.compile` takes minutes. They time in turn,
and only while all the others wait.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import caffe
from benchmarks.timing import Timing, steps_for, time_in_turn
from benchmarks.workloads import Ours, Workload

#: How far the two sides' first loss or probabilities may lie apart, by relative L2 norm.
TOLERANCE = {"fp32": 1e-3, "tf32": 2e-2, "bf16": 0.15, "fp16": 3e-2}
#: How often a process waits for all the others: thrice in `fight`, and once before it exits.
MEETINGS = 4


@dataclass(frozen=True)
class Duel:
    workload: Workload
    precision: str
    #: `graph` (eager, replayed from a CUDA graph) or `compiled` (likewise).
    peer: str

    @property
    def meets_eager(self) -> bool:
        """Whether eager PyTorch is timed too, and the memory compared."""
        work = self.workload
        return work.batch > 1 and str(work).split()[0] in ("resnet18", "resnet50", "googlenet")


@dataclass
class Outcome:
    duel: Duel
    difference: float
    #: By `eager`, the duel's peer, and `upload`: ours, then PyTorch's.
    times: dict[str, list[Timing]] = field(default_factory=dict)
    mebibytes: tuple[int, int] = (0, 0)


def _in_turn(turn: Any, function: Callable[..., object], *arguments: object) -> object:
    with turn:
        return function(*arguments)


def fight(duel: Duel, turn: Any, meet: Callable[[], object]) -> Outcome:
    import cupy
    import torch

    from benchmarks.profile_steps import program_of
    from benchmarks.torch_peer import Peer
    from pycaffe_lite.backends.cuda import cudnn

    torch.set_num_threads(1)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default one cannot be recorded
    caffe.set_mode_gpu()
    caffe.set_precision(duel.precision)
    # Our search among cuDNN's routines needs the card to itself, as PyTorch's does below.
    cudnn._fastest = functools.partial(_in_turn, turn, cudnn._fastest)
    ours = Ours(duel.workload)
    peer = Peer(ours.net, duel.workload.training, duel.precision)
    our_result = ours.first_result()
    ours.run(2)
    our_bytes = cupy.get_default_memory_pool().used_bytes() + program_of(ours)._pool.total_bytes()
    cupy.get_default_memory_pool().free_all_blocks()
    peer.load_libraries()
    gc.collect()
    gc.freeze()  # so that each later collection is quick
    meet()

    with turn:
        their_result, _ = peer.first_results()
        difference = np.linalg.norm(our_result.ravel() - their_result.ravel())
        outcome = Outcome(duel, float(difference / np.linalg.norm(their_result.ravel())))
        if duel.meets_eager:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            outcome.times["eager"] = time_in_turn([ours.run, peer.run], rounds=3, steps=3)
            outcome.mebibytes = our_bytes >> 20, torch.cuda.max_memory_allocated() >> 20
        torch.cuda.empty_cache()
        print(outcome, file=sys.stderr, flush=True)  # progress, as the tables take minutes
    meet()
    if duel.peer == "compiled":
        peer.compile()
        torch.cuda.empty_cache()
        gc.freeze()
    meet()

    with turn:
        peer.record()
        timed = functools.partial(time_in_turn, steps=steps_for(ours.run))
        outcome.times[duel.peer] = timed([ours.run, peer.run])
        if duel.workload.model == "resnet18" and not (
            duel.workload.training or duel.workload.prelu
        ):
            batch = ours.net.blobs["data"].data.copy()
            sides = (
                functools.partial(ours.run, data=batch),
                functools.partial(peer.run, batch=batch),
            )
            outcome.times["upload"] = timed(sides)
        peer.release()
        torch.cuda.empty_cache()
    return outcome
