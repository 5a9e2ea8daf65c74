import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import caffe
import pycaffe_lite
from caffe.proto import caffe_pb2
from pycaffe_lite import DefinitionError, ShapeError
from tests.support.goldens import GOLDEN

TEXT = """name: "tiny" force_backward: true
input: "x" input_shape { dim: [2, 3] }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "hidden"
        inner_product_param { num_output: 2 weight_filler { value: 1 } } }
layer { name: "double" type: "Power" bottom: "hidden" top: "y" power_param { scale: 2 } }
"""


@pytest.fixture
def net(device):
    return caffe.Net(TEXT, caffe.TEST)


def test_a_net_comes_from_a_path_text_or_message(tmp_path):
    from google.protobuf import text_format

    path, weights = tmp_path / "net.prototxt", tmp_path / "w.caffemodel"
    path.write_text(TEXT)
    trained = caffe.Net(text_format.Parse(TEXT, caffe_pb2.NetParameter()), caffe.TEST)
    trained.params["fc"][0].data[...] = 5
    trained.save(weights)
    for loaded in (
        caffe.Net(path, weights, caffe.TEST),
        caffe.Net(str(path), str(weights), phase=caffe.TEST),
        caffe.Net(TEXT, caffe.TEST, weights=weights),
        caffe.Net(network_file=path, phase=1, level=0, stages=[], weights=str(weights)),
    ):
        assert_array_equal(loaded.params["fc"][0].data, 5)


def test_the_parts_of_a_net(net):
    assert (net.inputs, net.outputs) == (["x"], ["y"])
    assert list(net.blobs) == net._blob_names == ["x", "hidden", "y"]
    assert [layer.type for layer in net.layers] == ["Input", "InnerProduct", "Power"]
    assert (net.bottom_names["double"], net.top_names["double"]) == (["hidden"], ["y"])
    assert net.layer_dict["fc"].blobs[0] is net.params["fc"][0]
    assert (net._bottom_ids(1), net._top_ids(1)) == ([0], [1])
    assert list(net.params) == ["fc"]


def test_a_blob_has_a_shape_and_assignable_arrays():
    blob = pycaffe_lite.Blob(2, 3)
    assert blob.shape == (2, 3)
    assert blob.shape == [2, 3]
    assert (blob.count, blob.num, blob.channels, blob.height, blob.width) == (6, 2, 3, 1, 1)
    blob.data = [1, 2, 3]
    blob.data *= 2
    blob.reshape((np.int64(3), 2))
    assert blob.data.tolist() == [[2, 4], [6, 2], [4, 6]]
    with pytest.raises(TypeError, match="whole numbers"):
        blob.reshape(1.5)
    with pytest.raises(ShapeError, match="negative"):
        blob.reshape(-1, 2)


def test_any_number_of_rows(net):
    x = np.arange(15).reshape(5, 3)
    outputs, diffs = net.forward_backward_all(["hidden"], x=x, y=np.ones((5, 2)))
    assert_array_equal(outputs["hidden"][:, 0], x.sum(1))
    assert_array_equal(outputs["y"], net.forward_all(x=x)["y"])
    assert_array_equal(diffs["x"], np.full((5, 3), 4))


def test_forward_all_gives_a_scalar_for_each_batch(device):
    text = TEXT + 'layer { name: "sum" type: "Reduction" bottom: "y" top: "sum" }'
    assert caffe.Net(text, caffe.TEST).forward_all(x=np.ones((3, 3)))["sum"].tolist() == [24, 12]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda net: net.forward(z=np.ones((2, 3))), DefinitionError, r"inputs \['x'\]"),
        (lambda net: net.forward(x=np.ones((5, 3))), ShapeError, "forward_all"),
        (lambda net: net.forward(x=np.ones((2, 4))), ShapeError, r"\(2, 3\).*\(2, 4\)"),
        (lambda net: net.forward(end="hidden"), DefinitionError, "this is a blob"),
        (lambda net: net.forward(start="duoble"), DefinitionError, 'mean "double"'),
        (lambda net: net.forward(start="double", end="fc"), DefinitionError, "swap"),
        (lambda net: net.forward(["hiden"]), KeyError, 'mean "hidden"'),
        (lambda net: net._forward(0, 3), IndexError, r"0\.\.2"),
        (lambda net: net.share_with("other"), TypeError, "takes a Net"),
        (lambda net: net.set_input_arrays([], []), DefinitionError, "MemoryData"),
    ],
)
def test_a_wrong_call_leaves_the_net_usable(net, call, error, message):
    with pytest.raises(error, match=message):
        call(net)
    assert_array_equal(net.forward(x=np.ones((2, 1)))["y"], 6)


def test_a_reshaped_param_is_refused(net):
    net.forward()
    net.params["fc"][0].reshape(3, 3)
    with pytest.raises(ShapeError, match=r'"fc".*params were reshaped'):
        net.forward()


def test_callbacks_see_and_change_each_layers_result(net):
    seen = []

    def after(index):
        seen.append(index)
        if index == 1:
            net.blobs["hidden"].data[...] += 1

    net.after_forward(after)
    net.before_backward(seen.append)
    net.before_forward(lambda index: seen.append(f"f{index}"))
    net.after_backward(lambda index: seen.append(f"b{index}"))
    assert_array_equal(net.forward(x=np.ones((2, 3)))["y"], 8)
    net.backward()
    assert seen == ["f0", 0, "f1", 1, "f2", 2, 2, "b2", 1, "b1", 0, "b0"]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda n: pickle.loads(pickle.dumps(n))]
)
def test_a_copy_is_whole_and_separate(net, duplicate):
    net.note = "mine"
    net.blobs["x"].reshape(4, 3)
    net.params["fc"][0].data[...] = 2
    net.forward(x=np.ones((4, 3)))
    twin = duplicate(net)
    net.params["fc"][0].data[...] = 0
    assert twin.note == "mine"
    assert_array_equal(twin.forward()["y"], np.full((4, 2), 12))


def test_a_net_that_the_first_release_pickled_opens(device):
    """It is the net of the test above, pickled at 7f00619 with another's params and an error."""
    net, blobs, error = pickle.loads((GOLDEN / "pickles" / "version1.pickle").read_bytes())
    assert net.note == "mine"
    assert_array_equal(net.forward()["y"], np.full((4, 2), 12))
    assert [blob.data.sum() for blob in blobs] == [6, 0]
    assert isinstance(error, ShapeError)


def test_dlpack_on_the_cpu_is_the_live_array():
    net = caffe.Net(TEXT, caffe.TEST)
    array = np.from_dlpack(net.blobs["hidden"])
    net.forward(x=np.ones((2, 3)))
    assert_allclose(array, 3)
