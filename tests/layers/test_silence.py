import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import check_gradients, normal
from tests.support.small_nets import layer, run_both_ways, small_net


def test_bottoms_are_no_outputs_and_get_a_zero_gradient(device):
    net = small_net(layer("Silence", "a b", ""), layer("Power", "c", "y"), a=[1], b=[2], c=[3])
    assert net.outputs == ["y"]
    net.blobs["a"].diff[...] = 7
    run_both_ways(net)
    assert_array_equal(net.blobs["a"].diff, [0])


def test_gradients():
    check_gradients('type: "Silence"', normal(2), normal(3), tops=0)


def test_a_top_is_an_error():
    with pytest.raises(DefinitionError, match=r"Silence.*top"):
        small_net(layer("Silence", "a", "b"), a=[1])
