"""Stand-ins for cuDNN and cuBLAS."""

import numpy as np
import torch


class Cublas:
    def matmul(self, a, b, out, add, precision):
        a, b = ((x.astype(np.uint32) << 16).view("f4") if x.dtype == "u2" else x for x in (a, b))
        if out is None:
            return a @ b
        out[...] = a @ b + (out if add else 0)
        return out


class Cudnn:
    def __init__(self, card, has_bf16):
        self.has_bf16 = has_bf16

    def find(self, problem):
        return _Routine(problem)


class _Routine:
    workspace_bytes, milliseconds = 0, 0.0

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
