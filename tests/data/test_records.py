"""Reading many values at once."""

import numpy as np
import pytest

from pycaffe_lite.core.errors import DataError
from pycaffe_lite.data.records import Extent, SharedFile, read_values

CONTENT = np.random.default_rng(0).bytes(200_000)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "values").write_bytes(CONTENT)
    file = SharedFile(str(tmp_path / "values"))
    yield file
    file.close()


@pytest.mark.parametrize(
    ("offsets", "calls"),
    [
        ([0, 10, 25, 4000], 1),
        ([0, 100_000, 100_010, 50, 50, 55], 5),
        (range(0, 12_000, 12), 4),  # more buffers than one call takes
    ],
)
def test_neighbours_take_one_call(file, offsets, calls, monkeypatch):
    made, read = [], file.read_into
    monkeypatch.setattr(file, "read_into", lambda *given: made.append(read(*given)))
    values = [b"0123456789", *(Extent(file, offset, 10) for offset in offsets)]
    targets = [(bytearray(3), bytearray(7), bytearray()) for _ in values]
    read_values(values, targets)
    assert list(map(b"".join, targets)) == [values[0], *(CONTENT[at : at + 10] for at in offsets)]
    assert len(made) == calls


def test_a_value_past_the_end_is_an_error(file):
    values = [Extent(file, len(CONTENT) - 20, 10), Extent(file, len(CONTENT) - 5, 10)]
    with pytest.raises(DataError, match="cut short"):
        read_values(values, [[bytearray(10)], [bytearray(10)]])
