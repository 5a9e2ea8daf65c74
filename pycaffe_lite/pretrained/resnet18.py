"""torchvision's and timm's ResNet-18 as a Caffe net, and its tensors as that net's weights.

The net takes what Caffe's data layers give, BGR pixels from 0 to 255, and needs no mean. It uses
only what Caffe 1.0 has.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core.errors import WeightsError, Where
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.net import Net

SIZE = 224
CLASSES = 1000
#: Of ImageNet's red, green and blue, on a scale from 0 to 1.
_MEAN, _STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class ResNet18:
    """Adds the layers from "data" to "scores" to a net."""

    def __init__(self, net: pb.NetParameter, classes: int, head: str = "fc1000") -> None:
        self._net = net
        #: For each layer with weights, the PyTorch module that has them.
        self.modules: dict[str, str] = {head: "fc"}
        x = self._add("standardize", "Scale", ["data"], scale_param={"bias_term": True})
        x = self._relu(self._convolve("conv1", "_conv1", x, 64, 7, 2, "conv1", "bn1"))
        x = self._pool(x)
        for stage, width in enumerate((64, 128, 256, 512), start=2):
            for number, letter in enumerate("ab"):
                stride = 2 if stage > 2 and number == 0 else 1
                x = self._block(f"{stage}{letter}", f"layer{stage - 1}.{number}", x, width, stride)
        average = {"pool": "AVE", "global_pooling": True}
        x = self._add("pool5", "Pooling", [x], pooling_param=average)
        self._add(head, "InnerProduct", [x], "scores", inner_product_param={"num_output": classes})

    def _add(self, name: str, kind: str, bottoms: list[str], top: str = "", **fields: Any) -> str:
        self._net.layer.add(name=name, type=kind, bottom=bottoms, top=[top or name], **fields)
        return top or name

    def _relu(self, x: str) -> str:
        return self._add(f"{x}_relu", "ReLU", [x], x)

    def _pool(self, x: str) -> str:
        """PyTorch rounds the size down and Caffe 1.0 only up, so the last row and column are cut.

        Crop takes the size from another blob, and a 2x2 pooling has the right one for any input.
        """
        window = {"kernel_size": 3, "stride": 2, "pad": 1}
        whole = self._add("pool1_whole", "Pooling", [x], pooling_param=window)
        size = self._add(
            "pool1_size", "Pooling", [x], pooling_param={"kernel_size": 2, "stride": 2}
        )
        return self._add("pool1", "Crop", [whole, size], propagate_down=[True, False])

    def _convolve(
        self, name: str, suffix: str, x: str, width: int, kernel: int, stride: int, *modules: str
    ) -> str:
        conv, norm = modules
        self.modules |= {name: conv, f"bn{suffix}": norm, f"scale{suffix}": norm}
        window = {"kernel_size": [kernel], "stride": [stride], "pad": [kernel // 2]}
        settings = {"num_output": width, "bias_term": False, **window}
        y = self._add(name, "Convolution", [x], convolution_param=settings)
        self._add(f"bn{suffix}", "BatchNorm", [y], y, batch_norm_param={"use_global_stats": True})
        return self._add(f"scale{suffix}", "Scale", [y], y, scale_param={"bias_term": True})

    def _block(self, block: str, module: str, x: str, width: int, stride: int) -> str:
        def branch(name: str, x: str, kernel: int, stride: int, *parts: str) -> str:
            suffix, modules = f"{block}_branch{name}", (f"{module}.{part}" for part in parts)
            return self._convolve(f"res{suffix}", suffix, x, width, kernel, stride, *modules)

        shortcut = branch("1", x, 1, stride, "downsample.0", "downsample.1") if stride > 1 else x
        y = self._relu(branch("2a", x, 3, stride, "conv1", "bn1"))
        y = branch("2b", y, 3, 1, "conv2", "bn2")
        return self._relu(self._add(f"res{block}", "Eltwise", [shortcut, y]))


def deploy_definition(classes: int = CLASSES, head: str = "fc1000") -> pb.NetParameter:
    net = pb.NetParameter(name="ResNet-18")
    source = net.layer.add(name="data", type="Input", top=["data"])
    source.input_param.shape.add(dim=[1, 3, SIZE, SIZE])
    ResNet18(net, classes, head)
    net.layer.add(name="prob", type="Softmax", bottom=["scores"], top=["prob"])
    return net


def convert(tensors: Mapping[str, NDArray[Any]], where: Where) -> Net:
    """The deploy net, with the weights of a PyTorch state dict."""
    net = Net(deploy_definition(), pb.TEST)
    modules = ResNet18(pb.NetParameter(), CLASSES).modules
    unused = {key for key in tensors if not key.endswith("num_batches_tracked")}
    for name, module in modules.items():
        is_norm = net.layer_dict[name].type == "BatchNorm"
        parts = ("running_mean", "running_var") if is_norm else ("weight", "bias")
        for part, blob in zip(parts, net.params[name]):
            key = f"{module}.{part}"
            if key not in tensors or tensors[key].shape != blob.shape:
                found = f"has shape {tensors[key].shape}" if key in tensors else "is missing"
                raise _not_resnet18(where, f'"{key}" {found}, and should have shape {blob.shape}')
            blob.storage.store(
                tensors[key][:, ::-1] if name == "conv1" else tensors[key]
            )  # RGB to BGR
            unused.discard(key)
        if is_norm:
            net.params[name][2].storage.store([1])  # the divisor of the other two
    if unused:
        raise _not_resnet18(where, f"it also has {min(unused)!r}")
    factor, shift = net.params["standardize"]
    factor.storage.store(1 / (255 * _STD[::-1]))
    shift.storage.store(-(_MEAN / _STD)[::-1])
    return net


def _not_resnet18(where: Where, problem: str) -> WeightsError:
    return WeightsError(where, f"it is not timm's or torchvision's ImageNet ResNet-18: {problem}")
