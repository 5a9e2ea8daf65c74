"""A run with everything that a snapshot has to keep, and cheap processes to train it in."""

import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np

from pycaffe_lite.cli import main
from pycaffe_lite.cli.dispatch import COMMANDS
from pycaffe_lite.formats.weights import read_weights
from pycaffe_lite.layers import layer_types
from tests.support.data_inputs import datum, noise, write_lmdb

#: Six images are three steps of two sequences. `cont` is 1, so the LSTM's state never restarts.
_NET = """
layer { name: "data" type: "Data" top: "data" top: "label"
        transform_param { crop_size: 6 mirror: true scale: 0.01 mean_value: 128 }
        data_param { source: "%s" batch_size: 6 shuffle: true } }
layer { name: "cont" type: "DummyData" top: "cont"
        dummy_data_param { shape { dim: [3, 2] } data_filler { value: 1 } } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 8 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
layer { name: "steps" type: "Reshape" bottom: "conv" top: "steps"
        reshape_param { shape { dim: [3, 2, -1] } } }
layer { name: "lstm" type: "LSTM" bottom: "steps" bottom: "cont" top: "h"
        recurrent_param { num_output: 8 weight_filler { type: "xavier" } } }
layer { name: "rows" type: "Reshape" bottom: "h" top: "rows"
        reshape_param { shape { dim: [6, -1] } } }
layer { name: "scores" type: "InnerProduct" bottom: "rows" top: "scores"
        inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
"""


def write_run():
    """Writes the data and the net in the working folder."""
    write_lmdb("db", [datum(noise(3, 9, 9, seed=i), i % 4) for i in range(23)])
    Path("net.prototxt").write_text(_NET % "db")


def solver_text(prefix, max_iter, seed=1, more=""):
    return f"""net: "net.prototxt" snapshot_prefix: "{prefix}" max_iter: {max_iter}
        random_seed: {seed} base_lr: 0.05 momentum: 0.9 weight_decay: 0.001 iter_size: 2
        lr_policy: "multistep" gamma: 0.5 stepvalue: [4, 4, 30] test_iter: 2 test_interval: 5 {more}
    """


def saved_bits(path):
    blobs = [blob.data for layer in read_weights(path).layers for blob in layer.blobs]
    assert all(np.isfinite(blob).all() for blob in blobs)
    return np.concatenate([blob.ravel() for blob in blobs]).view(np.uint32)


def start_training(name, text, *flags):
    """`caffe train`, logging to NAME.log, forked from a process that has done the imports."""
    Path(f"{name}.prototxt").write_text(text)
    Path(f"{name}.log").write_text("")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_modules_to_preload())
    process = context.Process(target=_train, args=(name, flags), daemon=True)
    process.start()
    return process


def _modules_to_preload():
    """Importing is most of a short run. CUDA waits, since it does not survive a fork."""
    layer_types()
    layers = [name for name in sys.modules if name.startswith("pycaffe_lite.layers.")]
    commands = [f"pycaffe_lite.cli.{name}" for name in COMMANDS]
    return ["h5py", "lmdb", "PIL.Image", "pycaffe_lite.backends.cpu.program", *layers, *commands]


def _train(name, flags):
    with open(f"{name}.log", "a") as log:
        os.dup2(log.fileno(), 2)
    sys.exit(main(["train", f"{name}.prototxt", "-logtostderr", "-minloglevel=0", *flags]))
