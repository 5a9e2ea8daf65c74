import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

dropout = block("Dropout", "dropout_param")


def test_training_drops_its_share_and_scales_the_rest():
    run = run_layer(dropout("dropout_ratio: 0.75"), np.ones(40_000))
    assert set(run.top.tolist()) == {0, 4}
    assert (run.top == 0).mean() == pytest.approx(0.75, abs=0.009)  # 4 standard deviations
    assert_array_equal(run.backward(1).bottoms[0], run.top)


def test_testing_is_the_identity():
    run = run_layer(dropout(), [1, 2, 3], phase="TEST")
    assert run.top.tolist() == [1, 2, 3]
    assert not run.layer.random


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_gradients(phase):
    check_gradients(dropout("dropout_ratio: 0.3"), normal(4, 5), phase=phase)


@pytest.mark.parametrize("ratio", [1, -0.5, "nan"])
def test_an_impossible_ratio_is_an_error(ratio):
    with pytest.raises(DefinitionError, match=f"below 1, not {ratio}"):
        make_layer(dropout(f"dropout_ratio: {ratio}"), (2,))
