import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import normal
from tests.support.small_nets import layer, run_both_ways, small_net

X = np.arange(8).reshape(4, 2)


def test_the_batch_follows_the_selector_on_each_pass(device):
    net = small_net(layer("Filter", "x keep", "y"), x=X, keep=[0, -0.5, 0, 2])
    assert net.blobs["y"].shape == (4, 2)

    run_both_ways(net, y=[[1], [2]])
    assert_array_equal(net.blobs["y"].data, [[2, 3], [6, 7]])
    assert_array_equal(net.blobs["x"].diff, [[0, 0], [1, 1], [0, 0], [2, 2]])

    net.blobs["keep"].data[...] = [1, 1, 1, 0]
    run_both_ways(net, y=5)
    assert_array_equal(net.blobs["y"].data, X[:3])
    assert_array_equal(net.blobs["x"].diff, [[5, 5], [5, 5], [5, 5], [0, 0]])
    assert not net.blobs["keep"].diff.any()


@pytest.mark.parametrize(
    ("kind", "bottoms", "options"),
    [
        ("Sigmoid", "y", ""),
        ("PReLU", "y", ""),
        ("MVN", "y", ""),
        ("SPP", "y", "spp_param { pyramid_height: 2 }"),
        ("Crop", "y y", ""),
        ("Slice", "y", ""),
        ("Tile", "y", "tile_param { tiles: 2 }"),
        ("Reduction", "y", "reduction_param { operation: MEAN }"),
        ("ArgMax", "y", "argmax_param { top_k: 2 }"),
        ("BatchReindex", "y label", ""),
        ("Embed", "label", "embed_param { input_dim: 2 num_output: 3 }"),
        ("EuclideanLoss", "y y", ""),
        ("ContrastiveLoss", "y y label", ""),
        ("HingeLoss", "y label", ""),
        ("MultinomialLogisticLoss", "y label", ""),
        ("SigmoidCrossEntropyLoss", "y y", ""),
    ],
)
def test_later_layers_take_an_empty_batch(kind, bottoms, options, device):
    net = small_net(
        layer("Filter", "x labels keep", "y label"),
        layer(kind, bottoms, "z", options),
        x=normal(3, 2, 4, 4),
        labels=[0, 1, 0],
        keep=[0, 0, 0],
    )
    net.blobs["x"].diff[...] = 1
    run_both_ways(net, z=1)
    assert net.blobs["z"].count == 0 or net.blobs["z"].data == 0
    assert not net.blobs["x"].diff.any()
    assert not any(blob.diff.any() for blobs in net.params.values() for blob in blobs)


@pytest.mark.parametrize(
    ("tops", "keep", "message"),
    [
        ("y z", np.ones(4), "one top for each bottom but the last"),
        ("y", np.ones((4, 2)), r"selector has shape \(4, 2\)"),
        ("y", np.ones(3), "as many items as the selector, 3"),
    ],
)
def test_errors(tops, keep, message):
    with pytest.raises(DefinitionError, match=message):
        small_net(layer("Filter", "x keep", tops), x=X, keep=keep)
