"""Stand-ins for cuDNN and cuBLAS."""

import numpy as np
import torch

from pycaffe_lite.backends.cuda import launch


class Cublas:
    def matmul(self, a, b, out, add, precision):
        product = _wide(a) @ _wide(b)
        if out is None:
            return product
        product += _wide(out) if add else 0
        if out.dtype == "u2":
            product = torch.from_numpy(np.array(product)).bfloat16().view(torch.uint16).numpy()
        out[...] = product
        return out


def _wide(x):
    return (x.astype(np.uint32) << 16).view("f4") if x.dtype == "u2" else x.astype("f4")


def encode_tensor_map(windows, address):
    """`EmulatedMap` in cuda.h."""
    item = 4 if windows.operands.endswith("32") else 2
    kind = item, windows.operands == "tensorfloat32", windows.row, windows.pixels, windows.pitch
    places = *windows.shape, *windows.first, *windows.last, *windows.stride
    assert address % 16 == windows.pitch * item % 16 == 0
    assert all(-128 <= corner <= 127 for corner in (*windows.first, *windows.last))
    return launch.struct([address, address >> 32, *kind, *places, *[0] * 15])


class Cudnn:
    version = "emulated"

    def find(self, problem, rank):
        return None if rank else _Routine(problem)


class _Routine:
    workspace_bytes = 0

    def __init__(self, problem):
        self.problem = problem

    def __call__(self, x, w, y, workspace, bias=None, residual=None):
        p = self.problem
        stored = {"x": self._view(x, p.x), "w": self._view(w, p.w), "y": self._view(y, p.y)}
        x, w, y = (tensor.float() for tensor in stored.values())
        geometry = p.stride, p.pad, p.dilation, False, [0] * len(p.pad), p.x[1] // p.w[1]
        if p.result == "y":
            result = torch.convolution(x, w, None, *geometry)
            if "residual" in p.epilogue:
                result += self._view(residual, p.y)
            if "bias" in p.epilogue:
                result += self._view(bias, (1, p.y[1], *[1] * len(p.pad)))
            result = result.relu() if "relu" in p.epilogue else result
        else:
            wanted = [p.result == "x", p.result == "w", False]
            gradients = torch.ops.aten.convolution_backward(y, x, w, None, *geometry, wanted)
            result = gradients[wanted.index(True)]
        stored[p.result].copy_(result)

    def _view(self, array, shape):
        tensor = torch.from_numpy(np.asarray(array)).view(shape[0], *shape[2:], shape[1])
        return tensor.view(getattr(torch, self.problem.precision.maps)).movedim(-1, 1)
