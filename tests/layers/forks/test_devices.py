"""Each layer in a net, on each device and when replayed, against the same layer on plain arrays."""

import numpy as np
import pytest

import caffe
from tests.support.layers import normal, run_layer
from tests.support.small_nets import layer, small_net

MAP = normal(2, 8, 5, 6)
REGIONS = np.array([[0, 0, 0, 5, 4], [1, 1, 2, 9, 3], [1, 7, 7, 9, 9]])
GRID = "pooled_h: 2 pooled_w: 3 spatial_scale: 0.7"
VOLUME = "kernel_shape { dim: [1, 2, 2] } stride_shape { dim: [1, 2, 2] }"
VECTORS, CLASSES = normal(6, 4), np.array([0, 1, 1, 3, 0, 1])
STEPS, TEXTS = normal(6, 2, 4), np.array([[1, 1, 3], [2, 0, 0]])
MARGIN = "num_output: 4 type: QUADRUPLE base: 3 gamma: 0.5"
UNPOOL = "kernel_size: 3 stride: 2 unpool_size: 11"
CUBE = "kernel_size: 2 kernel_depth: 3 stride: 2"
NEAR = "pad: 2 max_displacement: 2 stride_2: 2"
CASES = [
    ("Permute", "permute_param { order: [0, 2, 3, 1] }", [MAP]),
    ("Transpose", "transpose_param { dim: [3, 0, 1, 2] }", [MAP]),
    ("ShuffleChannel", "shuffle_channel_param { group: 2 }", [MAP]),
    ("ReLU6", "relu6_param { negative_slope: 0.1 }", [6 * MAP]),
    ("Axpy", "", [normal(2, 8, 1, 1), MAP, MAP[::-1]]),
    ("Normalize", "", [MAP]),
    ("Normalize", "norm_param { across_spatial: false channel_shared: false }", [MAP]),
    ("PriorBox", "prior_box_param { min_size: 2 aspect_ratio: 2 clip: true }", [MAP, MAP]),
    ("PriorBox", "prior_box_param { min_size: 2 denser_prior_boxes: true }", [MAP, MAP]),
    ("ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 3 }", [MAP, REGIONS]),
    (
        "PSROIPooling",
        "psroi_pooling_param { output_dim: 2 group_size: 2 spatial_scale: 1 }",
        [MAP, REGIONS],
    ),
    ("ROIAlign", f"roi_align_param {{ {GRID} sampling_ratio: 0 }}", [MAP, REGIONS]),
    ("ROIAlign", f"roi_pooling_param {{ {GRID} }}", [MAP, REGIONS]),
    ("ROIWarping", f"roi_warping_param {{ {GRID} }}", [MAP, REGIONS]),
    ("MaskPooling", "", [MAP, normal(2, 1, 5, 6)]),
    ("MaskResize", "mask_resize_param { output_height: 3 output_width: 8 }", [MAP]),
    ("SigmoidCrossEntropyLoss", "", [MAP, MAP > 1, abs(MAP)]),
    ("SmoothL1LossOHEM", "", [MAP, MAP[::-1], MAP > 0]),
    (
        "DeformableConvolution",
        "deformable_convolution_param { num_output: 4 kernel_size: 3 deformable_group: 2 }",
        [MAP, normal(2, 36, 3, 4)],
    ),
    ("UnlabeledMatching", "unlabeled_matching_param { queue_size: 3 }", [MAP, np.array([-1, -1])]),
    ("Reorg", "reorg_param { stride: 2 }", [MAP[:, :, :4]]),
    ("Reorg", "reorg_param { stride: 2 reverse: true }", [MAP]),
    ("Mish", "", [3 * MAP]),
    ("SmoothL1Loss", "", [MAP, MAP[::-1]]),
    ("SmoothL1Loss", "", [MAP, MAP[::-1], MAP > 0, abs(MAP)]),
    ("BN", "bn_param { momentum: 0.5 }", [MAP]),
    ("BN", "bn_param { frozen: true eps: 9 }", [MAP]),
    ("BN", "bn_param { bn_mode: LEARN }", [MAP]),
    ("BN", "bn_param { bn_mode: INFERENCE }", [MAP]),
    ("Upsample", "upsample_param { scale: 2 }", [MAP]),
    ("Upsample", "", [MAP, (abs(MAP) * 9).round()]),
    ("Interp", "interp_param { height: 9 width: 4 }", [MAP]),
    ("Interp", "interp_param { height: 3 width: 3 }", [normal(2, 3, 1, 1)]),
    ("ConvolutionDepthwise", "convolution_param { kernel_size: 3 pad: 1 }", [MAP]),
    ("NdConvolution", f"convolution_param {{ num_output: 2 {VOLUME} }}", [MAP[None]]),
    ("NdPooling", f"pooling_param {{ {VOLUME} }}", [MAP[None]]),
    ("Lstm", "lstm_param { num_output: 3 batch_size: 2 clipping_threshold: 0.1 }", [normal(6, 4)]),
    ("Lstm", "lstm_param { num_output: 3 }", [normal(4, 2), np.array([[1], [1], [0], [1]])]),
    ("ContinuationIndicator", "continuation_indicator_param { time_step: 3 }", [MAP]),
    ("Normalize", "normalize_param { }", [MAP]),
    ("Normalize", 'normalize_param { normalize_type: "L1" }', [MAP]),
    ("CenterLoss", "center_loss_param { num_output: 4 }", [VECTORS, CLASSES]),
    ("MarginInnerProduct", f"margin_inner_product_param {{ {MARGIN} }}", [VECTORS, CLASSES]),
    (
        "LargeMarginInnerProduct",
        f"largemargin_inner_product_param {{ {MARGIN} }}",
        [VECTORS, CLASSES],
    ),
    ("LabelSpecificAdd", "label_specific_add_param { bias: -0.3 }", [VECTORS, CLASSES]),
    (
        "LabelSpecificAdd",
        "label_specific_add_param { bias_base: 0 bias_gamma: -0.1 bias_min: -1 }",
        [VECTORS, CLASSES],
    ),
    ("CosinAddm", "", [np.tanh(VECTORS) / 2.1, CLASSES]),
    ("LiftedStructSimilaritySoftmaxLoss", "", [VECTORS, CLASSES]),
    ("InnerProduct", "inner_product_param { num_output: 3 normalize: true }", [VECTORS]),
    ("InnerProduct", "", [VECTORS, normal(3, 4)]),
    ("Scale", "scale_param { min_value: 0.1 num_axes: 0 }", [VECTORS]),
    ("Accuracy", "accuracy_param { min_is_better: true }", [VECTORS, CLASSES]),
    ("ChannelScale", "", [MAP, MAP[:, :1]]),
    ("ChannelNorm", "", [MAP]),
    ("Filter", "filter_param { num_output: 8 }", [MAP]),
    ("Flip", "flip_param { flip_height: true }", [MAP]),
    ("Reverse", "", [MAP]),
    ("CropCenter", "crop_center_param { crop_size: [0, 1, 1, 2] }", [MAP]),
    ("Padding", "padding_param { pad_beg: 2 pad_end: -1 }", [MAP]),
    ("MergeCrop", "mergecrop_param { backward: [true, true] }", [MAP[..., 1:4, :2], MAP]),
    (
        "SoftmaxWithLoss",
        "loss_param { weight_by_label_freqs: true class_weighting: [1, 2, 3, 4] }",
        [VECTORS, CLASSES],
    ),
    ("SoftmaxWithLoss", "softmaxloss_param { ignore_label: [1, 3] }", [VECTORS, CLASSES]),
    ("SoftmaxWithLoss", "", [VECTORS, CLASSES, abs(normal(6))]),
    ("SigmoidCrossEntropyLoss", "", [MAP, (MAP[::-1] > 1) + (MAP < -1) / 4]),
    ("SegAccuracy", "seg_accuracy_param { ignore_label: [1, 9] }", [MAP, MAP[::-1].argmax(axis=1)]),
    ("Unpooling", f"unpooling_param {{ {UNPOOL} }}", [MAP, (abs(MAP) * 9).round()]),
    ("Unpooling", f"unpooling_param {{ {UNPOOL} }}", [MAP]),
    ("Unpooling", f"unpooling_param {{ {UNPOOL} unpool: AVE }}", [MAP]),
    ("Unpooling", f"unpooling_param {{ {UNPOOL} unpool: TILE }}", [MAP]),
    ("CtcLoss", "", [STEPS, TEXTS]),
    ("WarpCTCLoss", "", [STEPS, np.array([6, 4]), np.array([3, 1]), TEXTS.T]),
    ("WarpCTCLoss", "", [STEPS, np.arange(6)[:, None] % [6, 4] > 0, TEXTS.T - 1]),
    ("CTCGreedyDecoder", "", [STEPS]),
    ("CTCGreedyDecoder", "", [STEPS, TEXTS]),
    ("LabelsequenceAccuracy", "", [np.eye(4)[[[1, 0, 1, 3], [2, 1, 0, 0]]], TEXTS]),
    ("Convolution3D", f"convolution3d_param {{ num_output: 2 {CUBE} }}", [MAP[None]]),
    ("Pooling3D", f"pooling3d_param {{ {CUBE} }}", [MAP[None]]),
    ("Pooling", "pooling_param { kernel_size: 2 dilation: 2 }", [MAP]),
    ("Correlation", f"correlation_param {{ {NEAR} kernel_size: 1 }}", [MAP, MAP[::-1]]),
    (
        "Correlation",
        f"correlation_param {{ {NEAR} kernel_size: 3 stride_1: 2 correlation_type: SUBTRACT }}",
        [MAP, MAP[::-1] + 0.1],
    ),
    ("Warp", "", [MAP, MAP[:, :2]]),
    ("FlowWarp", "", [MAP, MAP[:, :2]]),
    ("Grid", "", [MAP]),
    ("Resample", "resample_param { height: 9 width: 4 type: CUBIC }", [MAP]),
    ("Resample", "resample_param { height: 10 width: 12 type: NEAREST }", [MAP]),
    ("Downsample", "downsample_param { top_height: 3 top_width: 2 }", [MAP]),
    ("Tiling", "tiling_param { tile_dim: 2 }", [MAP]),
    ("Reshape", "reshape_param { pixelshuffler: 2 }", [MAP]),
    ("NegSquare", "", [MAP]),
    ("ExpMax", "expmax_param { base: 2 scale: 0.5 }", [MAP]),
    ("FocalLoss", "", [VECTORS, CLASSES]),
    ("FocalLoss", "focal_loss_param { type: ONEADDP }", [VECTORS, CLASSES]),
    ("SigmoidCrossEntropyBalanceLoss", "", [MAP, MAP[::-1] > 1]),
    ("CTCLoss", "", [STEPS[:, :, None], TEXTS]),
    ("Gather", "", [MAP]),
    ("Eltwise", "eltwise_param { coeff: 3 }", [MAP]),
    ("ImResize", "imresize_param { factor: 2 scale_gap: 0.4 }", [MAP]),
    ("Nms", "nms_param { num_parts: 7 max_peaks: 2 threshold: 0.1 }", [MAP]),
    ("L1Loss", "", [MAP, MAP[::-1]]),
    ("L1Loss", "l1_loss_param { l2_per_location: true normalize_by_num_entries: true }", [MAP]),
]
#: Where the items are not along the first axis, or the top is not empty without any.
NOT_BY_ITEM = (
    "PriorBox",
    "ContinuationIndicator",
    "CtcLoss",
    "CTCLoss",
    "WarpCTCLoss",
    "CTCGreedyDecoder",
    "SegAccuracy",
)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-4 * max(abs(expected).max(), 1e-3))


@pytest.mark.parametrize(("kind", "options", "bottoms"), CASES, ids=[case[0] for case in CASES])
def test_a_net_gives_the_plain_layers_numbers(device, kind, options, bottoms):
    caffe.set_fork("rcf")  # for its SigmoidCrossEntropyLoss, which no field shows
    inputs = {f"x{index}": values for index, values in enumerate(bottoms)}
    net = small_net(layer(kind, " ".join(inputs), "y", options), **inputs)
    params, state = [blob.data.copy() for blob in net.params.get("y", [])], None
    for passes in range(1, 5):  # enough for a GPU to start replaying
        inputs["x0"] = bottoms[0] * passes / 2
        run = run_layer(f'type: "{kind}" {options}', *inputs.values(), params=params, state=state)
        params, state = run.params, run.state
        assert_close(net.forward(**inputs)["y"], run.top)
        if not run.layer.differentiable:
            continue
        dy = normal(*run.top.shape, seed=passes)
        net.clear_param_diffs()
        diffs, expected = net.backward(y=dy, diffs=list(inputs)), run.backward(dy)
        found = [diffs[name] for name in inputs] + [blob.diff for blob in net.params.get("y", [])]
        for diff, wanted in zip(found, expected.bottoms + expected.params, strict=True):
            if wanted is not None:
                assert_close(diff, wanted)
    for blob, values in zip(net.params.get("y", []), params):
        assert_close(blob.data, values)


@pytest.mark.parametrize(
    ("kind", "options", "bottoms"),
    [case for case in CASES if case[0] not in NOT_BY_ITEM],
)
def test_a_batch_of_no_items(kind, options, bottoms):
    if kind == "InnerProduct":  # whose second bottom holds no items, but weights
        bottoms = bottoms[:1]
        options = options or "inner_product_param { num_output: 3 }"
    run = run_layer(f'type: "{kind}" {options}', *(bottom[:0] for bottom in bottoms))
    assert run.top.ravel().tolist() in ([], [0])
    if run.layer.differentiable:
        assert not any(diff.any() for diff in run.backward(1).params if diff is not None)


@pytest.mark.parametrize(
    ("kind", "options", "shapes", "message"),
    [
        ("ChannelNorm", "", [()], r"must be \(N, C, H, W\)"),
        ("Grid", "", [()], r"must be \(N, C, H, W\)"),
        ("CenterLoss", "center_loss_param { num_output: 4 }", [(6, 0), (6,)], "has no features"),
        ("CosinAddm", "cosin_add_m_param { m: 30 }", [(6, 4), (6,)], "in radians"),
        (
            "Unpooling",
            "unpooling_param { unpool: AVE kernel_size: 3000 unpool_size: 11 }",
            [MAP.shape],
            "cannot be above unpool_size",
        ),
    ],
)
def test_what_cannot_be_computed_is_refused(kind, options, shapes, message):
    with pytest.raises(caffe.DefinitionError, match=message):
        run_layer(f'type: "{kind}" {options}', *map(np.zeros, shapes))
