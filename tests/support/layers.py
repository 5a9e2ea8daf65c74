"""Runs one layer on plain arrays, without a net, and checks its gradients."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from google.protobuf import text_format

from pycaffe_lite.backends.cpu.backend import CpuBackend
from pycaffe_lite.core import randomness, settings
from pycaffe_lite.core.context import Context
from pycaffe_lite.core.errors import Where
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers.base import Layer, Param
from pycaffe_lite.layers.meanings import Meanings

STEP = 1e-6
#: Elements of each array that `check_gradients` moves one by one.
SAMPLES = 24


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    """Seeded float64 test values."""
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def block(layer_type: str, field: str):
    """A shorthand: `block("ReLU", "relu_param")("negative_slope: 1")` is a layer's text."""
    return lambda settings="": f'type: "{layer_type}" {field} {{ {settings} }}'


def make_layer(
    text: str, *shapes: tuple[int, ...], tops: int = 1, phase: str = "TRAIN"
) -> tuple[Layer, list[Param]]:
    """Sets up the layer whose block holds `text`, with bottoms x0, x1, ... of these shapes."""
    spec = text_format.Parse(text, pb.LayerParameter())
    spec.name = "subject"
    spec.phase = pb.Phase.Value(phase)
    spec.bottom.extend(f"x{i}" for i in range(len(shapes)))
    spec.top.extend(f"y{i}" for i in range(tops))
    where = Where("test.prototxt", 1, spec.name, spec.type)
    layer = Meanings([spec], settings.fork.get()).of(spec, where).make(spec, where)
    params = list(layer.setup(shapes) or ())
    layer.infer_shapes(shapes)
    return layer, params


@dataclass
class Gradients:
    bottoms: list[np.ndarray | None]
    params: list[np.ndarray | None]


class LayerRun:
    """One forward pass. `tops` (and `top`), `params` and `state` hold what it left."""

    def __init__(self, layer, bottoms, params, statistics, state=None, seed=0):
        self.layer, self.bottoms, self.statistics = layer, bottoms, statistics
        self.dtype = bottoms[0].dtype if bottoms else np.float64
        shapes = [bottom.shape for bottom in bottoms]
        if state is None:
            state = [np.zeros(shape) for shape in layer.state_shapes(shapes)]
        self.params = [np.array(param, self.dtype) for param in params]
        self.state = [np.array(array, self.dtype) for array in state]
        self.ctx = Context(CpuBackend(), layer.where, self.params, state=self.state)
        if layer.random:
            randomness.set_random_seed(seed)
            self.ctx.rng_state = randomness.new_stream()
        self.tops = [self._junk(shape) for shape in layer.infer_shapes(shapes)]
        if layer.is_view:
            self.tops = [bottoms[0].reshape(top.shape).copy() for top in self.tops]
        else:
            layer.forward([_read_only(bottom) for bottom in bottoms], self.tops, self.ctx)

    @property
    def top(self) -> np.ndarray:
        return self.tops[0]

    def _junk(self, shape) -> np.ndarray:
        """NaN, which shows wherever a layer fails to write, or reads what it should not."""
        return np.full(shape, np.nan, self.dtype)

    def _as_declared(self, kind, arrays):
        keep = kind in self.layer.backward_reads
        return [_read_only(array if keep else self._junk(array.shape)) for array in arrays]

    def backward(self, *top_diffs, only: int | None = None, start: float = 0.0) -> Gradients:
        """The gradients for these top diffs, with param diffs that begin at `start`.

        `only` asks for a single one, counted through the bottoms and then the params.
        """
        labels = [i in self.layer.label_bottoms for i in range(len(self.bottoms))]
        diffs = [self._junk(bottom.shape) for bottom in self.bottoms]
        diffs += [np.full_like(param, start) for param in self.params]
        for index, excluded in enumerate([*labels, *self.statistics]):
            if excluded or only not in (None, index):
                diffs[index] = None
        result = Gradients(diffs[: len(labels)], diffs[len(labels) :])
        given = [
            _read_only(np.broadcast_to(np.asarray(diff, self.dtype), top.shape).copy())
            for diff, top in zip(top_diffs, self.tops, strict=True)
        ]
        if self.layer.is_view:
            return Gradients([sum(diff.reshape(diffs[0].shape) for diff in given)], [])
        self.ctx.param_diffs = result.params
        bottoms, tops = self._as_declared("bottom", self.bottoms), self.tops
        self.layer.backward(
            bottoms, self._as_declared("top", tops), given, result.bottoms, self.ctx
        )
        return result


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _prepare(text, bottoms, params, tops, phase, dtype):
    bottoms = [np.array(bottom, dtype, order="C") for bottom in bottoms]
    layer, wanted = make_layer(text, *(b.shape for b in bottoms), tops=tops, phase=phase)
    if params is None:
        params = [normal(*param.shape, seed=i + 1) for i, param in enumerate(wanted)]
        params = [abs(v) + 0.5 if p.statistic else v for v, p in zip(params, wanted)]
    params = [np.array(v, dtype).reshape(p.shape) for v, p in zip(params, wanted, strict=True)]
    return layer, bottoms, params, [param.statistic for param in wanted]


def run_layer(
    text: str,
    *bottoms,
    params: Sequence | None = None,
    state: Sequence | None = None,
    tops: int = 1,
    phase: str = "TRAIN",
    dtype=np.float32,
    seed: int = 0,
) -> LayerRun:
    """Runs a layer forward: `run_layer('type: "ReLU"', [[-1, 2]]).top`.

    `params` may be flat or nested lists. Left out, they are seeded random numbers, positive for
    statistics; fillers are not used.
    """
    return LayerRun(*_prepare(text, bottoms, params, tops, phase, dtype), state, seed)


def check_gradients(
    text: str,
    *bottoms,
    params: Sequence | None = None,
    state: Sequence | None = None,
    tops: int = 1,
    phase: str = "TRAIN",
    skip_bottoms: Collection[int] = (),
    skip_tops: Collection[int] = (),
    tolerance: float = 1e-6,
) -> None:
    """Compares `backward` with central differences in float64, and holds it to its contract.

    The contract: it reads only what `backward_reads` declares, writes to no bottom, top or top
    diff, overwrites bottom diffs, adds to param diffs, can give each gradient alone, and can run
    again. `skip_bottoms` are not differenced; `skip_tops` (a mask, say) get a zero diff.
    """
    layer, inputs, weights, statistics = _prepare(text, bottoms, params, tops, phase, np.float64)

    def forward() -> LayerRun:
        return LayerRun(layer, inputs, weights, statistics, state)

    run = forward()
    top_diffs = [
        normal(*top.shape, seed=100 + i) * (i not in skip_tops) for i, top in enumerate(run.tops)
    ]

    def objective() -> float:
        return sum(float((top * diff).sum()) for top, diff in zip(forward().tops, top_diffs))

    assert np.isfinite(objective()), "forward left NaN or infinity in a top"
    together = run.backward(*top_diffs)
    checked = 0
    for index, gradient in enumerate([*together.bottoms, *together.params]):
        if gradient is None:
            continue
        is_param = index >= len(inputs)
        name = f"param {index - len(inputs)}" if is_param else f"bottom {index}"
        assert np.isfinite(gradient).all(), f"{name}: not written, or backward_reads is too short"
        alone = run.backward(*top_diffs, only=index, start=1.0)
        np.testing.assert_allclose(
            [*alone.bottoms, *alone.params][index],
            gradient + is_param,
            atol=1e-9,
            err_msg=f"{name}: asked for alone, and added to 1 if it is a param",
        )
        if index not in skip_bottoms:
            _compare_slopes(name, [*inputs, *weights][index], gradient, objective, tolerance)
            checked += 1
    assert checked, "the layer has no gradient to check"


def _compare_slopes(name, array, gradient, objective, tolerance) -> None:
    """Moves `array` along sampled axes and one dense direction, which covers all the others."""
    rng = np.random.default_rng(0)
    directions = [rng.normal(size=array.shape) / np.sqrt(array.size)]
    for position in rng.permutation(array.size)[:SAMPLES]:
        directions.append((np.arange(array.size) == position).reshape(array.shape))
    original, middle = array.copy(), objective()
    scale = max(1.0, float(np.abs(gradient).max()))
    smooth = 0
    for direction in directions:
        array[...] = original + STEP * direction
        right = (objective() - middle) / STEP
        array[...] = original - STEP * direction
        left = (middle - objective()) / STEP
        if abs(right - left) > 1e-3 * scale:  # a kink lies within the step
            continue
        smooth += 1
        numeric, claimed = (left + right) / 2, float((gradient * direction).sum())
        assert abs(numeric - claimed) <= tolerance * scale, (
            f"{name}: backward gives the slope {claimed}, differences give {numeric}"
        )
    array[...] = original
    assert 2 * smooth >= len(directions), f"{name}: most samples sit on kinks; move the input"
