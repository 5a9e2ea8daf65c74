"""Training is killed twenty times, and still ends at the weights of an unbroken run."""

import random
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.formats.solver_state import read_state
from tests.support.resuming import saved_bits, solver_text, start_training, write_run

KILLS = 20
EVERY_THIRD = "display: 1 snapshot: 3"


@pytest.fixture
def start():
    """`start_training`, whose processes do not outlive the test."""
    processes = []

    def run(*arguments):
        processes.append(start_training(*arguments))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.join()


def log_of(name):
    return Path(f"{name}.log").read_text()


def iterations_saved(name):
    return [int(path.stem.split("_")[-1]) for path in Path(name).glob("run_iter_*.solverstate")]


def kill_each(processes, rng):
    """Lets each begin a few iterations, and kills it within the next few milliseconds."""
    waiting = {name: rng.randint(1, 9) for name in processes}
    while waiting:
        for name, iterations in list(waiting.items()):
            assert processes[name].is_alive(), log_of(name)
            if log_of(name).count("lr = ") >= iterations:
                time.sleep(rng.uniform(0, 0.01))
                processes[name].kill()
                del waiting[name]
        time.sleep(0.002)
    for process in processes.values():
        process.join()
        assert process.exitcode == -signal.SIGKILL


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
@pytest.mark.parametrize("where", ["cpu", "gpu"])
def test_a_killed_run_ends_at_the_unbroken_runs_weights(where, start, request):
    flags, chains = ["-snapshot", "latest"], ["chain0"]
    if where == "gpu":  # a process takes seconds to open the card, so several runs share the kills
        request.getfixturevalue("gpu")
        flags, chains = [*flags, "-gpu", "0", "--deterministic"], [f"chain{i}" for i in range(5)]
    write_run()
    rng, resumed_from = random.Random(0), set()

    def resume(name, max_iter):
        # Once there is a snapshot, it has to decide everything: the seed is never the same again.
        seed = rng.randint(2, 10**6) if iterations_saved(name) else 1
        return start(name, solver_text(f"{name}/run", max_iter, seed, EVERY_THIRD), *flags)

    for _ in range(KILLS // len(chains)):
        kill_each({name: resume(name, 10**9) for name in chains}, rng)
        for name in chains:
            assert not re.search("^[WE]", log_of(name), re.M), log_of(name)
            resumed_from.update(re.findall(r"Resuming from (\S+)", log_of(name)))
    assert len(resumed_from) >= 5

    end = max(max(iterations_saved(name), default=0) for name in chains) + 4
    last = {name: resume(name, end) for name in [*chains, "unbroken"]}
    for name, process in last.items():
        process.join()
        assert process.exitcode == 0, log_of(name)
    expected = saved_bits(f"unbroken/run_iter_{end}.caffemodel")
    assert (expected != saved_bits("unbroken/run_iter_3.caffemodel")).mean() > 0.9
    for name in chains:
        np.testing.assert_array_equal(saved_bits(f"{name}/run_iter_{end}.caffemodel"), expected)
        for path in Path(name).iterdir():  # all are whole, and nothing else is left
            (read_state if path.suffix == ".solverstate" else saved_bits)(path)
