"""The classifiers that SSD starts from: ZFNet, VGG-16, and ResNet-101 and -152."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pycaffe_lite.compat.model_libs.blocks import ConvBNLayer, ResBody, rates, with_bias
from pycaffe_lite.compat.net_spec import NetSpec
from pycaffe_lite.compat.net_spec import layers as L

#: The channels and the number of convolutions of each stage.
_VGG = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


class _Chain:
    """Adds layers one after another."""

    def __init__(self, net: NetSpec, from_layer: str) -> None:
        self._net, self._top = net, net[from_layer]

    def add(self, name: str, kind: str, **settings: Any) -> None:
        self._net[name] = self._top = getattr(L, kind)(self._top, **settings)

    def convolve(self, name: str, channels: int, kernel: int, **geometry: int) -> None:
        self.add(
            name, "Convolution", num_output=channels, kernel_size=kernel, **geometry, **with_bias()
        )

    def activate(self, suffix: object) -> None:
        self.add(f"relu{suffix}", "ReLU", in_place=True)

    def pool(self, name: str, kernel: int, stride: int) -> None:
        padding = {"pad": 1} if kernel == 3 else {}
        self.add(name, "Pooling", pool="MAX", kernel_size=kernel, stride=stride, **padding)

    def classify(self, fc6: dict[str, int] | None, reduced: bool, dropout: bool) -> None:
        """fc6 and fc7: convolutions if the first one's geometry is given."""
        for number, geometry in (6, fc6), (7, {"kernel": 1}):
            if fc6 and geometry:
                self.convolve(f"fc{number}", 1024 if reduced else 4096, **geometry)
            else:
                self.add(f"fc{number}", "InnerProduct", num_output=4096)
            self.activate(number)
            if dropout:
                self._net[f"drop{number}"] = L.Dropout(self._top, dropout_ratio=0.5, in_place=True)


def _freeze(net: NetSpec, names: Iterable[str]) -> NetSpec:
    for name in names:
        if name in net:
            net.update(name, with_bias() | {"param": rates(0, 0)})
    return net


def ZFNetBody(
    net: NetSpec,
    from_layer: str,
    need_fc: bool = True,
    fully_conv: bool = False,
    reduced: bool = False,
    dilated: bool = False,
    dropout: bool = True,
    need_fc8: bool = False,
    freeze_layers: Iterable[str] = (),
) -> NetSpec:
    """Adds conv1 to conv5, then as `VGGNetBody` does. `need_fc8` adds ImageNet's scores."""
    chain = _Chain(net, from_layer)
    for number, channels, kernel in (1, 96, 7), (2, 256, 5):
        chain.convolve(f"conv{number}", channels, kernel, pad=kernel // 2, stride=2)
        chain.activate(number)
        chain.add(
            f"norm{number}", "LRN", local_size=3, alpha=5e-5, beta=0.75,
            norm_region="WITHIN_CHANNEL", engine="CAFFE",
        )  # fmt: skip
        chain.pool(f"pool{number}", 3, 2)
    for number, channels in (3, 384), (4, 384), (5, 256):
        chain.convolve(f"conv{number}", channels, 3, pad=1)
        chain.activate(number)
    if need_fc:
        chain.pool("pool5", 3, 1 if dilated else 2)
        fc6 = {"kernel": 3 if reduced else 6, "pad": 5 if dilated else 2}
        if reduced or dilated:
            fc6["dilation"] = fc6["pad"] if reduced else 2
        chain.classify(fc6 if fully_conv else None, reduced, dropout)
    if need_fc8:
        chain = _Chain(net, net.keys()[-1])
        if fully_conv:
            chain.convolve("fc8", 1000, 1)
        else:
            chain.add("fc8", "InnerProduct", num_output=1000)
        chain.add("prob", "Softmax")
    return _freeze(net, freeze_layers)


def VGGNetBody(
    net: NetSpec,
    from_layer: str,
    need_fc: bool = True,
    fully_conv: bool = False,
    reduced: bool = False,
    dilated: bool = False,
    nopool: bool = False,
    dropout: bool = True,
    freeze_layers: Iterable[str] = (),
    dilate_pool4: bool = False,
) -> NetSpec:
    """Adds conv1_1 to conv5_3, and with `need_fc` pool5, fc6 and fc7.

    `fully_conv` makes these two convolutions, and `reduced` small ones. `dilated` and
    `dilate_pool4` trade the stride of pool5 and of pool4 for dilation. `nopool` convolves instead
    of pooling.
    """
    chain, dilation = _Chain(net, from_layer), 2 if dilate_pool4 and not nopool else 1
    for stage, (channels, depth) in enumerate(_VGG, 1):
        geometry = {"pad": dilation, "dilation": dilation} if stage == 5 else {"pad": 1}
        for number in range(1, depth + 1):
            chain.convolve(f"conv{stage}_{number}", channels, 3, **geometry)
            chain.activate(f"{stage}_{number}")
        keeps_size = {4: dilation > 1, 5: dilated}.get(stage)
        if stage == 5 and not need_fc:
            break
        if nopool:
            chain.convolve(
                f"conv{stage}_{depth + 1}", channels, 3, pad=1, stride=2 - bool(keeps_size)
            )
        else:
            chain.pool(f"pool{stage}", *((3, 1) if keeps_size else (2, 2)))
    if need_fc:
        kernel, dilation = 3 if reduced else 7, dilation * (3 if reduced else 1) * (1 + dilated)
        fc6 = {"kernel": kernel, "pad": kernel // 2 * dilation, "dilation": dilation}
        chain.classify(fc6 if fully_conv else None, reduced, dropout)
    return _freeze(net, freeze_layers)


def _resnet(
    depths: tuple[int, ...], net: NetSpec, bottom: str, pools: bool, dilates: bool, **bn_param: Any
) -> NetSpec:
    ConvBNLayer(
        net, bottom, "conv1", True, True, 64, 7, 3, 2,
        bn_prefix="bn_", bn_postfix="", scale_prefix="scale_", scale_postfix="", **bn_param,
    )  # fmt: skip
    net.pool1, bottom = L.Pooling(net.conv1, pool="MAX", kernel_size=3, stride=2), "pool1"
    for stage, depth in enumerate(depths, 2):
        width, dilation = 16 << stage, 2 if dilates and stage == 5 else 1
        letters = "abc" if depth == 3 else ["a", *(f"b{number}" for number in range(1, depth))]
        for letter in letters:
            is_first = letter == "a"
            stride = 2 if is_first and stage > 2 and dilation == 1 else 1
            ResBody(
                net, bottom, f"{stage}{letter}", width, width, 4 * width, stride, is_first,
                dilation, **bn_param,
            )  # fmt: skip
            bottom = f"res{stage}{letter}"
    if pools:
        net.pool5 = L.Pooling(net[bottom], pool="AVE", global_pooling=True)
    return net


def ResNet101Body(
    net: NetSpec,
    from_layer: str,
    use_pool5: bool = True,
    use_dilation_conv5: bool = False,
    **bn_param: Any,
) -> NetSpec:
    """Adds conv1 to res5c, under the names of the published weights."""
    return _resnet((3, 4, 23, 3), net, from_layer, use_pool5, use_dilation_conv5, **bn_param)


def ResNet152Body(
    net: NetSpec,
    from_layer: str,
    use_pool5: bool = True,
    use_dilation_conv5: bool = False,
    **bn_param: Any,
) -> NetSpec:
    """As `ResNet101Body`, with more blocks."""
    return _resnet((3, 8, 36, 3), net, from_layer, use_pool5, use_dilation_conv5, **bn_param)
