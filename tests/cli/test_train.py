import contextlib
import os
import re
import signal
import struct
import sys
from pathlib import Path

import pytest

from pycaffe_lite.backends import runtime
from pycaffe_lite.core import settings
from pycaffe_lite.net import TEST, Net
from tests.support.training import NET, messages, snapshots, start_command, weight, write_solver

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")


def saved_weight(iteration):
    return weight(Net("net.prototxt", f"solver_iter_{iteration}.caffemodel", TEST))


def test_a_pipe_gets_caffes_lines_and_so_does_the_log_file(caffe, gpu_flags):
    solver = write_solver("max_iter: 2 display: 2 test_iter: 1 test_interval: 2")
    out, err = caffe("train", "-solver", solver, "-log_dir=logs", "-nologtostderr", *gpu_flags)
    log = messages(err)
    assert not out
    assert Path("logs/caffe.INFO").read_text() == err
    assert log[0] == ("Using GPUs 0" if gpu_flags else "Use CPU.")
    assert {"Top shape: 1 1 (1)", "Top shape: (1)", "Memory required for data: 16"} < set(log)
    assert log[-7:] == [
        "Snapshotting to binary proto file solver_iter_2.caffemodel",
        "Snapshotting solver state to binary proto file solver_iter_2.solverstate",
        "Iteration 2, loss = 0.125",
        "Iteration 2, Testing net (#0)",
        "    Test net output #0: loss = 0.125 (* 1 = 0.125 loss)",
        "Optimization Done.",
        "Optimization Done.",
    ]


def test_resuming_and_fine_tuning_replace_the_solvers_weights(caffe, gpu_flags):
    caffe("train", write_solver("max_iter: 1"), *gpu_flags)
    solver = write_solver('max_iter: 2 weights: "missing.caffemodel"')
    err = caffe("train", solver, "-snapshot", "solver_iter_1.solverstate", *gpu_flags).err
    assert "Resuming from solver_iter_1.solverstate" in messages(err)
    assert saved_weight(2) == 1.5
    err = caffe("train", solver, "-weights", "solver_iter_1.caffemodel", *gpu_flags).err
    assert "Finetuning from solver_iter_1.caffemodel" in messages(err)
    assert saved_weight(2) == 1.25


def test_one_command_line_starts_a_run_and_resumes_it(caffe, gpu_flags):
    caffe("train", write_solver('max_iter: 1 snapshot_prefix: "base"'))
    flags = ["--snapshot", "latest", "--weights", "base_iter_1.caffemodel", *gpu_flags]
    assert "starting afresh" in caffe("train", write_solver("max_iter: 1"), *flags).err
    assert saved_weight(1) == 1.5
    Path("base_iter_1.caffemodel").unlink()
    err = caffe("train", write_solver("max_iter: 2"), *flags, "--deterministic").err
    assert "Resuming from solver_iter_1.solverstate" in messages(err)
    assert saved_weight(2) == 1.25
    assert settings.arithmetic().deterministic


def test_level_and_stage_choose_layers(caffe):
    rule = 'include { min_level: 2 stage: "a" stage: "b" } top: "loss"'
    solver = write_solver("max_iter: 1", net=NET.replace('top: "loss"', rule))
    assert re.search(r"^W.*has no loss", caffe("train", solver).err, re.M)
    assert saved_weight(1) == 3
    caffe("train", solver, "-level", "2", "-stage", "a,b")
    assert saved_weight(1) == 2


def test_keep_best(caffe):
    solver = write_solver("max_iter: 2 test_iter: 1 test_interval: 1")
    err = caffe("train", solver, "-keep_best", "loss").err
    assert "The best loss, 0.125, is in solver_best_iter_2.caffemodel" in messages(err)


@pytest.mark.parametrize("display", [0, 1])
def test_divergence_fails_and_keeps_the_good_snapshot(caffe, gpu_flags, display):
    solver = write_solver(f"max_iter: 9 snapshot: 1 display: {display}", base_lr=1e30)
    last = caffe("train", solver, *gpu_flags, status=1).err.splitlines()[-1]
    assert re.match(r'E.* net.prototxt:\d+: layer "loss".* at iteration 1,.*lower base_lr', last)
    assert snapshots() == ["solver_iter_1.caffemodel", "solver_iter_1.solverstate"]


def test_bad_input_is_an_error_line(caffe):
    solver = write_solver(net=NET.replace("num_output", "num_ouput"))
    errors = [line for line in caffe("train", solver, status=1).err.splitlines() if line[0] == "E"]
    assert re.search("net.prototxt:8.*num_output", errors[0])


def test_a_card_that_does_not_exist_is_refused_before_any_rank_starts(caffe, monkeypatch):
    monkeypatch.setattr(runtime, "device_count", lambda: 2)
    log = messages(caffe("train", write_solver(), "-gpu=0,2", status=1).err)
    assert log == ["there is no GPU 2; use 0..1"]


def test_gpu_mode_without_a_gpu_warns_once_and_trains():
    solver = write_solver("max_iter: 1 solver_mode: GPU")
    process = start_command("train", solver, env={"CUDA_VISIBLE_DEVICES": ""})
    err = process.communicate()[1]
    (warning,) = [line for line in err.splitlines() if line[0] != "I"]
    assert re.match("W.*running on the CPU", warning)
    assert (process.returncode, saved_weight(1)) == (0, 2)


def read_until(process, text):
    assert any(text in line for line in process.stderr), f"the log ended without {text!r}"


@posix
@pytest.mark.parametrize(
    ("flags", "to_snapshot", "to_stop"),
    [
        ("", "SIGHUP", "SIGINT"),
        ("-sigint_effect snapshot -sighup_effect stop", "SIGINT", "SIGHUP"),
    ],
)
def test_signals(flags, to_snapshot, to_stop):
    solver = write_solver("max_iter: 1000000 display: 100")
    with start_command("train", solver, *flags.split()) as process:
        try:
            read_until(process, "lr = ")
            process.send_signal(signal.Signals[to_snapshot])
            read_until(process, "Snapshotting solver state")
            read_until(process, "lr = ")
            process.send_signal(signal.Signals[to_stop])
            read_until(process, "Optimization stopped early.")
            assert process.wait() == 0
        finally:
            process.kill()
    assert len(snapshots()) == 4


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", 0)])
def test_sigterm_and_ctrl_c_snapshot_even_where_the_end_would_not(name, status):
    solver = write_solver("max_iter: 1000000 display: 100 snapshot_after_train: false")
    with start_command("train", solver) as process:
        try:
            read_until(process, "lr = ")
            process.send_signal(signal.Signals[name])
            assert process.stderr.read().count("Snapshotting to") == 1
            assert process.wait() == status
        finally:
            process.kill()
    assert len(snapshots()) == 2


@posix
@pytest.mark.parametrize("size", [(24, 100), (0, 0)])
def test_a_terminal_gets_a_bar_in_place_of_the_routine_lines(size):
    import fcntl
    import pty
    import termios

    solver = write_solver("max_iter: 3 display: 1 test_iter: 1 test_interval: 3")
    reader, writer = pty.openpty()
    fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
    with start_command("train", solver, stderr=writer) as process:
        os.close(writer)
        chunks = []
        with contextlib.suppress(OSError):  # how Linux reports the end
            while chunk := os.read(reader, 4096):
                chunks.append(chunk)
    os.close(reader)
    screen = b"".join(chunks).decode()
    assert process.returncode == 0
    assert re.search(r"Training 100%.*3/3, 00:00 left, loss 0\.125\b", screen)
    assert "Test net output #0: loss = 0.03125" in screen
    assert not re.search(r"lr = |Top shape|\.py:", screen)


@pytest.mark.parametrize("policy", ["", "poly", "step"])
def test_a_run_that_only_scores_needs_no_rate(caffe, policy):
    solver = write_solver("max_iter: 0 test_iter: 1 test_interval: 1", policy=policy)
    assert "Test net output #0: loss = 2 " in caffe("train", solver).err


@pytest.mark.skipif(sys.platform != "linux", reason="file names must be free to be any bytes")
def test_weights_whose_path_is_not_utf8(caffe):
    solver = write_solver("max_iter: 1")
    caffe("train", solver)
    os.rename("solver_iter_1.caffemodel", b"caf\xe9")
    caffe("train", solver, "-weights", os.fsdecode(b"caf\xe9"))
    assert saved_weight(1) == 1.5
