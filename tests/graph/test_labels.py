"""A run that can learn nothing from its labels does not pass for a success."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from pycaffe_lite.core.errors import CaffeWarning, DataError
from pycaffe_lite.data.databases import write_database
from pycaffe_lite.formats import caffe_pb2 as pb
from tests.support.data_inputs import datum
from tests.support.data_nets import in_scratch_folder  # noqa: F401
from tests.support.small_nets import layer


def solver(net, iterations=20):
    Path("net.prototxt").write_text(net)
    Path("solver.prototxt").write_text(
        f"""net: "net.prototxt" base_lr: 1e-6 lr_policy: "fixed" max_iter: {iterations}
        snapshot_prefix: "run" """
    )
    return caffe.get_solver("solver.prototxt")


def segmenter(loss="SoftmaxWithLoss", settings="", between=""):
    Image.new("RGB", (4, 4)).save("a.png")
    Image.fromarray(np.eye(4, dtype=np.uint8) * 255).save("m.png")
    Path("list.txt").write_text("a.png m.png")
    outputs = 2 if loss == "SoftmaxWithLoss" else 1
    return (
        layer(
            "DenseImageData",
            "",
            "data label",
            'dense_image_data_param { source: "list.txt" batch_size: 1 }',
        )
        + between
        + layer(
            "Convolution",
            "data",
            "s",
            f"convolution_param {{ num_output: {outputs} kernel_size: 1 }}",
        )
        + layer(loss, "s classes" if between else "s label", "loss", settings)
    )


def classifier(labels):
    Image.new("RGB", (4, 4)).save("a.png")
    Path("list.txt").write_text("".join(f"a.png {label}\n" for label in labels))
    return (
        layer("ImageData", "", "data label", 'image_data_param { source: "list.txt" }')
        + layer("InnerProduct", "data", "s", "inner_product_param { num_output: 2 }")
        + layer("Accuracy", "s label", "accuracy")
        + layer("SoftmaxWithLoss", "s label", "loss")
    )


@pytest.mark.parametrize(
    ("loss", "settings", "problem"),
    [
        ("SoftmaxWithLoss", "", "label 255 is outside"),
        ("SoftmaxWithLoss", "loss_param { ignore_label: 255 }", "met only the class 0"),
        ("SigmoidCrossEntropyLoss", "", "must be from 0 to 1"),
        ("SigmoidCrossEntropyLoss", "loss_param { ignore_label: 255 }", "met only the class 0"),
    ],
)
def test_masks_of_0_and_255_get_advice_that_works(device, loss, settings, problem):
    with pytest.raises(DataError, match=f"{problem}.*save them with 1 .* a Threshold layer"):
        solver(segmenter(loss, settings)).solve()
    mended = solver(segmenter(loss, settings, layer("Threshold", "label", "classes")))
    mended.solve()
    assert mended.net.blobs["classes"].data.sum() == 4


def test_a_list_of_one_class_fails_and_keeps_its_snapshot():
    with pytest.raises(DataError, match="in 20 passes this loss has met only the class 1"):
        solver(classifier([1, 1])).solve()
    assert Path("run_iter_20.caffemodel").exists()


def test_a_trial_and_a_long_run_are_warned():
    with pytest.warns(CaffeWarning, match="in 2 passes"):
        solver(classifier([1]), 2).solve()
    with pytest.warns(CaffeWarning, match="in 500 passes"):
        solver(classifier([1])).step(500)


def test_a_second_class_may_come_late():
    with warnings.catch_warnings():
        warnings.simplefilter("error", CaffeWarning)
        (run := solver(classifier([0] * 19 + [1]))).solve()
    assert run.iter == 20


@pytest.mark.parametrize("has_a_box", [False, True])
def test_training_needs_a_box_somewhere(has_a_box):
    image = datum(np.zeros((3, 4, 4), np.uint8), -1)
    records = [pb.AnnotatedDatum(datum=image, type="BBOX") for _ in range(3)]
    if has_a_box:
        records[2].annotation_group.add(group_label=1).annotation.add(bbox={"xmax": 1, "ymax": 1})
    write_database("db", [(str(n), each.SerializeToString()) for n, each in enumerate(records)])
    run = solver(
        layer("AnnotatedData", "", "data label", 'data_param { source: "db" batch_size: 1 }')
        + layer("Reduction", "label", "loss", "loss_weight: 1")
    )
    if has_a_box:
        run.step(1)
        assert run.iter == 1
    else:
        with pytest.raises(DataError, match="no image of the database has a box"):
            run.step(1)
