"""The four converter commands, against what real Caffe's made of the same files."""

import gzip
import importlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pycaffe_lite.core.errors import DataError
from pycaffe_lite.data.converters import ImageOptions, convert_imageset
from pycaffe_lite.data.databases import read_records
from pycaffe_lite.data.datums import datum_pixels, parse_datum
from pycaffe_lite.formats.blobs import read_blob
from tests.support import data_cases
from tests.support.data_inputs import datum, idx, noise, oriented, write_lmdb
from tests.support.data_nets import BACKENDS, needs_leveldb, unpack_goldens


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    return unpack_goldens(tmp_path_factory.mktemp("golden"))


@pytest.fixture
def run(golden, capfd):
    """Runs a command among a copy of the golden files, and gives its status and log."""
    shutil.copytree(golden, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.lmdb"))

    def run(command):
        name, *arguments = command.split()
        status = importlib.import_module(f"pycaffe_lite.cli.{name}").main(arguments)
        return status, capfd.readouterr().err

    return run


def images(path):
    datums = [(key, parse_datum(value)) for key, value in read_records(path)]
    return [(key, datum.label, datum_pixels(datum).tolist()) for key, datum in datums]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[needs_leveldb] if "leveldb" in name else [])
        for name in data_cases.CONVERSIONS
    ],
)
def test_the_result_is_caffes(name, run):
    command = data_cases.CONVERSIONS[name].removesuffix(name) + "ours"
    assert run(command)[0] == 0
    if name.endswith(".mean"):
        assert Path("ours").read_bytes() == Path(name).read_bytes()
    elif name == "gray_png":  # two encoders compress the same pixels differently
        assert images("ours") == images(name)
    else:
        read = read_records if "leveldb" in name else data_cases.lmdb_records
        assert list(read("ours")) == list(read(name))


def test_cifar_is_caffes(run, tmp_path):
    data_cases.write_cifar(tmp_path / "cifar")
    assert run("convert_cifar_data cifar out lmdb")[0] == 0
    digests = [data_cases.digest(f"out/cifar10_{part}_lmdb") for part in ("train", "test")]
    assert digests == Path("cifar.sha256").read_text().split()
    shutil.rmtree("cifar")
    shutil.rmtree("out")


@pytest.mark.parametrize("backend", BACKENDS)
def test_real_caffe_reads_our_database_and_logs_the_same_means(backend, run, reference_caffe):
    run(f"convert_imageset -backend {backend} -encode_type png images same.txt db")
    _, ours = run("compute_image_mean db")
    command = [reference_caffe / "bin/compute_image_mean", "-logtostderr", "-backend", backend]
    caffes = subprocess.run([*command, "db", "mean"], capture_output=True, text=True, check=True)
    assert Path("mean").read_bytes() == Path("raw.mean").read_bytes()
    means = [re.findall(r"mean_value channel \[\d\]: ?(.*)", log) for log in (ours, caffes.stderr)]
    assert len(means[0]) == 3
    np.testing.assert_allclose(*np.array(means, float), rtol=1e-5)


def test_mnist_may_be_gzipped(run):
    for name in ("images", "labels"):
        Path(name + ".gz").write_bytes(gzip.compress(Path(name + ".idx").read_bytes()))
    assert run("convert_mnist_data images.gz labels.gz db")[0] == 0
    assert list(read_records("db")) == list(read_records("mnist"))


def test_shuffle_keeps_each_image_with_its_label_and_needs_no_slash(run):
    Path("many.txt").write_text(Path("same.txt").read_text() * 8)
    assert run("convert_imageset -shuffle images many.txt db")[0] == 0
    found, plain = ([(key[9:], *rest) for key, *rest in images(db)] for db in ("db", "raw"))
    assert found != plain * 8
    assert sorted(found) == sorted(plain * 8)


def test_encoding_keeps_a_file_only_if_it_already_is_the_wanted_image(run):
    Path("two.txt").write_text("rgb.jpg 0\nexif6.jpg 1\nrgba.png 2\n")
    assert run("convert_imageset -encode_type jpg kinds two.txt db")[0] == 0
    datums = [parse_datum(value) for _, value in read_records("db")]
    assert datums[0].data == Path("kinds/rgb.jpg").read_bytes()
    assert [datum_pixels(datum).shape for datum in datums] == [(3, 6, 10), (3, 10, 6), (3, 6, 10)]
    assert all(datum.data.startswith(b"\xff\xd8") for datum in datums)


def test_each_skipped_image_is_named(run):
    status, log = run("convert_imageset images holes.txt db")
    assert status == 0
    assert re.search(r"holes\.txt:2: .*absent\.png.*\n.*holes\.txt:3: .*\n.*2 of the 4", log)


def test_the_mean_of_many_floats_does_not_drift(run):
    write_lmdb("db", [datum(np.float32([[[0.1, 1e6 + 0.0625]]]))] * 3000)
    assert run("compute_image_mean db mean")[0] == 0
    np.testing.assert_array_equal(read_blob("mean").data.ravel(), np.float32([0.1, 1e6 + 0.0625]))


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("convert_imageset kinds same.txt db", "none of its 5 images could be read"),
        ("convert_imageset images none.txt db", "the image list .* does not exist"),
        ("convert_imageset images same.txt raw", "raw already exists; to replace it"),
        ("convert_imageset -check_size images mixed.txt db", r"mixed\.txt:2: .*3x30x32.*3x7x9"),
        ("convert_imageset -encode_type gpj images same.txt db", 'encode images as "gpj"'),
        ("convert_imageset -backend lmbd images same.txt db", "lmbd"),
        ("convert_imageset images same.txt", "required"),
        ("convert_mnist_data labels.idx images.idx db", "not an MNIST image file"),
        ("convert_mnist_data images.idx few.idx db", "has 13 images, but few.idx has 2 labels"),
        ("convert_mnist_data cut.idx labels.idx db", r"shape \(13, 5, 4\) and holds 84 bytes"),
        ("convert_mnist_data cut.gz labels.idx db", "damaged"),
        ("convert_cifar_data images . lmdb", r"data_batch_1\.bin does not exist.* binary version"),
        ("convert_cifar_data . . lmdb", "has 100 bytes"),
        ("compute_image_mean mixed mean", r'"00000001_mixed 1\.png" of mixed: .* is 3x30x32'),
        ("compute_image_mean raw none/mean", "the folder .*none does not exist"),
    ],
)
def test_a_failure_says_why_and_leaves_nothing(command, problem, run):
    content = Path("images.idx").read_bytes()
    Path("few.idx").write_bytes(idx(noise(2)))
    Path("cut.gz").write_bytes(gzip.compress(content)[:-9])
    for name in ("cut.idx", "data_batch_1.bin"):
        Path(name).write_bytes(content[:100])
    before = sorted(os.listdir())
    status, log = run(command)
    assert status == 1
    assert re.search(problem, log.splitlines()[-1])
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize(
    ("first", "second"),
    [("1", "1 2"), ("1", "0,5"), ("1", "cat 1"), ("1 2", "1 2 3"), ("1", "1 2 3")],
)
@pytest.mark.parametrize("name", ["a.png", "my photo"])
def test_a_line_with_more_labels_is_an_error(name, first, second):
    Image.new("RGB", (2, 2)).save(name, "PNG")
    second = second.replace("cat", "cat" if "." in name else "3")
    Path("more.txt").write_text(f"{name} {first}\n{name} {second}\n")
    with pytest.raises(DataError, match=rf"more\.txt:2: .* follows the image {name}"):
        convert_imageset("./", "more.txt", "more")
    assert not Path("more").exists()


@pytest.mark.parametrize(
    ("gray", "orientation", "shape"), [(True, 1, (1, 8, 16)), (False, 6, (3, 16, 8))]
)
def test_an_encoded_record_is_grey_and_upright_as_its_pixels_would_be(gray, orientation, shape):
    Image.new("RGB", (16, 8), "red").save("a.jpg", exif=oriented(orientation))
    Path("one.txt").write_text("a.jpg 0")
    convert_imageset("./", "one.txt", "one", options=ImageOptions(gray=gray, encoding=""))
    ((_, value),) = read_records("one")
    assert datum_pixels(parse_datum(value)).shape == shape
