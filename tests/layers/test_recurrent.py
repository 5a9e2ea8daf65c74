"""What LSTM and RNN have in common."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.core.errors import DefinitionError, ShapeError
from tests.support.layers import check_gradients, make_layer, normal
from tests.support.small_nets import layer, run_both_ways, small_net

pytestmark = pytest.mark.parametrize(("kind", "states"), [("LSTM", 2), ("RNN", 1)])

X = normal(4, 2, 3, 2)
CONT = np.array([[1, 0], [1, 1], [0, 0.5], [1, 1]])


def options(expose_hidden=False):
    return f"recurrent_param {{ num_output: 3 expose_hidden: {str(expose_hidden).lower()} }}"


def text(kind, expose_hidden=False):
    return f'type: "{kind}" {options(expose_hidden)}'


@pytest.mark.parametrize("static", [[], [normal(2, 5)]], ids=["plain", "static"])
def test_gradients_from_a_carried_state(kind, states, static):
    state = [normal(2, 3, seed=k) for k in range(states)]
    check_gradients(text(kind), X, CONT, *static, state=state)


@pytest.mark.parametrize("static", [[], [normal(2, 5)]], ids=["plain", "static"])
def test_gradients_through_exposed_states(kind, states, static):
    first = [normal(1, 2, 3, seed=k) for k in range(states)]
    check_gradients(text(kind, True), X, CONT, *static, *first, tops=1 + states)


def test_params_are_in_caffes_order(kind, states):
    shapes = [param.shape for param in make_layer(text(kind), X.shape, (4, 2), (2, 5))[1]]
    assert (
        shapes
        == {
            "LSTM": [(12, 6), (12,), (12, 5), (12, 3)],
            "RNN": [(3, 6), (3,), (3, 5), (3, 3), (3, 3), (3,)],
        }[kind]
    )


def test_multiplications(kind, states):
    bottoms = [X.shape, (4, 2), (2, 5)]
    count = make_layer(text(kind), *bottoms)[0].multiplications(bottoms, [(4, 2, 3)])
    each_unit = 8 * 6 + 8 * 3 + 2 * 5
    assert count == {"LSTM": 12 * each_unit, "RNN": 3 * each_unit + 8 * 3 * 3}[kind]


def test_a_sequence_may_be_fed_in_pieces_of_any_length(kind, states, device):
    net = small_net(layer(kind, "x cont", "y", options()), x=X, cont=CONT)
    pieces = []
    for steps in np.s_[:1], np.s_[1:1], np.s_[1:]:
        net.blobs["x"].reshape(X[steps].shape)
        net.blobs["cont"].reshape(CONT[steps].shape)
        pieces.append(net.forward(x=X[steps], cont=CONT[steps])["y"].copy())
    whole = small_net(layer(kind, "x cont", "y", options()), x=X, cont=CONT).forward()["y"]
    assert_allclose(np.concatenate(pieces), whole, atol=1e-6)


def test_cont_zero_forgets_the_last_call(kind, states, device):
    net = small_net(layer(kind, "x cont", "y", options()), x=X, cont=CONT)
    first, second = net.forward()["y"].copy(), net.forward()["y"]
    assert_allclose(second[:, 1], first[:, 1], atol=1e-6)
    assert abs(second[0, 0] - first[0, 0]).max() > 0.01


def test_the_first_streams_keep_their_state_when_the_others_go(kind, states, device):
    net, unchanged = (
        small_net(layer(kind, "x cont", "y", options()), x=X, cont=CONT) for _ in "ab"
    )
    net.forward()
    unchanged.forward()
    net.blobs["x"].reshape(4, 1, 3, 2)
    net.blobs["cont"].reshape(4, 1)
    first_stream = net.forward(x=X[:, :1], cont=CONT[:, :1])["y"]
    assert_allclose(first_stream, unchanged.forward()["y"][:, :1], atol=1e-6)


def test_backward_leaves_the_state_alone(kind, states, device):
    nets = [small_net(layer(kind, "x cont", "y", options()), x=X, cont=CONT) for _ in range(2)]
    nets[0].backward()
    run_both_ways(nets[0], y=1).backward()
    nets[1].forward()
    assert_allclose(nets[0].forward()["y"], nets[1].forward()["y"], atol=1e-6)


@pytest.mark.parametrize(
    ("shapes", "tops", "message"),
    [
        ([(4,), (4,)], 1, r"must be \(steps, streams, \.\.\.\)"),
        ([(4, 2, 3), (4, 2, 1)], 1, r"is cont, so it must be \(steps, streams\) = \(4, 2\)"),
        ([(4, 2, 3), (4, 2), (4, 2, 3)], 1, "an item for each of 2 streams"),
        ([(4, 2, 3), (4, 2), (2,), (2,)], 1, "4 bottoms; without expose_hidden"),
        ([(4, 2, 3), (4, 2)], 2, "2 tops; without expose_hidden"),
    ],
)
def test_errors(kind, states, shapes, tops, message):
    with pytest.raises(DefinitionError, match=message):
        make_layer(text(kind), *shapes, tops=tops)


def test_errors_with_expose_hidden(kind, states):
    inputs, exposed = [(4, 2, 3), (4, 2)], text(kind, True)
    with pytest.raises(DefinitionError, match=r"2 bottoms; with expose_hidden.*the first h"):
        make_layer(exposed, *inputs, tops=1 + states)
    with pytest.raises(DefinitionError, match=r"with expose_hidden.*the last h"):
        make_layer(exposed, *inputs, *[(1, 2, 3)] * states)
    with pytest.raises(ShapeError, match=r"first state.*\(1, 2, 3\)"):
        make_layer(exposed, *inputs, *[(2, 3)] * states, tops=1 + states)


def test_num_output_is_needed(kind, states):
    with pytest.raises(DefinitionError, match="num_output of 1 or more"):
        make_layer(f'type: "{kind}"', (4, 2, 3), (4, 2))


def test_inputs_must_keep_their_size(kind, states):
    subject, _ = make_layer(text(kind), (4, 2, 3), (4, 2), (2, 5))
    with pytest.raises(ShapeError, match=r'"x0".*has 7 values.*take 3'):
        subject.infer_shapes([(4, 2, 7), (4, 2), (2, 5)])
    with pytest.raises(ShapeError, match=r'"x2".*has 6 values.*take 5'):
        subject.infer_shapes([(4, 2, 3), (4, 2), (2, 6)])
