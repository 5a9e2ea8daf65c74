"""Every source layer, the transformer, decoding and resizing, against real Caffe's records."""

import h5py
import numpy as np
import pytest

from pycaffe_lite.net import Net
from tests.support import data_cases
from tests.support.data_inputs import image_kinds
from tests.support.data_nets import load, needs_leveldb, unpack_goldens

DECODING = data_cases.decoding_cases(image_kinds())
#: In grey levels. Every other kind of image must be exact.
DECODING_TOLERANCES = {
    # libpng mixes the colours before it drops the low 8 bits, and Pillow drops them first.
    "rgb16.png/gray": 1,
    "rgba16.png/gray": 1,
    # The reference's libjpeg 9 and Pillow's libjpeg-turbo enlarge the colour planes differently.
    "subsampled.jpg/color": 4,
    "subsampled.jpg/native": 4,
}


@pytest.fixture(scope="module")
def recorded():
    cases = {}
    with np.load(data_cases.GOLDEN / "tops.npz") as arrays:
        for key, values in arrays.items():
            case, name = key.split(": ")
            cases.setdefault(case, {})[name] = values
    return cases


@pytest.fixture(scope="module")
def golden_folder(tmp_path_factory):
    return unpack_goldens(tmp_path_factory.mktemp("golden"))


@pytest.fixture
def _inputs(in_scratch_folder, golden_folder, monkeypatch):
    monkeypatch.chdir(golden_folder)


@pytest.mark.usefixtures("_inputs", "device")
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[needs_leveldb] if "leveldb" in n else []) for n in data_cases.CASES],
)
def test_tops_are_caffes(name, recorded, tmp_path):
    tops = data_cases.run(data_cases.CASES[name], Net, tmp_path)
    assert tops.keys() == recorded[name].keys()
    for key, expected in recorded[name].items():
        np.testing.assert_array_equal(tops[key], expected, key, strict=True)


@pytest.mark.usefixtures("_inputs")
@pytest.mark.parametrize("name", DECODING)
def test_images_decode_as_in_caffe(name, recorded, tmp_path):
    image = data_cases.run(DECODING[name], Net, tmp_path)["data 1"]
    tolerance = DECODING_TOLERANCES.get(name, 0)
    np.testing.assert_allclose(image, recorded[name]["data 1"], 0, tolerance, strict=True)


@pytest.mark.usefixtures("_inputs", "device")
def test_hdf5_output_writes_caffes_datasets():
    load(data_cases.HDF5_OUTPUT).forward()
    with h5py.File("output.h5") as ours, h5py.File("output_from_caffe.h5") as caffes:
        assert list(ours) == list(caffes) == ["data", "label"]
        for name in caffes:
            np.testing.assert_array_equal(ours[name][()], caffes[name][()], strict=True)
