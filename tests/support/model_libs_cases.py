"""Nets written with `caffe.model_libs`. The fork's Python imports this too."""

import hashlib
import itertools
import re

_FLAGS = {
    "ZFNetBody": "need_fc fully_conv reduced dilated dropout need_fc8",
    "VGGNetBody": "need_fc fully_conv reduced dilated nopool dropout dilate_pool4",
    "ResNet101Body": "use_pool5 use_dilation_conv5",
    "ResNet152Body": "use_global_stats",
    "InceptionV3Body": "output_pred",
}
_HEADS = [
    {"min_sizes": [30, 60]},
    {
        "min_sizes": [[30, 40], 60.5], "max_sizes": [[50, 70], []], "aspect_ratios": [2, [2, 3]],
        "steps": [8, 16], "normalizations": [20, -1], "use_batchnorm": False, "lr_mult": 2,
        "kernel_size": 3, "pad": 1, "clip": False, "prior_variance": [0.1, 0.1, 0.2, 0.2],
        "img_height": 300, "img_width": 300,
    },
    {
        "min_sizes": [30, 60], "aspect_ratios": [[2], []], "flip": False, "use_objectness": True,
        "share_location": False, "inter_layer_depth": [0, 64], "kernel_size": [1, 5], "pad": [0, 2],
        "img_height": 200, "img_width": 300, "offset": 0.25, "conf_postfix": "_c",
        "loc_postfix": "_l", "eps": 0.01, "moving_average_fraction": 0.9,
    },
]  # fmt: skip


def nets(library):
    """By name, each body with every choice of its switches, and some heads."""

    def start(**settings):
        net = library.caffe.NetSpec()
        net.data, net.label = library.CreateAnnotatedDataLayer("db", **settings)
        return net

    for body, flags in _FLAGS.items():
        for values in itertools.product([False, True], repeat=len(flags.split())):
            settings = dict(zip(flags.split(), values))
            if settings.get("nopool"):  # where the fork fails on a name that it has not set
                continue
            if "need_fc" in settings:
                settings["freeze_layers"] = ["conv1", "conv2_1", "absent"]
            yield f"{body} {values}", getattr(library, body)(start(), "data", **settings).to_proto()
    for index, settings in enumerate(_HEADS):
        net = start(train=False, batch_size=2, anno_type=0, transform_param={"mirror": True})
        library.ConvBNLayer(net, "data", "a", True, True, 8, 3, 2, 1, dilation=2, use_scale=False)
        library.ConvBNLayer(net, "a", "b", False, False, 8, [3], 1, 2, conv_prefix="")
        tops = library.CreateMultiBoxHead(net, num_classes=3, from_layers=["a", "b"], **settings)
        net.silence = library.L.Silence(*tops, ntop=0)
        yield f"head {index}", net.to_proto()


def digest(net):
    """Of each layer's lines, in any order, and whatever the spelling of its numbers."""
    texts = (re.sub(r"(?<=: )[-\d.e]+", lambda n: f"{float(n[0]):.5g}", str(x)) for x in net.layer)
    lines = [sorted(text.splitlines()) + list(x.bottom) for text, x in zip(texts, net.layer)]
    return hashlib.sha256(repr(lines).encode()).hexdigest()[:16]
