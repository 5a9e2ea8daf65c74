import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.core.errors import DefinitionError, FormatError, ShapeError
from pycaffe_lite.formats.blobs import write_blob
from tests.support.layers import check_gradients, make_layer, normal, run_layer
from tests.support.small_nets import layer, run_both_ways, small_net

INFOGAIN = 'type: "InfogainLoss"'
#: Scores whose softmax is 1/4, 3/4.
X = [[0, math.log(3)]]
H = np.array([[2, 1], [0, 5]])
LOSS = -2 * math.log(1 / 4) - math.log(3 / 4)
GRADIENT = [[3 / 4 - 2, 9 / 4 - 1]]


def net_reading(source):
    options = f'infogain_loss_param {{ source: "{source.as_posix()}" }}'
    return small_net(layer("InfogainLoss", "x label", "loss", options), x=X, label=[0])


def test_by_hand():
    run = run_layer(INFOGAIN, X, [0], H, tops=2)
    assert_allclose(run.top, LOSS, rtol=1e-6)
    assert_allclose(run.tops[1], [[1 / 4, 3 / 4]], rtol=1e-6)
    assert_allclose(run.backward(1, 0).bottoms[0], GRADIENT, rtol=1e-6)


@pytest.mark.parametrize("legacy", [False, True])
def test_the_matrix_may_come_from_a_file(legacy, tmp_path, device):
    write_blob(tmp_path / "h.binaryproto", H, legacy)
    net = run_both_ways(net_reading(tmp_path / "h.binaryproto"))
    assert_allclose(net.blobs["loss"].data, LOSS, rtol=1e-5)
    assert_allclose(net.blobs["x"].diff, GRADIENT, rtol=1e-5)


@pytest.mark.parametrize("tops", [1, 2])
@pytest.mark.parametrize(
    "options", ["", "infogain_loss_param { axis: -1 }", "loss_param { ignore_label: 1 }"]
)
def test_gradients(options, tops):
    labels = [[0, 1, 2], [2, 1, 0]]
    check_gradients(f"{INFOGAIN} {options}", normal(2, 3, 3), labels, normal(3, 3), tops=tops)


def test_an_empty_batch_has_no_loss():
    run = run_layer(INFOGAIN, np.zeros((0, 2)), [], H)
    assert run.top == 0
    assert run.backward(1).bottoms[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("options", "shapes", "message"),
    [
        ("", [(2, 3), (2,)], "the matrix H is missing"),
        ("", [(2, 3), (2,), (2, 3)], "must be a 3x3 matrix"),
        ("", [(2, 3), (2, 3), (3, 3)], "holds 6 labels"),
        ("loss_param { normalize: true }", [(2, 3), (2,), (3, 3)], "use normalization"),
    ],
)
def test_errors(options, shapes, message):
    with pytest.raises(DefinitionError, match=message):
        make_layer(f"{INFOGAIN} {options}", *shapes)


def test_errors_name_the_layer_and_the_file(tmp_path):
    source = tmp_path / "h.binaryproto"
    with pytest.raises(FormatError, match=r'layer "loss".*h\.binaryproto'):
        net_reading(source)
    write_blob(source, np.eye(3))
    with pytest.raises(ShapeError, match=r'layer "loss".*h\.binaryproto.*2x2 matrix'):
        net_reading(source)
