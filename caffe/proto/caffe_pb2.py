"""The message classes and enums of caffe.proto."""

from pycaffe_lite.formats.caffe_pb2 import *  # noqa: F403
