"""Python layers for the tests of several ranks."""

import os
import time
from pathlib import Path

import caffe


class Gain(caffe.Layer):
    """Multiplies by its one param. It keeps the files rank<N>.pid and rank<N>.passes."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = 1
        self.passes = 0
        Path(f"rank{caffe.solver_rank()}.pid").write_text(str(os.getpid()))

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.passes += 1
        Path(f"rank{caffe.solver_rank()}.passes").write_text(str(self.passes))
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum()
        bottom[0].diff[...] = top[0].diff * self.blobs[0].data


class Fault(Gain):
    """In its third pass on rank 1, it does what `param_str` says."""

    def forward(self, bottom, top):
        super().forward(bottom, top)
        if self.passes != 3:
            return
        if caffe.solver_rank() == 0:
            time.sleep(600 if self.param_str == "die while rank 0 is stuck" else 0)
        elif self.param_str == "raise":
            raise ZeroDivisionError("a layer's own mistake")
        elif self.param_str == "diverge":
            top[0].data[...] = float("nan")
        else:
            os._exit(3)
