"""Ranks as processes, under MPICH's and Open MPI's mpiexec and under the launcher behind `-gpu`."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest

from pycaffe_lite.cli import main
from pycaffe_lite.parallel import mpi
from tests.support import ranks
from tests.support.ranks import Job, python_layer, saved_weights, start, train, write_solver
from tests.support.training import messages, snapshots

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they look at /proc")
ENDLESS = {"max_iter": 10**8, "rate": 0.001, "more": "display: 5", "middle": python_layer("Gain")}


@pytest.fixture(autouse=True)
def _data(in_scratch_folder):
    ranks.write_data()


def pids():
    return [int(Path(f"rank{rank}.pid").read_text()) for rank in (0, 1)]


def assert_the_ranks_end():
    deadline = time.monotonic() + 30
    while any(map(ranks.is_running, pids())):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def errors(log):
    return messages("\n".join(re.findall(r"^E\d{4} .*", log, re.MULTILINE)))


@ranks.launchers
def test_two_ranks_take_the_steps_of_one_process_with_twice_the_batch(launcher):
    more = "display: 3 test_iter: 2 test_interval: 3 weight_decay: 0.01"
    flags = "-log_dir=logs", "-nologtostderr"
    log = train(launcher, write_solver("two", 4, more=more), *flags)
    expected = ranks.alone(ranks.solver_text("one", 8, more=more), 6)
    ranks.assert_same_steps(saved_weights("two_iter_6.caffemodel"), *expected)

    assert snapshots() == ["two_iter_6.caffemodel", "two_iter_6.solverstate"]
    assert log.count("Iteration 3 (") == log.count("Ranks: 2.") == 1
    (file,) = Path("logs").glob("*.log.*")
    assert file.read_text() == log


@ranks.launchers
def test_a_killed_rank_ends_the_job(launcher):
    with start(launcher, write_solver("s", 4, **ENDLESS)) as job:
        job.wait_until(lambda: "Iteration 5 (" in job.log)
        os.kill(pids()[1], signal.SIGKILL)
        assert job.finish(30) != 0
        assert re.search("rank 1 was ended by signal 9|Killed", job.log)
        assert_the_ranks_end()


def test_a_rank_that_leaves_without_a_word_is_named():
    solver = write_solver("s", 4, middle=python_layer("Fault", "die"))
    assert errors(train("own", solver, status=1)) == ["rank 1 left early, with status 3"]


def test_ranks_do_not_outlive_the_launcher():
    with start("own", write_solver("s", 4, **ENDLESS)) as job:
        job.wait_until(lambda: "Iteration 5 (" in job.log)
        job.process.kill()
        assert_the_ranks_end()


@ranks.launchers
def test_bad_data_ends_the_job_with_its_ranks_message(launcher):
    ranks.write_data(bad_record=13)
    Path("s.prototxt").write_text(ranks.solver_text("s", 4).replace("shuffle: true", ""))
    (error,) = errors(train(launcher, "s.prototxt", status=1))
    assert re.match(r'rank 1: .*layer "loss" .*label 9 is outside 0\.\.3', error)
    assert not snapshots()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("diverge", 'rank 1: .*layer "middle".*the loss is nan at iteration 2'),
        ("raise", "rank 1: Traceback.*ZeroDivisionError: a layer's own mistake"),
    ],
)
@ranks.launchers
def test_a_failure_of_one_rank_leaves_only_the_earlier_snapshots(launcher, fault, message):
    solver = write_solver("s", 4, more="snapshot: 1", middle=python_layer("Fault", fault))
    assert re.match(message, " ".join(errors(train(launcher, solver, status=1))))
    assert snapshots()[-1] == "s_iter_2.solverstate"


@ranks.launchers
def test_a_mistake_that_all_ranks_meet_is_reported_once(launcher):
    (error,) = errors(train(launcher, "missing.prototxt", status=1))
    assert error.startswith("rank 0: missing.prototxt")


@pytest.mark.parametrize(
    ("target", "number", "status"), [("launcher", signal.SIGINT, 0), ("rank", signal.SIGTERM, 143)]
)
@ranks.launchers
def test_a_signal_stops_all_ranks_at_one_iteration(launcher, target, number, status):
    if (launcher, target) == ("open mpi", "launcher"):
        number, status = signal.SIGUSR1, 143  # on Ctrl-C it kills the ranks
    with start(launcher, write_solver("s", 4, **ENDLESS)) as job:
        job.wait_until(lambda: "Iteration 5 (" in job.log)
        os.kill(job.process.pid if target == "launcher" else pids()[1], number)
        assert job.finish(30) == status
        assert "Optimization stopped early." in job.log
        assert not errors(job.log)
    (end,) = {Path(f"rank{rank}.passes").read_text() for rank in (0, 1)}
    assert snapshots() == [f"s_iter_{end}.caffemodel", f"s_iter_{end}.solverstate"]


@pytest.mark.parametrize("fault", ["", "die", "die while rank 0 is stuck"])
def test_a_script_that_forks_its_own_ranks(fault):
    middle = python_layer("Fault" if fault else "Gain", fault)
    script = [sys.executable, "-m", "tests.support.one_process_a_card"]
    with Job(*script, write_solver("s", 4, middle=middle), 0, 1, CUDA_VISIBLE_DEVICES="") as job:
        assert job.finish(60) == 0
        assert f"statuses: {[1, 3] if fault else [0, 0]}" in job.log
        assert ("rank 1 has left" in job.log) == bool(fault)
    if not fault:
        expected = ranks.alone(ranks.solver_text("alone", 8, middle=middle), 6)
        ranks.assert_same_steps(saved_weights("rank1.caffemodel"), *expected)


@ranks.mpi_launchers
def test_a_script_under_mpiexec_joins_through_mpi_and_an_error_ends_it(launcher):
    script = """if True:
        import caffe
        from mpi4py import MPI
        caffe.set_solver_count(MPI.COMM_WORLD.size)
        caffe.set_solver_rank(MPI.COMM_WORLD.rank)
        solver = caffe.get_solver("s.prototxt")
        caffe.NCCL(solver, caffe.NCCL.new_uid())
        solver.step(2)
        solver.snapshot()
        solver.step(2)
    """
    write_solver("s", 4, middle=python_layer("Fault", "raise"))
    with Job(*ranks.TWO_RANKS[launcher], sys.executable, "-c", script) as job:
        assert job.finish(60) != 0
    expected = ranks.alone(ranks.solver_text("alone", 8, middle=python_layer("Gain")), 2)
    ranks.assert_same_steps(saved_weights("s_iter_2.caffemodel"), *expected)


def test_a_launcher_without_mpi4py_is_an_error_and_not_several_runs(monkeypatch, capfd):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    command = ["train", write_solver("s", 4), "-logtostderr"]
    mpi.world.cache_clear()
    assert main(command) == 1
    assert re.search(r"one of 4 processes .*pip install '\.\[mpi\]'", capfd.readouterr().err)
    monkeypatch.setenv("PYCAFFE_LITE_DISABLE", "mpi")
    assert main(command) == 0


@ranks.needs_mpi
def test_a_launcher_that_mpi_does_not_know_is_an_error():
    with Job(*ranks.CAFFE, "train", write_solver("s", 4), SLURM_STEP_NUM_TASKS="4") as job:
        assert job.finish() == 1
        assert "but MPI has joined 1; use the mpiexec of" in job.log


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        ("", 1),
        ("OMPI_COMM_WORLD_SIZE=4 PMI_SIZE=1 SLURM_STEP_NUM_TASKS=1", 4),
        ("OMPI_COMM_WORLD_SIZE=4 PMI_SIZE=2 SLURM_STEP_NUM_TASKS=2", 4),
        ("OMPI_COMM_WORLD_SIZE=1 PMI_SIZE=2 SLURM_STEP_NUM_TASKS=2", 1),
        ("MPI_LOCALNRANKS=2 PMI_SIZE=4 OMPI_COMM_WORLD_SIZE=1", 4),
        ("MPI_LOCALNRANKS=1 PMI_SIZE=1 SLURM_STEP_NUM_TASKS=4", 1),
        ("PMI_SIZE=1 SLURM_STEP_NUM_TASKS=4", 4),
        ("PMI_SIZE=3", 3),
    ],
)
def test_the_innermost_launcher_gives_the_size(variables, size, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    assert mpi.launched_size() == size


def test_our_launcher_passes_a_signal_on_without_os_kill():
    """On Windows, `os.kill` would end the rank at once."""
    script = """if True:
        import os, sys
        from pycaffe_lite.cli import main
        os.kill = lambda pid, number, kill=os.kill: kill(pid, 9)
        sys.exit(main())"""
    command = "train", write_solver("s", 4, **ENDLESS), "-gpu", "0,1"
    with Job(sys.executable, "-c", script, *command, CUDA_VISIBLE_DEVICES="") as job:
        job.wait_until(lambda: "Iteration 5 (" in job.log)
        job.process.terminate()
        assert job.finish(30) == 143
    assert len(snapshots()) == 2
