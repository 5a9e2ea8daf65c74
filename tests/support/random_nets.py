"""Random convolutional nets that exercise every pattern that the planner knows."""

import os
from unittest import mock

import numpy as np

from pycaffe_lite import Layer, SGDSolver, set_random_seed

_NOISE = '{ type: "gaussian" std: 0.3 }'
_POSITIVE = '{ type: "uniform" min: 0.5 max: 1.5 }'


class Halve(Layer):
    def reshape(self, bottom, top):
        top[0].reshape(bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data / 2

    def backward(self, top, propagate_down, bottom):
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff / 2


class _Writer:
    def __init__(self, rng, varied):
        self.rng, self.lines, self.varied = rng, [], varied

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def layer(self, kind, bottoms, options="", in_place=False):
        name = f"{kind.lower()}{len(self.lines)}"
        top = bottoms[0] if in_place and self.chance(0.7) else name
        listed = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
        self.lines.append(
            f'layer {{ name: "{name}" type: "{kind}" {listed} top: "{top}" {options} }}'
        )
        return top

    def frozen(self):
        return "param { lr_mult: 0 }" if self.chance(0.15) else ""

    def conv(self, x, channels, out, stride=1):
        kernel_h, kernel_w = self.pick((1, 1), (3, 3), (3, 3), (1, 3), (5, 5))
        dilation = self.pick(1, 1, 1, 2)
        group = self.pick(1, 1, 1, int(np.gcd(channels, out)))
        return self.layer(
            "Convolution",
            [x],
            f"{self.frozen()} convolution_param {{ num_output: {out} group: {group} "
            f"kernel_h: {kernel_h} kernel_w: {kernel_w} stride: {stride} dilation: {dilation} "
            f"pad_h: {kernel_h // 2 * dilation} pad_w: {kernel_w // 2 * dilation} "
            f"bias_term: {self.pick('true', 'false')} "
            f'weight_filler {{ type: "xavier" }} bias_filler {_NOISE} }}',
        )

    def normalise(self, x):
        if self.chance(0.6):
            stored = self.pick("", "", "use_global_stats: true", "scale_bias: true")
            x = self.layer("BatchNorm", [x], f"batch_norm_param {{ {stored} eps: 0.1 }}", True)
        if self.chance(0.6):
            bias = self.pick("true", "false")
            options = f"scale_param {{ filler {_POSITIVE} bias_term: {bias} bias_filler {_NOISE} }}"
            x = self.layer("Scale", [x], f"{self.frozen()} {options}", True)
        return x

    def activate(self, x):
        kind = self.pick("ReLU", "ReLU", "ReLU", "leaky", "TanH", "Dropout", None)
        if self.varied and self.chance(0.5):
            kind = self.pick("PReLU", "PReLU", "ReLU6", "Sigmoid", "ELU", "Swish")
        if kind == "leaky":
            return self.layer("ReLU", [x], "relu_param { negative_slope: 0.2 }", True)
        return self.layer(kind, [x], "", True) if kind else x

    def pool(self, x, stride):
        kernel, pad = (3, 1) if stride == 1 else self.pick((2, 0), (3, 1), (2, 1))
        options = f"pool: {self.pick('MAX', 'AVE')} kernel_size: {kernel} pad: {pad}"
        return self.layer("Pooling", [x], f"pooling_param {{ {options} stride: {stride} }}")

    def block(self, x, channels):
        """Returns the top and its channels."""
        kind = self.pick("conv", "conv", "residual", "inception", "pool", "lrn")
        out = self.pick(3, 4, 6, 8, 16)
        if self.varied and self.chance(0.6):
            return self.other_block(x, channels)
        if kind == "conv":
            return self.activate(self.normalise(self.conv(x, channels, out, self.pick(1, 2)))), out
        if kind == "residual":
            sides = [self.normalise(self.conv(x, channels, channels))]
            sides.append(
                self.normalise(self.conv(x, channels, channels)) if self.chance(0.4) else x
            )
            stop = "propagate_down: [true, false]" if self.chance(0.15) else ""
            return self.activate(self.layer("Eltwise", sides[:: self.pick(1, -1)], stop)), channels
        if kind == "inception":
            widths = [self.pick(2, 4, 8, 8) for _ in range(self.pick(1, 2, 4))]
            branches = [self.activate(self.conv(x, channels, width)) for width in widths]
            return self.layer("Concat", [*branches, self.pool(x, 1)]), sum(widths) + channels
        if kind == "pool":
            return self.pool(x, 2), channels
        options = f"local_size: {self.pick(3, 5)} alpha: 0.5 beta: {self.pick(0.75, 0.5)}"
        return self.layer("LRN", [x], f"lrn_param {{ {options} }}"), channels

    def other_block(self, x, channels):
        kind = self.pick("gate", "shuffle", "skip", "siblings", "resize", "bn")
        if kind == "gate":
            means = self.layer("Pooling", [x], "pooling_param { pool: AVE global_pooling: true }")
            gate = self.layer("Sigmoid", [means], "", True)
            added = self.layer("Axpy", [gate, self.conv(x, channels, channels), x])
            return self.activate(added), channels
        if kind == "shuffle":
            both = self.layer("Concat", [x, self.activate(self.conv(x, channels, channels))])
            mixed = self.layer("ShuffleChannel", [both], "shuffle_channel_param { group: 2 }")
            halves = [self.layer("Slice", [mixed], f'top: "half{len(self.lines)}"')]
            halves.append(f"half{len(self.lines) - 1}")
            options = f"eltwise_param {{ operation: {self.pick('SUM', 'PROD', 'MAX')} }}"
            return self.layer("Eltwise", halves, options), channels
        if kind == "skip":
            options = f"""convolution_param {{ num_output: {channels} kernel_size: 4 stride: 2
                group: {self.pick(1, channels)} weight_filler {_NOISE} bias_filler {_NOISE} }}"""
            larger = self.layer("Deconvolution", [self.pool(x, 2)], options)
            cut = self.layer("Crop", [larger, x], "crop_param { offset: 1 }")
            return self.layer("Eltwise", [cut, x]), channels
        if kind == "siblings":
            options = f"convolution_param {{ num_output: 8 kernel_size: 1 weight_filler {_NOISE} }}"
            a, b = (
                self.layer("ReLU", [self.layer("Convolution", [x], options)], "", True)
                for _ in "ab"
            )
            return self.layer("Concat", [a, self.activate(self.conv(b, 8, 8))]), 16
        if kind == "resize":
            return self.layer("Interp", [x], "interp_param { height: 5 width: 6 }"), channels
        options = f"bn_param {{ eps: 0.1 slope_filler {_POSITIVE} bias_filler {_NOISE} }}"
        return self.activate(self.layer("BN", [x], options)), channels

    def interruption(self, x, channels):
        """A layer that cuts the plan in two, or a pair that shares its params."""
        kind = self.pick("python", "python", "source", "twins")
        python = f'python_param {{ module: "{__name__}" layer: "Halve" }}'
        if kind == "python" and self.chance(0.5):
            return self.layer("Python", [x], python, True)
        if kind == "python":
            return self.layer("Eltwise", [self.layer("Python", [self.pool(x, 1)], python), x])
        if kind == "source":
            self.layer("DummyData", [], "dummy_data_param { shape { dim: 2 } }")
            return self.activate(x)
        options = (
            f'param {{ name: "twins{len(self.lines)}" }} convolution_param {{ kernel_size: 1 '
            f'num_output: {channels} bias_term: false weight_filler {{ type: "xavier" }} }}'
        )
        x = self.activate(self.layer("Convolution", [x], options))
        return self.normalise(self.layer("Convolution", [x], options))

    def head(self, x):
        options = f"pooling_param {{ pool: {self.pick('AVE', 'AVE', 'MAX')} global_pooling: true }}"
        x = self.layer("Pooling", [x], options)
        x = self.layer("Flatten", [x]) if self.chance(0.3) else x
        x = self.layer(
            "InnerProduct", [x], f"inner_product_param {{ num_output: 3 weight_filler {_NOISE} }}"
        )
        self.layer("SoftmaxWithLoss", [x, "label"], f"loss_weight: {self.pick(1, 0.3)}")
        if self.chance(0.4):
            self.layer("Softmax", [x])


def random_net(seed, interrupted=False, varied=False):
    """Prototxt text, with the inputs `data` and `label` (0..2). `varied` adds rarer layers."""
    writer = _Writer(np.random.default_rng(seed), varied)
    channels, size = writer.pick(1, 3, 8), writer.pick((7, 7), (9, 12))
    writer.lines.append(
        f"force_backward: {writer.pick('true', 'false')} "
        'layer { name: "input" type: "Input" top: "data" top: "label" input_param { '
        f"shape {{ dim: [4, {channels}, {size[0]}, {size[1]}] }} shape {{ dim: 4 }} }} }}"
    )
    x = writer.normalise("data") if writer.chance(0.2) else "data"
    for _ in range(writer.pick(2, 3, 5)):
        x, channels = writer.block(x, channels)
        if interrupted and writer.chance(0.6):
            x = writer.interruption(x, channels)
        if writer.chance(0.1):
            writer.head(x)
    writer.head(x)
    return "\n".join(writer.lines)


def solver_for(text, seed, planned, settings=""):
    """A solver with a test net, whose BatchNorm statistics are not zero."""
    disabled = os.environ.get("PYCAFFE_LITE_DISABLE", "") + ("" if planned else ",plan")
    with mock.patch.dict(os.environ, PYCAFFE_LITE_DISABLE=disabled):
        set_random_seed(seed)
        solver = SGDSolver(
            f'net_param {{ {text} }} base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" '
            f"weight_decay: 0.01 test_iter: 1 test_interval: 1000000 test_initialization: false "
            f"{settings}"
        )
    rng = np.random.default_rng(seed)
    for layer in solver.net.layers:
        for blob in layer.blobs[:3] if layer.type == "BatchNorm" else ():
            blob.data[...] = rng.uniform(0.5, 1.5, blob.shape)
    for net in (solver.net, *solver.test_nets):
        feed(net, rng)
    return solver


def feed(net, rng):
    net.blobs["data"].data[...] = rng.standard_normal(net.blobs["data"].shape)
    net.blobs["label"].data[...] = rng.integers(3, size=net.blobs["label"].shape)
