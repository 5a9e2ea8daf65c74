"""Where Caffe is silently wrong or aborts on a sound net, we give the right answer or an error."""

import gc
import math

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pycaffe_lite.core.errors import CaffeWarning, DataError, ShapeError
from tests.support.layers import normal
from tests.support.small_nets import layer, run_both_ways, small_net

X = normal(2, 3, 4, 4)
CONVOLUTION = "convolution_param { num_output: 3 kernel_size: 3 pad: 1 }"
LEAKY = "relu_param { negative_slope: 0.3 }"
SEQUENCE = normal(4, 2, 3)
CONT = np.ones((4, 2))
RECURRENT = "recurrent_param { num_output: 3 }"


def assert_same(actual, expected):
    assert np.abs(expected).max() > 0
    assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def param_diffs(net):
    return [blob.diff for blobs in net.params.values() for blob in blobs]


def chain(steps, in_place):
    """Runs x through the steps. Eltwise also reads `other`. Returns the net and its output."""
    layers, bottom = [layer("Power", "x", "start")], "start"
    for index, (kind, options) in enumerate(steps):
        top = bottom if in_place else f"top{index}"
        bottoms = f"{bottom} other" if kind == "Eltwise" else bottom
        layers.append(layer(kind, bottoms, top, options, name=f"step{index}"))
        bottom = top
    net = small_net(*layers, x=X, other=normal(*X.shape, seed=1))
    return run_both_ways(net, **{bottom: normal(*X.shape, seed=2)}), net.blobs[bottom].data


@pytest.mark.parametrize(
    "steps",
    [
        # A layer overwrites the input that its own backward needs.
        [("Power", "power_param { scale: 2 }")],
        [("Power", "power_param { power: 3 shift: 1 }")],
        [("Log", "log_param { shift: 9 }")],
        [("BNLL", "")],
        [("LRN", "")],
        [("LRN", "lrn_param { norm_region: WITHIN_CHANNEL }")],
        [("MVN", "")],
        [("ReLU", "relu_param { negative_slope: -0.5 }")],
        [("Eltwise", "eltwise_param { operation: PROD }")],
        [("Convolution", CONVOLUTION)],
        # A layer overwrites the output that the one before it needs.
        [("TanH", ""), ("Scale", "")],
        [("Sigmoid", ""), ("Bias", "")],
        [("TanH", ""), ("ReLU", LEAKY)],
        [("ReLU", ""), ("BatchNorm", "")],
        [("ReLU", ""), ("Scale", "")],
        # A sum clears its top before it reads its bottom.
        [("Eltwise", "")],
    ],
    ids=lambda steps: "-".join(kind for kind, _ in steps),
)
def test_in_place_changes_no_value_and_no_gradient(steps, device):
    (net, output), (plain, expected) = chain(steps, True), chain(steps, False)
    assert_same(output, expected)
    assert_same(net.blobs["x"].diff, plain.blobs["x"].diff)
    for actual, wanted in zip(param_diffs(net), param_diffs(plain), strict=True):
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def test_dropout_in_place_after_sigmoid_keeps_the_gradient(device):
    layers = layer("Sigmoid", "x", "y"), layer("Dropout", "y", "y", name="drop")
    net = run_both_ways(small_net(*layers, x=np.zeros(100)), y=1)
    assert set(net.blobs["y"].data) == {0, 1}
    assert_array_equal(net.blobs["x"].diff, net.blobs["y"].data * 2 / 4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("Split", ""), ("Flatten", ""), ("Reshape", "reshape_param { shape { dim: [1, 2] } }")],
)
def test_a_layer_in_place_on_a_view_leaves_other_branches_alone(kind, options, device):
    net = small_net(
        layer(kind, "x", "view", options),
        layer("ReLU", "view", "view", name="relu"),
        layer("Power", "x", "sibling"),
        x=[[-1, 2]],
    )
    run_both_ways(net, view=1, sibling=10)
    assert_array_equal(net.blobs["view"].data, [[0, 2]])
    assert_array_equal(net.blobs["sibling"].data, [[-1, 2]])
    assert_array_equal(net.blobs["x"].diff, [[10, 11]])


@pytest.mark.parametrize("kind", ["Concat", "Slice"])
def test_the_gradient_passes_a_single_part_that_is_then_flattened(kind, device):
    net = small_net(layer(kind, "x", "part"), layer("Flatten", "part", "y"), x=[[[1], [2]]])
    assert_array_equal(run_both_ways(net, y=[3, 4]).blobs["x"].diff, [[[3], [4]]])


@pytest.mark.parametrize(
    "subject",
    [layer("Scale", "x", "y"), layer("Parameter", "", "y", "parameter_param { shape { dim: 2 } }")],
    ids=["Scale", "Parameter"],
)
def test_param_diffs_add_up_at_batch_one(subject, device):
    net = small_net(subject, x=[[1, 1]])
    run_both_ways(net, y=[1, 2])
    run_both_ways(net, y=[10, 20])
    assert_array_equal(net.params["y"][0].diff, [11, 22])


@pytest.mark.parametrize(
    "subject",
    [
        layer("Scale", "x", "y", "loss_weight: 1"),
        layer("HingeLoss", "x label", "y"),
        layer("LSTM", "x cont", "y", RECURRENT + " loss_weight: 1"),
    ],
    ids=["Scale", "HingeLoss", "LSTM"],
)
@pytest.mark.filterwarnings("ignore:.*force_backward")
def test_diffs_that_nobody_asked_for_stay_zero(subject, device):
    net = small_net(subject, force_backward=False, x=SEQUENCE, cont=CONT, label=np.zeros(4))
    run_both_ways(net)
    assert not any(net.blobs[name].diff.any() for name in net.inputs)
    assert all(diff.any() for diff in param_diffs(net))


def test_hinge_loss_may_run_backward_twice(device):
    net = run_both_ways(small_net(layer("HingeLoss", "x label", "loss"), x=[[0, 0]], label=[0]))
    assert_array_equal(net.backward()["x"], [[-1, 1]])


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
@pytest.mark.filterwarnings("ignore:.*force_backward")
def test_a_frozen_recurrent_param_gets_no_diff(kind, device):
    subject = layer(kind, "x cont", "y", RECURRENT + " param { lr_mult: 0 } loss_weight: 1")
    net = run_both_ways(small_net(subject, force_backward=False, x=SEQUENCE, cont=CONT))
    frozen, *others = param_diffs(net)
    assert not frozen.any()
    assert all(diff.any() for diff in others)


@pytest.mark.parametrize(("kind", "states"), [("LSTM", "h c"), ("RNN", "h")])
def test_two_halves_joined_by_their_states_have_the_gradient_of_the_whole(kind, states, device):
    def at(step):
        return " ".join(f"{state}{step}" for state in states.split())

    exposed = "recurrent_param { num_output: 3 expose_hidden: true }"
    halves = small_net(
        layer("Slice", "x", "early late", "slice_param { axis: 0 }"),
        layer(kind, f"early cont {at(0)}", f"y_early {at(2)}", exposed),
        layer(kind, f"late cont {at(2)}", f"y_late {at(4)}", exposed),
        layer("Concat", "y_early y_late", "y", "concat_param { axis: 0 }"),
        x=SEQUENCE,
        cont=CONT[:2],
        **{name: np.zeros((1, 2, 3)) for name in at(0).split()},
    )
    whole = small_net(layer(kind, "x cont", "y", RECURRENT), x=SEQUENCE, cont=CONT)
    for net in halves, whole:
        run_both_ways(net, y=normal(4, 2, 3, seed=1))
    assert_same(halves.blobs["y"].data, whole.blobs["y"].data)
    assert_same(halves.blobs["x"].diff, whole.blobs["x"].diff)


def test_a_fractional_cont_scales_the_forget_gates_gradient(device):
    """With W_h = 0 and z = 0, c = cont * c0 / 2, so dc/dz_f = cont * c0 / 4."""
    exposed = "recurrent_param { num_output: 1 expose_hidden: true }"
    lstm = layer("LSTM", "x cont h0 c0", "y h c", exposed)
    net = small_net(lstm, x=[[[0]]], cont=[[0.5]], h0=[[[0]]], c0=[[[8]]])
    net.params["y"][1].data[...] = 0
    run_both_ways(net, c=1)
    assert_allclose(net.params["y"][1].diff, [0, 1, 0, 0.5], atol=1e-6)


def test_lstms_that_share_their_params_agree(device):
    shared = RECURRENT + "".join(f' param {{ name: "{name}" }}' for name in ("wx", "b", "wh"))
    layers = [layer("LSTM", "x cont", top, shared) for top in ("first", "second")]
    outputs = small_net(*layers, x=SEQUENCE, cont=CONT).forward()
    assert_same(outputs["second"], outputs["first"])


def test_a_loss_that_another_layer_reads_keeps_its_default_weight(device):
    net = small_net(
        layer("EuclideanLoss", "x zero", "loss"),
        layer("Power", "loss", "tenfold", "power_param { scale: 10 } loss_weight: 1"),
        x=[[2]],
        zero=[[0]],
    )
    assert net._forward(0, len(net.layers) - 1) == 2 + 20
    assert_array_equal(net.backward()["x"], [[2 + 20]])


@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_a_pooling_window_outside_the_input_gives_zero(method, device):
    options = f"pooling_param {{ pool: {method} kernel_size: 1 stride: 2 }}"
    with pytest.warns(CaffeWarning, match="outside the input"):
        net = small_net(layer("Pooling", "x", "y", options), x=[[[[1, 2, 3, 4]]]])
    run_both_ways(net, y=1)
    assert_array_equal(net.blobs["y"].data.ravel(), [1, 3, 0])
    assert_array_equal(net.blobs["x"].diff.ravel(), [1, 0, 1, 0])


def test_a_kernel_larger_than_its_input_is_an_error_at_any_stride():
    options = "convolution_param { num_output: 1 kernel_size: 5 stride: 2 }"
    with pytest.raises(ShapeError, match="smaller than the kernel"):
        small_net(layer("Convolution", "x", "y", options), x=X)


@pytest.mark.parametrize("weights", ["", "loss_weight: [1, 0]"])
def test_softmax_with_loss_gives_its_probabilities(weights, device):
    subject = layer("SoftmaxWithLoss", "x label", "loss p", weights)
    net = run_both_ways(small_net(subject, x=[[0, math.log(3)]], label=[0]))
    assert_allclose(net.blobs["p"].data, [[1 / 4, 3 / 4]], rtol=1e-5)
    assert_allclose(net.blobs["x"].diff, [[-3 / 4, 3 / 4]], rtol=1e-5)


def test_batch_norm_takes_one_axis(device):
    net = small_net(layer("BatchNorm", "x", "y"), x=[1, 5])
    assert_allclose(net.forward()["y"], [-1, 1], rtol=1e-5)


@pytest.mark.parametrize("label", [3, -1])
@pytest.mark.parametrize(
    ("kind", "bottoms", "options"),
    [
        ("SoftmaxWithLoss", "x label", ""),
        ("HingeLoss", "x label", ""),
        ("MultinomialLogisticLoss", "x label", ""),
        ("InfogainLoss", "x label x", ""),
        ("Embed", "label", "embed_param { input_dim: 3 num_output: 2 }"),
    ],
)
def test_a_label_out_of_range_is_an_error_that_the_net_survives(
    kind, bottoms, options, label, device
):
    net = small_net(layer(kind, bottoms, "y", options), x=np.ones((3, 3)), label=[0, label, 2])
    with pytest.raises(DataError, match=rf'layer "y" \({kind}\).* {label}\b'):
        net.forward()
    net.blobs["label"].data[1] = 1
    assert np.isfinite(net.forward()["y"]).all()


def test_inner_product_transposes_for_a_single_row(device):
    options = "inner_product_param { num_output: 2 transpose: true bias_term: false }"
    net = small_net(layer("InnerProduct", "x", "y", options), x=[[1, 10]])
    net.params["y"][0].data[...] = [[1, 2], [3, 4]]
    assert_array_equal(net.forward()["y"], [[31, 42]])


def test_mvns_gradient_counts_eps(device):
    """For x = (-s, s), y = (-1, 1) * s / (s + eps), whose slope is eps / (s + eps)^2."""
    net = small_net(layer("MVN", "x", "y", "mvn_param { eps: 1 }"), x=[[[[-1, 1]]]])
    assert_allclose(run_both_ways(net, y=[-1, 1]).blobs["x"].diff.ravel(), [-1 / 4, 1 / 4])


def test_hdf5_weights_keep_a_layer_name_with_a_slash(tmp_path, device):
    net = small_net(layer("Bias", "x", "block/bias"), x=[[0, 0]])
    expected = net.forward()["block/bias"].copy()
    net.save_hdf5(tmp_path / "weights.h5")
    net.params["block/bias"][0].data[...] = 0
    net.load_hdf5(tmp_path / "weights.h5")
    assert_same(net.forward()["block/bias"], expected)


def test_hdf5_output_takes_a_second_batch(tmp_path, device):
    path = tmp_path / "out.h5"
    options = f'hdf5_output_param {{ file_name: "{path.as_posix()}" }}'
    net = small_net(layer("HDF5Output", "x label", "", options), x=X, label=[0, 1])
    net.forward()
    net.forward(x=X, label=[2, 3])
    del net
    gc.collect()
    with h5py.File(path) as file:
        assert_array_equal(np.ravel(file["label"]), [0, 1, 2, 3])


def test_two_losses_without_tops_both_train_and_neither_is_an_output(device):
    losses = [layer("EuclideanLoss", "x zero", "", name=name) for name in "ab"]
    net = small_net(*losses, layer("Power", "x", "y"), x=[[3]], zero=[[0]])
    assert list(net.forward()) == net.outputs == ["y"]
    assert_array_equal(net.backward()["x"], [[6]])


def test_a_data_layers_array_outlives_its_net(device):
    options = "memory_data_param { batch_size: 2 channels: 3 height: 4 width: 4 }"
    net = small_net(layer("MemoryData", "", "data label", options))
    net.set_input_arrays(X.astype(np.float32), np.zeros(2, np.float32))
    data = net.forward()["data"]
    del net
    gc.collect()
    assert_same(data, X)


def test_reading_one_weighted_top_leaves_the_weight_of_another(device):
    net = small_net(
        layer("Slice", "x", "read unread", "loss_weight: [2, 3]"),
        layer("Power", "read", "y"),
        x=[[1, 10]],
    )
    assert net._forward(0, len(net.layers) - 1) == 2 + 30
    assert_array_equal(net.backward()["x"], [[2, 3]])


def test_a_loss_weight_survives_the_growth_of_its_blob(device):
    net = small_net(layer("Power", "x", "y", "loss_weight: 2"), x=[1])
    net.blobs["x"].reshape(3)
    net.forward(x=[1, 2, 3])
    assert_array_equal(net.backward()["x"], [2, 2, 2])


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_the_gradient_reaches_a_recurrent_layer_through_flatten(kind, device):
    recurrent = layer(kind, "x cont", "h", RECURRENT)
    flat = small_net(recurrent, layer("Flatten", "h", "y"), x=SEQUENCE, cont=CONT)
    plain = small_net(recurrent, x=SEQUENCE, cont=CONT)
    run_both_ways(flat, y=1)
    run_both_ways(plain, h=1)
    assert_same(flat.blobs["x"].diff, plain.blobs["x"].diff)


@pytest.mark.filterwarnings("ignore:.*force_backward")
def test_propagate_down_false_cuts_a_softmax_branch(device):
    net = small_net(
        layer("Bias", "x", "shifted"),
        layer("Softmax", "shifted", "p", "propagate_down: false"),
        layer("EuclideanLoss", "p x", "loss"),
        layer("Reduction", "shifted", "total", "loss_weight: 1"),
        force_backward=False,
        x=[[0, 1]],
    )
    assert_array_equal(run_both_ways(net).params["shifted"][0].diff, [1, 1])
