"""What we know of each of Caffe's forks: its additions, and the names that it gave new meanings."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pycaffe_lite.core import settings
from pycaffe_lite.core.errors import DefinitionError, printable, suggestion


@dataclass(frozen=True)
class Fork:
    """Names are separated by spaces. Each is a layer type, a field, or `block.field`."""

    #: What `-fork` calls it.
    name: str
    title: str
    #: The fork whose additions and meanings it starts from.
    parent: str = "bvlc"
    #: Additions that we have too, and that show a file to be this fork's. A name that release
    #: 0.1 loaded belongs here only if it points to the meanings which that release gave.
    signs: str = ""
    #: Additions that we lack. Each changes the results, so a file that has one is refused.
    lacks: str = ""
    #: By message, the fields that only steer its machinery: reports, threads, number formats and
    #: choices of kernel. The net and its training are the same without them.
    machinery: Mapping[str, str] = field(default_factory=dict)
    #: The layer types that mean something else in other forks, and what they mean in this one.
    #: The first fork in `FORKS` that lists a type gives it its usual meaning.
    meanings: Mapping[str, str] = field(default_factory=dict)


_GENERAL = [
    Fork(
        "bvlc",
        "BVLC Caffe",
        parent="",
    ),
    Fork(
        "nvcaffe",
        "NVCaffe (NVIDIA/caffe)",
        lacks="""momentum_policy max_momentum momentum_power larc larc_policy larc_eta larc_turbo
            weight_decay_policy weight_decay_power max_weight_decay torch_pooling
            DetectNetTransformation detectnet_groundtruth_param detectnet_augmentation_param""",
        machinery={
            "SolverParameter": """solver_data_type store_blobs_in_old_format
                test_and_snapshot_last_epochs""",
            "NetParameter": """default_forward_type default_backward_type default_forward_math
                default_backward_math global_grad_scale global_grad_scale_adaptive reduce_buckets
                default_conv_algos_override default_cudnn_math_override eltwise_mem_sharing""",
            "LayerParameter": """forward_type backward_type forward_math backward_math
                cudnn_math_override""",
            "DataParameter": "threads parser_threads precache",
            "ImageDataParameter": "threads precache",
            "TransformationParameter": "use_gpu_transform forward_packing",
            "ConvolutionParameter": "cudnn_convolution_algo_seeker conv_algos_override",
            "BatchNormParameter": "engine",
            "DropoutParameter": "engine",
        },
    ),
    Fork(
        "jacinto",
        "caffe-jacinto (tidsp/caffe-jacinto)",
        parent="nvcaffe",
        lacks="""quantize net_quantization_param quantization_param sparse_mode sparsity_target
            sparsity_step_factor sparsity_step_iter sparsity_start_iter sparsity_start_factor
            ImageLabelData image_label_data_param""",
        machinery={"SolverParameter": "display_sparsity"},
    ),
    Fork(
        "intel",
        "Intel's Caffe (intel/caffe)",
        lacks="quantization_param",
        machinery={
            "SolverParameter": "engine multinode",
            "NetParameter": "engine multinode compile_net_state",
            "LayerParameter": "engine multinode",
            "ConvolutionParameter": "engine conv_algorithm",
            **dict.fromkeys(
                (
                    *("ConcatParameter", "EltwiseParameter", "InnerProductParameter"),
                    *("LRNParameter", "PoolingParameter", "ReLUParameter", "SoftmaxParameter"),
                ),
                "engine",
            ),
        },
    ),
    Fork("ristretto", "Ristretto (pmgysel/caffe)", lacks="""quantization_param ConvolutionRistretto
        DeconvolutionRistretto FcRistretto LRNRistretto"""),
]  # fmt: skip

_DETECTION = [
    Fork(
        "ssd",
        "SSD (weiliu89/caffe)",
        signs="norm_param AnnotatedData MultiBoxLoss",
        lacks="noise_param plateau_winsize",
        meanings={"Normalize": "the L2 norm, with a learned scale"},
    ),
    Fork("textboxes", "TextBoxes (MhLiao/TextBoxes)", parent="ssd"),
    Fork("faceboxes", "FaceBoxes (sfzhang15/FaceBoxes)", parent="ssd"),
    Fork(
        "mobilenet-yolo",
        "MobileNet-YOLO (eric612/MobileNet-YOLO)",
        parent="ssd",
        lacks="GaussianYolov3 YoloSeg yolo_seg_param",
    ),
    Fork("yolov2", "caffe-yolov2 (gklz1982/caffe-yolov2)"),
    Fork(
        "mscnn",
        "MS-CNN (zhaoweicai/mscnn)",
        lacks="""BboxAccuracy BoxOutput DecodeBBox DetectionAccuracy DetectionLoss ImageGtData
            ProposalTarget""",
    ),
    Fork(
        "cascade-rcnn",
        "Cascade R-CNN (zhaoweicai/cascade-rcnn)",
        lacks="""BboxAccuracy BoxGroupOutput DecodeBBox DetectionData DetectionGroupAccuracy
            DetectionGroupLoss EvalData FrcnnOutput ProposalTarget ScaleRoute""",
    ),
    Fork("mask-rcnn", "Mask-RCNN (jasjeetIM/Mask-RCNN)"),
]

_OTHERS = [
    Fork(
        "segnet",
        "SegNet (alexgkendall/caffe-segnet)",
        lacks="DenseImageData dense_image_data_param weight_by_label_freqs class_weighting",
        meanings={"BN": "a scale and a shift, with no running statistics"},
    ),
    Fork(
        "pspnet",
        "PSPNet (hszhao/PSPNet)",
        meanings={"BN": "a scale, a shift, and a running mean and variance"},
    ),
    Fork(
        "yjxiong",
        "yjxiong/caffe",
        parent="pspnet",
        machinery={"SolverParameter": "richness", "NetParameter": "mem_param richness"},
    ),
]

FORKS = {fork.name: fork for fork in (*_GENERAL, *_DETECTION, *_OTHERS)}


def lineage(name: str) -> Iterator[Fork]:
    """The fork, its parent, and so on up to BVLC's Caffe."""
    while name:
        yield FORKS[name]
        name = FORKS[name].parent


@functools.cache
def meanings_of(layer_type: str) -> Mapping[str, str]:
    """By fork, what the type means there, the usual meaning first. Most types have only one."""
    return {
        n: fork.meanings[layer_type] for n, fork in FORKS.items() if layer_type in fork.meanings
    }


def _index(names_of: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    index: dict[str, tuple[str, ...]] = {}
    for fork, names in names_of.items():
        for name in names.split():
            index[name] = (*index.get(name, ()), fork)
    return index


#: For each sign, the forks that have it: those that added it, and their descendants.
SIGNS = _index({name: " ".join(fork.signs for fork in lineage(name)) for name in FORKS})
_LACKED = _index({name: fork.lacks for name, fork in FORKS.items()})


def origin(name: str, block: str = "") -> str:
    """The titles of the forks that have a type or a field which we lack; empty if none is known."""
    forks = _LACKED.get(f"{block}.{name}") or _LACKED.get(name, ())
    return " or ".join(FORKS[fork].title for fork in forks)


def set_fork(name: str | None) -> None:
    """Gives the nets that are loaded from now on this fork's meanings. None goes back to telling
    the fork from each net.
    """
    if name is not None and not isinstance(name, str):
        raise TypeError(f"set_fork takes the name of a fork, or None, not {name!r}")
    wanted = (name or "").lower()
    if wanted and wanted not in FORKS:
        raise DefinitionError(
            None,
            f'there is no fork "{printable(wanted)}"; the forks are {", ".join(sorted(FORKS))}'
            + suggestion(wanted, FORKS),
        )
    settings.fork.set(wanted)
