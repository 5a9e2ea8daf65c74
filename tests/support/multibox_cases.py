"""Inputs and settings for MultiBoxLoss. Real Caffe's Python imports this too, so it is plain."""

import numpy as np

CLASSES = 4
_CENTER = "code_type: CENTER_SIZE"
#: By name, what goes into `multibox_loss_param` besides `num_classes`.
SETTINGS = {
    "usual": _CENTER,
    "corner_l2": "loc_loss_type: L2 loc_weight: 0.3",
    "corner_size": "code_type: CORNER_SIZE neg_pos_ratio: 1.5 neg_overlap: 0.2",
    "bipartite": _CENTER + " match_type: BIPARTITE neg_pos_ratio: 7",
    "many_negatives": _CENTER + " neg_pos_ratio: 500 overlap_threshold: 0.2",
    "easy_only": _CENTER + " use_difficult_gt: false",
    "inside": "ignore_cross_boundary_bbox: true overlap_threshold: 0.3",
    "inside_corners": "code_type: CORNER_SIZE bp_inside: true",
    "predicted": _CENTER + " use_prior_for_matching: false",
    "predicted_corners": "code_type: CORNER_SIZE use_prior_for_matching: false bp_inside: true",
    "logistic": _CENTER + " conf_loss_type: LOGISTIC",
    "hard": _CENTER + " mining_type: HARD_EXAMPLE sample_size: 20 ignore_cross_boundary_bbox: true",
    "variance_in_target": _CENTER + " encode_variance_in_target: true",
    "unmined": _CENTER + " mining_type: NONE",
    "unshared": _CENTER + " mining_type: NONE share_location: false",
    "unshared_predicted": "mining_type: NONE share_location: false use_prior_for_matching: false",
    "suppressed": _CENTER + " nms_param { nms_threshold: 0.3 top_k: 60 }",
    "suppressed_priors": (
        "mining_type: HARD_EXAMPLE sample_size: 12 use_prior_for_nms: true "
        "nms_param { nms_threshold: 0.2 top_k: 100 }"
    ),
}


def loss_text(settings, classes=CLASSES):
    return f"multibox_loss_param {{ num_classes: {classes} {settings} }}"


def grid_of_priors(side):
    """(1, 2, 4 * boxes): three to a cell. Those of one size tie for the small objects."""
    centres = (np.indices((side, side)).reshape(2, -1).T[:, None, ::-1] + 0.5) / side
    halves = np.array([[0.2, 0.2], [0.3, 0.12], [0.1, 0.15]])
    boxes = np.concatenate([centres - halves, centres + halves], axis=2).reshape(-1)
    return np.float32([[boxes, np.resize([0.1, 0.1, 0.2, 0.2], boxes.size)]])


def loss_inputs(settings="", objects=(3, 0, 9), side=5, classes=CLASSES, seed=0):
    """Offsets, scores, priors and the label, for images with so many objects.

    An image's last two objects have one box, so that they want the same prior.
    """
    rng = np.random.RandomState(seed)
    rows = []
    for image, count in enumerate(objects):
        for number in range(count):
            if number < max(count - 1, 1):
                low = rng.uniform(0, 0.6, 2)
                box = [*low, *(low + rng.uniform(0.04, 0.4, 2))]
            rows.append([image, rng.randint(1, classes), number, *box, rng.rand() < 0.3])
    priors, sets = grid_of_priors(side), classes if "share_location: false" in settings else 1
    count = priors.shape[2] // 4
    return [
        rng.normal(0, 0.8, (len(objects), count * sets * 4)).astype(np.float32),
        rng.normal(0, 2, (len(objects), count * classes)).astype(np.float32),
        priors,
        np.float32(rows or [[-1] * 8])[None, None],
    ]
