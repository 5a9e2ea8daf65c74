import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

from pycaffe_lite.core.errors import DataError, DefinitionError, ShapeError
from pycaffe_lite.data import hdf5_reader
from tests.support.data_cases import HDF5_OUTPUT, hdf5_data, layer
from tests.support.data_inputs import write_hdf5
from tests.support.data_nets import load, take
from tests.support.training import environment


def write_counting(path, rows, width=3, **options):
    labels = np.array(rows, np.float32)
    write_hdf5(path, {"data": np.outer(labels, np.ones(width)), "label": labels}, **options)


def test_the_source_may_be_the_file_itself_and_may_then_go(device):
    write_counting("a.h5", range(4))
    net = load(hdf5_data("a.h5"))
    Path("a.h5").unlink()
    assert take(net, 8).tolist() == [0, 1, 2, 3] * 6


@pytest.mark.parametrize("dtype", ["?", "f2", ">i2", "u8"])
def test_any_kind_of_number_becomes_float32(dtype):
    write_hdf5("a.h5", {"label": np.array([1, 0, 1], dtype)})
    assert take(load(hdf5_data("a.h5", tops=["label"])), 1).tolist() == [1, 0, 1]


def test_shuffle_permutes_the_files_and_the_rows_within_each(device):
    for index in range(3):
        write_counting(f"{index}.h5", range(10 * index, 10 * index + 10))
    write_counting("empty.h5", [])
    Path("list.txt").write_text("0.h5\nempty.h5\n1.h5\n2.h5")
    epochs = take(load(hdf5_data("list.txt", 20, "shuffle: true")), 60).reshape(40, 3, 10)
    assert (np.sort(epochs.reshape(40, 30)) == np.arange(30)).all()
    files = epochs // 10
    assert (files == files[:, :, :1]).all()
    assert len(np.unique(files[:, :, 0], axis=0)) == 6
    assert len(np.unique(epochs.reshape(120, 10) % 10, axis=0)) == 120


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
@pytest.mark.parametrize("shuffle", ["false", "true"])
def test_a_file_larger_than_the_window_is_read_whole_in_each_epoch(shuffle, options, monkeypatch):
    monkeypatch.setattr(hdf5_reader, "WINDOW_BYTES", 16 * 100)
    write_counting("a.h5", range(1001), **options)
    net = load(hdf5_data("a.h5", 77, f"shuffle: {shuffle}"))
    rows = np.concatenate([np.column_stack(list(net.forward().values())) for _ in range(26)])
    assert (rows == rows[:, :1]).all()
    epochs = rows[:, 0].reshape(2, 1001)
    assert (np.sort(epochs) == np.arange(1001)).all()
    order = np.corrcoef([*epochs, np.arange(1001)])[np.triu_indices(3, 1)]
    assert abs(order).max() < 0.25 if shuffle == "true" else order.min() > 0.9999999


def test_memory_follows_the_window_and_not_the_file(monkeypatch):
    monkeypatch.setattr(hdf5_reader, "WINDOW_BYTES", 1 << 18)
    write_counting("a.h5", range(2000), 1000)  # 8 MB as float32
    load(hdf5_data("a.h5", 10)).forward()  # imports
    tracemalloc.start()
    try:
        take(load(hdf5_data("a.h5", 10, "shuffle: true")), 30)
        assert tracemalloc.get_traced_memory()[1] < 1_500_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda f: f.update(labels=[1, 2]), 'no dataset "label".*did you mean "labels"'),
        (lambda f: f.update(label=[1, 2, 3]), r'"data" is \(2, 3\), "label" is \(3,\)'),
        (lambda f: f.update(label=[b"a", b"b"]), "store floats or integers"),
        (lambda f: f.update(label=1), "has no axes"),
        (lambda f: f.update(label=np.ones((2, 2))), r"\(2,\), but in .*a\.h5 they have \(\)"),
        (lambda f: f.update(label=h5py.ExternalLink("a.h5", "label")), "in another file"),
        (lambda f: f.create_dataset("label", (2,), "f4", external="a.h5"), "in another file"),
        (lambda f: f.create_dataset("label", (10**15,), "f4", chunks=(9,)), "hardly any"),
    ],
)
def test_a_bad_file_is_reported_on_loading_with_its_line(make, problem):
    write_counting("a.h5", range(2))
    with h5py.File("b.h5", "w") as file:
        file["data"] = np.ones((2, 3))
        make(file)
    Path("list.txt").write_text("a.h5\nb.h5\n")
    with pytest.raises(DataError, match=rf'layer "source" .*list\.txt:2: .*b\.h5: .*{problem}'):
        load(hdf5_data("list.txt"))


def test_a_cut_file_is_reported():
    write_counting("a.h5", range(200))
    Path("a.h5").write_bytes(Path("a.h5").read_bytes()[:3000])
    with pytest.raises(DataError, match=r"cannot read a\.h5 as HDF5"):
        load(hdf5_data("a.h5"))


def test_transform_param_is_refused():
    text = layer("HDF5Data", "hdf5_data_param", 'source: "a" batch_size: 1', "scale: 2")
    with pytest.raises(DefinitionError, match=r":4: .*takes no transform_param"):
        load(text)


def test_output_replaces_the_file_at_its_first_pass_then_appends(device):
    write_counting("h5.txt", range(4))
    Path("output.h5").write_text("older")
    net = load(HDF5_OUTPUT)
    assert Path("output.h5").read_text() == "older"
    for passes in (1, 2, 3):
        net.forward()
        with h5py.File("output.h5") as file:
            assert file["data"].shape == (3 * passes, 3, 1, 1)
            assert file["label"][:, 0, 0, 0].tolist() == [i % 4 for i in range(3 * passes)]


def test_output_refuses_rows_that_do_not_fit_and_keeps_the_file_whole():
    inputs = layer("Input", "input_param", "shape { dim: [2, 3] } shape { dim: 2 }")
    text = inputs + HDF5_OUTPUT[HDF5_OUTPUT.index('layer { name: "out"') :]
    with pytest.raises(DataError, match=r"the folder .*none does not exist"):
        load(text.replace("output.h5", "none/output.h5"))
    net = load(text)
    net.forward()
    for shape, problem in (((3,), "as many rows"), ((2, 2), "cannot follow")):
        net.blobs["label"].reshape(*shape)
        with pytest.raises(ShapeError, match=problem):
            net.forward()
    with h5py.File("output.h5") as file:
        assert len(file["data"]) == len(file["label"]) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize(("width", "limit"), [(5000, 1000), (5000, 7 << 20), (3, 400_000)])
def test_a_full_disk_keeps_the_rows_of_the_earlier_passes(width, limit):
    script = f"""if True:
        import resource, caffe
        net = caffe.Net('''input: ["x", "y"] input_dim: [99, {width}, 1, 1, 99, 1, 1, 1]
            layer {{ name: "out" type: "HDF5Output" bottom: "x" bottom: "y"
                     hdf5_output_param {{ file_name: "out.h5" }} }}''', caffe.TEST)
        net.forward()
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
        try:
            for passes in range(1, 9999):
                net.forward(x=[[[[passes]]]] * 99, y=[[[[passes]]]] * 99)
        except caffe.DataError:
            print(passes)"""
    passes = int(subprocess.check_output([sys.executable, "-Bc", script], env=environment()))
    with h5py.File("out.h5") as file:
        for name in "data", "label":
            assert file[name][:, -1, 0, 0].tolist() == np.repeat(range(passes), 99).tolist()
        needed = file["data"].nbytes + file["label"].nbytes
    assert Path("out.h5").stat().st_size < needed + 150_000
