import numpy as np
import pytest

from pycaffe_lite.core.errors import CaffeWarning, DataError, DefinitionError, ShapeError
from tests.support.data_cases import layer
from tests.support.data_nets import load, take

SIZES = "batch_size: 2 channels: 1 height: 1 width: 3"
NET = layer("MemoryData", "memory_data_param", SIZES)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
def test_the_arrays_are_read_live_wrap_round_and_start_over(device, dtype):
    data, labels = np.arange(12, dtype=dtype).reshape(4, 1, 1, 3), np.arange(4, dtype=dtype)
    net = load(NET)
    net.set_input_arrays(data, labels)
    assert take(net, 3).ravel().tolist() == [0, 1, 2, 3, 0, 1]
    data[:], labels[:] = data[::-1].copy(), labels[::-1].copy()
    assert net.forward()["data"].ravel().tolist() == [3, 4, 5, 0, 1, 2]
    net.forward()
    net.set_input_arrays(data, labels)
    assert take(net, 1).ravel().tolist() == [3, 2]


def test_a_pass_needs_the_arrays_first():
    with pytest.raises(DataError, match=r'layer "source" .*call net\.set_input_arrays'):
        load(NET).forward()


@pytest.mark.parametrize(
    ("data", "labels", "problem"),
    [
        ((4, 1, 3, 1), (4,), r"\(4, 1, 3, 1\), but must be \(N, 1, 1, 3\)"),
        ((4, 1, 1, 3), (2, 2), r"labels have shape \(2, 2\), but must be \(4,\)"),
        ((3, 1, 1, 3), (3,), "3 rows; give a multiple of batch_size, 2"),
        ((0, 1, 1, 3), (0,), "0 rows"),
    ],
)
def test_arrays_that_do_not_fit_leave_the_old_ones_in_place(data, labels, problem):
    net = load(NET)
    net.set_input_arrays(np.ones((2, 1, 1, 3)), np.array([7, 8]))
    with pytest.raises(ShapeError, match=problem):
        net.set_input_arrays(np.ones(data), np.ones(labels))
    assert take(net, 1).ravel().tolist() == [7, 8]


def test_arrays_are_not_transformed():
    net = load(layer("MemoryData", "memory_data_param", SIZES, "scale: 2"))
    with pytest.warns(CaffeWarning, match="not transformed"):
        net.set_input_arrays(np.ones((2, 1, 1, 3)), np.ones(2))
    assert (net.forward()["data"] == 1).all()


def test_every_size_is_needed():
    with pytest.raises(DefinitionError, match="set width in memory_data_param"):
        load(NET.replace("width: 3", ""))
