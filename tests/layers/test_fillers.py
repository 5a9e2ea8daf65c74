import numpy as np
import pytest

from pycaffe_lite.core.errors import DefinitionError, Where
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers.fillers import check_filler, fill

TYPES = ["constant", "uniform", "gaussian", "positive_unitball", "xavier", "msra"]


def filled(shape, seed=0, **fields):
    filler = pb.FillerParameter(**fields)
    check_filler(filler, shape, Where("net.prototxt", 3, "conv"))
    return fill(filler, shape, np.random.default_rng(seed))


@pytest.mark.parametrize("shape", [(), (1,), (0, 2), (2, 3, 4)])
@pytest.mark.parametrize("kind", TYPES)
def test_any_shape_gives_a_repeatable_float32_array(kind, shape):
    values = filled(shape, type=kind)
    assert (type(values), values.shape, values.dtype) == (np.ndarray, shape, np.float32)
    assert np.isfinite(values).all()
    np.testing.assert_array_equal(values, filled(shape, type=kind))


def test_constant():
    assert filled((2,)).tolist() == [0, 0]
    assert filled((2,), value=2.5).tolist() == [2.5, 2.5]


def test_uniform():
    values = filled((100_000,), type="uniform", min=-1, max=3)
    assert -1 <= values.min() < -0.999
    assert 2.999 < values.max() <= 3
    assert values.std() == pytest.approx(4 / 12**0.5, rel=0.01)


def test_gaussian():
    values = filled((100_000,), type="gaussian", mean=5, std=2)
    assert (values.mean(), values.std()) == pytest.approx((5, 2), rel=0.01)


@pytest.mark.parametrize("sparse", [0, 5, 20])
def test_sparse_keeps_that_many_values_for_each_input(sparse):
    values = filled((20, 5000), type="gaussian", mean=9, sparse=sparse)
    assert np.count_nonzero(values, axis=0).mean() == pytest.approx(sparse, rel=0.02)


def test_positive_unitball():
    values = filled((3, 4, 5), type="positive_unitball")
    assert values.min() > 0
    np.testing.assert_allclose(values.sum(axis=(1, 2)), 1, rtol=1e-6)


@pytest.mark.parametrize(("kind", "gain", "peak"), [("xavier", 1, 3**0.5), ("msra", 2, 4.5)])
@pytest.mark.parametrize(
    ("shape", "norm", "n"),
    [
        ((400, 100, 2), "FAN_IN", 200),
        ((400, 100, 2), "FAN_OUT", 800),
        ((400, 100, 2), "AVERAGE", 500),
        ((80_000,), "FAN_IN", 1),
        ((80_000,), "FAN_OUT", 80_000),
    ],
)
def test_variance_follows_the_fan(kind, gain, peak, shape, norm, n):
    values = filled(shape, type=kind, variance_norm=norm)
    assert values.var() == pytest.approx(gain / n, rel=0.02)
    assert abs(values).max() / values.std() == pytest.approx(peak, rel=0.15)


@pytest.mark.parametrize("tent", [[1], [0.5, 0.5], [0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25]])
def test_bilinear_is_symmetric_in_every_slot(tent):
    values = filled((2, 3, len(tent), len(tent)), type="bilinear")
    np.testing.assert_array_equal(values, np.broadcast_to(np.outer(tent, tent), values.shape))


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"type": "Xavier"}, 'did you mean "xavier"'),
        ({"type": "he"}, "use one of constant, uniform"),
        ({"type": "xavier", "sparse": 1}, 'sparse needs a "gaussian" filler'),
        ({"type": "gaussian", "sparse": 5}, r"use 0\.\.4"),
        ({"type": "gaussian", "std": 0}, "positive std"),
        ({"type": "uniform", "min": 2}, "min <= max, not 2 and 1"),
        ({"type": "bilinear"}, "square kernel"),
    ],
)
def test_impossible_settings(fields, says):
    with pytest.raises(DefinitionError, match=f'net.prototxt:3: layer "conv": .*{says}'):
        filled((4, 1, 2, 3), **fields)
