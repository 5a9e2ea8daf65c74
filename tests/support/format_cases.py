"""Texts and files on which we are compared with real Caffe.

This module also runs under real Caffe's Python 3.7, so it imports nothing of ours.
"""

import os
from pathlib import Path

GOLDEN = Path(__file__).resolve().parent.parent / "golden" / "formats"


def _in_layer(block, fields):
    return [f"layer {{ {block} {{ {text} }} }}" for text in fields.split(" | ")]


#: Spellings that C++ Caffe may or may not accept. The record says which, and what it read.
SYNTAX = [
    "layer <name: 'a' top: 'x', top: \"y\"; >",
    "layer: { name: 'a' } , layer: < name: 'b' > ;",
    "layer [{ name: 'a' }, { name: 'b' }]",
    "layer: [{ name: 'a' }, < name: 'b' >] layer { name: 'c' }",
    "layer { top: ['a', 'b' 'c'] top: 'd' }",
    "layer { top: [] }",
    "layer { top: ['a',] }",
    "layer { top: ['a' ; 'b'] }",
    "layer { top: [['a']] }",
    "layer { name: ['a'] }",
    "layer { name: 'a' name: 'b' }",
    "layer { relu_param {} relu_param {} }",
    "layer { relu_param {} }",
    "layer { name 'a' }",
    "layer { name: a }",
    "layer { name = 'a' }",
    "layer { name: 'a' >",
    "layer { name: 'a',, }",
    "layer { name: 'a' } }",
    "layer { 1: 'a' }",
    "layer { Name: 'a' }",
    "layer{name:'a'type:\"b\"}",
    "name: 'a' # one\n 'b' # two",
    "name: 'a # b'",
    "name: 'a\nb'",
    "name: 'a",
    r"name: 'a\tb\n\\\'\"\?\a\b\f\r\v'",
    r"name: '\101\x41\x4\7z\u00e9\U0001F600\ud83d\ude00'",
    r"name: '\303' '\251'",
    r"name: 'C:\data'",
    r"name: '\x'",
    r"name: '\u12'",
    "name: '\u00e9\u4e2d'",
    "\tname\v:\f'a'\r\n",
    "name: 'a' /* b */",
    *_in_layer("input_param", "shape { dim: 1dim: 2 } | shape { dim: 9223372036854775807 }"),
    *_in_layer(
        "softmax_param",
        "axis: 0x1F | axis: 0X1f | axis: 017 | axis: 09 | axis: -0x10 | axis: - 2 | axis: +2 | "
        "axis: 2.0 | axis: 1e2 | axis: 2f | axis: -2147483648 | axis: 2147483648 | axis: '2' | "
        "axis: true | axis: --2 | axis: 0x | axis: 00 | axis: | engine: 1 | engine: 7 | "
        "engine: -1 | engine: CAFFE | engine: caffe | engine: 'CAFFE' | engine: 0x2",
    ),
    *_in_layer("accuracy_param", "top_k: -1 | top_k: 4294967295 | top_k: 4294967296"),
    *_in_layer(
        "power_param",
        "scale: 1 | scale: 1. | scale: .5 | scale: -.5e-1 | scale: 1E+2 | scale: 1.5f | "
        "scale: 2F | scale: 1e3f | scale: inf | scale: -Infinity | scale: NaN | scale: 1e39 | "
        "scale: 1e999 | scale: 1e-60 | scale: -0 | scale: 0x10 | scale: 010 | scale: 00.5 | "
        "scale: 1e | scale: 1.2.3 | scale: . | scale: 1/255 | scale: 1,5 | scale: 0.1 | "
        "scale: 16777217 | scale: 0e0 | scale: 1_000 | scale: 1shift: 2",
    ),
    *_in_layer(
        "scale_param",
        "bias_term: true | bias_term: True | bias_term: t | bias_term: 1 | bias_term: f | "
        "bias_term: False | bias_term: 0 | bias_term: TRUE | bias_term: 2 | bias_term: yes | "
        "bias_term: 'true' | bias_term: 0x1 | bias_term: 1.0",
    ),
]

_V1_TYPES = """ABSVAL ACCURACY ARGMAX BNLL CONCAT CONTRASTIVE_LOSS CONVOLUTION DATA DECONVOLUTION
    DROPOUT DUMMY_DATA ELTWISE EUCLIDEAN_LOSS EXP FLATTEN HDF5_DATA HDF5_OUTPUT HINGE_LOSS IM2COL
    IMAGE_DATA INFOGAIN_LOSS INNER_PRODUCT LRN MEMORY_DATA MULTINOMIAL_LOGISTIC_LOSS MVN NONE
    POOLING POWER RELU SIGMOID SIGMOID_CROSS_ENTROPY_LOSS SILENCE SLICE SOFTMAX SOFTMAX_LOSS SPLIT
    TANH THRESHOLD WINDOW_DATA"""
_V0_TYPES = """accuracy bnll concat conv data dropout euclidean_loss flatten hdf5_data hdf5_output
    im2col images infogain_loss innerproduct lrn multinomial_logistic_loss pool relu sigmoid softmax
    softmax_loss split tanh window_data"""
_EVERY_V0_FIELD = """name: 'n' num_output: 2 biasterm: false weight_filler { std: 2 } bias_filler {}
    pad: 3 kernelsize: 4 group: 5 stride: 6 pool: AVE dropout_ratio: 0.25 local_size: 7 alpha: 8
    beta: 9 k: 10 source: 's' scale: 11 meanfile: 'm' batchsize: 12 cropsize: 13 mirror: true
    blobs { num: 1 data: 2 } blobs_lr: 14 blobs_lr: 15 weight_decay: 16 rand_skip: 17
    det_fg_threshold: 18 det_bg_threshold: 19 det_fg_fraction: 20 det_context_pad: 21
    det_crop_mode: 'square' new_num: 22 new_channels: 23 new_height: 24 new_width: 25
    shuffle_images: true concat_dim: 2 hdf5_output_param { file_name: 'f' }"""
_TRANSFORM = "{ source: 's' scale: 2 mean_file: 'm' crop_size: 3 mirror: true }"

#: Nets in old syntax, by name.
OLD_NETS = {
    "v1 types": "".join(f"layers {{ type: {name} }}" for name in _V1_TYPES.split()),
    "v1 params": """name: 'n' force_backward: true state { level: 2 }
        layers { name: 'c' type: CONVOLUTION bottom: 'a' top: 'b' loss_weight: 2 blobs { data: 1 }
          include { phase: TEST } exclude { stage: 's' } param: 'w' blob_share_mode: PERMISSIVE
          blobs_lr: [1, 2, 3] weight_decay: [4, 0] convolution_param { kernel_size: 3 }
          relu_param {} loss_param { normalize: false } }""",
    "v1 transforms": f"""
        layers {{ type: DATA data_param {_TRANSFORM} transform_param {{ scale: 9 }} }}
        layers {{ type: IMAGE_DATA image_data_param {_TRANSFORM} }}
        layers {{ type: WINDOW_DATA window_data_param {_TRANSFORM} }}""",
    "transforms stay in new syntax": f"layer {{ type: 'Data' data_param {_TRANSFORM} }}",
    **{
        f"v0 {name}": f"layers {{ layer {{ type: '{name}' {_EVERY_V0_FIELD} }} top: 't' }}"
        for name in _V0_TYPES.split()
    },
    "v0 padding": """input: 'x' input_dim: [1, 2, 3, 4]
        layers { layer { name: 'p' type: 'padding' pad: 2 } bottom: 'x' top: 'p' }
        layers { layer { name: 'c' type: 'conv' pad: 9 } bottom: 'p' top: 'c' }
        layers { layer { name: 'm' type: 'pool' } bottom: 'p' top: 'm' }
        layers { layer { name: 'r' type: 'relu' } bottom: 'c' top: 'p' }
        layers { layer { name: 'd' type: 'conv' } bottom: 'p' top: 'd' }""",
    "v0 padding before relu": """input: 'x' input_dim: [1, 2, 3, 4]
        layers { layer { type: 'padding' pad: 2 } bottom: 'x' top: 'p' }
        layers { layer { type: 'relu' } bottom: 'p' top: 'r' }""",
    "v0 unknown type": "layers { layer { type: 'convolution' } }",
    "input_dim": "layer { name: 'l' } input: ['a', 'b'] input_dim: [1, 2, 3, 4, 5, 6, 7, 8]",
    "input_shape": "input: ['a', 'b'] input_shape { dim: [1, 2] } input_shape {} input_dim: 9",
    "input alone": "input: 'a' layer { name: 'l' }",
    "spare input_dim": "input: 'a' input_dim: [1, 2, 3, 4, 5]",
    "batch norm": """layer { type: 'BatchNorm' param { name: 'a' lr_mult: 2 } param {} param {} }
        layer { type: 'BatchNorm' param { lr_mult: 2 } }""",
    "mixed": "layer { name: 'a' } layers { name: 'b' }",
}

#: Its names, shared blob and scalar blob each need care in some format.
NET = """name: "fixture"
layer { name: "data" type: "DummyData" top: "x" top: "y" dummy_data_param {
  shape { dim: [2, 3] } shape { dim: [2, 3] } data_filler { value: 1 } data_filler { value: 2 } } }
layer { name: "first" type: "InnerProduct" bottom: "x" top: "a" param { name: "w" }
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "slope" type: "PReLU" bottom: "a" top: "b" prelu_param { channel_shared: true } }
layer { name: "second %2F" type: "InnerProduct" bottom: "b" top: "c" param { name: "w" }
  inner_product_param { num_output: 3 bias_filler { type: "uniform" } } }
layer { name: "loss" type: "EuclideanLoss" bottom: "c" bottom: "y" top: "loss" }
"""


def adam_solver(caffe, snapshot_format):
    """Writes its files into the working folder."""
    Path("net.prototxt").write_text(NET)
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" type: "Adam" base_lr: 0.05 momentum: 0.9 lr_policy: "multistep" '
        'stepvalue: 1 gamma: 0.5 random_seed: 1 snapshot_prefix: "caffe" snapshot_diff: true '
        f"snapshot_format: {snapshot_format}"
    )
    return caffe.get_solver("solver.prototxt")


def params_of(net):
    return {name: [blob.data.tolist() for blob in blobs] for name, blobs in net.params.items()}


def quiet_environment():
    return {**os.environ, "GLOG_minloglevel": "2", "PYTHONPATH": ""}
