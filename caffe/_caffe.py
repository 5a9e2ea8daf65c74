"""The names that pycaffe's compiled module has."""

from pycaffe_lite.backends.runtime import set_device, set_mode_cpu, set_mode_gpu
from pycaffe_lite.compat.nccl import NCCL, has_nccl, set_multiprocess
from pycaffe_lite.compat.process import Timer, init_log, layer_type_list, log
from pycaffe_lite.core.blob import Blob, BlobVec
from pycaffe_lite.core.randomness import set_random_seed
from pycaffe_lite.core.ranks import set_solver_count, set_solver_rank, solver_count, solver_rank
from pycaffe_lite.formats.caffe_pb2 import LayerParameter, SolverParameter
from pycaffe_lite.layers.python import Layer
from pycaffe_lite.net import Net
from pycaffe_lite.solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    AdamWSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)

#: The version of Caffe that this package stands in for.
__version__ = "1.0.0"

__all__ = [
    "NCCL",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "AdamWSolver",
    "Blob",
    "BlobVec",
    "Layer",
    "LayerParameter",
    "NesterovSolver",
    "Net",
    "RMSPropSolver",
    "SGDSolver",
    "Solver",
    "SolverParameter",
    "Timer",
    "__version__",
    "get_solver",
    "has_nccl",
    "init_log",
    "layer_type_list",
    "log",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
]
