"""Net, as pycaffe has it."""

from pycaffe_lite.net.net import TEST, TRAIN, Net

__all__ = ["TEST", "TRAIN", "Net"]
