import re

import pytest

from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.solver import get_solver
from tests.support.training import weight, write_solver


@pytest.mark.parametrize(
    ("policy", "settings", "problem"),
    [
        ("", "", ":3: lr_policy is missing; the policies are fixed, step, multistep"),
        ("multi_step", "", 'did you mean "multistep"?'),
        ("step", "gamma: 0.1", ':3: lr_policy "step" needs a stepsize'),
        ("cosine", "min_lr: 1", ":4: min_lr is 1; it cannot be above base_lr"),
        ("fixed", "warmup_iter: -1", ":4: warmup_iter is -1"),
        ("fixed", "warmup_start_lr: nan", ":4: warmup_start_lr is nan"),
        ("fixed", "warmup_iter: 1 rampup_interval: 1", "two warm-ups"),
        ("fixed", 'type: "AdamW" momentum2: 1', ":4: momentum2 is 1"),
        ("exp", "gamma: -1", ":4: gamma is -1"),
        ("fixed", "test_iter: 1", ":4: test_iter needs a test_interval"),
        ("fixed", "iter_size: 0", ":4: iter_size is 0"),
        ("fixed", "average_loss: 0", ":4: average_loss is 0"),
        ("fixed", "momentum: nan", ":4: momentum is nan"),
        ("fixed", 'type: "adam"', 'did you mean "Adam"?'),
        ("fixed", 'type: "AdaGrad" momentum: 0.9', ":4: momentum is 0.9, but AdaGrad has none"),
        ("fixed", 'type: "RMSProp" rms_decay: 1', ":4: rms_decay is 1"),
        ("fixed", 'type: "Adam" momentum: 1', ":4: momentum is 1"),
        ("fixed", 'weight_decay: 1 regularization_type: "l2"', ":4: regularization_type is 'l2'"),
        ("fixed", 'train_net: "net.prototxt"', "this one has net and train_net"),
        ("fixed", 'test_net: "net.prototxt"', "1 test nets and 0 test_iter"),
        ("fixed", "test_iter: [1, 1] test_interval: 1 test_state {}", "each of the 2 test nets"),
    ],
)
def test_a_bad_setting_is_refused_on_loading(policy, settings, problem):
    with pytest.raises(DefinitionError, match=re.escape(problem)) as caught:
        get_solver(write_solver(f"max_iter: 1 {settings}", policy=policy))
    assert str(caught.value).startswith("solver.prototxt:")


@pytest.mark.parametrize(
    ("policy", "settings", "problem"),
    [
        ("", "", "lr_policy is missing"),
        ("poly", "max_iter: 0", "needs a max_iter"),
        ("cosine", "", "needs a max_iter"),
        ("step", "", "needs a stepsize"),
        ("fixed", "iter_size: 0", "iter_size is 0"),
    ],
)
def test_without_iterations_the_updates_settings_wait_for_an_update(policy, settings, problem):
    solver = get_solver(write_solver(settings, policy=policy))
    assert solver.net.forward()["loss"] == 2
    for update in (lambda: solver.step(1), solver.apply_update):
        with pytest.raises(DefinitionError, match=problem):
            update()
    assert weight(solver.net) == 3


def test_numbers_that_the_policy_and_the_rule_do_not_read_may_be_anything():
    solver = get_solver(write_solver("max_iter: 1 gamma: nan power: inf momentum2: nan delta: nan"))
    solver.step(1)
    assert weight(solver.net) == 2
