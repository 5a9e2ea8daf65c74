import pytest

import caffe
from caffe import model_libs
from caffe.model_libs import L
from tests.support import model_libs_cases
from tests.support.ssd import answers


def test_the_nets_are_those_that_the_fork_writes():
    nets = list(model_libs_cases.nets(model_libs))
    digests = zip(nets, answers()["nets"], strict=True)
    assert not [name for (name, net), known in digests if model_libs_cases.digest(net) != known]


def start():
    net = caffe.NetSpec()
    net.data = L.Input(shape={"dim": [1, 3, 32, 32]})
    return net


def test_a_vgg_without_pooling_halves_its_maps_by_convolution():
    spec = model_libs.VGGNetBody(start(), "data", need_fc=False, nopool=True)
    net = caffe.Net(spec.to_proto(), caffe.TEST)
    assert net.blobs["conv5_3"].shape == (1, 512, 2, 2)
    assert "Pooling" not in {layer.type for layer in net.layers}


def test_a_head_predicts_for_just_the_priors_that_there_are():
    spec = start()
    settings = {"num_classes": 3, "from_layers": ["data"], "min_sizes": [8]}
    model_libs.CreateMultiBoxHead(spec, aspect_ratios=[[1, 2, 0.5]], **settings)
    blobs = caffe.Net(spec.to_proto(), caffe.TEST).blobs
    assert blobs["mbox_loc"].count == blobs["mbox_priorbox"].shape[2] == 32 * 32 * 3 * 4
    with pytest.raises(ValueError, match="steps has 2 entries, but from_layers 1"):
        model_libs.CreateMultiBoxHead(spec, steps=[1, 2], **settings)


def test_the_forks_additions_to_net_spec():
    net = start()
    net.a, net.b = L.Power(net.data, power=2), L.ReLU(net.data)
    net.update("a", {"power": 3, "scale": 2})
    del net["b"]
    assert (net.keys(), net.vals()) == (["data", "a"], [net.data, net.a])
    settings = net.to_proto().layer[-1].power_param
    assert (settings.power, settings.scale) == (3, 2)
    net.update = gate = L.Sigmoid(net.a)
    assert net.update is gate
