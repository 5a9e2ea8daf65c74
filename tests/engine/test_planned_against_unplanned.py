"""Whatever a user does, a planned net shows what a net run layer by layer shows."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import caffe
from pycaffe_lite.backends import runtime
from pycaffe_lite.engine.runner import Runner
from tests.support.interrupts import interrupt
from tests.support.random_nets import feed, random_net, solver_for

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", "30")))
ODDS = {
    "step": 3, "forward": 3, "both": 2, "backward": 1, "feed": 1, "read": 3, "hold": 1, "drop": 1,
    "write": 1, "write_held": 1, "part_forward": 1, "part_backward": 1, "clear": 1, "reshape": 1,
    "load": 1, "restore": 1, "replace": 1, "repeat_part": 2, "interrupt": 1, "two_threads": 1,
}  # fmt: skip
pytestmark = pytest.mark.filterwarnings("ignore::pycaffe_lite.CaffeWarning")


def assert_close(planned, unplanned, what):
    scale = max(float(np.abs(unplanned).max(initial=0)), 0.02)
    np.testing.assert_allclose(planned, unplanned, rtol=0, atol=1e-3 * scale, err_msg=what)


class User:
    """Takes random actions. Two users with one seed take the same ones."""

    def __init__(self, text, seed, planned):
        self.rng = np.random.default_rng(seed)
        self.folder = tempfile.TemporaryDirectory()
        settings = f'iter_size: {1 + seed % 3 // 2} snapshot_prefix: "{self.folder.name}/s"'
        self.solver = solver_for(text, seed, planned, settings)
        self.solver.net.save(f"{self.folder.name}/first")
        self.nets = [self.solver.net, self.solver.test_nets[0]]
        self.held = []

    def pick(self, items):
        items = list(items)
        return items[self.rng.integers(len(items))]

    def any_array(self, net):
        blobs = [blob for name, blob in net.blobs.items() if not name.startswith("label")]
        blobs += [layer.blobs[-1] for layer in net.layers if layer.blobs]
        return getattr(self.pick(blobs), self.pick(["data", "diff"]))

    def act(self):
        """Returns the action's name, and the arrays that it shows the user."""
        action = self.pick(name for name, odds in ODDS.items() for _ in range(odds))
        return action, [*(getattr(self, action)(self.pick(self.nets)) or ()), *self.held]

    def step(self, net):
        self.solver.step(self.pick([1, 1, 2]))

    def forward(self, net):
        return net.forward().values()

    def backward(self, net):
        return net.backward().values()

    def both(self, net):
        net.forward()
        return self.backward(net)

    def feed(self, net):
        feed(net, self.rng)

    def read(self, net):
        return [self.any_array(net) for _ in range(3)]

    def hold(self, net):
        self.held.append(self.any_array(net).reshape(-1)[:5])

    def drop(self, net):
        self.held.clear()

    def write(self, net):
        array = self.any_array(net)
        array *= 0.5

    def write_held(self, net):
        if self.held:
            self.pick(self.held)[...] *= 0.75

    def layer_range(self, net):
        return sorted(self.pick(range(len(net.layers))) for _ in range(2))

    def part_forward(self, net):
        net._forward(*self.layer_range(net))

    def part_backward(self, net):
        net._backward(*self.layer_range(net)[::-1])

    def repeat_part(self, net):
        """Often enough to be planned, with backward calls that may cut it up."""
        first, last = self.layer_range(net)
        cut = self.pick(range(first, last + 1))
        calls = self.pick([[], [(last, first)], [(last, cut), (cut, first)], [(cut, 0)]])
        for _ in range(4):
            net._forward(first, last)
            for call in calls:
                net._backward(*call)

    def load(self, net):
        net.copy_from(f"{self.folder.name}/first")

    def restore(self, net):
        self.solver.snapshot()
        self.solver.step(1)
        self.solver.restore("latest")

    def replace(self, net):
        blobs = net.params[self.pick(name for name in net.params if name.startswith("inner"))]
        new = caffe.Blob(blobs[0].shape)
        new.data[...] = 0.9 * blobs[0].data
        blobs[0] = new

    def interrupt(self, net):
        """How far the pass gets differs, so it is the test net's, and a whole one follows."""
        net = self.nets[1]
        interrupt(net.forward, self.pick(range(300)))
        feed(net, self.rng)
        return net.forward().values()

    def two_threads(self, net):
        with ThreadPoolExecutor(2) as pool:
            for call in [pool.submit(net.forward) for net in self.nets[1:] * 2]:
                call.result()

    def clear(self, net):
        net.clear_param_diffs()

    def reshape(self, net):
        """Old views would show what lies beyond a shrunken blob, which nobody promises."""
        self.held.clear()
        batch, (_, channels, *_) = self.pick([3, 4, 5]), net.blobs["data"].shape
        net.blobs["data"].reshape(batch, channels, self.pick([7, 9]), self.pick([7, 12]))
        net.blobs["label"].reshape(batch)
        feed(net, self.rng)
        net.forward()
        for blob in net.blobs.values():
            if blob.shape:
                blob.diff[...] = 0

    def everything(self):
        for net in self.nets:
            params = [(name, blob) for name, blobs in net.params.items() for blob in blobs]
            for name, blob in [*net.blobs.items(), *params]:
                yield f"{name}.data", blob.data
                yield f"{name}.diff", blob.diff


def assert_same_blobs(planned, unplanned):
    for (name, ours), (_, theirs) in zip(planned.everything(), unplanned.everything()):
        assert_close(ours, theirs, name)


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_actions(seed, interrupted, device):
    text = random_net(seed, interrupted, varied=seed % 2)
    planned, unplanned = User(text, seed, True), User(text, seed, False)
    history = []
    for _ in range(25):
        (action, ours), (_, theirs) = planned.act(), unplanned.act()
        history.append(action)
        for a, b in zip(ours, theirs, strict=True):
            assert_close(a, b, " ".join(history))
        ours = theirs = a = b = None
    assert_same_blobs(planned, unplanned)


@pytest.mark.parametrize("seed", SEEDS)
def test_untouched_steps_run_planned_and_agree(seed, device, monkeypatch):
    """No blob is read until the end, so every fusion holds, and the GPU records and replays."""
    calls = []
    for name in ("forward", "backward"):
        run = getattr(Runner, name)
        monkeypatch.setattr(Runner, name, lambda *a, run=run: calls.append(run) or run(*a))
    text = random_net(1000 + seed, varied=seed % 2)
    users = User(text, 0, True), User(text, 0, False)
    for user in users:
        for _ in range(4):
            user.solver.step(1)
            user.nets[1].forward()
    assert len(calls) >= 4 * 2 + 3
    assert_same_blobs(*users)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_new_size_for_every_step(seed, device):
    text = random_net(2000 + seed, varied=True)
    users = User(text, 0, True), User(text, 0, False)
    for user in users:
        for turn in range(12):
            user.reshape(user.nets[turn % 2])
            user.solver.step(1)
    assert_same_blobs(*users)


def test_the_device_may_change_between_any_two_calls(device):
    if device == "cpu":
        pytest.skip("needs two devices")
    text = random_net(3)
    planned, unplanned = User(text, 5, True), User(text, 5, False)
    for turn in range(40):
        runtime.set_mode_gpu() if turn % 3 else runtime.set_mode_cpu()
        planned.act()
        runtime.set_mode_cpu()
        unplanned.act()
    assert_same_blobs(planned, unplanned)
