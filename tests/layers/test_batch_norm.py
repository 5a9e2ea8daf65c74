import numpy as np
import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.core.errors import CaffeWarning, ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

norm = block("BatchNorm", "batch_norm_param")
X = [[1, 10], [3, 30]]  # means 2 and 20, variances 1 and 100


def test_training_normalises_and_adds_to_the_sums():
    run = run_layer(norm("eps: 0 moving_average_fraction: 0.5"), X, params=[[2, 4], [6, 8], [2]])
    assert run.top.tolist() == [[-1, -1], [1, 1]]
    assert [param.tolist() for param in run.params] == [[3, 22], [5, 204], [2]]  # unbiased


def test_testing_divides_the_sums_by_their_weight():
    params = [[2, 20], [6, 48], [2]]
    run = run_layer(norm("eps: 1"), X, params=params, phase="TEST")
    assert_allclose(run.top, [[0, 0], [1, 4]], atol=1e-6)
    assert [param.tolist() for param in run.params] == params
    assert not run.layer.updates_statistics


def test_a_weight_of_zero_means_zero_statistics():
    top = run_layer(norm("eps: 4"), X, params=[[5, 5], [5, 5], [0]], phase="TEST").top
    assert top.tolist() == [[0.5, 5], [1.5, 15]]


def test_one_axis_is_one_channel():
    assert run_layer(norm("eps: 0"), [1, 3]).top.tolist() == [-1, 1]


def test_a_single_value_has_variance_zero():
    run = run_layer(norm(), [[7]], params=[[0], [0], [0]])
    assert [param.item() for param in run.params] == [7, 0, 1]


def test_a_large_mean_does_not_drown_the_variance():
    x = normal(64, 2, 8, 8) + 1000
    assert_allclose(run_layer(norm(), x).top.std(axis=(0, 2, 3)), 1, atol=1e-3)


@pytest.mark.parametrize("fields", ["scale_bias: true", "scale_filler {}", "bias_filler {}"])
def test_nvcaffe_has_five_blobs(fields):
    layer, params = make_layer(norm(f"eps: 0 {fields}"), (2, 3))
    assert [param.shape for param in params] == [(3,), (3,), (1,), (3,), (3,)]
    assert [param.statistic for param in params] == [True, True, True, False, False]
    assert layer.eps == 1e-5


def test_nvcaffe_tests_on_its_averages_and_ignores_blob_2():
    params = [[1, 10], [3, 24], [77], [2, 3], [0.5, -1]]
    text = norm("scale_bias: true eps: 1 use_global_stats: false")
    top = run_layer(text, X, params=params, phase="TEST").top
    assert_allclose(top, [[0.5, -1], [2.5, 11]], atol=1e-6)


def test_nvcaffe_starts_from_the_first_batch_and_then_averages():
    text = norm("scale_bias: true moving_average_fraction: 0.75")
    first = run_layer(text, X, params=[[0, 0], [0, 0], [1], [1, 1], [0, 0]]).params
    assert [param.tolist() for param in first[:3]] == [[2, 20], [2, 200], [1]]
    second = run_layer(text, np.zeros((2, 2)), params=first).params
    assert [param.tolist() for param in second[:3]] == [[1.5, 15], [1.5, 150], [1]]


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
@pytest.mark.parametrize("fields", ["eps: 0.1", "scale_bias: true"])
@pytest.mark.parametrize("shape", [(3, 2, 3, 2), (5, 3), (4,)])
def test_gradients(phase, fields, shape):
    check_gradients(norm(fields), normal(*shape), phase=phase)


def test_the_channels_may_not_change():
    layer, _ = make_layer(norm(), (2, 3))
    with pytest.raises(ShapeError, match="4 channels, but the statistics are for 3"):
        layer.infer_shapes([(2, 4)])


def test_nvcaffes_goes_by_the_phase_alone():
    with pytest.warns(CaffeWarning, match="whatever use_global_stats"):
        run = run_layer(
            norm("scale_bias: true use_global_stats: true"), [[1], [3]], params=[9, 9, 1, 1, 0]
        )
    np.testing.assert_allclose(run.top, [[-1], [1]], atol=1e-4)
