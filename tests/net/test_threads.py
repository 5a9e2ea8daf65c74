"""Calls on one net take turns, and separate nets run side by side."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import caffe
from pycaffe_lite.core import ranks

TEXT = """input: "x" input_shape { dim: [50, 300] }
layer { name: "ip" type: "InnerProduct" bottom: "x" top: "h"
        inner_product_param { num_output: 300 weight_filler { value: 1 } } }
layer { name: "r" type: "ReLU" bottom: "h" top: "y" }"""
DROPOUT = 'layer { name: "d" type: "Dropout" bottom: "y" top: "y" }'
ONES = np.ones((50, 300), np.float32)


@pytest.fixture(autouse=True)
def _switch_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def test_two_callers_of_one_net(device):
    net = caffe.Net(TEXT, caffe.TEST)

    def serve(value):
        return lambda: {net.forward_all(x=value * ONES)["y"].mean() for _ in range(50)}

    assert together(serve(1), serve(2)) == [{300}, {600}]


def test_other_threads_keep_their_own_results_and_the_builder_its_views(device):
    net = caffe.Net(f"{TEXT} force_backward: true", caffe.TEST)
    live, all_have_run = net.forward(x=ONES)["y"], threading.Barrier(3, timeout=30)

    def request(value):
        tops = net.forward(["h"], x=value * ONES)
        all_have_run.wait()
        diffs = net.backward(y=value * ONES)
        all_have_run.wait()
        return [array.mean() / 300 for array in (tops["y"], tops["h"], diffs["x"])]

    answers = together(*(lambda value=value: request(value) for value in (2, 3, 4)))
    assert answers == [[2] * 3, [3] * 3, [4] * 3]
    assert np.shares_memory(live, net.forward(x=5 * ONES)["y"])
    assert live.mean() == 1500


def test_a_net_belongs_to_the_thread_that_built_or_unpickled_it():
    def is_live(net):
        return np.shares_memory(net.forward()["y"], net.blobs["y"].data)

    def build():
        return (net := caffe.Net(TEXT, caffe.TEST)), is_live(net)

    ((net, was_live),) = together(build)
    assert was_live
    # A new thread often gets the ident of one that has ended.
    assert [is_live(net), *together(lambda: is_live(net))] == [False, False]
    assert is_live(pickle.loads(pickle.dumps(net)))


def test_two_readers_of_a_fused_blob(device):
    for _ in range(5):
        net = caffe.Net(TEXT, caffe.TEST)
        net.forward(x=ONES)
        assert net.blobs["h"].storage.data.promise
        assert together(*[lambda net=net: net.blobs["h"].data.min()] * 2) == [300, 300]


def test_a_net_never_sees_half_of_a_load_into_the_weights_that_it_shares(device, tmp_path):
    loader, net = caffe.Net(TEXT, caffe.TEST), caffe.Net(TEXT, caffe.TEST)
    net.share_with(loader)
    for value in (1, 2):
        for blob in loader.params["ip"]:
            blob.data[...] = value
        loader.save(tmp_path / str(value))
    _, seen = together(
        lambda: [loader.copy_from(tmp_path / value) for value in "12" * 20],
        lambda: {value for _ in range(60) for value in np.unique(net.forward(x=ONES)["y"])},
    )
    assert seen <= {301, 602}


class Meet(caffe.Layer):
    barrier = threading.Barrier(2, timeout=30)

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        top[0].data[...] = self.barrier.wait()


def test_separate_nets_run_at_once(device):
    text = f"""{TEXT} layer {{ type: "Python" bottom: "y" top: "place"
                              python_param {{ module: "{__name__}" layer: "Meet" }} }}"""
    results = together(*(caffe.Net(text, caffe.TEST).forward for _ in range(2)))
    assert {result["place"].item() for result in results} == {0, 1}


def test_a_workers_rank_is_not_the_main_threads():
    caffe.set_solver_count(4)
    assert together(lambda: caffe.set_solver_rank(3) or ranks.current_shard()) == [(3, 4)]
    assert [ranks.current_shard(), *together(ranks.current_shard)] == [(0, 4), (0, 4)]


def test_a_thread_runs_backward_on_its_own_forward_pass(device):
    net = caffe.Net(f"{TEXT} {DROPOUT} force_backward: true", caffe.TEST)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(net.forward, x=ONES).result()
        second.submit(net.forward, x=-ONES).result()
        slopes = [
            pool.submit(net.backward, y=ONES).result()["x"].mean() for pool in (first, second)
        ]
        assert slopes == [300, 0]

        with pytest.raises(caffe.DataError, match="another thread ran forward"):
            first.submit(net.backward, y=ONES).result()
        first.submit(net.forward, x=ONES).result()
        assert net.backward(y=ONES)["x"].mean() == 300  # the builder's follows the last of all


def test_a_pass_that_cannot_be_repeated_is_not_taken_for_another_threads():
    net = caffe.Net(f"{TEXT} {DROPOUT} force_backward: true", caffe.TRAIN)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(net.forward, x=ONES).result()
        net.forward(x=-ONES)
        with pytest.raises(caffe.DataError, match="another thread ran forward"):
            pool.submit(net.backward, y=ONES).result()
