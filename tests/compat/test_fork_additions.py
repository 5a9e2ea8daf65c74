"""What forks added to pycaffe. The values are worked by hand from each fork's source."""

import numpy as np
import pytest

import caffe

VISUALISED = """
force_backward: true
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [1, 2, 1, 1] } } }
layer { name: "norm" type: "LRN" bottom: "data" top: "norm"
        lrn_param { local_size: 1 alpha: 0 k: 2 beta: 1 %s } }
layer { name: "a" type: "InnerProduct" bottom: "norm" top: "a" inner_product_param { num_output: 2 } }
layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "b" type: "InnerProduct" bottom: "a" top: "b" inner_product_param { num_output: 1 } }
layer { name: "c" type: "Power" bottom: "b" top: "c" }
"""  # noqa: E501


def visualised(lrn=""):
    """Of `a`, the first unit is on and has a weight of -3 in `b`. The second is off, and has 5."""
    net = caffe.Net(VISUALISED % lrn, caffe.TEST)
    net.params["a"][0].data[...] = [[1, 2], [-4, -8]]
    net.params["b"][0].data[...] = [-3, 5]
    net.forward(data=np.ones((1, 2, 1, 1)))
    return net


@pytest.mark.parametrize(
    ("method", "lrn", "wanted"),
    [
        ("backward_from_layer", "deconv_ignore: true", [-1.5, -3]),
        ("deconv_from_layer", "", [-10, -20]),
        ("deconv_from_layer", "deconv_ignore: true", [-20, -40]),
    ],
)
def test_passes_from_a_layer(device, method, lrn, wanted):
    net = visualised(lrn)
    net.blobs["c"].diff[...] = 7
    for _ in range(2):
        diffs = getattr(net, method)("b", np.ones((1, 1)), diffs=["c"], zero_higher=True)
        assert (diffs["data"].ravel().tolist(), diffs["c"].item()) == (wanted, 0)


def test_a_pass_from_a_layer_starts_below_its_relu():
    diffs = visualised().deconv_from_layer("a", np.float32([[-1, 1]]))
    assert diffs["data"].ravel().tolist() == [-2.5, -5]


def test_deconv_takes_the_outputs_diffs_and_an_end():
    assert visualised().deconv(end="a", c=[[1]])["norm"].ravel().tolist() == [-20, -40]


def test_a_start_of_another_shape_is_refused():
    with pytest.raises(caffe.ShapeError, match=r"\(1, 2\), but its diff \(2,\)"):
        visualised().backward_from_layer("a", np.ones(2))


def test_zero():
    net = visualised()
    net.backward(c=[[1]])
    net.zero(zero_param_diffs=False)
    assert not any(blob.data.any() or blob.diff.any() for blob in net.blobs.values())
    assert net.params["b"][0].diff.any()
    net.zero()
    assert not net.params["b"][0].diff.any()


SOLVER = """
base_lr: 1 lr_policy: "step" stepsize: 1 gamma: 0.5
net_param {
  layer { name: "x" type: "DummyData" top: "x"
          dummy_data_param { shape { dim: [1, 1] } data_filler { value: 1 } } }
  layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" loss_weight: 1
          inner_product_param { num_output: 1 bias_term: false } }
}"""


@pytest.mark.parametrize(
    ("calls", "fork", "weight", "count"),
    [
        ("apply_update", None, -1.75, 3),
        ("increment_iter apply_update", None, -0.875, 3),
        ("apply_update increment_iter", None, -1.75, 3),
        ("apply_update", "deepsim", -3, 0),
    ],
)
def test_each_iteration_is_counted_once(calls, fork, weight, count):
    caffe.set_fork(fork)
    solver = caffe.get_solver(SOLVER)
    for _ in range(3):
        solver.net.clear_param_diffs()
        solver.net.forward_simple()
        solver.net.backward_simple()
        for call in calls.split():
            getattr(solver, call)()
    assert (solver.net.params["y"][0].data.item(), solver.iter) == (weight, count)
    assert solver.net._blob_loss_weights[solver.net._blob_names_index["y"]] == 1


def test_a_mirror_reverses_the_flow_across():
    flow = np.float32([[[0.25, 0.5], [1, 0.125]]])
    assert caffe.io.flip_image(flow).tolist() == [[[1, 0.125], [0.25, 0.5]]]
    assert caffe.io.flip_image(flow, 1, True).tolist() == [[[0, 0.125], [0.75, 0.5]]]
    crops = caffe.io.oversample([flow, flow], (1, 2), flow=True)
    assert crops.tolist() == ([flow.tolist()] * 5 + [[[[0, 0.125], [0.75, 0.5]]]] * 5) * 2


def test_set_is_flow():
    transformer = caffe.io.Transformer({"data": (1, 2, 1, 2)})
    transformer.set_is_flow("data", True)
    assert transformer.is_flow == {"data": True}
    with pytest.raises(ValueError, match="not one of the net inputs"):
        transformer.set_is_flow("image", True)


def test_save_to_hdf5(tmp_path):
    visualised().save_to_hdf5(tmp_path / "net.h5", False)
    net = caffe.Net(VISUALISED % "", caffe.TEST, weights=tmp_path / "net.h5")
    assert net.params["b"][0].data.tolist() == [[-3, 5]]
