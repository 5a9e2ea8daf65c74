"""Convolutions through cuDNN's graph API."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import cupy

from pycaffe_lite.backends.cuda import libraries
from pycaffe_lite.backends.cuda.convolutions import Problem
from pycaffe_lite.core.arrays import Array, Shape

_MOST_PROBLEMS = 4096
_TYPES = {"float32": "FLOAT", "bfloat16": "BFLOAT16", "float16": "HALF"}
_UIDS = {"x": 1, "w": 2, "y": 3, "bias": 4, "residual": 5}


class Cudnn:
    def __init__(self) -> None:
        cudnn = libraries.cudnn_frontend()
        self.api: Any = cudnn
        self.handle = cudnn.create_handle()
        self.version = f"{cudnn.backend_version()} {cudnn.__version__}"
        self._stream = 0
        #: For a problem: the routines that have been built, and what builds the next.
        self._routines = functools.lru_cache(_MOST_PROBLEMS)(self._start)

    def _start(self, problem: Problem) -> tuple[list[_Routine], Iterator[_Routine]]:
        return [], self._built(problem)

    def find(self, problem: Problem, rank: int) -> _Routine | None:
        built, others = self._routines(problem)
        built += itertools.islice(others, max(rank + 1 - len(built), 0))
        return built[rank] if rank < len(built) else None

    def follow_stream(self) -> None:
        stream = cupy.cuda.get_current_stream().ptr
        if stream != self._stream:
            self.api.set_stream(handle=self.handle, stream=stream)
            self._stream = stream

    def _built(self, problem: Problem) -> Iterator[_Routine]:
        self.follow_stream()
        try:
            graph = self._graph(problem)
        except self.api.cudnnGraphNotSupportedError:
            return
        for index in range(graph.get_execution_plan_count()):
            try:
                graph.build_plan_at_index(index)
            except (self.api.cudnnGraphNotSupportedError, RuntimeError):
                continue
            yield _Routine(self, graph, index)

    def _graph(self, problem: Problem) -> Any:
        api, shapes = self.api, _shapes(problem)
        graph = api.pygraph(
            handle=self.handle,
            io_data_type=api.data_type.FLOAT,
            intermediate_data_type=api.data_type.FLOAT,
            compute_data_type=api.data_type.FLOAT,
        )
        stored = getattr(api.data_type, _TYPES[problem.precision.maps])
        given = {
            name: graph.tensor(list(shape), _strides(shape), stored, name=name, uid=_UIDS[name])
            for name, shape in shapes.items()
            if name != problem.result
        }
        geometry = {
            "padding": list(problem.pad),
            "stride": list(problem.stride),
            "dilation": list(problem.dilation),
        }
        if problem.result == "x":
            result = graph.conv_dgrad(loss=given["y"], filter=given["w"], **geometry)
        elif problem.result == "w":
            result = graph.conv_wgrad(image=given["x"], loss=given["y"], **geometry)
        else:
            result = graph.conv_fprop(image=given["x"], weight=given["w"], **geometry)
        if "residual" in problem.epilogue:
            result = graph.add(a=result, b=given["residual"])
        if "bias" in problem.epilogue:
            result = graph.bias(input=result, bias=given["bias"])
        if "relu" in problem.epilogue:
            result = graph.relu(input=result)
        shape = shapes[problem.result]
        result.set_output(True).set_dim(list(shape)).set_stride(_strides(shape))
        result.set_data_type(stored)
        result.set_uid(_UIDS[problem.result])
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([api.heur_mode.A, api.heur_mode.FALLBACK])
        if problem.precision.is_strict:
            notes = api.numerical_note  # the large Winograd tile keeps three digits
            graph.deselect_numeric_notes([notes.TENSOR_CORE, notes.WINOGRAD_TILE_13x13])
        if problem.deterministic:
            graph.deselect_numeric_notes([api.numerical_note.NONDETERMINISTIC])
        # These take seconds to build, and measured no faster.
        graph.deselect_behavior_notes([api.behavior_note.RUNTIME_COMPILATION])
        graph.deselect_workspace_greater_than(_workspace_limit(problem))
        graph.check_support()
        return graph


class _Routine:
    def __init__(self, library: Cudnn, graph: Any, index: int) -> None:
        self._library, self._graph, self.index = library, graph, index
        self.workspace_bytes: int = graph.get_workspace_size_plan_at_index(index)

    def __call__(
        self,
        x: Array,
        w: Array,
        y: Array,
        workspace: Array,
        bias: Array | None = None,
        residual: Array | None = None,
    ) -> None:
        arrays = zip(_UIDS.values(), (x, w, y, bias, residual))
        pointers = {uid: array.data.ptr for uid, array in arrays if array is not None}
        self._library.follow_stream()
        self._graph.execute_plan_at_index(
            pointers, workspace.data.ptr, self.index, handle=self._library.handle
        )


def _shapes(problem: Problem) -> dict[str, Shape]:
    optional = {"bias": (1, problem.y[1], 1, 1), "residual": problem.y}
    shapes = {"x": problem.x, "w": problem.w, "y": problem.y}
    return shapes | {name: shape for name, shape in optional.items() if name in problem.epilogue}


def _workspace_limit(problem: Problem) -> int:
    """Backward may copy its operands once, which by then costs no peak memory. Forward may not."""
    maps, filters = 4 * (math.prod(problem.x) + math.prod(problem.y)), 4 * math.prod(problem.w)
    return (64 << 20) + (maps // 4 if problem.result == "y" else maps * 3 // 2 + 16 * filters)


def _strides(shape: Shape) -> list[int]:
    _, channels, height, width = shape
    return [height * width * channels, 1, width * channels, channels]
