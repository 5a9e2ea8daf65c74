"""A change to which blobs a layer has counts from the next pass, or is refused at once."""

import operator

import numpy as np
import pytest

import caffe
from pycaffe_lite import DefinitionError, ShapeError

TEXT = """layer { type: "DummyData" top: "x"
        dummy_data_param { shape { dim: [1, 3] } data_filler { value: 1 } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" loss_weight: 1
        inner_product_param { num_output: 1 weight_filler { value: 5 } } }"""
ROUTES = {
    "item": lambda net, blobs: operator.setitem(net.params["fc"], 0, blobs[0]),
    "slice": lambda net, blobs: operator.setitem(net.params["fc"], slice(None), blobs),
    "entry": lambda net, blobs: operator.setitem(net.params, "fc", blobs),
    "update": lambda net, blobs: net.params.update(fc=blobs),
    "layer": lambda net, blobs: operator.setitem(net.layers[1].blobs, 0, blobs[0]),
    "attribute": lambda net, blobs: setattr(net.layers[1], "blobs", blobs),
}


def solver_of(text):
    return caffe.SGDSolver(f'net_param {{ {text} }} base_lr: 0.5 lr_policy: "fixed"')


@pytest.mark.parametrize("route", ROUTES)
def test_a_new_param_is_used_trained_and_saved(device, route, tmp_path):
    solver, other = solver_of(TEXT), caffe.Net(TEXT, caffe.TEST)
    solver.step(2)
    net, blobs = solver.net, other.params["fc"]
    blobs[0].data[...], blobs[1].data[...] = 1, net.params["fc"][1].data
    ROUTES[route](net, blobs)
    assert net.forward()["fc"] == 3 - 1
    solver.step(1)
    np.testing.assert_array_equal(blobs[0].data, 0.5)
    net.save(tmp_path / "w")
    assert caffe.Net(TEXT, tmp_path / "w", caffe.TEST).forward()["fc"] == 1.5 - 1.5


@pytest.mark.parametrize(
    "change",
    [
        lambda blobs: blobs.pop(),
        lambda blobs: blobs.reverse(),
        lambda blobs: blobs.add_blob(2),
        lambda blobs: operator.delitem(blobs, 0),
        lambda blobs: operator.setitem(blobs, 0, caffe.Blob(3, 1)),
    ],
)
def test_other_shapes_are_refused_and_change_nothing(change):
    net = caffe.Net(TEXT, caffe.TEST)
    with pytest.raises(ShapeError, match=r'layer "fc".*cannot become'):
        change(net.params["fc"])
    assert net.forward()["fc"] == 15


def test_a_solver_refuses_new_sharing():
    twin = TEXT.partition("} } }")[2].replace('"fc"', '"twin"')
    solver = solver_of(TEXT + twin)
    params = solver.net.params
    with pytest.raises(DefinitionError, match="which params are shared"):
        params["twin"][0] = params["fc"][0]


class Gain(caffe.Layer):
    def reshape(self, bottom, top):
        if not self.blobs:
            self.blobs.add_blob(1)
        top[0].reshape(1)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data.sum() * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] = top[0].diff * bottom[0].data.sum()


def test_a_blob_that_a_python_layer_adds_in_its_first_reshape_is_trained(device):
    solver = solver_of(f"""{TEXT} layer {{ name: "g" type: "Python" bottom: "x" top: "g"
        loss_weight: 1 python_param {{ module: "{__name__}" layer: "Gain" }} }}""")
    solver.step(2)
    assert solver.net.params["g"][0].data == -3
