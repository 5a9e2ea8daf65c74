import numpy as np
import pytest

from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.core.randomness import set_random_seed
from tests.support.data_cases import layer
from tests.support.data_nets import load, take

GAUSSIAN = 'data_filler { type: "gaussian" mean: 3 std: 2 } '


def dummy(settings):
    return load(layer("DummyData", "dummy_data_param", settings))


def test_random_tops_are_refilled_and_constant_ones_are_not(device):
    net = dummy("shape { dim: 5000 } " + GAUSSIAN + "data_filler { value: 7 }")
    assert not net.blobs["data"].data.any()
    assert (net.blobs["label"].data == 7).all()
    net.blobs["label"].data[...] = 9
    passes = take(net, 2, "data").reshape(2, -1)
    assert (net.blobs["label"].data == 9).all()
    np.testing.assert_allclose([passes.mean(), passes.std()], [3, 2], atol=0.08)
    assert abs(np.corrcoef(passes)[0, 1]) < 0.06


def test_tops_of_one_filler_differ_and_follow_the_seed():
    def tops():
        set_random_seed(3)
        return list(dummy("shape { dim: 9 } " + GAUSSIAN).forward().values())

    first = tops()
    np.testing.assert_array_equal(first, tops())
    assert (first[0] != first[1]).all()


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ("", "gives shape 0 times"),
        ("shape { dim: 1 } " + 3 * GAUSSIAN, "gives data_filler 3 times"),
        ("num: 1 channels: 1 height: 1", "gives width 0 times"),
        ("num: 1 shape { dim: 1 }", "not both"),
        ("shape { dim: [100000, 100000] }", "the limit is"),
        ('shape { dim: 1 } data_filler { type: "gausian" }', "gaussian"),
    ],
)
def test_bad_settings_fail_on_loading(settings, problem):
    with pytest.raises(DefinitionError, match=f'layer "source" .*{problem}'):
        dummy(settings)
