"""Without -iterations, `caffe test` scores a detector on each image once."""

import re
from pathlib import Path

import pytest
from PIL import Image

from pycaffe_lite import TEST, Net, get_solver
from tests.support import box_sets, ssd
from tests.support.small_nets import layer


def test_the_map_is_the_same_for_any_batch_size(caffe):
    ssd.write_database(box_sets.random_scenes(7, most=2))
    solver = get_solver(ssd.solver_text("test_interval: 100"))
    solver.step(25)
    solver.net.save("weights")

    def score(batch, *flags):
        Path("test.prototxt").write_text(ssd.scoring_net(batch))
        log = caffe("test", "test.prototxt", "-weights", "weights", *flags).err
        return float(re.findall(r"detection_eval = (\S+)", log)[-1])

    once = score(1, "-iterations", 7)
    assert [score(batch) for batch in (1, 5, 16)] == pytest.approx([once] * 3, rel=1e-4)
    assert score(5, "-iterations", 2) != pytest.approx(once, rel=1e-4)


def test_a_fine_tuned_folder_is_scored_on_all_its_images(caffe):
    """Its list is sorted by class, so 50 batches would see only the first."""
    Path("model").mkdir()
    Image.new("RGB", (1, 1)).save("a.png")
    Path("test.txt").write_text("a.png 0\n" * 50 + "a.png 1\n" * 30)
    text = (
        layer("ImageData", "", "data label", 'image_data_param { source: "test.txt" }')
        + layer("InnerProduct", "data", "s", "inner_product_param { num_output: 2 }")
        + layer("Accuracy", "s label", "accuracy")
    )
    for name in "deploy", "train_val":
        Path(f"model/{name}.prototxt").write_text(text)
    net = Net(text, TEST)
    net.params["s"][1].data[0] = 1
    net.save("weights")
    assert "accuracy = 0.625\n" in caffe("test", "model", "-weights", "weights").err
