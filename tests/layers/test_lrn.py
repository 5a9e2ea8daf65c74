import numpy as np
import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.core import windows
from pycaffe_lite.core.errors import DefinitionError, ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

lrn = block("LRN", "lrn_param")


def test_across_channels_keeps_its_divisor_at_the_border():
    x = np.reshape([1, 2, 3], (1, 3, 1, 1))
    top = run_layer(lrn("local_size: 3 alpha: 3 beta: 1 k: 2"), x).top
    assert_allclose(top.ravel(), [1 / 7, 2 / 16, 3 / 15], rtol=1e-6)


def test_within_a_channel_ignores_k():
    text = lrn("local_size: 3 alpha: 9 beta: 1 k: 2 norm_region: WITHIN_CHANNEL")
    assert_allclose(
        run_layer(text, [[[[1, 2, 3]]]]).top.ravel(), [1 / 6, 2 / 15, 3 / 14], rtol=1e-6
    )


@pytest.mark.parametrize("region", ["ACROSS_CHANNELS", "WITHIN_CHANNEL"])
@pytest.mark.parametrize("size", [1, 3, 9])
def test_gradients(monkeypatch, region, size):
    monkeypatch.setattr(windows, "HOST_CHUNK", 120)
    check_gradients(lrn(f"local_size: {size} norm_region: {region} k: 2"), normal(3, 5, 3, 4))


def test_errors():
    with pytest.raises(DefinitionError, match="local_size must be odd, not 4"):
        make_layer(lrn("local_size: 4"), (1, 2, 3, 3))
    with pytest.raises(ShapeError, match=r"must be \(N, C, H, W\)"):
        make_layer(lrn(), (1, 2))
