"""Scripts that real Caffe runs to record and we run to compare. Each takes the `caffe` module.

This module also runs under real Caffe's Python 3.7, so it imports nothing of ours.
"""

import tempfile
from pathlib import Path

import numpy as np

GOLDEN = Path(__file__).resolve().parent.parent / "golden" / "compat"

CLASSIFIER = """
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [4, 3, 6, 5] } } }
layer { name: "score" type: "InnerProduct" bottom: "data" top: "score"
  inner_product_param { num_output: 7 } }
"""


def image(*shape):
    return np.random.RandomState(sum(shape)).rand(*shape).astype(np.float32)


def resizing(caffe):
    sizes = {"up": (13, 17), "down": (3, 4), "both": (2, 20), "same": (9, 11), "dot": (1, 1)}
    for name, size in sizes.items():
        for channels in (1, 3, 4):
            yield f"{name} {channels}", caffe.io.resize_image(image(9, 11, channels) * 9 - 3, size)
    for order in (0, 3):
        yield f"order {order}", caffe.io.resize_image(image(9, 11, 3), (12, 7), order)
    yield "bytes", caffe.io.resize_image((image(9, 11, 3) * 255).astype(np.uint8), (5, 14))
    yield "constant", caffe.io.resize_image(np.full((3, 3, 3), 2.5), (4, 2))


def cropping(caffe):
    yield "odd margins", caffe.io.oversample([image(7, 9, 3), 1 - image(7, 9, 3)], (4, 4))
    yield "whole", caffe.io.oversample([image(3, 2, 1)], (3, 2))


def transforming(caffe):
    for name, mean in (("channel mean", np.array([100, 110, 120])), ("mean", image(3, 6, 5) * 99)):
        transformer = caffe.io.Transformer({"data": (1, 3, 6, 5)})
        transformer.set_transpose("data", (2, 0, 1))
        transformer.set_channel_swap("data", (1, 2, 0))
        transformer.set_raw_scale("data", 255)
        transformer.set_mean("data", mean)
        transformer.set_input_scale("data", 0.25)
        yield f"preprocess, {name}", transformer.preprocess("data", image(11, 4, 3))
        yield f"deprocess, {name}", transformer.deprocess("data", image(1, 3, 6, 5))


def save_classifier(caffe, folder):
    model, weights = str(folder / "deploy.prototxt"), str(folder / "weights.caffemodel")
    Path(model).write_text(CLASSIFIER)
    net = caffe.Net(model, caffe.TEST)
    net.params["score"][0].data[...] = image(7, 90) - 0.5
    net.save(weights)
    return model, weights


def classifying(caffe):
    with tempfile.TemporaryDirectory() as folder:
        files = save_classifier(caffe, Path(folder))
        options = {"mean": np.array([9, 8, 7]), "raw_scale": 20, "channel_swap": (2, 1, 0)}
        classifier = caffe.Classifier(*files, image_dims=(9, 8), input_scale=0.5, **options)
    images = [image(12, 10 + extra, 3) for extra in range(5)]
    yield "centre", classifier.predict(images, oversample=False)


ARRAY_CASES = (resizing, cropping, transforming, classifying)


def named_net(caffe):
    n, L, P = caffe.NetSpec(), caffe.layers, caffe.params
    n.data, n.label = L.Data(
        source="db", backend=P.Data.LMDB, ntop=2, transform_param={"mean_value": [1, 2]}
    )
    n["conv/1"] = L.Convolution(
        n.data, kernel_size=3, pad=[1, 2], param=[{"lr_mult": 1}, {"lr_mult": 2}], bias_term=0
    )
    hidden = L.Pooling(L.ReLU(n["conv/1"], in_place=True), pool=P.Pooling.AVE)
    n.relu = L.ReLU(hidden, in_place=True, name="renamed", include={"phase": caffe.TEST})
    n.sum = L.Eltwise(L.TanH(n.relu), L.TanH(L.TanH(n.relu)), transform_param={})
    n.loss = L.SoftmaxWithLoss(n.sum, n.label, loss_weight=2, loss_param={"ignore_label": 3})
    n.quiet = L.Silence(n.label, ntop=0)
    n.own = L.Anything(n.sum, top="extra", python_param={"module": "m"})
    return n.to_proto()


def unnamed_net(caffe):
    L = caffe.layers
    left, right = L.Slice(L.Input(shape={"dim": [1, 2]}), ntop=2)
    return caffe.to_proto(L.Concat(L.Exp(right), L.Exp(left), axis=0), L.Exp(left))


def fully_convolutional_net(caffe):
    from caffe.coord_map import crop

    n, L = caffe.NetSpec(), caffe.layers
    n.data = L.Input()
    n.pool1 = L.Pooling(L.Convolution(n.data, kernel_size=3, pad=[30, 34]), kernel_size=2, stride=2)
    n.pool2 = L.Pooling(L.ReLU(n.pool1, in_place=True), kernel_size=2, stride=2)
    n.score = L.Convolution(n.pool2, kernel_size=3, dilation=2)
    n.up = L.Deconvolution(n.score, convolution_param={"kernel_size": 4, "stride": 2})
    n.skip = crop(L.Convolution(n.pool1, kernel_size=1), n.up)
    fused = L.Eltwise(n.up, n.skip)
    n.out = crop(L.Deconvolution(fused, convolution_param={"kernel_size": 4, "stride": 2}), n.data)
    return n.to_proto()


NET_CASES = (named_net, unnamed_net, fully_convolutional_net)
