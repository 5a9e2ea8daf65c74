"""Makes an int8 model with ONNX Runtime's quantiser, and measures how far its answers move."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.errors import Where
from pycaffe_lite.export.onnx.model import open_session, runtime_errors
from pycaffe_lite.formats.scratch import scratch_folder

#: The rest, such as Softmax and the scaling of the input, cost little and lose much in 8 bits.
_QUANTISED = [
    "Add", "AveragePool", "Clip", "Concat", "Conv", "Flatten", "Gemm", "GlobalAveragePool",
    "MaxPool", "Relu", "Slice",
]  # fmt: skip


class Drift(NamedTuple):
    """Of one output, between the float model and the int8 one."""

    #: The L2 norm of the difference over that of the values.
    relative: float
    largest: float
    #: How often the largest value along axis 1 stays in its place. None if there is only one.
    agreement: float | None


def quantize(model: onnx.ModelProto, batches: Iterable[HostArray], where: Where) -> onnx.ModelProto:
    """Weights get a scale for each channel, and each activation the range that `batches` show."""
    (source,) = model.graph.input
    feeds = ({source.name: batch} for batch in batches)
    with scratch_folder() as name, runtime_errors(where):
        folded, result = Path(name, "folded.onnx"), Path(name, "int8.onnx")
        # This folds each BatchNorm into its convolution, and adds none of ONNX Runtime's operators.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(folded), 4
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        onnx.save(_with_rounded_filters(onnx.load(folded)), folded)
        logging.disable(logging.WARNING)  # it advises the step above, on the root logger
        try:
            quantization.quantize_static(
                folded,
                result,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=_QUANTISED,
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
        quantised = onnx.load(result)
    for field in ("opset_import", "metadata_props"):  # it adds its own, which nothing uses
        getattr(quantised, field).clear()
        getattr(quantised, field).extend(getattr(model, field))
    return quantised


def _with_rounded_filters(model: onnx.ModelProto) -> onnx.ModelProto:
    """Rounds filters to the quantiser's own steps beforehand, so that each kernel keeps its sum.

    Neighbouring pixels are alike, so errors that add up to nothing within a kernel mostly cancel.
    """
    filters = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
    for tensor in model.graph.initializer:
        if tensor.name in filters:
            w = numpy_helper.to_array(tensor).reshape(*tensor.dims[:2], -1)
            step = np.maximum(np.abs(w).max(axis=(1, 2), keepdims=True), 1e-30) / np.float32(127)
            whole = np.rint(w / step)
            error = w / step - whole
            missing = np.rint(error.sum(axis=2, keepdims=True))
            # Those taps go the other way that were nearest to doing so.
            place = (-np.sign(missing) * error).argsort(axis=2).argsort(axis=2)
            whole += np.sign(missing) * (place < np.abs(missing))
            rounded = (whole * step).reshape(tuple(tensor.dims))
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    return model


def drift(
    model: onnx.ModelProto, quantised: onnx.ModelProto, batches: Iterable[HostArray], where: Where
) -> dict[str, Drift]:
    sessions = [open_session(each, where) for each in (model, quantised)]
    rows = []
    for batch in batches:
        with runtime_errors(where):
            results = [
                session.run(None, {model.graph.input[0].name: batch}) for session in sessions
            ]
        rows.append(list(map(_compare, *results)))
    found = {}
    for output, columns in zip(model.graph.output, np.transpose(rows, (1, 2, 0))):
        errors, sizes, largest, same = columns
        agreement = None if np.isnan(same).any() else float(same.mean())
        relative = float(np.sqrt(errors.sum() / max(sizes.sum(), 1e-30)))
        found[output.name] = Drift(relative, float(largest.max()), agreement)
    return found


def _compare(exact: HostArray, rough: HostArray) -> list[float]:
    if exact.shape != rough.shape:  # as tables of detections may
        return [np.nan] * 4
    has_classes = exact.ndim > 1 and exact.shape[1] > 1
    same = np.mean(exact.argmax(1) == rough.argmax(1)) if has_classes else np.nan
    error = np.abs(exact - rough, dtype=np.float64)
    return [np.sum(error**2), np.sum(np.square(exact, dtype=np.float64)), error.max(), same]
