import re

import pytest

from pycaffe_lite.errors import DefinitionError
from pycaffe_lite.solver import get_solver
from tests.support.training import write_solver


@pytest.mark.parametrize(
    ("policy", "settings", "problem"),
    [
        ("", "", ":3: lr_policy is missing; the policies are fixed, step, multistep"),
        ("multi_step", "", 'did you mean "multistep"?'),
        ("step", "gamma: 0.1", ':3: lr_policy "step" needs a stepsize'),
        ("poly", "", "needs a max_iter"),
        ("cosine", "", "needs a max_iter"),
        ("cosine", "max_iter: 9 min_lr: 1", ":4: min_lr is 1; it cannot be above base_lr"),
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
        get_solver(write_solver(settings, policy=policy))
    assert str(caught.value).startswith("solver.prototxt:")
