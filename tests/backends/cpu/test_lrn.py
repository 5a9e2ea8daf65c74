import numpy as np
import pytest

from tests.support.cpu_plans import check_against_plain, layer, noise

pytestmark = pytest.mark.usefixtures("thread_count")


@pytest.mark.parametrize("beta", [0.75, 0.4])
@pytest.mark.parametrize(("channels", "size"), [(9, 5), (2, 7), (1, 3), (4, 1)])
def test_any_size_and_a_nan_that_stays_in_its_pixel(channels, size, beta):
    x = noise((3, channels, 5, 7), 1)
    x[1, -1, 2, 2] = np.nan
    layers = layer("LRN", f"lrn_param {{ local_size: {size} alpha: 0.5 beta: {beta} k: 2 }}")
    assert {"lrn", "lrn backward"} <= check_against_plain(layers, x)
