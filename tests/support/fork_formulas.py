"""The forks' layers as plain loops, worked from each fork's source and sharing no code with ours.

Each function takes lists of bottoms and blobs, then the prototxt's settings, and returns the tops
of a pass in TEST. Real Caffe runs them as Python layers, so this keeps to Python 3.7.
"""

import itertools
import math

import numpy as np

F = np.float32


def permute(bottoms, blobs, order):
    (x,) = bottoms
    return [x.transpose(list(order) + [a for a in range(x.ndim) if a not in order])]


def shuffle_channel(bottoms, blobs, group):
    (x,) = bottoms
    y, columns = np.empty_like(x), x.shape[1] // group
    for row, column in itertools.product(range(group), range(columns)):
        y[:, column * group + row] = x[:, row * columns + column]
    return [y]


def relu6(bottoms, blobs):
    return [bottoms[0].clip(0, 6)]


def axpy(bottoms, blobs):
    a, x, y = bottoms
    return [a * x + y]


def dropout(bottoms, blobs, dropout_ratio=0.5, scale_train=True):
    return [bottoms[0] * (1 if scale_train else 1 - dropout_ratio)]


def bn(bottoms, blobs, eps=1e-5, **training_only):
    slope, bias, mean, variance = blobs
    return [slope * (bottoms[0] - mean) / np.sqrt(variance + eps) + bias]


def normalize(bottoms, blobs, across_spatial=True, eps=1e-10, **shape_of_the_blob):
    (x,), axes = bottoms, (1, 2, 3) if across_spatial else 1
    return [blobs[0].reshape(1, -1, 1, 1) * x / np.sqrt((x**2).sum(axes, keepdims=True) + eps)]


def pooling(bottoms, blobs, pool="MAX", ceil_mode=True, **window):
    """Caffe's pooling over any number of axes, with the forks' ways to give a window."""
    (x,), rank = bottoms, bottoms[0].ndim - 2
    if window.get("global_pooling"):
        window = {"kernel_shape": {"dim": x.shape[2:]}}
    kernel, stride, pad = (
        window.get(stem + "_shape", {}).get("dim", [window.get(name, default)] * rank)
        for stem, name, default in [
            ("kernel", "kernel_size", 0), ("stride", "stride", 1), ("pad", "pad", 0)
        ]
    )  # fmt: skip
    spans = []
    for n, k, s, p in zip(x.shape[2:], kernel, stride, pad):
        count = (math.ceil if ceil_mode else math.floor)((n + 2 * p - k) / s) + 1
        starts = [i * s - p for i in range(count) if i * s - p < n]
        spans.append([(start, min(start + k, n + p)) for start in starts])
    y = np.empty(x.shape[:2] + tuple(map(len, spans)), x.dtype)
    axes = tuple(range(2, x.ndim))
    for place, span in zip(np.ndindex(*y.shape[2:]), itertools.product(*spans)):
        cells = x[(..., *[slice(max(start, 0), stop) for start, stop in span])]
        area = np.prod([stop - start for start, stop in span])
        y[(..., *place)] = cells.max(axes) if pool == "MAX" else cells.sum(axes) / area
    return [y]


def interp(bottoms, blobs, height=0, width=0, zoom_factor=1, shrink_factor=1, pad_beg=0, pad_end=0):
    (y,) = bottoms
    for axis, count in (2, height), (3, width):
        x = np.moveaxis(y, axis, 0)[-pad_beg : y.shape[axis] + pad_end]
        if not count:
            count = (len(x) - 1) // shrink_factor + 1
            count += (count - 1) * (zoom_factor - 1)
        lines = []
        for i in range(count):
            position = i * (len(x) - 1) / (count - 1) if count > 1 else 0
            below, share = int(position), position % 1
            lines.append((1 - share) * x[below] + share * x[min(below + 1, len(x) - 1)])
        y = np.stack(lines, axis)
    return [y]


def lstm(bottoms, blobs, num_output, batch_size=1, **training_only):
    """From a state of zeros."""
    (x, *clip), (w_x, w_h, bias) = bottoms, blobs
    h, c = np.zeros((2, batch_size, num_output))
    rows = []
    for row, values in enumerate(x):
        n = row % batch_size
        if clip and not clip[0].flat[row]:
            h[n] = c[n] = 0
        z = (w_x @ values.ravel() + w_h @ h[n] + bias).reshape(4, num_output)
        i, f, o = 1 / (1 + np.exp(-z[:3]))
        c[n] = f * c[n] + i * np.tanh(z[3])
        h[n] = o * np.tanh(c[n])
        rows.append(h[n].copy())
    return [np.array(rows)]


def prior_box(
    bottoms, blobs, min_size, max_size=(), aspect_ratio=(), flip=True, clip=False,
    variance=(0.1,), step=0, offset=0.5,
):  # fmt: skip
    (rows, columns), (height, width) = bottoms[0].shape[2:], bottoms[1].shape[2:]
    ratios = [1.0]
    for ratio in aspect_ratio:
        if not any(abs(ratio - other) < 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio][: 1 + flip]
    boxes = []
    for row, column, index in np.ndindex(rows, columns, len(min_size)):
        x = (column + offset) * (step or width / columns)
        y = (row + offset) * (step or height / rows)
        side = int(min_size[index])
        sizes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if max_size:
            sizes.insert(1, [math.sqrt(side * int(max_size[index]))] * 2)
        for w, h in sizes:
            boxes += [(x - w / 2) / width, (y - h / 2) / height]
            boxes += [(x + w / 2) / width, (y + h / 2) / height]
    return [np.array([[np.clip(boxes, 0, 1) if clip else boxes, np.resize(variance, len(boxes))]])]


def _survivors(boxes, order, threshold, border=0, eta=1, limit=None):
    kept = []
    for index in order:
        box, others = boxes[index], boxes[kept]
        sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]) + border
        shared = sides.clip(0).prod(1)
        union = (box[2:] - box[:2] + border).prod() - shared
        union += (others[:, 2:] - others[:, :2] + border).prod(1)
        if not (shared[shared > 0] / union[shared > 0] > threshold).any():
            kept.append(index)
            threshold *= eta if threshold > 0.5 else 1
        if len(kept) == limit:
            break
    return kept


def _moved(box, offsets, border=0):
    w, h = box[2] - box[0] + border, box[3] - box[1] + border
    x, y = box[0] + w / 2 + offsets[0] * w, box[1] + h / 2 + offsets[1] * h
    w, h = w * np.exp(offsets[2]), h * np.exp(offsets[3])
    return np.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 1)


def detection_output(
    bottoms, blobs, num_classes, nms_param, share_location=True, background_label_id=0,
    code_type="CORNER", keep_top_k=None, variance_encoded_in_target=False,
    confidence_threshold=-np.inf,
):  # fmt: skip
    all_offsets, all_scores, priors = bottoms
    priors, variances = priors.reshape(2, -1, 4).astype(float)
    rows = []
    for image, (offsets, scores) in enumerate(zip(all_offsets, all_scores)):
        found = []
        for label in sorted(set(range(num_classes)) - {background_label_id}):
            moves = offsets.reshape(len(priors), -1, 4)[:, 0 if share_location else label]
            moves = moves * (1 if variance_encoded_in_target else variances)
            if code_type == "CORNER_SIZE":
                moves = moves * (priors[:, [2, 3, 2, 3]] - priors[:, [0, 1, 0, 1]])
            boxes = _moved(priors.T, moves.T) if code_type == "CENTER_SIZE" else priors + moves
            own = scores.ravel()[label::num_classes]
            order = sorted(np.flatnonzero(own > F(confidence_threshold)), key=(-own).item)
            order, eta = order[: nms_param.get("top_k")], nms_param.get("eta", 1)
            kept = _survivors(boxes, order, nms_param["nms_threshold"], eta=eta)
            found += [[image, label, own[index], *boxes[index]] for index in kept]
        best = sorted(found, key=lambda row: -row[2])[:keep_top_k]
        rows += sorted(best, key=lambda row: row[1])
    return [np.array([[rows or [[image] + [-1] * 6 for image in range(len(all_scores))]]])]


def _decoded_anchors(bottoms, feat_stride, base_size, ratios, scales, whole):
    scores, deltas, info = bottoms[0][0], bottoms[1][0], bottoms[2].ravel()
    centre, anchors = (base_size - 1) / 2, []
    for row, column, ratio, scale in itertools.product(
        range(scores.shape[1]), range(scores.shape[2]), ratios, scales
    ):
        width = whole(math.sqrt(base_size**2 / ratio))
        w, h = (width * scale - 1) / 2, (whole(width * ratio) * scale - 1) / 2
        x, y = centre + column * feat_stride, centre + row * feat_stride
        anchors.append([x - w, y - h, x + w, y + h])
    boxes = _moved(np.transpose(anchors), np.moveaxis(deltas, 0, 2).reshape(-1, 4).T, border=1)
    boxes = np.maximum(np.minimum(boxes, info[[1, 0, 1, 0]] - 1), 0)
    sizes = boxes[:, 2:] - boxes[:, :2] + 1
    return boxes, sizes, np.moveaxis(scores[len(scores) // 2 :], 0, 2).ravel(), info


def proposal(
    bottoms, blobs, ratio, scale, feat_stride=16, base_size=16, min_size=16, pre_nms_topn=6000,
    post_nms_topn=300, nms_thresh=0.7,
):  # fmt: skip
    """PVANet's layer."""
    boxes, sizes, scores, info = _decoded_anchors(
        bottoms, feat_stride, base_size, ratio, scale, lambda size: int(size + 0.5)
    )
    scores = scores * (sizes[:, 0] >= min_size * info[3]) * (sizes[:, 1] >= min_size * info[2])
    order = sorted(range(len(scores)), key=(-scores).item)[:pre_nms_topn]
    kept = _survivors(boxes, order, nms_thresh, border=1, limit=post_nms_topn)
    return [np.column_stack([np.zeros(len(kept)), boxes[kept]]), scores[kept]]


def python_proposal(bottoms, blobs, feat_stride=16, scales=(8, 16, 32)):
    """py-faster-rcnn's layer."""
    boxes, sizes, scores, info = _decoded_anchors(
        bottoms, feat_stride, 16, (0.5, 1, 2), scales, round
    )
    order = sorted(np.flatnonzero(sizes.min(1) >= 16 * info[2]), key=(-scores).item)[:6000]
    kept = _survivors(boxes, order, 0.7, border=1, limit=300)
    return [np.column_stack([np.zeros(len(kept)), boxes[kept]]), scores[kept, None]]


def _c_round(value):
    return int(float(value) + math.copysign(0.5, value))


def _cells(start, stop):
    return slice(max(start, 0), max(stop, 0))


def roi_pooling(bottoms, blobs, pooled_h, pooled_w, spatial_scale=1):
    x, regions = bottoms
    y = np.zeros((len(regions), x.shape[1], pooled_h, pooled_w), x.dtype)
    for out, (image, *corners) in zip(y, regions.reshape(-1, 5)):
        x1, y1, x2, y2 = (_c_round(F(corner) * F(spatial_scale)) for corner in corners)
        h, w = F(max(y2 - y1 + 1, 1)) / F(pooled_h), F(max(x2 - x1 + 1, 1)) / F(pooled_w)
        for i, j in np.ndindex(pooled_h, pooled_w):
            rows = _cells(y1 + math.floor(F(i) * h), y1 + math.ceil(F(i + 1) * h))
            columns = _cells(x1 + math.floor(F(j) * w), x1 + math.ceil(F(j + 1) * w))
            cells = x[int(image), :, rows, columns]
            out[:, i, j] = cells.max((1, 2)) if cells.size else 0
    return [y]


def psroi_pooling(bottoms, blobs, spatial_scale, output_dim, group_size):
    x, regions = bottoms
    y = np.zeros((len(regions), output_dim, group_size, group_size), x.dtype)
    for out, (image, *corners) in zip(y, regions.reshape(-1, 5)):
        x1, y1, x2, y2 = (
            F(_c_round(corner) + extra) * F(spatial_scale)
            for corner, extra in zip(corners, (0, 0, 1, 1))
        )
        h, w = max(y2 - y1, F(0.1)) / F(group_size), max(x2 - x1, F(0.1)) / F(group_size)
        for c, i, j in np.ndindex(*out.shape):
            rows = _cells(math.floor(F(i) * h + y1), math.ceil(F(i + 1) * h + y1))
            columns = _cells(math.floor(F(j) * w + x1), math.ceil(F(j + 1) * w + x1))
            cells = x[int(image), (c * group_size + i) * group_size + j, rows, columns]
            out[c, i, j] = cells.mean() if cells.size else 0
    return [y]


#: By layer type.
FORMULAS = {
    "Axpy": axpy,
    "BN": bn,
    "DetectionOutput": detection_output,
    "Dropout": dropout,
    "Interp": interp,
    "Lstm": lstm,
    "NdPooling": pooling,
    "Normalize": normalize,
    "Permute": permute,
    "Pooling": pooling,
    "PriorBox": prior_box,
    "Proposal": proposal,
    "PSROIPooling": psroi_pooling,
    "Python": python_proposal,
    "ReLU6": relu6,
    "ROIPooling": roi_pooling,
    "ShuffleChannel": shuffle_channel,
}


def settings_of(message):
    """The fields that are set in a layer's `*_param` block, as keywords for its formula."""
    blocks = [block for field, block in message.ListFields() if field.name.endswith("_param")]
    return _as_dict(blocks[0]) if blocks and message.type != "Python" else {}


def _as_dict(block):
    settings = {}
    for field, value in block.ListFields():
        if field.message_type:
            value = _as_dict(value)
        elif field.enum_type:
            value = field.enum_type.values_by_number[value].name
        elif not isinstance(value, (int, float, str)):
            value = list(value)
        settings[field.name] = value
    settings.pop("engine", None)
    return settings
