import pytest

from tests.support.layers import block, check_gradients, normal, run_layer

relu = block("ReLU", "relu_param")


@pytest.mark.parametrize("slope", [0, 0.5, -2])
def test_zero_takes_the_negative_branch(slope):
    run = run_layer(relu(f"negative_slope: {slope}"), [-2, 0, 3])
    assert run.top.tolist() == [-2 * slope, 0, 3]
    assert run.backward(4).bottoms[0].tolist() == [4 * slope, 4 * slope, 4]


@pytest.mark.parametrize("slope", [0, 0.1, -0.5])
@pytest.mark.parametrize("shape", [(3, 5), ()])
def test_gradients(slope, shape):
    check_gradients(relu(f"negative_slope: {slope}"), normal(*shape))
