"""A stand-in for a GPU: NumPy, but with memory of its own, so that a missed transfer shows."""

import numpy as np

from pycaffe_lite.backends.cpu.backend import CpuBackend


class MirrorBackend(CpuBackend):
    name = "mirror"
    is_host = False

    def __init__(self):
        self.transfers = 0

    def empty(self, count):
        return np.full(count, np.nan, np.float32)

    def upload(self, source, target):
        self.transfers += 1
        target[...] = source

    def upload_soon(self, source, target):
        self.upload(source, target)
        sent = source.copy()

        def wait():
            assert np.array_equal(source, sent, equal_nan=True), "changed while on its way"

        return wait

    def download(self, source, target):
        self.transfers += 1
        target[...] = source

    def download_into(self, source, target):
        self.transfers += 1
        sent, target[...] = source.copy(), np.nan

        def wait():
            assert (np.isnan(target) | (target == sent)).all(), "changed while on its way"
            target[...] = sent

        return wait
