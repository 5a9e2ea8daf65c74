import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import check_gradients, make_layer, normal, run_layer

PRELU = 'type: "PReLU"'
SHARED = 'type: "PReLU" prelu_param { channel_shared: true }'


def test_each_channel_has_its_slope_and_zero_counts_as_negative():
    run = run_layer(PRELU, [[[-2, 3], [-4, 0]]], params=[[0.5, -1]])
    assert_array_equal(run.top, [[[-1, 3], [4, 0]]])
    gradients = run.backward([[[1, 2], [3, 4]]])
    assert_array_equal(gradients.bottoms[0], [[[0.5, 2], [-3, -4]]])
    assert_array_equal(gradients.params[0], [-2, -12])


def test_slopes_start_at_a_quarter_unless_there_is_a_filler():
    (slopes,) = make_layer(PRELU, (2, 3))[1]
    assert (slopes.shape, slopes.filler) == ((3,), 0.25)
    (slopes,) = make_layer(PRELU + " prelu_param { filler { value: 2 } }", (2, 3))[1]
    assert slopes.filler.value == 2


def test_a_shared_slope_has_no_axes_and_takes_any_number_of_channels():
    prelu, (slope,) = make_layer(SHARED, (2, 3))
    assert slope.shape == ()
    assert prelu.infer_shapes([(2, 5)]) == [(2, 5)]


@pytest.mark.parametrize("text", [PRELU, SHARED])
@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 3, 5), (1, 2, 2, 3, 2)])
def test_gradients(text, shape):
    check_gradients(text, normal(*shape))


def test_bottom_needs_a_channel_axis():
    with pytest.raises(ShapeError, match=r"\(4,\); it must be \(N, C"):
        make_layer(PRELU, (4,))


def test_channels_cannot_change():
    with pytest.raises(ShapeError, match=r"5 channels.*slopes for 3"):
        make_layer(PRELU, (2, 3))[0].infer_shapes([(2, 5)])
