"""A net that classifies windows of images."""

from pycaffe_lite.compat.image_nets import Detector

__all__ = ["Detector"]
