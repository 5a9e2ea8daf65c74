"""Images, preprocessing, and arrays to and from messages."""

from caffe.proto import caffe_pb2
from pycaffe_lite.compat.forks.lrcn import flip_image, oversample
from pycaffe_lite.compat.images import load_image, resize_image
from pycaffe_lite.compat.messages import (
    array_to_blobproto,
    array_to_datum,
    arraylist_to_blobprotovector_str,
    blobproto_to_array,
    blobprotovector_str_to_arraylist,
    datum_to_array,
)
from pycaffe_lite.compat.transformer import Transformer

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "caffe_pb2",
    "datum_to_array",
    "flip_image",
    "load_image",
    "oversample",
    "resize_image",
]
