"""What Caffe's forks added that the schema lacks: what is safe to ignore, and where it is from."""

from __future__ import annotations

import re

from pycaffe_lite.core.errors import Where, warn
from pycaffe_lite.formats.prototxt import Block

_SSD = "SSD (weiliu89/caffe)"
_NVCAFFE = "NVCaffe (NVIDIA/caffe)"
_YJXIONG = "yjxiong/caffe"

# Layer types and field names, by fork. Each changes the results, so a file that has one is refused.
_ADDITIONS = {
    _SSD: "noise_param plateau_winsize",
    "SegNet (alexgkendall/caffe-segnet)": """DenseImageData dense_image_data_param
        weight_by_label_freqs class_weighting""",
    "MobileNet-YOLO (eric612/MobileNet-YOLO)": "GaussianYolov3 YoloSeg yolo_seg_param",
    _NVCAFFE: """momentum_policy max_momentum momentum_power larc larc_policy larc_eta larc_turbo
        weight_decay_policy weight_decay_power max_weight_decay torch_pooling""",
}

#: The fork that a layer type or a field comes from.
FORK_OF = {name: fork for fork, names in _ADDITIONS.items() for name in names.split()}

HOW_TO_SUPPLY = (
    "To supply a layer yourself, subclass caffe.ArrayLayer and register it with "
    '@caffe.register_layer("Type") before loading the net.'
)

# Fields that steer a fork's own machinery: its reports, threads, number formats and choice of
# kernels. The net and its training are the same without them. By fork and message.
_MACHINERY = {
    (_YJXIONG, "SolverParameter"): "richness",
    (_YJXIONG, "NetParameter"): "mem_param",
    (_NVCAFFE, "SolverParameter"): """solver_data_type store_blobs_in_old_format
        test_and_snapshot_last_epochs""",
    (_NVCAFFE, "NetParameter"): """default_forward_type default_backward_type default_forward_math
        default_backward_math global_grad_scale global_grad_scale_adaptive reduce_buckets
        default_conv_algos_override default_cudnn_math_override eltwise_mem_sharing""",
    (_NVCAFFE, "LayerParameter"): "forward_type backward_type forward_math backward_math",
    (_NVCAFFE, "DataParameter"): "threads parser_threads precache",
    (_NVCAFFE, "ImageDataParameter"): "threads precache",
    (_NVCAFFE, "TransformationParameter"): "use_gpu_transform forward_packing",
    (_NVCAFFE, "ConvolutionParameter"): "cudnn_convolution_algo_seeker conv_algos_override",
    (_NVCAFFE, "BatchNormParameter"): "engine",
    (_NVCAFFE, "DropoutParameter"): "engine",
}
_MACHINERY_OF = {
    (message, name): fork for (fork, message), names in _MACHINERY.items() for name in names.split()
}

#: A comment or a string to pass over, or a list of GPUs: all before its first, that, and the rest.
_DEVICE_LIST = re.compile(r"""#.*|"[^"\n]*"|'[^'\n]*'|\b(device_id\s*:\s*)\[(\s*\d+)([\d,\s]*)\]""")


def keep_first_device(text: str, file: str) -> str:
    """A solver's text with `device_id: 0` in place of yjxiong/caffe's `device_id: [0, 1]`."""

    def first_only(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        if "," in match[3]:
            warn(
                Where(file, text.count("\n", 0, match.start()) + 1),
                f"a list of GPUs comes from {_YJXIONG}; only GPU {match[2].strip()} is used, so "
                "multiply iter_size by their number to keep the size of a step",
            )
        return f"{match[1]}{match[2]} " + "\n" * match[3].count("\n")

    return _DEVICE_LIST.sub(first_only, text) if "device_id" in text else text


def drop_machinery(root: Block, file: str) -> None:
    """Takes the fields of forks' machinery out of the unknown ones. Warns once for each fork."""
    lines: dict[str, dict[str, int]] = {}
    for block in root.walk():
        others = []
        for odd in block.unknown:
            if fork := _MACHINERY_OF.get((block.type, odd.name)):
                lines.setdefault(fork, {}).setdefault(odd.name, odd.line)
            else:
                others.append(odd)
        block.unknown = others
    for fork, names in lines.items():
        warn(
            Where(file, min(names.values())),
            f"ignoring {', '.join(names)}, which only {fork} has a use for",
        )
