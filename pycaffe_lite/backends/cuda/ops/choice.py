"""Work that several methods can do, and the emitting of the one that is chosen.

A job lists its methods, with the rule's choice first. That one is used until tuner.py has timed
them all, and always in a deterministic run or a quick plan. Planning itself never times anything.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from pycaffe_lite.backends.cuda.ops.base import GpuEmitter, Target
from pycaffe_lite.plan.lower import RefusalError
from pycaffe_lite.plan.steps import Tensor

#: Below this many multiplications a job takes microseconds, and any method will do.
WORTH_TIMING = 4_000_000


class Method(ABC):
    """A frozen dataclass, whose `repr` names it on disk."""

    def is_available(self, problem: Any, target: Target) -> bool:
        """Asking a library takes time, so a job also lists routines that may not exist."""
        return True

    @abstractmethod
    def emit(self, b: GpuEmitter, problem: Any, operands: Any) -> Tensor | None: ...


class Job(Protocol):
    """A frozen dataclass, whose `repr` has all that the methods' times depend on."""

    @property
    def problem(self) -> Any:
        """It has `multiplications` and a `precision`."""

    @property
    def training(self) -> bool: ...

    def methods(self, target: Target) -> Sequence[Method]: ...

    def emit_trial(self, b: GpuEmitter, method: Method) -> Tensor:
        """Emits all that the method costs, on operands that are ports. Returns the result's."""


def emit_chosen(b: GpuEmitter, job: Job, operands: Any) -> Tensor | None:
    if job not in b.methods:
        b.methods[job] = job.methods(b.target)
    methods, choices = b.methods[job], b.target.choices
    if choices and len(methods) > 1 and job.problem.multiplications >= WORTH_TIMING:
        if fastest := choices.known(job, methods):
            methods = [fastest, *methods]
        else:
            b.untuned.append(job)
    return first_available(job, methods, b.target).emit(b, job.problem, operands)


def first_available(job: Job, methods: Sequence[Method], target: Target) -> Method:
    for method in methods:
        if method.is_available(job.problem, target):
            return method
    raise RefusalError("neither our kernels nor cuDNN can take it")
