import numpy as np
import pytest

from tests.support.layers import make_layer, run_layer

MAP, LABELS = (0, 4, 5, 5), (0, 5, 5)


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ('type: "Convolution" convolution_param { num_output: 2 kernel_size: 3 pad: 1 }', [MAP]),
        ('type: "Deconvolution" convolution_param { num_output: 2 kernel_size: 3 }', [MAP]),
        ('type: "Im2col" convolution_param { kernel_size: 3 }', [MAP]),
        ('type: "Pooling" pooling_param { pool: MAX kernel_size: 2 }', [MAP]),
        ('type: "Pooling" pooling_param { pool: AVE global_pooling: true }', [MAP]),
        ('type: "Pooling" pooling_param { pool: STOCHASTIC kernel_size: 2 }', [MAP]),
        ('type: "BatchNorm"', [MAP]),
        ('type: "BatchNorm" batch_norm_param { scale_bias: true }', [MAP]),
        ('type: "Scale" scale_param { bias_term: true }', [MAP]),
        ('type: "Bias"', [MAP]),
        ('type: "ReLU"', [MAP]),
        ('type: "Eltwise" eltwise_param { operation: MAX }', [MAP, MAP]),
        ('type: "Concat"', [MAP, MAP]),
        ('type: "InnerProduct" inner_product_param { num_output: 2 }', [MAP]),
        ('type: "Softmax" softmax_param { axis: 0 }', [MAP]),
        ('type: "SoftmaxWithLoss"', [MAP, LABELS]),
        ('type: "Accuracy"', [MAP, LABELS]),
        ('type: "LRN"', [MAP]),
        ('type: "Dropout"', [MAP]),
    ],
)
def test_a_batch_of_no_items_changes_nothing(text, shapes, phase):
    """A Filter layer may keep no rows, and everything after it still runs."""
    bottoms = [np.zeros(shape) for shape in shapes]
    params = [np.ones(param.shape) for param in make_layer(text, *shapes)[1]]

    run = run_layer(text, *bottoms, params=params, phase=phase)

    assert run.top.tolist() in ([], 0)
    assert all((param == 1).all() for param in run.params)
    if run.layer.differentiable:
        assert not any(diff.any() for diff in run.backward(1).params if diff is not None)
