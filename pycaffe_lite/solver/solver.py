"""The training loop."""

from __future__ import annotations

import contextlib
import math
import operator
import os
import time
from collections.abc import Callable, Iterator
from typing import ClassVar, TypeAlias

from pycaffe_lite import log, memory
from pycaffe_lite.engine.updater import Updater
from pycaffe_lite.errors import DefinitionError, printable, warn
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.definitions import SolverFile, read_solver
from pycaffe_lite.net import Net
from pycaffe_lite.randomness import set_random_seed
from pycaffe_lite.runtime import current_backend
from pycaffe_lite.solver import diagnosis, rates, settings, snapshots
from pycaffe_lite.solver.best import BestKeeper, BestSnapshot, Mode
from pycaffe_lite.solver.interrupts import DeferredInterrupt
from pycaffe_lite.solver.monitor import DivergenceError, LossWindow, Monitor, PendingLoss
from pycaffe_lite.solver.nets import build_nets, warn_if_it_cannot_learn
from pycaffe_lite.solver.scores import MeanScores, Scores, read_scores, score_lines

SolverSource: TypeAlias = "str | os.PathLike[str] | pb.SolverParameter | SolverFile"
Callback: TypeAlias = Callable[[], object]

_ADVICE = "lower base_lr or set clip_gradients, and check the data"


class Solver:
    """Trains `net` as a SolverParameter says, given as a path, as text or as a message.

    `param` is that message. Its settings may be changed between steps or from a callback.
    """

    #: The update rule that a subclass uses whatever the file's `type` says.
    _class_rule: ClassVar[str | None] = None

    def __init__(self, source: SolverSource) -> None:
        file = read_solver(source)
        param = self._param = file.message
        self._where = file.where
        self._path = file.path or "solver"
        self._rule = self._class_rule or param.type
        if param.HasField("type") and param.type != self._rule:
            warn(
                file.where.at("type"),
                f"{self._rule}Solver ignores type {param.type!r} and trains with {self._rule}; "
                "use get_solver to obey the file",
            )
        settings.check_settings(param, self._rule, file.where)
        self._fixed = settings.fixed_settings(param)
        if param.random_seed >= 0:
            set_random_seed(param.random_seed)
        self._net, self._test_nets = build_nets(file)
        self._updater = Updater(self._rule, self._net._learnables)
        log.detail("Solver scaffolding done.")

        #: The mean outputs of each test net, by name, from the last test.
        self.test_results: list[Scores] = []
        self._iter = 0
        self._schedule_step = 0
        self._on_start: list[Callback] = []
        self._on_gradients_ready: list[Callback] = []
        self._on_test: list[Callback] = []
        self._keeper: BestKeeper | None = None
        self._monitor = Monitor()
        self._losses = LossWindow()
        self._last_display = (0, time.perf_counter())
        self._started = False
        self._training = False

    @property
    def net(self) -> Net:
        return self._net

    @property
    def test_nets(self) -> list[Net]:
        return list(self._test_nets)

    @property
    def param(self) -> pb.SolverParameter:
        return self._param

    @property
    def iter(self) -> int:
        """How many updates have been made."""
        return self._iter

    @property
    def lr(self) -> float:
        """The rate of the next update. To change it, set `param.base_lr`."""
        self._check_settings()
        step = rates.schedule_step(self._param, self._iter, self._schedule_step)
        return rates.learning_rate(self._param, self._iter, step)

    @property
    def best(self) -> BestSnapshot | None:
        """The snapshot that `keep_best` holds."""
        return self._keeper.best if self._keeper else None

    def step(self, iterations: int) -> None:
        """Trains, with the tests and snapshots that fall due. It does not stop at `max_iter`."""
        try:
            end = self._iter + operator.index(iterations)
        except TypeError:
            raise TypeError(f"step takes a whole number, not {iterations!r}") from None
        with self._running():
            self._train_until(lambda: end, snapshot_at_end=False)

    def solve(self, resume_file: str | os.PathLike[str] | None = None) -> None:
        """Trains up to `max_iter`, from a .solverstate if one is given, and snapshots."""
        with self._running():
            self._solve(resume_file)

    def stop(self) -> None:
        """From a callback: makes `step` or `solve` return when the iteration under way is done."""
        self._monitor.stop_wanted = self._training

    def apply_update(self) -> None:
        """Makes one update from the gradients that are in the params' diffs."""
        self._check_settings()
        try:
            self._update()
        finally:
            memory.hand_back()

    def snapshot(self) -> None:
        """Writes `<snapshot_prefix>_iter_<iter>.caffemodel` and `.solverstate`."""
        self._write_snapshot(self._prefix)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Brings back the weights, the history, the iteration and the rate's schedule."""
        try:
            self._iter, self._schedule_step = snapshots.read_snapshot(
                os.fspath(path), self._net, self._updater.history, self._rule
            )
        finally:
            memory.hand_back()
        self._last_display = (self._iter, time.perf_counter())
        self._monitor.divergence_reported = False

    def share_weights(self, net: Net) -> None:
        """Makes the same-named layers of `net` use the weights that are being trained."""
        if not isinstance(net, Net):
            raise TypeError(f"share_weights takes a Net, not {type(net).__name__}")
        net.share_with(self._net)

    def add_callback(
        self,
        on_start: Callback | None = None,
        on_gradients_ready: Callback | None = None,
        on_test: Callback | None = None,
    ) -> None:
        """Calls these before each forward pass, before each update, and after each test."""
        given = (on_start, on_gradients_ready, on_test)
        for callback in given:
            if not (callback is None or callable(callback)):
                raise TypeError(f"a callback is a function of no arguments, not {callback!r}")
        for callback, those in zip(
            given, (self._on_start, self._on_gradients_ready, self._on_test)
        ):
            if callback is not None:
                those.append(callback)

    def keep_best(self, output: str, mode: Mode | None = None, test_net: int = 0) -> None:
        """Keeps one snapshot, `<snapshot_prefix>_best_iter_<N>`, of the test that did best.

        `mode` is "min" or "max". By default a loss should be low and any other output high.
        """
        self._keeper = BestKeeper(self._test_nets, test_net, output, mode)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        self._check_settings()
        with DeferredInterrupt(self.stop):
            self._training = True
            try:
                yield
                current_backend().synchronize()
            finally:
                self._training = self._monitor.stop_wanted = False
                memory.hand_back()

    def _solve(self, resume_file: str | os.PathLike[str] | None = None) -> None:
        param = self._param
        log.info(f"Solving {printable(self._net._graph.name)}")
        log.info(f"Learning Rate Policy: {param.lr_policy}")
        if resume_file is not None:
            log.info(f"Restoring previous solver status from {printable(os.fspath(resume_file))}")
            self.restore(resume_file)
        self._train_until(lambda: param.max_iter, param.snapshot_after_train)
        if param.snapshot_after_train and not self._due(param.snapshot):
            self._snapshot_if_finite(self._prefix)
        if self._monitor.stop_wanted:
            log.info("Optimization stopped early.")
            return
        if self._due(param.display):
            self._net._forward_pass()
            self._losses.add([self._net._loss_later()], param.average_loss)
            self._read_loss()
            log.routine(f"Iteration {self._iter}, loss = {self._losses.mean():g}")
        if self._due(param.test_interval):
            self._test_all()
        log.routine("Optimization Done.")

    def _train_until(self, end: Callable[[], int], snapshot_at_end: bool) -> None:
        param = self._param
        if snapshot_at_end or (not self._started and (param.snapshot or self._keeper)):
            snapshots.prepare_folder(self._prefix)
        if not self._started and self._iter < end():
            warn_if_it_cannot_learn(self._net)
            self._started = True
            self._last_display = (self._iter, time.perf_counter())
        self._losses.clear()
        while self._iter < end() and not self._monitor.stop_wanted:
            self._net.clear_param_diffs()
            if self._due(param.test_interval) and (self._iter or param.test_initialization):
                self._test_all()
                if self._monitor.stop_wanted:
                    break
            if self._on_start:
                self._call(self._on_start)
            loss = self._compute_gradients()
            if self._on_gradients_ready:
                self._call(self._on_gradients_ready)
            self._update()
            self._monitor.trained(self._iter, loss)
            if self._monitor.snapshot_wanted or self._due(param.snapshot):
                self._snapshot_if_finite(self._prefix)

    def _compute_gradients(self) -> float | None:
        """Runs `iter_size` passes. Returns their mean loss if anybody needed it."""
        param, net = self._param, self._net
        display = self._due(param.display)
        read = display or self._monitor.wants_loss()
        keep = read or (param.display and -self._iter % abs(param.display) < param.average_loss)
        passes: list[PendingLoss] = []
        for _ in range(param.iter_size):
            if display and param.debug_info:
                passes.append(diagnosis.traced_pass(net).__float__)
                continue
            net._train_pass()
            if keep:
                passes.append(net._loss_later())
        if keep:
            self._losses.add(passes, param.average_loss)
        if not read:
            return None
        loss = self._read_loss()
        if display:
            self._display()
        return loss

    def _read_loss(self) -> float:
        current_backend().synchronize()  # a bad label explains a bad loss, so it is raised first
        loss = self._losses.latest()
        if not math.isfinite(loss) and not self._monitor.divergence_reported:
            problem = (
                f"the loss is {loss} at iteration {self._iter}, and this is the first layer with "
                f"values that are not finite; {_ADVICE}"
            )
            where = diagnosis.first_bad_layer(self._net) or self._net._graph.nodes[-1].layer.where
            self._monitor.diverged(DivergenceError(where, problem))
        return loss

    def _display(self) -> None:
        loss, now = self._losses.mean(), time.perf_counter()
        iterations, seconds = self._iter - self._last_display[0], now - self._last_display[1]
        self._last_display = (self._iter, now)
        speed = f"{iterations / (seconds or 1):g} iter/s, {seconds:g}s/{self._param.display} iters"
        log.routine(f"Iteration {self._iter} ({speed}), loss = {loss:g}")
        for number, line in enumerate(score_lines(self._net, read_scores(self._net))):
            log.routine(f"    Train net output #{number}: {line}")

    def _update(self) -> None:
        param = self._param
        step = rates.schedule_step(param, self._iter, self._schedule_step)
        if param.lr_policy == "multistep" and step != self._schedule_step:
            log.info(f"MultiStep Status: Iteration {self._iter}, step = {step}")
        elif param.lr_policy == "poly" and self._iter == param.max_iter + 1:
            warn(self._where.at("max_iter"), 'past max_iter, the rate of lr_policy "poly" is 0')
        rate = rates.learning_rate(param, self._iter, step)
        if self._due(param.display):
            log.routine(f"Iteration {self._iter}, lr = {rate:g}")
        self._updater.apply(settings.update_settings(param, rate, self._iter))
        self._iter, self._schedule_step = self._iter + 1, step

    def _test_all(self) -> None:
        results = []
        for number in range(len(self._test_nets)):
            scores = self._test(number)
            if scores is None:
                log.info("Test interrupted.")
                return
            results.append(scores)
        if not results:
            return
        self.test_results = results
        if self._keeper is not None:
            self._keep_if_best(self._keeper)
        self._call(self._on_test)

    def _test(self, number: int) -> Scores | None:
        log.info(f"Iteration {self._iter}, Testing net (#{number})")
        net, batches = self._test_nets[number], self._param.test_iter[number]
        net.share_with(self._net)  # again, in case a script has shared either net with another
        means = MeanScores(net)
        for batch in range(batches):
            self._monitor.testing(batch, batches)
            if self._monitor.snapshot_wanted:
                self._snapshot_if_finite(self._prefix)
            if self._monitor.stop_wanted:
                return None
            means.add_batch()
        self._monitor.testing(batches, batches)
        if self._param.test_compute_loss:
            log.info(f"Test loss: {means.loss:g}")
        for index, line in enumerate(score_lines(net, means.scores)):
            log.info(f"    Test net output #{index}: {line}")
        return means.scores

    def _keep_if_best(self, keeper: BestKeeper) -> None:
        score = float(self.test_results[keeper.test_net].get(keeper.output, math.nan))
        if keeper.improves(score) and (paths := self._snapshot_if_finite(f"{self._prefix}_best")):
            keeper.replace(BestSnapshot(self._iter, score, *paths))

    def _snapshot_if_finite(self, prefix: str) -> tuple[str, str] | None:
        self._monitor.snapshot_wanted = False
        current_backend().synchronize()
        where = diagnosis.first_bad_weights(self._net)
        if where is None:
            return self._write_snapshot(prefix)
        problem = (
            f"the weights are not finite at iteration {self._iter}, so no snapshot is written; "
            + _ADVICE
        )
        self._monitor.diverged(DivergenceError(where, problem))
        return None

    def _write_snapshot(self, prefix: str) -> tuple[str, str]:
        return snapshots.write_snapshot(
            prefix, self._param, self._net, self._updater.history, self._iter, self._schedule_step
        )

    @property
    def _prefix(self) -> str:
        return snapshots.snapshot_prefix(self._param, self._path)

    def _due(self, interval: int) -> bool:
        return interval != 0 and self._iter % interval == 0

    def _call(self, callbacks: list[Callback]) -> None:
        for callback in callbacks:
            memory.hand_back()
            callback()
        self._check_settings()

    def _check_settings(self) -> None:
        settings.check_settings(self._param, self._rule, self._where)
        if (fixed := settings.fixed_settings(self._param)) != self._fixed:
            name = next(name for name in fixed if fixed[name] != self._fixed[name])
            raise DefinitionError(
                None, f"{name} cannot change once the solver is built; make a new solver"
            )
