"""Small nets of Faster R-CNN's family and of YOLO's learn."""

import sys
import types

import numpy as np
import pytest

import caffe
from tests.support import box_sets, ssd
from tests.support.small_nets import layer

SOLVER = 'type: "Adam" base_lr: 0.005 momentum: 0.9 lr_policy: "fixed" random_seed: 1'
ON_BOTH = pytest.mark.parametrize("device", ["cpu", "gpu"], indirect=True)


def assert_learns(net, steps):
    solver, losses = caffe.get_solver(f"train_net_param {{ {net} }} {SOLVER}"), []
    for _ in range(steps):
        solver.step(1)
        losses.append(float(solver.net.blobs["loss"].data))
    assert np.mean(losses[-10:]) < 0.5 * np.mean(losses[:5])


class Scenes(caffe.Layer):
    """As py-faster-rcnn's: one image at a time, with its own size and number of regions."""

    def setup(self, bottom, top):
        self.scenes, self.count = box_sets.random_scenes(4, most=2), int(self.param_str_)
        self.forward(bottom, top)

    def forward(self, bottom, top):
        height, width, objects = self.scenes[0]
        self.scenes.append(self.scenes.pop(0))
        image, rows = np.zeros((1, 3, height, width)), []
        for name, box, _ in objects:
            label = list(box_sets.COLOURS).index(name)
            image[0, label, box[1] : box[3], box[0] : box[2]] = 1
            rows += [[0, *np.add(box, move), label, *[move / 4] * 4] for move in range(self.count)]
        regions, labels, targets = np.split(np.array(rows), [5, 6], axis=1)
        for blob, values in zip(top, [image, regions, labels, targets, np.ones_like(targets)]):
            blob.reshape(*values.shape)
            blob.data[...] = values


def aligned():
    settings = "roi_align_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.125 sampling_ratio: 2 }"
    text = layer("ROIAlign", "map rois", "pooled", settings)
    for name, outputs in ("scores", 3), ("boxes", 4):
        settings = f'num_output: {outputs} weight_filler {{ type: "xavier" }}'
        text += layer("InnerProduct", "pooled", name, f"inner_product_param {{ {settings} }}")
    text += layer("SmoothL1Loss", "boxes targets weights weights", "box_loss")
    return text + layer("SoftmaxWithLoss", "scores labels", "loss")


def deformable_rfcn():
    settings = 'num_output: 16 kernel_size: 3 pad: 1 weight_filler { type: "msra" }'
    text = ssd.convolution("map", "moves", 18, filler='type: "constant"') + layer(
        "DeformableConvolution",
        "map moves",
        "moved",
        f"deformable_convolution_param {{ {settings} deformable_group: 1 }}",
    )
    for name, outputs in ("scores", 3), ("boxes", 4):
        settings = (
            f"psroi_pooling_param {{ output_dim: {outputs} group_size: 2 spatial_scale: 0.125 }}"
        )
        text += ssd.convolution("moved", f"{name}_map", 4 * outputs)
        text += layer("PSROIPooling", f"{name}_map rois", f"{name}_bins", settings)
        text += layer("Pooling", f"{name}_bins", name, "pooling_param { pool: AVE kernel_size: 2 }")
    mining = "box_annotator_ohem_param { roi_per_img: 2 ignore_label: -1 }"
    return (
        text
        + layer("SoftmaxWithLossOHEM", "scores labels", "all p each", "loss_weight: [0, 0, 0]")
        + layer("BoxAnnotatorOHEM", "rois each labels weights", "hard hard_weights", mining)
        + layer("SmoothL1LossOHEM", "boxes targets hard_weights", "box_loss")
        + layer("SoftmaxWithLoss", "scores hard", "loss", "loss_param { ignore_label: -1 }")
    )


@ON_BOTH
@pytest.mark.filterwarnings("error::pycaffe_lite.core.errors.CaffeWarning")
@pytest.mark.parametrize("head", [aligned(), deformable_rfcn()], ids=["align", "rfcn"])
def test_regions_from_a_python_layer(device, monkeypatch, head):
    monkeypatch.setitem(sys.modules, "scenes", types.SimpleNamespace(Scenes=Scenes))
    source = 'python_param { module: "scenes" layer: "Scenes" param_str: "3" }'
    source = layer("Python", "", "data rois labels targets weights", source)
    assert_learns(source + ssd.backbone() + head, 40)


@ON_BOTH
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("RegionLoss", "region_loss_param { num: 2 num_class: 3 biases: [1, 1, 1.8, 1.2] }"),
        ("Yolov3", "yolov3_param { num: 2 num_class: 3 biases: [32, 32, 58, 40] mask: [0, 1] }"),
    ],
    ids=["v2", "v3"],
)
def test_yolo_on_images_of_two_sizes(device, tmp_path, monkeypatch, kind, settings):
    monkeypatch.chdir(tmp_path)
    ssd.write_database(box_sets.random_scenes(16, most=2))
    sizes = "".join(box_sets.resizing(side, side, "prob: 0.5") for side in (32, 48))
    assert_learns(
        box_sets.source_text(f"{sizes} {box_sets.MEAN} scale: 0.01", "yolo_data_type: 1", 8)
        + ssd.backbone()
        + layer("Reorg", "map", "deep", "reorg_param { stride: 2 }")
        + layer("Mish", "deep", "mish")
        + ssd.convolution("mish", "x", 16, filler='type: "gaussian" std: 0.01')
        + layer(kind, "x label", "loss", settings),
        120,
    )
