import numpy as np
import pytest

from pycaffe_lite.backends.cpu.backend import CpuBackend
from tests.support.cpu_plans import layer, make_net, noise, run


@pytest.mark.parametrize("planned", [True, False])
@pytest.mark.parametrize("transpose", ["true", "false"])
def test_an_inner_product_has_the_same_bits_alone_and_in_a_batch(transpose, planned):
    """BVLC's fine-tuning notebook asserts this of fc7. Real Caffe has it from BLAS's gemm."""
    x, weights = noise((50, 2048)), noise((2048, 1024), 1)
    pairs = x[:2] @ weights, (weights.T.copy() @ x[:2].T).T
    if not all(np.array_equal(pair, (x @ weights)[:2]) for pair in pairs):
        pytest.skip("this BLAS's gemm sums a row in an order that depends on the other rows")
    layers = layer(
        "InnerProduct", f"inner_product_param {{ num_output: 1024 transpose: {transpose} }}"
    )
    whole, alone = (
        run(make_net(layers, part.shape, planned, False), part, False)["out"]
        for part in (x, x[8:9])
    )
    np.testing.assert_array_equal(whole[8:9], alone)


@pytest.mark.parametrize("row", [(), (3,), (20, 20)])
def test_scatter_add_counts_repeated_indices(row):
    target, values = np.ones((4, *row), np.float32), noise((3, *row))
    CpuBackend().scatter_add(target, np.array([2, 0, 2], np.int32), values)
    expected = [1 + values[1], np.ones(row), 1 + values[0] + values[2], np.ones(row)]
    np.testing.assert_array_equal(target, expected)
