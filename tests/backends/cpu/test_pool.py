import numpy as np
import pytest

from tests.support.cpu_plans import check_against_plain, layer, noise

pytestmark = pytest.mark.usefixtures("thread_count")

WINDOWS = [
    ((3, 4, 12, 11), "kernel_size: 3 stride: 2"),
    ((3, 5, 9, 10), "kernel_size: 3 pad: 1"),
    ((9, 2, 4, 4), "kernel_size: 2 stride: 2"),
    ((2, 3, 11, 12), "kernel_size: 2 stride: 5"),
    ((2, 3, 7, 6), "kernel_size: 5 pad: 4 stride: 3"),
    ((2, 3, 1, 2), "kernel_size: 3 pad: 2"),
    ((2, 3, 7, 7), "kernel_size: 1 stride: 2"),
    ((2, 1, 9, 8), "kernel_h: 4 kernel_w: 1 pad_h: 2 pad_w: 0 stride_h: 1 stride_w: 3"),
    ((2, 3, 5, 5), f"kernel_size: 2 stride: {2**31 - 1} round_mode: FLOOR"),
    ((1, 2, 19, 20), "kernel_size: 17 stride: 2"),
    ((3, 7, 5, 6), "global_pooling: true"),
]


def pooling(method, settings):
    return layer("Pooling", f"pooling_param {{ pool: {method} {settings} }}")


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize(("shape", "settings"), WINDOWS)
def test_odd_geometries_full_of_ties(shape, settings, method):
    steps = check_against_plain(pooling(method, settings), noise(shape, 1).round())
    assert {"pool", "pool backward"} <= steps


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize(("shape", "settings"), [WINDOWS[0], WINDOWS[1], WINDOWS[-1]])
def test_non_finite_values(shape, settings, method, value):
    def spoilt(shape):
        values = noise(shape, 2)
        values[0, 0] = values[1, 1, 0, 0] = value
        return values

    check_against_plain(pooling(method, settings), spoilt(shape))
    check_against_plain(pooling(method, settings), noise(shape), make_dy=spoilt)
