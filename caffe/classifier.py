"""A net that classifies whole images."""

from pycaffe_lite.compat.image_nets import Classifier

__all__ = ["Classifier"]
