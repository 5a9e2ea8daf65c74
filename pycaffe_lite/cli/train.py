"""Trains or fine-tunes a model.

Ctrl-C and SIGTERM end the iteration under way, write a snapshot and stop. A loss that is not finite
stops the run with an error, and earlier snapshots are kept.

examples:
  caffe train -solver solver.prototxt
  caffe train -solver solver.prototxt -weights imagenet.caffemodel -gpu 0
  caffe train -solver solver.prototxt -snapshot lenet_iter_5000.solverstate
  caffe train -solver solver.prototxt -snapshot latest
"""

from __future__ import annotations

import argparse
import signal

from pycaffe_lite import log, runtime
from pycaffe_lite.cli import options
from pycaffe_lite.cli.engine import add_engine, select_engine
from pycaffe_lite.cli.flags import FlagParser, UsageError, text_list
from pycaffe_lite.cli.progress import Progress, progress
from pycaffe_lite.errors import printable, warn
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.definitions import SolverFile, read_solver
from pycaffe_lite.solver import get_solver, snapshots
from pycaffe_lite.solver.interrupts import handling
from pycaffe_lite.solver.monitor import DivergenceError, Monitor

_EFFECTS = ("stop", "snapshot", "none")


def make_parser() -> FlagParser:
    parser = FlagParser("caffe train", __doc__)
    options.add_file(parser, "solver", "the solver's prototxt")
    parser.add_argument(
        "--snapshot",
        metavar="FILE",
        help="a .solverstate to resume from; 'latest' takes the newest whole one, or starts afresh",
    )
    parser.add_argument(
        "--weights",
        type=text_list,
        default=[],
        metavar="A,B",
        help=".caffemodel files to fine-tune from",
    )
    parser.add_argument(
        "--keep_best",
        metavar="OUTPUT",
        help="keep a snapshot of the test with the lowest such loss, or highest other output",
    )
    options.add_device(parser)
    add_engine(parser)
    parser.add_switch("deterministic", "make a GPU give the same bits on every run")
    options.add_net(parser)
    for name, default in (("SIGINT", "stop"), ("SIGHUP", "snapshot")):
        parser.add_argument(
            f"--{name.lower()}_effect",
            choices=_EFFECTS,
            default=default,
            help=f"what {name} does; default: {default}",
        )
    return parser


def run(args: argparse.Namespace) -> None:
    if args.snapshot and args.snapshot != snapshots.LATEST and args.weights:
        raise UsageError("give -snapshot to resume or -weights to fine-tune, but not both")
    options.import_layers(args.layers)
    file = read_solver(options.chosen_file(args, "solver"))
    param = file.message
    wants_gpu = param.HasField("solver_mode") and param.solver_mode == pb.SolverParameter.GPU
    gpu = args.gpu or (str(param.device_id) if wants_gpu else "")
    options.select_device(gpu, args.precision, training=True)
    select_engine(args.engine)
    if args.deterministic:
        runtime.set_deterministic(True)

    monitor = _CommandMonitor(args.sigint_effect, args.sighup_effect)
    with handling(monitor.effects, monitor.receive):
        if args.snapshot:
            args.snapshot = snapshots.choose_snapshot(
                args.snapshot, snapshots.snapshot_prefix(file)
            )
        _apply_flags(file, args)
        log.detail(f"Initializing solver from parameters: \n{str(param).rstrip()}")
        solver = get_solver(file)
        solver._loop.monitor = monitor
        if args.keep_best:
            solver.keep_best(args.keep_best)
        if args.snapshot:
            log.info(f"Resuming from {printable(args.snapshot)}")
            solver.restore(args.snapshot)
        log.detail("Starting Optimization")
        with progress("Training", max(param.max_iter, solver.iter), solver.iter) as monitor.bar:
            solver.solve()
    if best := solver.best:
        log.info(printable(f"The best {args.keep_best}, {best.score:g}, is in {best.weights}"))
    log.info("Optimization Done.")
    if monitor.terminated and solver.iter < param.max_iter:
        raise SystemExit(128 + signal.SIGTERM)  # so that a job's next step knows it is unfinished


def _apply_flags(file: SolverFile, args: argparse.Namespace) -> None:
    param = file.message
    if param.train_state.level and not args.level:
        level = param.train_state.level
        warn(
            file.where.at("train_state"),
            f"as in Caffe, -level (0) replaces this level; give -level {level} to use it",
        )
    param.train_state.level = args.level
    param.train_state.stage.extend(args.stage)
    if args.snapshot or args.weights:
        param.ClearField("weights")
    if not args.snapshot:
        param.weights.extend(args.weights)


class _CommandMonitor(Monitor):
    """Drives the bar, turns signals into requests, and ends a run that diverges."""

    def __init__(self, sigint_effect: str, sighup_effect: str) -> None:
        super().__init__()
        self.bar = Progress()
        self.effects: dict[int, str] = {signal.SIGINT: sigint_effect, signal.SIGTERM: "stop"}
        if hasattr(signal, "SIGHUP"):  # Windows lacks it
            self.effects[signal.SIGHUP] = sighup_effect
        self.terminated = False
        self._loss: float | None = None

    def receive(self, number: int) -> None:
        self.terminated |= number == signal.SIGTERM
        self.snapshot_wanted |= self.effects[number] != "none"
        self.stop_wanted |= self.effects[number] == "stop"

    def trained(self, iteration: int, loss: float) -> None:
        if self.bar.shown:
            # One batch's loss jumps about too much to be read.
            self._loss = loss if self._loss is None else 0.9 * self._loss + 0.1 * loss
            self.bar.annotate(f"loss {self._loss:.4g}")
            self.bar.move_to(iteration)

    def testing(self, batch: int, batches: int) -> None:
        if batch < batches:
            self.bar.annotate(f"testing {batch + 1}/{batches}")
        else:
            self.bar.annotate("" if self._loss is None else f"loss {self._loss:.4g}")
        self.bar.advance(0)

    def diverged(self, error: DivergenceError) -> None:
        raise error
