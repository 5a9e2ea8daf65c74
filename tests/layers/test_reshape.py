import pytest

from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import block, make_layer

flatten, reshape = block("Flatten", "flatten_param"), block("Reshape", "reshape_param")


@pytest.mark.parametrize(
    ("text", "bottom", "top"),
    [
        (flatten(), (2, 3, 4), (2, 12)),
        (flatten("axis: 0 end_axis: -2"), (2, 3, 4), (6, 4)),
        (flatten(), (0, 3, 4), (0, 12)),
        (reshape("shape { dim: [0, -1, 2] }"), (2, 3, 4), (2, 6, 2)),
        (reshape("axis: -2 shape { dim: [2, 2] }"), (2, 3, 4), (2, 3, 2, 2)),
        (reshape("axis: -1 shape { dim: 1 }"), (2, 3), (2, 3, 1)),
        (reshape("num_axes: 0 shape { dim: [1, -1] }"), (2, 3), (1, 1, 2, 3)),
        (reshape("shape {}"), (1, 1), ()),
        (reshape("shape { dim: [0, -1] }"), (0, 3, 4), (0, 12)),
        (reshape("shape { dim: [-1, 6] }"), (0, 3, 4), (0, 6)),
    ],
)
def test_shapes(text, bottom, top):
    assert make_layer(text, bottom)[0].infer_shapes([bottom]) == [top]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (flatten("axis: 2 end_axis: 0"), "end_axis 0 comes before axis 2"),
        (flatten("end_axis: 3"), "end_axis 3 does not exist"),
        (reshape("shape { dim: [-1, -1] }"), "a single -1"),
        (reshape("shape { dim: [-2, 12] }"), "only sizes"),
        (reshape("shape { dim: [5, -1] }"), r"24 values, which do not fill the shape \(5, -1\)"),
        (reshape("shape { dim: [5, 5] }"), "do not fill"),
        (reshape("shape { dim: [0, 0, 0, 0] }"), "copies an axis"),
        (reshape("axis: 4 shape { dim: 1 }"), r"use -4\.\.3"),
        (reshape("axis: 1 num_axes: 3 shape { dim: 12 }"), r"use 0\.\.2"),
    ],
)
def test_errors(text, message):
    with pytest.raises(DefinitionError, match=message):
        make_layer(text, (2, 3, 4))
