"""The ordinary mistakes that abort Caffe or pass in silence.

They are listed in ../shared/mistakes.tsv. `ROWS` gives the test of each, by its row number. Most
stand beside the code that they test; those that need a whole net are here.
"""

import ast
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import caffe
from tests.support.training import ROOT, environment, snapshots, start_command, write_solver

ROWS = {
    "test_mistakes.py": {
        "a_slip_in_the_net_is_named_on_loading": [2, 4, 6, 7, 13, 27, 34],
        "a_repeated_name_gives_both_lines": [8],
        "an_input_that_does_not_fit_leaves_the_net_usable": [10, 11, 12],
        "weights_of_other_shapes_are_all_listed_and_none_is_loaded": [14],
        "weights_under_other_names": [15],
        "a_missing_weights_file": [22, 23],
        "wrong_arguments": [24, 25],
        "a_net_too_big_for_memory": [35],
        "a_chain_of_ten_thousand_layers": [38],
        "a_view_outlives_a_growing_reshape": [39, 40],
        "gpu_mode_without_a_gpu": [41],
        "whoever_looks_for_an_inputs_gradient_is_warned_once": [50],
        "saving_into_a_missing_folder": [51],
        "a_full_disk_spares_the_snapshots_that_are_there": [66],
    },
    "formats/test_prototxt.py": {
        "a_slip_is_explained_with_its_line_and_layer": [1, 5, 31, 33],
        "one_error_lists_all_the_layers_that_we_lack": [3],
        "deep_nesting_gets_a_short_error_with_a_position": [36, 37],
    },
    "formats/test_upgrade.py": {"mixed_syntax_names_the_first_odd_block": [9]},
    "formats/test_weights.py": {
        "other_files_given_as_weights": [16, 17, 19, 20, 21],
        "weights_given_as_a_state": [63],
    },
    "formats/test_definitions.py": {
        "other_files_given_as_a_net": [26],
        "a_file_reads_the_same_however_it_was_saved": [28, 29, 30, 32],
    },
    "layers/test_python.py": {"a_class_that_cannot_be_found": [43]},
    "layers/test_softmax_loss.py": {"a_label_out_of_range_is_an_error": [52]},
    "layers/sources/test_memory_data.py": {
        "the_arrays_are_read_live_wrap_round_and_start_over": [44],
        "a_pass_needs_the_arrays_first": [45],
    },
    "layers/sources/test_hdf5.py": {"the_source_may_be_the_file_itself_and_may_then_go": [46]},
    "layers/sources/test_image_data.py": {
        "a_missing_image_is_announced_then_reported_and_can_be_put_back": [48]
    },
    "layers/sources/test_data.py": {
        "a_missing_database_is_named_with_the_working_folder": [54],
        "nets_share_a_database_of_either_kind_and_leave_it_untouched": [55],
    },
    "data/test_lists.py": {"fractions_are_cut_with_a_warning": [47]},
    "data/test_converters.py": {
        "mnist_may_be_gzipped": [71],
        "a_failure_says_why_and_leaves_nothing": [72],
        "shuffle_keeps_each_image_with_its_label_and_needs_no_slash": [73],
    },
    "solver/test_solver.py": {"a_class_overrides_the_files_type_with_a_warning": [49]},
    "solver/test_nets.py": {
        "zero_weights_warn_only_in_hidden_layers_and_only_if_still_zero": [53],
        "a_net_without_a_loss_warns": [62],
    },
    "solver/test_settings.py": {"a_bad_setting_is_refused_on_loading": [59, 60, 61]},
    "solver/test_snapshots.py": {
        "prefixes": [57],
        "a_folder_that_cannot_be_written_fails_before_the_first_iteration": [56],
        "moved_and_renamed_snapshots_resume": [64],
    },
    "solver/test_resuming.py": {"every_source_goes_on_with_the_same_batches": [65]},
    "solver/test_killing.py": {"a_killed_run_ends_at_the_unbroken_runs_weights": [67]},
    "cli/test_commands.py": {"test_refuses_empty_weights": [18]},
    "cli/test_train.py": {
        "gpu_mode_without_a_gpu_warns_once_and_trains": [42],
        "divergence_fails_and_keeps_the_good_snapshot": [58],
        "sigterm_and_ctrl_c_snapshot_even_where_the_end_would_not": [68],
    },
    "cli/test_flags.py": {
        "ways_to_name_the_solver": [69],
        "a_wrong_command_line_gets_one_line": [70],
    },
}
COVERED = sorted(row for tests in ROWS.values() for rows in tests.values() for row in rows)

NET = """layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [2, 1, 6, 6] } } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param {
        num_output: 2 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool" pooling_param {
        kernel_size: 2 stride: 2 } }
layer { name: "ip" type: "InnerProduct" bottom: "pool" top: "ip" inner_product_param {
        num_output: 10 weight_filler { type: "xavier" } } }
"""
LOSS = 'layer { name: "loss" type: "Reduction" bottom: "ip" top: "loss" loss_weight: 1 }'
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text=NET, *weights):
    Path("net.prototxt").write_text(text)
    return caffe.Net("net.prototxt", *weights, caffe.TEST)


def run_script(script, **variables):
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment(**variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_table_names_tests_that_exist_and_leaves_no_gap():
    for file, tests in ROWS.items():
        body = ast.parse((ROOT / "tests" / file).read_text("utf-8")).body
        defined = {node.name for node in body if isinstance(node, ast.FunctionDef)}
        assert {f"test_{name}" for name in tests} <= defined, file
    assert list(range(1, len(COVERED) + 1)) == COVERED


def test_the_table_has_every_row(shared):
    assert len(COVERED) == len((shared / "mistakes.tsv").read_text("utf-8").splitlines()) - 1


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (NET.replace('"Pooling"', '"pooling"'), ':4: layer "pool" .*did you mean "Pooling"'),
        (NET.replace('bottom: "pool"', 'bottom: "pool_"'), ':6: .*"pool_"; did you mean "pool"'),
        (
            NET.replace('top: "pool"', 'top: "pool" include { phase: TRAIN }'),
            r':6: .*layer "pool" \(line 4\) does, but its include or exclude rule leaves it out',
        ),
        (
            NET + 'layer { name: "sum" type: "Eltwise" bottom: "conv" bottom: "ip" top: "sum" }',
            r':8: layer "sum".*"conv.*\(2, 2, 4, 4\).*"ip".*\(2, 10\)',
        ),
        (NET.replace('top: "ip"', 'top: "conv"'), r':6: layer "ip".*layer "conv" \(line 2\)'),
        (NET.replace("stride: 2", "stride: 0"), ':5: layer "pool".*stride must be positive'),
        (NET.replace('top: "', 'include { phase: TRAIN } top: "'), ": .*no layers for the phase"),
        (
            NET.replace("[2, 1", "[64000000, 1"),
            r':1: .*"data".*\(64000000, 1, 6, 6\) and take 9,216,000,000 bytes',
        ),
    ],
    ids=lambda value: "" if "layer {" in value else value,
)
def test_a_slip_in_the_net_is_named_on_loading(text, says):
    with pytest.raises(caffe.DefinitionError, match=f"^net.prototxt{says}"):
        load(text)


def test_a_repeated_name_gives_both_lines():
    with pytest.warns(caffe.CaffeWarning, match=':6: .*line 2 is also called "conv"') as caught:
        load(NET.replace('name: "ip"', 'name: "conv"'))
    assert caught[0].filename == __file__  # the user's line, and not one of ours


@pytest.mark.parametrize(
    ("shape", "says"),
    [
        ((2, 1, 2, 2), 'layer "conv".*input of 2x2.*kernel of 3x3'),
        ((2, 1, 8, 8), r'layer "ip".*\(2, 2, 3, 3\).*\(2, 2, 2\)'),
        ((2, 6, 6, 1), r'layer "conv".*\(2, 6, 6, 1\).*NCHW'),
    ],
)
def test_an_input_that_does_not_fit_leaves_the_net_usable(device, shape, says):
    net, images = load(), np.ones((2, 1, 6, 6))
    expected = net.forward(data=images)["ip"].copy()
    net.blobs["data"].reshape(*shape)
    with pytest.raises(caffe.ShapeError, match=says):
        net.forward()
    net.blobs["data"].reshape(*images.shape)
    np.testing.assert_allclose(net.forward(data=images)["ip"], expected, atol=1e-6)


def test_weights_of_other_shapes_are_all_listed_and_none_is_loaded():
    extra = 'layer { name: "fits" type: "Bias" bottom: "ip" top: "out" }'
    source = load(NET.replace("num_output: 2", "num_output: 3") + extra)
    source.params["fits"][0].data[...] = 1
    source.save("w")
    net = load(NET + extra)
    says = r'(?s)"conv".*\(2, 1, 3, 3\).*\(3, 1, 3, 3\).*"ip".*\(10, 8\).*\(10, 12\).*rename'
    with pytest.raises(caffe.WeightsError, match=says):
        net.copy_from("w")
    assert not net.params["fits"][0].data.any()


def test_weights_under_other_names():
    load().save("w")
    with pytest.raises(caffe.WeightsError, match="none of the net's layers"):
        load(NET.replace('name: "', 'name: "new_'), "w")
    with pytest.warns(caffe.CaffeWarning, match='no weights for "new"'):
        load(NET.replace('name: "ip"', 'name: "new"'), "w")


def test_a_missing_weights_file(tmp_path):
    for call in (lambda: load(NET, "absent"), lambda: load().copy_from("absent")):
        with pytest.raises(RuntimeError, match=re.escape(f"open file {tmp_path / 'absent'}")):
            call()


def test_wrong_arguments():
    load().save("w")
    with pytest.raises(caffe.FormatError, match="the arguments look swapped"):
        caffe.Net("w", "net.prototxt", caffe.TEST)
    with pytest.raises(TypeError, match=r"caffe\.TEST or caffe\.TRAIN, not 'test'"):
        caffe.Net("net.prototxt", "test")


@linux
def test_a_net_too_big_for_memory():
    load(NET.replace("[2, 1", "[10000000, 1").replace("num_output: 2", "num_output: 12"))
    script = """
import resource, caffe
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
net = caffe.Net("net.prototxt", caffe.TEST)
try:
    net.forward(blobs=["conv"])
except MemoryError as error:
    print(error)
"""
    message = run_script(script, OPENBLAS_NUM_THREADS="1").stdout
    assert re.search('layer "conv".*(bytes|GiB).*batch', message)


def test_a_chain_of_ten_thousand_layers():
    layer = 'layer { name: "%d" type: "Power" bottom: "%d" top: "%d" power_param { shift: 1 } }\n'
    start = 'layer { name: "in" type: "Input" top: "0" input_param { shape { dim: 2 } } }\n'
    net = load(start + "".join(layer % (i, i, i + 1) for i in range(10_000)))
    assert net.forward()["10000"].tolist() == [10_000, 10_000]


def test_a_view_outlives_a_growing_reshape(device):
    net = load()
    old = net.blobs["data"].data
    old[...] = 7
    net.blobs["data"].reshape(200, 1, 6, 6)
    net.forward()
    assert (old == 7).all()
    old[...] = 9
    assert not net.blobs["data"].data.any()


def test_gpu_mode_without_a_gpu():
    load()
    script = """
import caffe
for _ in range(2):
    caffe.set_device(0)
    caffe.set_mode_gpu()
    print(caffe.Net("net.prototxt", caffe.TEST).forward()["ip"].shape)
"""
    done = run_script(script, CUDA_VISIBLE_DEVICES="", PYTHONWARNINGS="always")
    assert done.stdout == "(2, 10)\n" * 2
    assert done.stderr.count("running on the CPU") == 1


@pytest.mark.parametrize(
    ("text", "look"),
    [
        (NET, lambda net: net.backward()),  # without a loss, the pass computes nothing at all
        (NET + LOSS, lambda net: net.backward()["data"]),
        (NET + LOSS, lambda net: (net.backward(), net.blobs["data"].diff)),
        (NET + LOSS, lambda net: net.forward_backward_all(data=np.ones((2, 1, 6, 6)))),
    ],
    ids=["futile", "result", "blob", "all"],
)
def test_whoever_looks_for_an_inputs_gradient_is_warned_once(device, text, look):
    net = load(text)
    net.forward()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        look(net)
        look(net)
    assert ["force_backward" in str(item.message) for item in caught] == [True]
    assert not net.blobs["data"].diff.any()


@pytest.mark.filterwarnings("error")
def test_a_training_loop_of_ones_own_is_not_warned(device):
    net = load(NET + LOSS)
    for _ in range(2):
        net.forward(data=np.ones((2, 1, 6, 6)))
        net.backward()
        assert net.params["conv"][0].diff.any()


def test_saving_into_a_missing_folder():
    net = load()
    with pytest.raises(OSError, match="absent/w"):
        net.save("absent/w")
    net.save("w")
    np.testing.assert_array_equal(load(NET, "w").params["ip"][0].data, net.params["ip"][0].data)


@linux
@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_a_full_disk_spares_the_snapshots_that_are_there(form):
    import resource

    solver = write_solver(f"max_iter: 1 snapshot_format: {form}")
    caffe.get_solver(solver).solve()
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    process = start_command("train", solver, "-logtostderr", env=env, preexec_fn=limit_file_size)
    last = process.communicate()[1].splitlines()[-1]
    assert process.returncode == 1
    assert f"File too large: '{snapshots()[0]}'" in last
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@linux
@pytest.mark.parametrize(
    ("shape", "outputs", "says"),
    [
        ([40_000_000, 48], 4, r'"x".* 8,320,000,784 bytes .* tops .*batch'),
        ([1, 40_000], 40_000, r'"fc".* 6,400,480,000 bytes .* weights .*fewer outputs'),
    ],
)
def test_running_out_of_memory_counts_the_inputs_and_the_weights(shape, outputs, says):
    script = f"""if True:
        import resource, caffe
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        net = caffe.Net('''
            layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ dim: {shape} }} }} }}
            layer {{ name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
                     inner_product_param {{ num_output: {outputs} }} }}''', caffe.TEST)
        try:
            net.forward()
        except MemoryError as error:
            print(error)"""
    assert re.search(says, run_script(script, OPENBLAS_NUM_THREADS="1").stdout)
