"""SSD's helpers for writing nets. Its scripts also take `L`, `P` and the modules from here."""

import os

import caffe
from caffe.net_spec import layers as L
from caffe.net_spec import params as P
from caffe.proto import caffe_pb2
from pycaffe_lite.compat.model_libs.blocks import (
    ConvBNLayer,
    InceptionTower,
    ResBody,
    UnpackVariable,
)
from pycaffe_lite.compat.model_libs.bodies import (
    ResNet101Body,
    ResNet152Body,
    VGGNetBody,
    ZFNetBody,
)
from pycaffe_lite.compat.model_libs.inception import InceptionV3Body
from pycaffe_lite.compat.model_libs.ssd import (
    CreateAnnotatedDataLayer,
    CreateMultiBoxHead,
    check_if_exist,
    make_if_not_exist,
)

__all__ = [
    "ConvBNLayer",
    "CreateAnnotatedDataLayer",
    "CreateMultiBoxHead",
    "InceptionTower",
    "InceptionV3Body",
    "L",
    "P",
    "ResBody",
    "ResNet101Body",
    "ResNet152Body",
    "UnpackVariable",
    "VGGNetBody",
    "ZFNetBody",
    "caffe",
    "caffe_pb2",
    "check_if_exist",
    "make_if_not_exist",
    "os",
]
