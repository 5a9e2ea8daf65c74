"""Trains or fine-tunes a model.

Ctrl-C ends the iteration under way, writes a snapshot and stops. A loss that is not finite stops
the run with an error, and earlier snapshots are kept.

examples:
  caffe train -solver solver.prototxt
  caffe train -solver solver.prototxt -weights imagenet.caffemodel -gpu 0
  caffe train -solver solver.prototxt -snapshot lenet_iter_5000.solverstate
"""

from __future__ import annotations

import argparse
import contextlib
import signal
import threading
import time
from collections.abc import Iterator

from pycaffe_lite import log, runtime
from pycaffe_lite.cli import options
from pycaffe_lite.cli.flags import FlagParser, UsageError, text_list
from pycaffe_lite.cli.progress import Progress, progress
from pycaffe_lite.errors import printable, warn
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.definitions import SolverFile, read_solver
from pycaffe_lite.solver import get_solver
from pycaffe_lite.solver.monitor import DivergenceError, Monitor

_EFFECTS = ("stop", "snapshot", "none")
#: Reading the loss makes the host wait for a GPU, so the bar asks for it only this often.
_LOSS_SECONDS = 0.25


def make_parser() -> FlagParser:
    parser = FlagParser("caffe train", __doc__)
    options.add_file(parser, "solver", "the solver's prototxt")
    parser.add_argument("--snapshot", metavar="FILE", help="a .solverstate to resume from")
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
    if args.snapshot and args.weights:
        raise UsageError("give -snapshot to resume or -weights to fine-tune, but not both")
    options.import_layers(args.layers)
    file = read_solver(options.chosen_file(args, "solver"))
    param = file.message
    _apply_flags(file, args)
    wants_gpu = param.HasField("solver_mode") and param.solver_mode == pb.SolverParameter.GPU
    gpu = args.gpu or (str(param.device_id) if wants_gpu else "")
    options.select_device(gpu, args.precision, training=True)

    monitor = _CommandMonitor()
    with _signals(monitor, {"SIGINT": args.sigint_effect, "SIGHUP": args.sighup_effect}):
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
    param.weights.extend(args.weights)


class _CommandMonitor(Monitor):
    """Drives the bar, and ends a run that diverges."""

    def __init__(self) -> None:
        super().__init__()
        self.bar = Progress()
        self._on_host = runtime.current_backend().is_host
        self._next_reading = 0.0
        self._loss: float | None = None

    def wants_loss(self) -> bool:
        return self._on_host or (self.bar.shown and time.monotonic() >= self._next_reading)

    def trained(self, iteration: int, loss: float | None) -> None:
        if not self.bar.shown:
            return
        if loss is not None:
            self._next_reading = time.monotonic() + _LOSS_SECONDS
            # One batch's loss jumps about too much to be read.
            self._loss = loss if self._loss is None else 0.8 * self._loss + 0.2 * loss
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


@contextlib.contextmanager
def _signals(monitor: Monitor, effects: dict[str, str]) -> Iterator[None]:
    """Turns each signal into a request, which the solver heeds when the iteration ends."""

    def handle(number: int, frame: object) -> None:
        effect = effects[signal.Signals(number).name]
        monitor.stop_wanted |= effect == "stop"
        monitor.snapshot_wanted |= effect == "snapshot"

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for name in effects.keys() & signal.Signals.__members__.keys():  # Windows lacks SIGHUP
                number = signal.Signals[name]
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield
