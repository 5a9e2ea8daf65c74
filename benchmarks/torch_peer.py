"""A Caffe net as the PyTorch modules that one would write for it, with the same weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import caffe
from benchmarks.workloads import DECAY, MOMENTUM, RATE
from pycaffe_lite.core.randomness import draw_uniform


def _tensor(blob: caffe.Blob) -> torch.Tensor:
    return torch.tensor(blob.data)


class _Call(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


class _Lstm(nn.Module):
    """Every sequence starts at the first step, as in the workload."""

    def __init__(self, blobs: list[caffe.Blob]) -> None:
        super().__init__()
        w_x, bias, w_h = (torch.cat([_tensor(b).chunk(4)[i] for i in (0, 1, 3, 2)]) for b in blobs)
        self.lstm = nn.LSTM(w_x.shape[1], w_h.shape[1])
        for parameter, values in zip(self.lstm.parameters(), (w_x, w_h, bias, 0 * bias)):
            parameter.data.copy_(values)

    def forward(self, x: torch.Tensor, cont: torch.Tensor) -> torch.Tensor:
        return self.lstm(x)[0]


class _Dropout(nn.Dropout):
    """While `mask` is set it drops what pycaffe-lite's next pass drops, so that results compare."""

    def __init__(self, node: Any) -> None:
        super().__init__(node.layer.ratio)
        self.mask = None
        if node.layer.random:
            noise = draw_uniform(node.state[-1].data.copy(), node.top_shapes[0])
            self.mask = torch.tensor((noise >= self.p) / np.float32(1 - self.p))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x) if self.mask is None else x * self.mask.to(x.device)


def _pooling(node: Any) -> nn.Module:
    layer = node.layer
    if node.top_shapes[0][2:] == (1, 1) and layer.method == "AVE":
        return nn.AdaptiveAvgPool2d(1)
    window = layer.window(node.bottom_shapes[0])
    kind = nn.MaxPool2d if layer.method == "MAX" else nn.AvgPool2d
    return kind(window.kernel, window.stride, window.pad, ceil_mode=layer.round_up)


def _module(node: Any) -> nn.Module:
    layer, shape = node.layer, node.bottom_shapes[0]
    kind, blobs = layer.type, layer.blobs
    module: nn.Module
    if kind == "Convolution":
        geometry = layer.kernel, layer.stride, layer.pad, layer.dilation, layer.group
        module = nn.Conv2d(shape[1], layer.num_output, *geometry, layer.bias_term)
    elif kind == "InnerProduct":
        module = nn.Sequential(
            nn.Flatten(layer.axis), nn.Linear(*blobs[0].shape[::-1], len(blobs) > 1)
        )
    elif kind == "BatchNorm":
        module = nn.BatchNorm2d(shape[1], layer.eps)
        module.running_mean, module.running_var = (
            _tensor(b) / _tensor(blobs[2]) for b in blobs[:2]
        )
        return module
    else:
        return {
            "Concat": lambda: _Call(lambda *parts: torch.cat(parts, 1)),
            "Dropout": lambda: _Dropout(node),
            "Flatten": nn.Flatten,
            "Eltwise": lambda: _Call(torch.add),
            "LRN": lambda: nn.LocalResponseNorm(layer.size, layer.alpha, layer.beta, layer.k),
            "LSTM": lambda: _Lstm(blobs),
            "Pooling": lambda: _pooling(node),
            "ReLU": lambda: nn.ReLU(inplace=node.is_in_place(0)),
            "Softmax": lambda: nn.Softmax(layer.axis),
            "SoftmaxWithLoss": lambda: _Call(
                lambda x, labels: functional.cross_entropy(
                    x.view(labels.numel(), -1), labels.flatten()
                )
            ),
        }[kind]()
    for parameter, blob in zip(module.parameters(), blobs):
        parameter.data.copy_(_tensor(blob))
    return module


class Model(nn.Module):
    """Returns the net's last top, or the blobs named in `wanted`."""

    def __init__(self, net: caffe.Net, wanted: list[str] | None = None) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        #: The param of ours that each of PyTorch's stands for.
        self.counterparts: list[tuple[nn.Parameter, caffe.Blob]] = []
        slots = {name: slot for slot, name in enumerate(net.inputs)}
        self.routes: list[tuple[list[int], int]] = []
        for node in net._graph.nodes[1:]:
            sources = [slots[name] for name in node.bottoms]
            if node.layer.type == "Scale":  # it follows a BatchNorm, which in PyTorch includes it
                for parameter, blob in zip(self.parts[-1].parameters(), node.layer.blobs):
                    parameter.data.copy_(_tensor(blob))
            elif node.layer.type != "Split":
                self.parts.append(_module(node))
                self.routes.append((sources, len(net.inputs) + len(self.routes)))
                sources = [self.routes[-1][1]]
            if node.layer.type in ("Convolution", "InnerProduct", "Scale"):
                self.counterparts += zip(self.parts[-1].parameters(), node.layer.blobs)
            slots.update(dict.fromkeys(node.tops, sources[0]))
        self.wanted = [slots[name] for name in wanted or net._graph.nodes[-1].tops]
        last_use = {slot: step for step, (used, _) in enumerate(self.routes) for slot in used}
        self.dying = [
            [slot for slot in used if last_use[slot] == step and slot not in self.wanted]
            for step, (used, _) in enumerate(self.routes)
        ]

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        values: list[Any] = list(inputs)
        for part, (sources, _), dying in zip(self.parts, self.routes, self.dying):
            values.append(part(*[values[slot] for slot in sources]))
            for slot in dying:
                values[slot] = None
        return [values[slot] for slot in self.wanted]


class Peer:
    """A workload in PyTorch. Make it before `net` runs, while that has its first weights."""

    def __init__(
        self, net: caffe.Net, training: bool, precision: str, wanted: list[str] | None = None
    ) -> None:
        self.training, self.precision = training, precision
        self.model = Model(net, wanted).cuda().train(training)
        self.function: Callable[..., list[torch.Tensor]] = self.model
        self.inputs = [
            _tensor(net.blobs[name]).to("cuda", torch.long if name == "label" else None)
            for name in net.inputs
        ]
        if precision != "fp32" and self.inputs[0].ndim == 4:  # each precision's faster layout
            self.model.to(memory_format=torch.channels_last)
            self.inputs[0] = self.inputs[0].contiguous(memory_format=torch.channels_last)
        if precision == "bf16" and not training:
            self.model.bfloat16()
            self.inputs[0] = self.inputs[0].bfloat16()
        self._optimizer = torch.optim.SGD(
            self.model.parameters(), RATE, MOMENTUM, weight_decay=DECAY, fused=True
        )
        self._graph: torch.cuda.CUDAGraph | None = None

    def step(self) -> list[torch.Tensor]:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = self.precision != "fp32"
        torch.backends.cuda.matmul.allow_tf32 = self.precision != "fp32"
        if not self.training:
            with torch.no_grad():
                return self.function(*self.inputs)
        self._optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, self.precision == "bf16", cache_enabled=False):
            results = self.function(*self.inputs)
        results[0].backward()
        self._optimizer.step()
        return [result.detach() for result in results]

    def first_results(self) -> list[np.ndarray]:
        results = [result.float().cpu().numpy() for result in self.step()]
        for part in self.model.parts:
            if isinstance(part, _Dropout):
                part.mask = None
        return results

    def compile(self) -> None:
        from torch._inductor import config

        config.freezing = not self.training
        self.function = torch.compile(self.model)
        self.step()

    def record(self) -> None:
        """Makes `run` replay a CUDA graph."""
        for _ in range(3):
            self.step()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
            self._results = self.step()

    def release(self) -> None:
        """Frees the graph's memory for the next process."""
        self._graph, self._results = None, []
        self._optimizer.zero_grad()

    def run(self, steps: int, batch: np.ndarray | None = None) -> None:
        for _ in range(steps):
            if batch is not None:
                self.inputs[0].copy_(torch.from_numpy(batch).cuda())
            if self._graph:
                self._graph.replay()
            else:
                self._results = self.step()
            if not self.training:
                self._results[0].cpu()
        torch.cuda.synchronize()
