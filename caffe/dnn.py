"""Stands in for the Caffe reader of OpenCV 4's `cv2.dnn`, which OpenCV 5 removed."""

from pycaffe_lite.compat.dnn.custom import follow_opencv as _follow_opencv
from pycaffe_lite.compat.dnn.custom import registerLayer, unregisterLayer
from pycaffe_lite.compat.dnn.model import Layer
from pycaffe_lite.compat.dnn.net import Net, readNet, readNetFromCaffe

__all__ = ["Layer", "Net", "readNet", "readNetFromCaffe", "registerLayer", "unregisterLayer"]

_follow_opencv()
