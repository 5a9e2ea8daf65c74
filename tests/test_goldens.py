"""Every case under tests/golden gives real Caffe's blobs, gradients and names."""

import pytest

from pycaffe_lite.net import Net
from tests.support import goldens

# Some cases are odd on purpose, and we warn about them.
pytestmark = pytest.mark.filterwarnings("ignore::pycaffe_lite.core.errors.CaffeWarning")


@pytest.mark.parametrize("stepwise", [False, True], ids=["whole", "layer-by-layer"])
@pytest.mark.parametrize("case", goldens.find_cases(), ids=lambda case: case.name)
def test_case_gives_real_caffes_numbers(case, stepwise, device):
    given, expected, outline = case.read_record()
    net = case.load(Net)
    assert goldens.outline(net) == outline

    actual = case.run(net, given, stepwise)

    assert sorted(actual) == sorted(expected)
    errors = {
        key: goldens.relative_error(actual[key], expected[key])
        for key in expected
        if not case.skips(key)
    }
    assert {key: error for key, error in errors.items() if error > goldens.TOLERANCE} == {}
