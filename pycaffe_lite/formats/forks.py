"""What Caffe's forks added that the schema lacks, so that an error can say where it is from."""

from __future__ import annotations

_SSD = "SSD (weiliu89/caffe)"
_FASTER_RCNN = "Faster R-CNN (rbgirshick/caffe-fast-rcnn)"
_SEGNET = "SegNet (alexgkendall/caffe-segnet)"
_NVCAFFE = "NVCaffe (NVIDIA/caffe)"

# Layer types and field names, by fork.
_ADDITIONS = {
    _SSD: """AnnotatedData DetectionEvaluate DetectionOutput MultiBoxLoss Normalize Permute PriorBox
        annotated_data_param detection_evaluate_param detection_output_param multibox_loss_param
        norm_param permute_param prior_box_param resize_param noise_param emit_constraint
        distort_param expand_param eval_type ap_version plateau_winsize show_per_class_result""",
    _FASTER_RCNN: "ROIPooling SmoothL1Loss roi_pooling_param smooth_l1_loss_param scale_train",
    "PVANet (sanghoon/caffe)": "Proposal proposal_param",
    "R-FCN": "PSROIPooling psroi_pooling_param",
    _SEGNET: """DenseImageData dense_image_data_param weight_by_label_freqs class_weighting
        sample_weights_test""",
    "PSPNet (hszhao/PSPNet)": "Interp interp_param",
    "PSPNet, SegNet or yjxiong/caffe": "BN bn_param",
    "SegNet or MobileNet-YOLO": "Upsample upsample_param",
    "the early FCN code (s9xie/hed)": "CROP",
    "farmingyard/caffe-mobilenet": "ConvolutionDepthwise",
    "yonghenglh6/DepthwiseConvolution": "DepthwiseConvolution",
    "SENet (hujie-frank/SENet)": "Axpy",
    "ShuffleNet (farmingyard/ShuffleNet)": "ShuffleChannel shuffle_channel_param",
    "chuanqi305/ssd": "ReLU6 relu6_param",
    "junhyukoh/caffe-lstm": "Lstm lstm_param",
    "senlinuc/caffe_ocr": "Transpose transpose_param",
    "jolibrain/caffe": "ContinuationIndicator continuation_indicator_param",
    "chuckcho/video-caffe": "NdConvolution NdPooling pad_shape kernel_shape stride_shape",
    "yjxiong/caffe": "richness",
    _NVCAFFE: """default_forward_type default_backward_type default_forward_math
        default_backward_math forward_type backward_type forward_math backward_math
        global_grad_scale parser_threads rampup_interval rampup_lr min_lr larc larc_policy larc_eta
        store_blobs_in_old_format torch_pooling""",
}

#: The fork that a layer type or a field comes from.
FORK_OF = {name: fork for fork, names in _ADDITIONS.items() for name in names.split()}

HOW_TO_SUPPLY = (
    "To supply a layer yourself, subclass caffe.ArrayLayer and register it with "
    '@caffe.register_layer("Type") before loading the net.'
)
