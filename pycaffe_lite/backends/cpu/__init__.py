"""The NumPy backend."""

from pycaffe_lite.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
