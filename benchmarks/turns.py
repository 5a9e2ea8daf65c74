"""Runs jobs side by side, each in a process of its own, and lets them take turns on the card."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

Job, Result = TypeVar("Job"), TypeVar("Result")


class Turns:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def card(self) -> FileLock:
        """For a search among kernels. Those that do not hold it may still compile."""
        return FileLock(self._folder / "lock", poll_interval=0.003)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """For timing: the other jobs stand still, so the cores are free as well."""
        with self.card():
            self.signal_others(signal.SIGSTOP)
            try:
                yield
            finally:
                self.signal_others(signal.SIGCONT)

    def signal_others(self, number: int) -> None:
        for file in self._folder.glob("*.pid"):
            with contextlib.suppress(ProcessLookupError):
                if int(file.stem) != os.getpid():
                    os.killpg(int(file.stem), number)

    def mark(self, pid: int) -> Path:
        return self._folder / f"{pid}.pid"


def _work(function: Callable[[Any, Turns], object], job: object, turns: Turns, pipe: Any) -> None:
    os.setpgid(0, 0)  # so that the compilers that it starts stand still with it
    turns.mark(os.getpid()).touch()
    try:
        pipe.send(function(job, turns))
    except Exception:
        print(f"{job}: {traceback.format_exc()}", file=sys.stderr, flush=True)
    with turns.card():  # giving a process's memory back disturbs the card
        os._exit(0)


def side_by_side(
    function: Callable[[Job, Turns], Result], jobs: Sequence[Job], width: int, preload: list[str]
) -> dict[Job, Result]:
    """The results of those that ended well, also after Ctrl-C.

    The modules in `preload` are imported once.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(preload)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs end too
    waiting, running, results = list(jobs), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        turns = Turns(Path(folder))
        try:
            while waiting or running:
                while waiting and len(running) < width:
                    (ours, theirs), job = context.Pipe(duplex=False), waiting.pop(0)
                    process = context.Process(target=_work, args=(function, job, turns, theirs))
                    process.start()
                    theirs.close()
                    running[ours] = job, process
                for pipe in multiprocessing.connection.wait(list(running)):
                    job, process = running[pipe]
                    try:
                        results[job] = pipe.recv()
                    except EOFError:
                        del running[pipe]
                        process.join()
                        turns.mark(process.pid).unlink(missing_ok=True)
                        if process.exitcode:  # it may have died while the others stood still
                            turns.signal_others(signal.SIGCONT)
        except KeyboardInterrupt:
            print(f"stopped with {len(results)} of {len(jobs)} done", file=sys.stderr)
        finally:
            turns.signal_others(signal.SIGKILL)
    return {job: results[job] for job in jobs if job in results}
