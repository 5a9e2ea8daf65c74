"""The blocks that the bodies and SSD's head are made of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pycaffe_lite.compat.net_spec import NetSpec, Top
from pycaffe_lite.compat.net_spec import layers as L

#: One number, or one for the height and one for the width.
Pair = int | Sequence[int]


def UnpackVariable(var: Any, num: int) -> list[Any]:
    """A list of `num` values, from one value or from a list of one or of `num`."""
    values = list(var) if isinstance(var, list | tuple) else [var]
    if len(values) not in (1, num):
        raise ValueError(f"give one value or {num}, not {var!r}")
    return values * (num // len(values))


def rates(*lr_mults: float, decays_first: bool = False) -> list[dict[str, float]]:
    """The `param` entries of a layer."""
    return [
        {"lr_mult": lr_mult, "decay_mult": decays_first and not index}
        for index, lr_mult in enumerate(lr_mults)
    ]


def constant(value: float) -> dict[str, Any]:
    return {"type": "constant", "value": value}


def with_bias(lr_mult: float = 1) -> dict[str, Any]:
    """The settings of a convolution that no BatchNorm follows."""
    return {
        "param": rates(lr_mult, 2 * lr_mult, decays_first=True),
        "weight_filler": {"type": "xavier"},
        "bias_filler": constant(0),
    }


def ConvBNLayer(
    net: NetSpec,
    from_layer: str,
    out_layer: str,
    use_bn: bool,
    use_relu: bool,
    num_output: int,
    kernel_size: Pair,
    pad: Pair,
    stride: Pair,
    dilation: int = 1,
    use_scale: bool = True,
    lr_mult: float = 1,
    conv_prefix: str = "",
    conv_postfix: str = "",
    bn_prefix: str = "",
    bn_postfix: str = "_bn",
    scale_prefix: str = "",
    scale_postfix: str = "_scale",
    bias_prefix: str = "",
    bias_postfix: str = "_bias",
    **bn_params: Any,
) -> None:
    """Adds a convolution, perhaps BatchNorm with a Scale or a Bias, and perhaps ReLU, in place.

    `bn_params` may hold `eps`, `moving_average_fraction` and `use_global_stats`. The last one also
    freezes the Scale or the Bias.
    """
    settings = with_bias(lr_mult)
    if use_bn:
        settings = {
            "param": rates(lr_mult, decays_first=True),
            "weight_filler": {"type": "gaussian", "std": 0.01},
            "bias_term": False,
        }
    pairs = [UnpackVariable(value, 2) for value in (kernel_size, pad, stride)]
    if all(height == width for height, width in pairs):
        settings |= zip(("kernel_size", "pad", "stride"), (height for height, _ in pairs))
    else:
        for stem, (height, width) in zip(("kernel", "pad", "stride"), pairs):
            settings |= {f"{stem}_h": height, f"{stem}_w": width}
    if dilation > 1:
        settings["dilation"] = dilation
    name = f"{conv_prefix}{out_layer}{conv_postfix}"
    net[name] = top = L.Convolution(net[from_layer], num_output=num_output, **settings)

    if use_bn:
        is_frozen = bn_params.get("use_global_stats")
        fraction = {"moving_average_fraction": bn_params.get("moving_average_fraction", 0.999)}
        net[f"{bn_prefix}{out_layer}{bn_postfix}"] = normalised = L.BatchNorm(
            top, in_place=True, param=rates(0, 0, 0), eps=bn_params.get("eps", 0.001),
            **({"use_global_stats": True} if is_frozen else fraction),
        )  # fmt: skip
        rate = 0 if is_frozen else lr_mult
        if use_scale:
            net[f"{scale_prefix}{out_layer}{scale_postfix}"] = L.Scale(
                normalised, in_place=True, param=rates(rate, rate), filler=constant(1),
                bias_term=True, bias_filler=constant(0),
            )  # fmt: skip
        else:
            net[f"{bias_prefix}{out_layer}{bias_postfix}"] = L.Bias(
                normalised, in_place=True, param=rates(rate), filler=constant(0)
            )
    if use_relu:
        net[f"{name}_relu"] = L.ReLU(top, in_place=True)


def ResBody(
    net: NetSpec,
    from_layer: str,
    block_name: str,
    out2a: int,
    out2b: int,
    out2c: int,
    stride: int,
    use_branch1: bool,
    dilation: int = 1,
    **bn_param: Any,
) -> None:
    """Adds ResNet's bottleneck block `res<block_name>`. `use_branch1` convolves the shortcut."""
    name = f"res{block_name}"
    naming: dict[str, Any] = {"conv_prefix": f"{name}_"}
    for kind in "bn", "scale":
        naming |= {f"{kind}_prefix": f"{kind}{block_name}_", f"{kind}_postfix": ""}

    def convolve(bottom: str, branch: str, has_relu: bool, *geometry: Any) -> str:
        arguments: list[Any] = [net, bottom, branch, True, has_relu, *geometry]
        ConvBNLayer(*arguments, **naming, **bn_param)  # type: ignore[misc]
        return f"{name}_{branch}"

    shortcut = from_layer
    if use_branch1:
        shortcut = convolve(from_layer, "branch1", False, out2c, 1, 0, stride)
    top = convolve(from_layer, "branch2a", True, out2a, 1, 0, stride)
    top = convolve(top, "branch2b", True, out2b, 3, dilation, 1, dilation)
    top = convolve(top, "branch2c", False, out2c, 1, 0, 1)
    net[name] = L.Eltwise(net[shortcut], net[top])
    net[f"{name}_relu"] = L.ReLU(net[name], in_place=True)


def InceptionTower(
    net: NetSpec,
    from_layer: str,
    tower_name: str,
    layer_params: Iterable[Mapping[str, Any]],
    **bn_param: Any,
) -> Top:
    """Adds a chain of layers `<tower_name>/<name>`. Those with "pool" in that name are Pooling."""
    for step in layer_params:
        settings = dict(step)
        name = f"{tower_name}/{settings.pop('name')}"
        if "pool" in name:
            net[name] = L.Pooling(net[from_layer], **settings)
        else:
            ConvBNLayer(net, from_layer, name, True, True, use_scale=False, **(settings | bn_param))
        from_layer = name
    return net[from_layer]
