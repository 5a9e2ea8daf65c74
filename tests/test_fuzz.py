"""Seeded mutations of good files for each reader, and the inputs that longer fuzzing has found."""

import io
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pycaffe_lite.core.errors import FormatError
from pycaffe_lite.data.images import decode_image
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.definitions import read_binary_net
from pycaffe_lite.formats.solver_state import read_state
from tests.support.data_inputs import png
from tests.support.fuzz_targets import TARGETS


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_file_is_read_or_refused_with_our_error(name):
    target = TARGETS[name]
    seeds, words = target.seeds(), [word.encode() for word in target.words()]
    pieces = st.binary(max_size=4) | st.sampled_from([b"\xff" * 9, b"\0" * 4, *words])
    edits = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 4), pieces), max_size=3)
    outcomes = set()

    @settings(
        max_examples=100,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, len(seeds) - 1), edits)
    def check(seed, edits):
        content = bytearray(seeds[seed])
        for thousandths, removed, inserted in edits:
            start = len(content) * thousandths // 1000
            content[start : start + removed] = inserted
        outcomes.add(target(bytes(content)))

    check()
    assert len(outcomes) > 1, "the mutations should leave some files readable, and spoil others"


def test_names_in_an_old_encoding_survive_a_binary_upgrade():
    net = pb.NetParameter(input=["caf?"], input_dim=[1] * 4, layers=[{"name": "caf?", "type": 18}])
    Path("w").write_bytes(net.SerializeToString().replace(b"caf?", b"caf\xe9"))
    source, relu = read_binary_net("w").message.layer
    assert source.top[0] == relu.name == "caf\u00e9"


def test_an_hdf5_type_in_place_of_a_value():
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file.create_group("history")
        file["iter"] = np.dtype("i4")
    Path("state").write_bytes(content.getvalue())
    with pytest.raises(FormatError, match='"/iter" does not hold one value'):
        read_state("state")


def test_turning_an_image_grey_takes_little_more_than_the_image():
    content = png(np.zeros((1000, 1000, 3), np.uint8), 2)
    decode_image(png(np.zeros((1, 1, 3), np.uint8), 2), "gray")  # the imports
    tracemalloc.start()
    try:
        decode_image(content, "gray")
        assert tracemalloc.get_traced_memory()[1] < 16 * 1000 * 1000
    finally:
        tracemalloc.stop()
