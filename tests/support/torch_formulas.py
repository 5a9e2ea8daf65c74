"""Compares a layer with a formula in PyTorch. Importing it skips the test module without that."""

import numpy as np
import pytest

from tests.support.layers import normal, run_layer

torch = pytest.importorskip("torch")
F = torch.nn.functional


def assert_like_torch(text, formula, *bottoms, tolerance=1e-6, gradients=True, **options):
    """`formula` takes the bottoms and then the params, and gives the top or the tops.

    The layer's gradients must be those that PyTorch derives from it. Returns the layer's run.
    """
    run = run_layer(text, *bottoms, dtype=np.float64, **options)
    inputs = [torch.tensor(array, requires_grad=True) for array in (*run.bottoms, *run.params)]
    tops = formula(*inputs)
    tops = tops if isinstance(tops, tuple) else (tops,)
    diffs = [normal(*top.shape, seed=i + 7) for i, top in enumerate(run.tops)]
    for ours, theirs in zip(run.tops, tops, strict=True):
        assert ours.shape == tuple(theirs.shape)
        np.testing.assert_allclose(ours, theirs.detach(), atol=tolerance, rtol=tolerance)
    if gradients:
        sum((top * torch.tensor(diff)).sum() for top, diff in zip(tops, diffs)).backward()
        found = run.backward(*diffs)
        for ours, tensor in zip(found.bottoms + found.params, inputs, strict=True):
            if ours is not None:
                theirs = np.zeros(ours.shape) if tensor.grad is None else tensor.grad
                np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)
    return run
