"""A user's ArrayLayer gets a generated kernel, as long as its code keeps doing the same."""

import numpy as np
import pytest

from pycaffe_lite import ArrayLayer, register_layer
from pycaffe_lite.layers.base import REGISTRY
from tests.support.cpu_plans import layer, make_net, noise, run
from tests.support.gpu_nets import steps

SHAPE, KNOBS = (2, 8, 3, 3), {}


@pytest.fixture
def net_with(any_gpu):
    def make(forward, backward=None):
        methods = {"forward": lambda _, bottoms, tops, ctx: forward(*bottoms, *tops)}
        if backward:
            methods["backward"] = lambda _, x, y, dy, dx, ctx: backward(*dy, *dx)
        register_layer("Mine")(type("Mine", (ArrayLayer,), methods))
        return make_net(layer("Mine"), SHAPE, training=bool(backward))

    yield make
    REGISTRY.pop("Mine")


def is_generated(net):
    return not any(step.plain for step in steps(net))


@pytest.mark.parametrize(
    ("formula", "generated"),
    [
        (lambda x: x * np.tanh(np.log1p(np.exp(x))), True),
        (lambda x: x / np.sqrt((x**2).mean(axis=1, keepdims=True) + 1e-5), True),
        (lambda x: np.concatenate([x[:, 4:], -x[:, :4, ::-1]], axis=1).clip(-1, 1), True),
        (lambda x: x @ x, False),
        (lambda x: x if x.max() > 100 else -x, False),
    ],
)
def test_it_gives_numpys_values(net_with, formula, generated):
    net = net_with(lambda x, y: np.copyto(y, formula(x)))
    for seed in range(3):
        x = noise(SHAPE, seed)
        np.testing.assert_allclose(net.forward(data=x)["out"], formula(x), atol=1e-5)
    assert is_generated(net) == generated


def test_a_python_value_that_changes_is_followed(net_with):
    KNOBS.update(forward=2, backward=-1)
    net = net_with(
        lambda x, y: np.multiply(x, KNOBS["forward"], out=y),
        lambda dy, dx: np.multiply(dy, KNOBS["backward"], out=dx),
    )
    x = noise(SHAPE)
    for _ in range(3):
        run(net, x)
    assert is_generated(net)
    net.forward()
    KNOBS["backward"] = -0.5
    np.testing.assert_array_equal(net.backward(out=x)["data"], -0.5 * x)
    for KNOBS["forward"] in (3, 4, 5):
        np.testing.assert_array_equal(run(net, x)["out"], KNOBS["forward"] * x)
    assert not is_generated(net)


def test_random_numbers_of_the_host_stay_random(net_with):
    rng = np.random.default_rng(0)
    net = net_with(lambda x, y: y.fill(rng.random()))
    assert len({net.forward()["out"].max() for _ in range(4)}) == 4
