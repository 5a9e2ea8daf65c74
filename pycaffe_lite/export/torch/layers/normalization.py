"""Layers that normalise, scale or shift."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.export.torch.site import Site, Weight, affine, call, converts, number, reshaped
from pycaffe_lite.layers.batch_norm import BatchNorm
from pycaffe_lite.layers.forks.bn import BN
from pycaffe_lite.layers.forks.normalize import Normalize
from pycaffe_lite.layers.lrn import LRN
from pycaffe_lite.layers.mvn import MVN
from pycaffe_lite.layers.scale import Bias, Scale
from pycaffe_lite.layers.softmax import Softmax


@converts(BatchNorm)
def batch_norm(s: Site[BatchNorm]) -> str:
    mean, variance, count, *learned = s.params
    if not learned:
        factor = np.float32(1 / count.values[0] if count.values[0] else 0)
        mean, variance = (w._replace(values=w.values * factor) for w in (mean, variance))
        learned = _absorb_scale(s)
    return _batch_norm(s, learned, [mean, variance])


def _absorb_scale(s: Site[BatchNorm]) -> list[Weight]:
    """The blobs of a Scale that follows, since PyTorch has one module for both."""
    (top,) = s.node.outputs
    if top.reader is None or top in s.part.outputs.values():
        return []
    node = s.part.graph.nodes[top.reader]
    layer = node.layer
    if type(layer) is not Scale or [blob.shape for blob in layer.blobs] != [s.shape[1:2]] * 2:
        return []
    if layer.first_axis(node.bottom_shapes) != 1:
        return []
    s.absorbed = node
    return [Weight(blob.storage.peek(), blob) for blob in layer.blobs]


@converts(BN)
def bn(s: Site[BN]) -> str:
    if len(s.node.outputs) > 1:
        raise NotExportable("it has several tops")
    if s.layer.segnet and s.layer.use_global_stats:
        return _scale(s, [reshaped(w, -1, *[1] * (s.rank - 2)) for w in s.params])
    vectors = [reshaped(weight, -1) for weight in s.params]
    return _batch_norm(s, vectors[:2], vectors[2:])


def _batch_norm(s: Site[BatchNorm], learned: list[Weight], statistics: list[Weight]) -> str:
    if not 1 <= s.rank <= 5:
        raise NotExportable("PyTorch normalises blobs of one to five axes")
    weights = dict(zip(("weight", "bias"), learned))
    tracks = s.layer.use_global_stats
    if tracks:
        weights |= zip(("running_mean", "running_var"), statistics)
        weights["num_batches_tracked"] = Weight(np.zeros((), np.int64))
    constructor = call(
        f"nn.BatchNorm{max(s.rank - 2, 1)}d",
        s.layer.channels,
        eps=(number(s.layer.eps), "1e-05"),
        affine=(bool(learned), True),
        track_running_stats=(tracks, True),
    )
    return s.module(constructor, "", **weights) + (
        "({0})" if s.rank > 1 else "({0}[:, None])[:, 0]"
    )


@converts(Scale)
def scale(s: Site[Scale]) -> str:
    params = [_aligned(s, weight) for weight in s.params]
    if len(s.bottoms) == 1:
        return _scale(s, params)
    return " + ".join([f"{{0}} * {_second_bottom(s)}", *map(s.parameter, params)])


def _scale(s: Site[Scale | BN | Normalize], params: list[Weight]) -> str:
    constructor = call("Scale", params[0].values.shape, bias=(len(params) > 1, True))
    return s.module(constructor, "", **dict(zip(("weight", "bias"), params))) + "({0})"


@converts(Bias)
def bias(s: Site[Bias]) -> str:
    return "{0} + " + (s.parameter(_aligned(s, s.params[0])) if s.params else _second_bottom(s))


def _missing_axes(s: Site[Scale | Bias], rank: int) -> int:
    """Caffe aligns an operand at `axis`, and PyTorch at the last axis, so it gets trailing 1s."""
    return s.rank - s.layer.first_axis(s.node.bottom_shapes) - rank if rank else 0


def _aligned(s: Site[Scale | Bias], weight: Weight) -> Weight:
    return reshaped(weight, *weight.values.shape, *[1] * _missing_axes(s, weight.values.ndim))


def _second_bottom(s: Site[Scale | Bias]) -> str:
    missing = _missing_axes(s, len(s.node.bottom_shapes[1]))
    return f"{{1}}[...{', None' * missing}]" if missing else "{1}"


@converts(LRN)
def lrn(s: Site[LRN]) -> str:
    layer = s.layer
    if layer.across_channels:
        settings = layer.size, layer.alpha, layer.beta
        return s.module(call("nn.LocalResponseNorm", *settings, k=(layer.k, 1))) + "({0})"
    means = call("F.avg_pool2d", "{0} ** 2", layer.size, 1, layer.size // 2)
    return f"{{0}} / ({affine(means, layer.alpha, layer.k)}) ** {number(layer.beta)}"


@converts(MVN)
def mvn(s: Site[MVN]) -> str:
    x = "{0}" if s.rank >= 4 else f"{{0}}[...{', None' * (4 - s.rank)}]"
    axes = tuple(range(1 if s.layer.across_channels else 2, max(s.rank, 4)))
    if s.layer.normalize_variance:
        return call("standardize", x, axes, s.layer.eps)
    return f"{x} - {x}.mean({axes}, keepdim=True)"


@converts(Normalize)
def normalize(s: Site[Normalize]) -> str:
    axes = tuple(range(1, s.rank)) if s.layer.across_spatial else 1
    unit = f"{{0}} / ({{0}}.square().sum({axes}, keepdim=True) + {number(s.layer.eps)}).sqrt()"
    return _scale(s, [reshaped(s.params[0], -1, *[1] * (s.rank - 2))]).format(unit)


@converts(Softmax)
def softmax(s: Site[Softmax]) -> str:
    return f"F.softmax({{0}}, dim={s.layer.axis % s.rank})"
