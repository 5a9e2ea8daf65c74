import pytest

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

scale, bias = block("Scale", "scale_param"), block("Bias", "bias_param")
X = [[1, 2], [3, 4]]


def test_values():
    shifted = run_layer(scale("bias_term: true"), X, params=[[10, 100], [1, 2]])
    assert shifted.top.tolist() == [[11, 202], [31, 402]]
    assert run_layer(scale("axis: 0"), X, [10, 100]).top.tolist() == [[10, 20], [300, 400]]
    assert run_layer(bias(), X, params=[[10, 100]]).top.tolist() == [[11, 102], [13, 104]]
    assert run_layer(bias("axis: 9"), X, 5).top.tolist() == [[6, 7], [8, 9]]


def test_a_factor_starts_at_one_unless_it_has_a_filler():
    assert make_layer(scale(), (2, 3))[1][0].filler == 1
    assert make_layer(scale("filler { value: 3 }"), (2, 3))[1][0].filler.value == 3


@pytest.mark.parametrize(
    "layer", [scale, bias, lambda s: scale(f"bias_term: true {s}")], ids=["scale", "bias", "both"]
)
@pytest.mark.parametrize(
    ("fields", "operand"),
    [
        ("", None),
        ("num_axes: 0", None),
        ("axis: 0 num_axes: -1", None),
        ("axis: -1", None),
        ("", (3, 4)),
        ("axis: 0", (1, 3)),
        ("", ()),
    ],
)
def test_gradients(layer, fields, operand):
    # A batch of 1 is where Caffe overwrites the factor's diff instead of adding to it.
    second = [] if operand is None else [normal(*operand)]
    check_gradients(layer(fields), normal(1, 3, 4), *second)


@pytest.mark.parametrize("layer", [scale, bias], ids=["scale", "bias"])
def test_misfits(layer):
    with pytest.raises(ShapeError, match=r'"x1" of shape \(3, 1\) must match .* do not broadcast'):
        make_layer(layer(), (2, 3, 4), (3, 1))
    with pytest.raises(ShapeError, match=r"num_axes 3 from axis 1 .* use 0\.\.2"):
        make_layer(layer("num_axes: 3"), (2, 3, 4))
    with pytest.raises(ShapeError, match=r"its blob of shape \(3,\) must match"):
        make_layer(layer(), (2, 3))[0].infer_shapes([(2, 4)])


def test_a_given_factor_must_keep_the_shape_of_the_learned_bias():
    layer, _ = make_layer(scale("axis: 0 bias_term: true"), (2, 3), (2,))
    with pytest.raises(ShapeError, match=r"must keep the bias's shape \(2,\)"):
        layer.infer_shapes([(4, 3), (4,)])
