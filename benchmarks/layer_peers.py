"""Single layers at a published net's sizes, each with the same function in PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any


@dataclass(frozen=True)
class Case:
    #: The fields of the layer, which reads `x` and then the other inputs, and writes `y`.
    fields: str
    #: From a generator of random numbers, the inputs. The first takes a gradient.
    inputs: Callable[[Draws], list[Array]]
    #: From the layer's params as tensors, the function of the inputs.
    peer: Callable[..., Callable[..., Any]]
    #: Layers between `x` and the layer, whose tops it then reads in place of the inputs.
    before: str = ""
    bottoms: tuple[str, ...] = ()
    #: The peer's result over ours. The forks' CTC reports a mean, but has the gradient of a sum.
    factor: float = 1.0

    @property
    def is_loss(self) -> bool:
        return "Loss" in self.fields


class Draws:
    """Seeded float32 inputs."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)

    def normal(self, *shape: int) -> Array:
        return self._rng.standard_normal(shape, np.float32)

    def classes(self, count: int, *shape: int, first: int = 0) -> Array:
        return self._rng.integers(first, count, shape).astype(np.float32)

    def regions(self, count: int) -> Array:
        corners = self._rng.uniform(0, 350, (count, 2))
        ends = corners + self._rng.uniform(30, 240, (count, 2))
        return np.c_[np.zeros(count), corners, ends].astype(np.float32)

    def whole_regions(self, count: int) -> Array:
        """Of whole cells of 16 pixels, since R-FCN and torchvision round any others differently."""
        corners = self._rng.integers(0, 22, (count, 2))
        ends = corners + self._rng.integers(2, 15, (count, 2))
        return np.c_[np.zeros(count), 16 * corners, 16 * ends - 1].astype(np.float32)

    def moves(self, rest: Array, last: Array) -> Array:
        """Moves from these positions. Libraries differ within a cell of the map's edges, 0 and
        `last`, so none ends there."""
        moved = rest + self.normal(*rest.shape)
        moved += 2 * ((moved > last - 0.01).astype(int) - (moved < 0.01))
        return (moved - rest).astype(np.float32)


def _deformable_inputs(draws: Draws) -> list[Array]:
    _, row, column, down, across = np.indices((4, 3, 3, 38, 50))
    rest = np.stack([down + 2 * row - 2, across + 2 * column - 2], axis=3)
    moves = draws.moves(rest, np.reshape([37, 49], (2, 1, 1)))
    return [draws.normal(1, 512, 38, 50), moves.reshape(1, 72, 38, 50)]


def _warp_inputs(draws: Draws) -> list[Array]:
    _, down, across = np.indices((8, 48, 56))
    flow = draws.moves(np.stack([across, down], axis=1), np.reshape([55, 47], (2, 1, 1)))
    return [draws.normal(8, 64, 48, 56), flow]


def _functional() -> Any:
    """PyTorch takes seconds to import, and only the process that times it needs it."""
    from torch.nn import functional

    return functional


def _call(name: str, *settings: object, **options: object) -> Callable[..., Callable[..., Any]]:
    """A function of PyTorch's or torchvision's, of the inputs, the params and the settings."""

    def peer(*params: Any) -> Callable[..., Any]:
        if not (function := getattr(_functional(), name, None)):
            import torchvision

            function = getattr(torchvision.ops, name)
        return lambda *inputs: function(*inputs, *params, *settings, **options)

    return peer


def _plain(function: Callable[..., Any]) -> Callable[..., Callable[..., Any]]:
    """For a function of the params and then the inputs."""
    return lambda *params: functools.partial(function, *params)


def _ctc(x: Any, labels: Any) -> Any:
    lengths = [len(x)] * len(labels), [labels.shape[1]] * len(labels)
    return _functional().ctc_loss(x.log_softmax(2), labels.long(), *lengths, reduction="sum")


def _correlation(first: Any, second: Any) -> Any:
    import torch

    padded, (height, width) = _functional().pad(second, [4] * 4), first.shape[2:]
    shifted = (padded[..., i : i + height, j : j + width] for i, j in np.ndindex(9, 9))
    return torch.stack([(first * other).mean(1) for other in shifted], 1)


def _warp(x: Any, flow: Any) -> Any:
    import torch

    height, width = x.shape[2:]
    across = (torch.arange(width, device=x.device) + flow[:, 0]) * (2 / (width - 1)) - 1
    down = (torch.arange(height, device=x.device)[:, None] + flow[:, 1]) * (2 / (height - 1)) - 1
    return _functional().grid_sample(x, torch.stack([across, down], -1), align_corners=True)


def _margin(weights: Any, x: Any, labels: Any) -> Any:
    """SphereFace's, with a margin of 4 and a lambda of 1000, at which its training starts."""
    scores, at = x @ _functional().normalize(weights).T, labels.long()[:, None]
    own, length = scores.gather(1, at), x.norm(dim=1, keepdim=True)
    cosine = own / length
    turns = (cosine.detach().acos() * (4 / np.pi)).floor()
    psi = (1 - 2 * (turns % 2)) * (8 * cosine**4 - 8 * cosine**2 + 1) - 2 * turns
    return scores.scatter(1, at, (1000 * own + psi * length) / 1001)


def _cross_entropy(x: Any, labels: Any) -> Any:
    if x.ndim == 3:
        x, labels = x.flatten(0, 1), labels.flatten()
    return _functional().cross_entropy(x, labels.long(), ignore_index=255 if x.ndim == 4 else -1)


def _sigmoid_loss(x: Any, targets: Any) -> Any:
    return _functional().binary_cross_entropy_with_logits(x, targets, reduction="sum") / len(x)


def _recurrent(w_x: Any, bias: Any, w_h: Any, *output: Any) -> Callable[..., Any]:
    """cuDNN's RNN if there are params for the output, and else its LSTM."""
    import torch

    size, gates = w_h.shape[1], [0] if output else [0, 1, 3, 2]
    module = (torch.nn.RNN if output else torch.nn.LSTM)(w_x.shape[1], size).to(w_x.device)
    with torch.no_grad():
        for own, given in zip(module.parameters(), (w_x, w_h, bias, 0 * bias)):
            own.copy_(given.unflatten(0, (-1, size))[gates].flatten(0, 1))
    if output:
        return lambda x, cont: _functional().linear(module(x)[0], *output).tanh()
    return lambda x, cont: module(x)[0]


def _sequences(draws: Draws, steps: int, streams: int, size: int) -> list[Array]:
    cont = np.ones((steps, streams), np.float32)
    cont[0] = 0
    return [draws.normal(steps, streams, size), cont]


def _pyramid(x: Any) -> Any:
    import torch

    levels = (
        _functional().max_pool2d(x, size, size, pad) for size, pad in [(13, 0), (7, 1), (4, 2)]
    )
    return torch.cat([level.flatten(1) for level in levels], 1)


def _lrn_within(x: Any) -> Any:
    return x * (1 + _functional().avg_pool2d(x * x, 3, 1, 1)) ** -0.75


def _unpool(x: Any) -> Any:
    return _functional().max_unpool2d(*_functional().max_pool2d(x, 2, return_indices=True), 2)


def _convolution(settings: str, kind: str = "Convolution") -> str:
    return f'type: "{kind}" convolution_param {{ {settings} {_FILLER} }}'


_FILLER = 'weight_filler { type: "xavier" }'
_BINS = "pooled_h: 7 pooled_w: 7 spatial_scale: 0.0625"

CASES = {
    "roi_align": Case(
        f'type: "ROIAlign" roi_align_param {{ {_BINS} sampling_ratio: 2 }}',
        lambda d: [d.normal(1, 512, 38, 50), d.regions(256)], _call("roi_align", 7, 0.0625, 2),
    ),
    "roi_pooling": Case(
        f'type: "ROIPooling" roi_pooling_param {{ {_BINS} }}',
        lambda d: [d.normal(1, 512, 38, 50), d.regions(256)], _call("roi_pool", 7, 0.0625),
    ),
    "psroi_pooling": Case(
        'type: "PSROIPooling" '
        "psroi_pooling_param { output_dim: 21 group_size: 7 spatial_scale: 0.0625 }",
        lambda d: [d.normal(1, 1029, 38, 50), d.whole_regions(300)],
        _call("ps_roi_pool", 7, 0.0625),
    ),
    "deformable": Case(
        'type: "DeformableConvolution" deformable_convolution_param { num_output: 512 '
        f"kernel_size: 3 pad: 2 dilation: 2 bias_term: false deformable_group: 4 {_FILLER} }}",
        _deformable_inputs, _call("deform_conv2d", padding=2, dilation=2),
    ),
    "ctc": Case(
        'type: "CtcLoss"', lambda d: [d.normal(35, 64, 5990), d.classes(5990, 64, 10, first=1)],
        _plain(_ctc), factor=64,
    ),
    "correlation": Case(
        'type: "Correlation" correlation_param { pad: 4 kernel_size: 1 max_displacement: 4 }',
        lambda d: [d.normal(8, 64, 48, 56), d.normal(8, 64, 48, 56)], _plain(_correlation),
    ),
    "warp": Case('type: "FlowWarp"', _warp_inputs, _plain(_warp)),
    "margin": Case(
        'type: "MarginInnerProduct" margin_inner_product_param '
        f"{{ num_output: 10572 type: QUADRUPLE base: 1000 {_FILLER} }}",
        lambda d: [d.normal(256, 512), d.classes(10572, 256)], _plain(_margin),
    ),
    "pixel_loss": Case(
        'type: "SoftmaxWithLoss" loss_param { ignore_label: 255 }',
        lambda d: [d.normal(8, 21, 321, 321), d.classes(21, 8, 321, 321)], _plain(_cross_entropy),
    ),
    "word_loss": Case(
        'type: "SoftmaxWithLoss" softmax_param { axis: 2 }',
        lambda d: [d.normal(20, 100, 8801), d.classes(8801, 20, 100)], _plain(_cross_entropy),
    ),
    "sigmoid_loss": Case(
        'type: "SigmoidCrossEntropyLoss"',
        lambda d: [d.normal(8, 1, 400, 400), d.classes(2, 8, 1, 400, 400)], _plain(_sigmoid_loss),
    ),
    "mvn": Case('type: "MVN"', lambda d: [d.normal(8, 64, 128, 128)], _call("instance_norm")),
    "normalize": Case(
        'type: "Normalize" norm_param { across_spatial: false channel_shared: false }',
        lambda d: [d.normal(32, 512, 38, 38)],
        _plain(lambda gains, x: _functional().normalize(x) * gains.view(-1, 1, 1)),
    ),
    "interp": Case(
        'type: "Interp" interp_param { zoom_factor: 8 }', lambda d: [d.normal(8, 21, 41, 41)],
        _call("interpolate", 321, mode="bilinear", align_corners=True),
    ),
    "rnn": Case(
        f'type: "RNN" recurrent_param {{ num_output: 512 {_FILLER} }}',
        lambda d: _sequences(d, 100, 64, 512), _recurrent,
    ),
    "lstm": Case(
        f'type: "LSTM" recurrent_param {{ num_output: 1000 {_FILLER} }}',
        lambda d: _sequences(d, 80, 32, 500), _recurrent,
    ),
    "spp": Case(
        'type: "SPP" spp_param { pyramid_height: 3 }', lambda d: [d.normal(128, 256, 13, 13)],
        _plain(_pyramid),
    ),
    "lrn_within": Case(
        'type: "LRN" lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }',
        lambda d: [d.normal(100, 32, 64, 64)], _plain(_lrn_within),
    ),
    "dilated": Case(
        _convolution("num_output: 1024 kernel_size: 3 pad: 12 dilation: 12"),
        lambda d: [d.normal(8, 512, 41, 41)], _call("conv2d", padding=12, dilation=12),
    ),
    "bilinear_deconv": Case(
        "param { lr_mult: 0 } " + _convolution(
            "num_output: 21 group: 21 kernel_size: 16 stride: 8 bias_term: false", "Deconvolution"
        ),
        lambda d: [d.normal(8, 21, 64, 64)],
        lambda weights: _call("conv_transpose2d", stride=8, groups=21)(weights.detach()),
    ),
    "deconv3d": Case(
        _convolution("num_output: 32 kernel_size: 2 stride: 2", "Deconvolution"),
        lambda d: [d.normal(2, 128, 32, 32, 16)], _call("conv_transpose3d", stride=2),
    ),
    "conv1d": Case(
        _convolution("num_output: 128 kernel_size: 9 pad: 4"),
        lambda d: [d.normal(64, 128, 1024)], _call("conv1d", padding=4),
    ),
    "unpool": Case(
        'type: "Upsample" upsample_param { scale: 2 }', lambda d: [d.normal(4, 64, 360, 480)],
        _plain(_unpool), bottoms=("pooled", "mask"),
        before='layer { name: "pool" type: "Pooling" bottom: "x" top: ["pooled", "mask"] '
        "pooling_param { kernel_size: 2 stride: 2 } }",
    ),
    "maxout": Case(
        'type: "Eltwise" eltwise_param { operation: MAX }', lambda d: [d.normal(32, 192, 64, 64)],
        _plain(lambda x: x[:, :96].maximum(x[:, 96:])), bottoms=("first", "second"),
        before='layer { name: "slice" type: "Slice" bottom: "x" top: ["first", "second"] }',
    ),
}  # fmt: skip
