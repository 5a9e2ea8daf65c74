"""Solver runs that real Caffe records and that we must follow, step for step.

This module also runs under real Caffe's Python 3.7, so it imports nothing of ours.
"""

import json
import re
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parent.parent / "golden" / "solver"
#: When the snapshot is written. The data has just come round, so a resumed run sees the same.
SNAPSHOT_ITER = 6

_COMMON = """
max_iter: 9 display: 3 test_iter: 2 test_interval: 3 weight_decay: 0.02
snapshot: 6 snapshot_after_train: false
"""
_SGD = "base_lr: 0.05 momentum: 0.9 "
_STEPPED = 'lr_policy: "multistep" gamma: 0.5 stepvalue: [2, 7] '

#: One for each update rule and snapshot format. Their snapshots are kept with the records.
RESUMABLE = {
    "sgd": _SGD + _STEPPED,
    "nesterov": _SGD + _STEPPED + 'type: "Nesterov"',
    "adagrad": _STEPPED + 'type: "AdaGrad" base_lr: 0.05 delta: 1e-3',
    "rmsprop": _STEPPED + 'type: "RMSProp" base_lr: 0.01 rms_decay: 0.9',
    "adadelta": _STEPPED + 'type: "AdaDelta" base_lr: 0.8 momentum: 0.95 delta: 1e-4',
    "adam": _STEPPED + 'type: "Adam" base_lr: 0.02 momentum: 0.9 momentum2: 0.99 delta: 1e-3',
    "adam_hdf5": _STEPPED + 'type: "Adam" base_lr: 0.02 momentum: 0.8 snapshot_format: HDF5',
}
CASES = {
    **RESUMABLE,
    "old_solver_type": _SGD + 'lr_policy: "fixed" solver_type: NESTEROV',
    "fixed": 'base_lr: 0.05 lr_policy: "fixed" test_initialization: false',
    "step": _SGD + 'lr_policy: "step" gamma: 0.3 stepsize: 2',
    "repeated_stepvalue": _SGD + 'lr_policy: "multistep" gamma: 0.5 stepvalue: [0, 3, 3]',
    "exp": _SGD + 'lr_policy: "exp" gamma: 0.8',
    "inv": _SGD + 'lr_policy: "inv" gamma: 0.3 power: 0.75',
    "poly": _SGD + 'lr_policy: "poly" power: 0.5',
    "rising_sigmoid": _SGD + 'lr_policy: "sigmoid" gamma: 0.7 stepsize: 4',
    "falling_sigmoid": _SGD + 'lr_policy: "sigmoid" gamma: -0.7 stepsize: 4',
    "l1": _SGD + 'lr_policy: "fixed" regularization_type: "L1"',
    "iter_size": _SGD + 'lr_policy: "fixed" iter_size: 2 test_compute_loss: true',
    "average_loss": _SGD + 'lr_policy: "fixed" average_loss: 2',
    "long_average_loss": _SGD + 'lr_policy: "fixed" average_loss: 5 iter_size: 2',
    "clipping": _SGD + 'lr_policy: "fixed" clip_gradients: 0.5',
    "clipping_with_iter_size": _SGD + 'lr_policy: "fixed" clip_gradients: 1.2 iter_size: 2',
    "adam_with_everything": (
        'type: "Adam" base_lr: 0.02 momentum: 0.9 lr_policy: "exp" gamma: 0.9 iter_size: 2 '
        'clip_gradients: 1 regularization_type: "L1"'
    ),
}


def solver_text(name):
    return f'snapshot_prefix: "{name}" {_COMMON} {CASES[name]}\n'


def state_file(name):
    return f"{name}_iter_{SNAPSHOT_ITER}.solverstate" + (".h5" if "HDF5" in CASES[name] else "")


def weights_of(net, diff=False):
    blobs = [blob for blobs in net.params.values() for blob in blobs]
    return np.concatenate([(blob.diff if diff else blob.data).ravel() for blob in blobs])


def load(get_solver, name):
    """A solver with the case's starting weights and data. It writes to the working folder."""
    path = Path(name + ".prototxt")
    net_path = json.dumps(str(FOLDER / "net.prototxt"), ensure_ascii=False)
    path.write_text(f"net: {net_path}\n{solver_text(name)}", "utf-8")
    solver = get_solver(str(path))
    rng = np.random.RandomState(0)
    for layer, blobs in solver.net.params.items():
        for blob in blobs:
            size = blob.data.shape
            blob.data[...] = (
                rng.uniform(0.5, 1, size) if layer == "bn" else rng.normal(0, 0.6, size)
            )
    # Real Caffe keeps the arrays alive through the net's wrapper, so that has to stay alive too.
    solver.kept = [solver.net, solver.test_nets[0]]
    for net in solver.kept:
        images = rng.normal(size=(12, 1, 4, 4)).astype(np.float32)
        net.set_input_arrays(images, rng.randint(3, size=12).astype(np.float32))
    return solver


def run(solver):
    """Each update's change to the weights, the gradients it came from, and the last diffs."""
    weights, gradients = [], []
    solver.add_callback(
        lambda: weights.append(weights_of(solver.net)),
        lambda: gradients.append(weights_of(solver.net, diff=True)),
    )
    solver.solve()
    arrays = {"end": weights_of(solver.net), "diffs": weights_of(solver.net, diff=True)}
    for step, gradient in enumerate(gradients):
        arrays[f"gradient {step}"] = gradient
    for step in range(1, len(weights)):
        arrays[f"change {step}"] = weights[step] - weights[0]
    return arrays


def progress_lines(log):
    """The messages from `Solving` on, less timings and those that depend on the build."""
    messages = [line.split("] ", 1)[1] for line in log.splitlines() if "] " in line]
    start = next(i for i, message in enumerate(messages) if message.startswith("Solving"))
    return [
        re.sub(r"\(\S+ iter/s, \S+s/", "(- iter/s, -s/", message)
        for message in messages[start:]
        if not message.startswith(("Ignoring source layer", "Gradient clipping"))
    ]
