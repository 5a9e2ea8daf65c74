"""BatchNorm's weights and multipliers, in the spellings of BVLC and of NVCaffe old and new."""

import numpy as np
import pytest

import caffe
from pycaffe_lite.core.errors import CaffeWarning, WeightsError
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.blobs import to_proto

#: y = (x - mean) / 2 * scale + bias, where x is 5.
MEAN, VARIANCE, SCALE, BIAS, Y = [3, 1], [4, 4], [2, -1], [10, 20], [12, 18]
PLAIN = 'layer { name: "bn" type: "BatchNorm" bottom: "x" top: "y" }'
WHOLE = PLAIN[:-1] + "batch_norm_param { scale_bias: true } }"
AFTER = 'layer { name: "s" type: "Scale" bottom: "y" top: "y" scale_param { bias_term: true } }'
RELU = 'layer { name: "r" type: "ReLU" bottom: "y" top: "y" }'
OTHER_AXIS = AFTER.replace("bias_term", "axis: 2 bias_term")
BESIDE = AFTER.replace('top: "y"', 'top: "z"') + RELU.replace('top: "y"', 'top: "r"')


def net_of(layers, channels=2, **arrays):
    net = caffe.Net(f'input: "x" input_dim: [1, {channels}, {channels}, 1] {layers}', caffe.TEST)
    for name, values in arrays.items():
        for blob, value in zip(net.params[name], values, strict=True):
            blob.data[...] = value
    return net


def output(net):
    return net.forward(x=np.full(net.blobs["x"].shape, 5))["y"][0, :, 0, 0]


def whole():
    return net_of(WHOLE, bn=[MEAN, VARIANCE, 1, SCALE, BIAS])


def pair(layers=PLAIN + AFTER):
    return net_of(layers, bn=[np.multiply(MEAN, 8), np.multiply(VARIANCE, 8), 8], s=[SCALE, BIAS])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layers", [WHOLE, PLAIN + AFTER])
@pytest.mark.parametrize("shape", [(2,), (1, 2, 1, 1), (1, 1, 1, 1)])
def test_the_order_of_digits(layers, shape, path):
    channels = max(shape)
    blobs = [np.reshape(x[:channels], shape) for x in (SCALE, BIAS, MEAN, VARIANCE)]
    layer = {"name": "bn", "blobs": [*map(to_proto, blobs), to_proto(np.zeros([1] * len(shape)))]}
    path.write_bytes(pb.NetParameter(layer=[layer]).SerializeToString())
    net = net_of(layers, channels)
    net.copy_from(path)
    np.testing.assert_allclose(output(net), Y[:channels], 1e-5)


def test_the_order_of_digits_inside_a_prototxt():
    blobs = "".join(f"blobs {{ {to_proto(x)} }}" for x in (SCALE, BIAS, MEAN, VARIANCE, [0]))
    np.testing.assert_allclose(output(net_of(f"{WHOLE[:-1]} {blobs} }}")), Y, 1e-5)


def test_our_own_weights_for_one_channel_keep_their_order(path):
    net_of(WHOLE, 1, bn=[1, 4, 7, 2, 0]).save(path)
    net = net_of(WHOLE, 1)
    net.copy_from(path)
    assert [blob.data.item() for blob in net.params["bn"]] == [1, 4, 7, 2, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("source", "save", "layers"),
    [(whole, "save", PLAIN + AFTER), (whole, "save_hdf5", PLAIN + AFTER), (pair, "save", WHOLE)],
)
def test_weights_move_between_the_two_spellings(source, save, layers, path):
    getattr(source(), save)(path)
    net = net_of(layers)
    net.copy_from(path)
    np.testing.assert_allclose(output(net), Y, 1e-5)


def test_a_scale_without_a_bias_moves_both_ways(path):
    unbiased = PLAIN + AFTER.replace("true", "false")
    net = net_of(unbiased, bn=[MEAN, VARIANCE, 1], s=[SCALE])
    for layers in WHOLE, unbiased:
        net.save(path)
        net = net_of(layers)
        net.copy_from(path)
        np.testing.assert_allclose(output(net), np.subtract(Y, BIAS), 1e-5)


@pytest.mark.parametrize(
    ("source", "layers"),
    [
        (whole, PLAIN),
        (whole, PLAIN + RELU + AFTER),
        (whole, PLAIN + OTHER_AXIS),
        (whole, PLAIN + BESIDE),
        (whole, PLAIN + AFTER.replace("true", "false")),
        (lambda: net_of(WHOLE + AFTER), PLAIN + AFTER),
        (lambda: net_of(PLAIN), WHOLE),
        (lambda: pair(PLAIN + RELU + AFTER), WHOLE),
        (lambda: pair(PLAIN + OTHER_AXIS), WHOLE),
        (lambda: pair(PLAIN + BESIDE), WHOLE),
        (pair, WHOLE + AFTER),
    ],
)
def test_a_match_that_is_not_plain_is_refused(source, layers, path):
    source().save(path)
    with pytest.raises(WeightsError, match="five blobs with NVCaffe's scale_bias"):
        net_of(layers).copy_from(path)


def solver_of(multipliers, settings="scale_filler { value: 1 }"):
    entries = "".join(f"param {{ lr_mult: {x} decay_mult: {x} }}" for x in multipliers)
    solver = caffe.get_solver(f"""base_lr: 0.1 lr_policy: "fixed" weight_decay: 1 net_param {{
        input: ["x", "t"] input_dim: [2, 1, 1, 1, 2, 1, 1, 1]
        {PLAIN[:-1]} {entries} batch_norm_param {{ {settings} }} }}
        layer {{ name: "loss" type: "EuclideanLoss" bottom: "y" bottom: "t" top: "loss" }} }}""")
    solver.net.blobs["x"].data.flat = [-1, 1]
    solver.net.blobs["t"].data[...] = 2
    return solver


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("multipliers", [[], [1, 1, 0, 0], [1, 2, 0, 0, 0], [0, 0, 0, 3, 3]])
def test_the_scale_and_the_bias_learn_whatever_the_entries_say(multipliers, device):
    solver = solver_of(multipliers)
    solver.step(1)
    learned = [blob.data.item() for blob in solver.net.params["bn"][3:]]
    np.testing.assert_allclose(learned, [0.8, 0.2], atol=1e-4)


def test_entries_that_try_to_freeze_everything_get_a_warning():
    with pytest.warns(CaffeWarning, match="learn whatever the param entries say"):
        solver_of([0] * 5)


@pytest.mark.filterwarnings("error")
def test_training_on_statistics_that_were_never_stored():
    with pytest.warns(CaffeWarning, match='layer "bn".*all zero.*use_global_stats'):
        solver_of([], "use_global_stats: true").step(1)
    solver = solver_of([], "use_global_stats: true")
    for blob in solver.net.params["bn"]:
        blob.data[...] = 1
    solver.step(1)


def test_a_loss_that_overflows_for_want_of_statistics_names_them():
    solver = solver_of([], "use_global_stats: true")
    solver.net.blobs["x"].data[...] = 1e18
    with pytest.warns(CaffeWarning) as caught:
        solver.step(1)
    (message,) = (text for w in caught if "the loss is inf" in (text := str(w.message)))
    assert "use_global_stats" in message
    assert "base_lr" not in message
