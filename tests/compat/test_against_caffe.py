import numpy as np
import pytest
from google.protobuf import text_format

import caffe
from tests.support.compat_cases import ARRAY_CASES, GOLDEN, NET_CASES, classifying


def assert_recorded(case):
    ours = dict(case(caffe))
    with np.load(GOLDEN / f"{case.__name__}.npz") as theirs:
        assert list(ours) == list(theirs)
        for name, values in ours.items():
            tolerance = 1e-5 * abs(theirs[name]).max()
            np.testing.assert_allclose(
                values, theirs[name], 0, tolerance, err_msg=name, strict=True
            )


@pytest.mark.parametrize("case", [case for case in ARRAY_CASES if case is not classifying])
def test_arrays_are_real_caffes(case):
    pytest.importorskip("scipy")
    assert_recorded(case)


def test_predictions_are_real_caffes(device):
    pytest.importorskip("scipy")
    assert_recorded(classifying)


@pytest.mark.parametrize("case", NET_CASES)
def test_net_specs_are_real_caffes(case):
    theirs = (GOLDEN / f"{case.__name__}.txt").read_text()
    assert case(caffe) == text_format.Parse(theirs, caffe.proto.caffe_pb2.NetParameter())
