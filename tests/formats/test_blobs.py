import struct

import numpy as np
import pytest

from pycaffe_lite.core.errors import FormatError, Where
from pycaffe_lite.formats import blobs
from pycaffe_lite.formats import caffe_pb2 as pb

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


def read(**fields):
    return blobs.from_proto(pb.BlobProto(**fields), Where())


@pytest.mark.parametrize("legacy", [False, True])
def test_writes_the_bytes_that_protobuf_writes(legacy, tmp_path):
    blobs.write_blob(tmp_path / "mean", VALUES.T, legacy)
    sizes = {"num": 1, "channels": 1, "height": 3, "width": 2}
    expected = pb.BlobProto(data=VALUES.T.flat, **(sizes if legacy else {"shape": {"dim": [3, 2]}}))
    assert (tmp_path / "mean").read_bytes() == expected.SerializeToString()


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (2, 3), (1, 2, 1, 2, 2)])
def test_round_trip(shape, tmp_path):
    values = np.full(shape, 12.1, np.float32)  # its bytes are all printable, or nearly
    blobs.write_blob(tmp_path / "mean", values)
    np.testing.assert_array_equal(blobs.read_blob(tmp_path / "mean").data, values, strict=True)


def test_only_a_legacy_shape_may_be_padded():
    legacy = read(num=1, channels=1, height=1, width=2, data=[1, 2])
    assert [legacy.fits(s) for s in [(2,), (1, 2), (2, 1), (1, 1, 1, 1, 2)]] == [1, 1, 0, 0]
    assert not read(shape={"dim": [1, 1, 1, 2]}, data=[1, 2]).fits((1, 2))
    assert not read(shape={"dim": [1]}, data=[1]).fits(())


def test_doubles_win_over_floats():
    blob = read(shape={"dim": [2]}, data=[1, 2], double_data=[3, 1e300], diff=[5, 6])
    assert (blob.data.tolist(), blob.diff.tolist()) == ([3, np.inf], [5, 6])


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 1000])
def test_unpacked_and_split_fields_are_joined(count):
    one_by_one = b"".join(b"\x2d" + struct.pack("<f", value) for value in range(count))
    rest = pb.BlobProto(data=[-1, -2], shape={"dim": [2 * count + 2]}).SerializeToString()
    message = one_by_one + rest + one_by_one
    blob = blobs.decode_blob(memoryview(message), Where())
    assert blob.data.tolist() == list(pb.BlobProto.FromString(message).data)


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"shape": {"dim": [3]}, "data": [1]}, "needs 3 values but has 1"),
        ({"shape": {"dim": [1]}, "data": [1], "diff": [1, 2]}, "needs 1 values but has 2"),
        ({"shape": {"dim": [10**9, 2]}}, "needs 2000000000 values but has 0"),
        ({"shape": {"dim": [0, 2**62]}}, "impossible shape"),
        ({"shape": {"dim": [-1, -1]}, "data": [1]}, "impossible shape"),
        ({"shape": {"dim": [1] * 99}, "data": [1]}, "more than 32 axes"),
    ],
)
def test_a_shape_must_agree_with_the_values(fields, says):
    with pytest.raises(FormatError, match=says):
        read(**fields)


def test_a_numpy_file_given_as_a_mean(tmp_path):
    np.save(tmp_path / "mean.npy", VALUES)
    with pytest.raises(FormatError, match=r"a NumPy array.*array_to_blobproto"):
        blobs.read_blob(tmp_path / "mean.npy")
