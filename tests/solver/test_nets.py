import warnings
from pathlib import Path

import pytest

from pycaffe_lite.core.errors import CaffeWarning, FormatError, WeightsError
from pycaffe_lite.net import TEST, Net
from pycaffe_lite.solver import get_solver
from tests.support.training import NET, weight, write_solver

FIXED = 'base_lr: 0.5 lr_policy: "fixed"\n'


def extra(name, rule="", filler="value: 1"):
    """One more weighted layer, beside NET's."""
    return f"""layer {{
      name: "{name}" type: "InnerProduct" bottom: "y" top: "{name}" {rule}
      inner_product_param {{ num_output: 1 bias_term: false weight_filler {{ {filler} }} }}
    }}\n"""


def save_weights(path, net, **values):
    net = Net(net, TEST)
    for name, value in values.items():
        net.params[name][0].data[...] = value
    net.save(path)


def test_test_nets_come_inline_then_from_files_then_from_the_net():
    Path("other.prototxt").write_text(NET + extra("filed"))
    inline = f"test_net_param {{ {NET}{extra('inline')} }}"
    settings = f'test_net: "other.prototxt" {inline} test_iter: [1, 1, 1] test_interval: 1'
    solver = get_solver(write_solver(settings))
    solver.step(1)
    assert solver.test_results == [{"inline": 3, "loss": 2}, {"filed": 3, "loss": 2}, {"loss": 2}]


def test_the_solvers_state_is_laid_over_the_nets():
    net = f'state {{ stage: "a" level: 1 }} {NET}'
    net += extra("both", 'include { stage: "a" stage: "b" phase: TRAIN }')
    net += extra("high", "include { min_level: 2 }")
    states = 'train_state { stage: "b" } test_state { level: 2 stage: "b" }'
    solver = get_solver(f"{FIXED} net_param {{ {net} }} {states} test_iter: 1 test_interval: 1")
    assert list(solver.net.params) == ["line", "both"]
    assert list(solver.test_nets[0].params) == ["line", "high"]


def test_random_seed_fixes_the_fillers():
    net = NET.replace("value: 3", 'type: "gaussian"')
    seeds = (5, 5, 6)
    a, b, c = (weight(get_solver(write_solver(f"random_seed: {n}", net=net)).net) for n in seeds)
    assert a == b != c


def test_weights_fill_the_train_and_test_nets_from_several_files():
    net = NET + extra("second") + extra("tested", "include { phase: TEST }")
    save_weights("a.caffemodel", NET, line=7)
    source = 'layer { type: "Input" name: "in" top: "y" input_param { shape { dim: [1, 1] } } }\n'
    save_weights("b.caffemodel", source + extra("second"), second=8)
    save_weights("c.caffemodel", source + extra("tested"), tested=9)
    settings = 'weights: "a.caffemodel, b.caffemodel" weights: "c.caffemodel,"'
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        solver = get_solver(write_solver(f"{settings} test_iter: 1 test_interval: 1", net=net))
    assert [blobs[0].data.item() for blobs in solver.test_nets[0].params.values()] == [7, 8, 9]


def test_weights_of_another_net_are_refused():
    save_weights("a.caffemodel", NET.replace('"line"', '"other"'))
    with pytest.raises(WeightsError, match="none of the net's layers"):
        get_solver(write_solver('weights: "a.caffemodel"'))


def test_a_missing_net_names_the_line_and_the_file_beside_the_solver(tmp_path, monkeypatch):
    write_solver()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with pytest.raises(FormatError, match=r"solver.prototxt:1: .*working folder.*did you mean"):
        get_solver(tmp_path / "solver.prototxt")


def test_a_net_without_a_loss_warns():
    solver = get_solver(write_solver(net=NET.replace("EuclideanLoss", "Eltwise")))
    with pytest.warns(CaffeWarning, match="has no loss"):
        solver.step(1)


def test_zero_weights_warn_only_in_hidden_layers_and_only_if_still_zero():
    zero = NET.replace("value: 3", "value: 0")
    deep = zero + extra("second", filler="")
    with pytest.warns(CaffeWarning, match='"line", "second" are all zero.*weight_filler'):
        get_solver(write_solver(net=deep)).step(1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        get_solver(write_solver(net=zero)).step(1)
        solver = get_solver(write_solver(net=deep))
        solver.net.params["line"][0].data[...] = 1
        solver.step(1)
