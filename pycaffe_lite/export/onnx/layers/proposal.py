"""Faster R-CNN's region proposals."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.export.onnx.builder import Builder
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.layers.base import HostLayer
from pycaffe_lite.layers.forks.proposal import Proposal, ProposalLayer, Proposer


@converts(Proposal, ProposalLayer)
def proposal(b: Builder, s: Site[HostLayer]) -> list[str]:
    if s.dims[0] is None:
        raise NotExportable("it takes one image")
    proposer: Proposer = s.layer.public.proposer
    settings, info = proposer.settings, b.reshape(s.bottoms[2], (None,))

    def from_info(places: list[int]) -> str:
        return b.op("Gather", info, b.ints(places))

    scores = b.op("Transpose", b.slice(s.x, 1, s.shape[1] // 2), perm=[0, 2, 3, 1])
    scores = b.reshape(scores, (None,))
    boxes = b.op(
        "Min", _moved_anchors(b, proposer, s.bottoms[1]), b.affine(from_info([1, 0] * 2), 1, -1)
    )
    boxes = b.op("Max", boxes, 0)
    low, high = b.ops(2, "Split", boxes, axis=1)
    scales = from_info([3, 2] if proposer.pvanet and np.prod(s.bottom_shapes[2]) > 3 else [2])
    sizes = b.affine(b.op("Sub", high, low), 1, 1)
    large = b.cast(b.op("GreaterOrEqual", sizes, b.affine(scales, settings.min_size)))
    large = b.op("ReduceMin", large, axes=[1], keepdims=0)
    if proposer.pvanet:
        scores = b.op("Mul", scores, large)
    else:
        scores, boxes = (
            b.op("Compress", x, b.op("Greater", large, 0), axis=0) for x in (scores, boxes)
        )

    count = b.op("Min", b.size(scores, 0), b.ints([settings.pre_nms_topn]))
    scores, order = b.ops(2, "TopK", scores, count)
    boxes = b.op("Gather", boxes, order)
    picks = b.op(
        "NonMaxSuppression",
        b.unsqueeze(b.op("Add", boxes, [0, 0, 1, 1]), 0),  # a box's last pixels belong to it
        b.unsqueeze(b.op("Neg", b.count_to(count)), 0, 1),
        b.ints([settings.post_nms_topn]),
        [min(settings.nms_thresh, 1)],
    )
    kept = b.op("Gather", picks, b.ints(2), axis=1)
    scores = b.op("Gather", scores, kept)
    regions = b.op("Pad", b.op("Gather", boxes, kept), b.ints([0, 1, 0, 0]))
    return [regions, scores if proposer.pvanet else b.unsqueeze(scores, 1)][: len(s.top_shapes)]


def _moved_anchors(b: Builder, proposer: Proposer, deltas: str) -> str:
    """(H * W * anchors, 4)."""
    anchors = proposer.anchors()
    size = anchors[:, 2:] - anchors[:, :2] + 1
    cells = b.cells(b.size(deltas, 2), b.size(deltas, 3))
    centres = b.op("Add", b.affine(cells, proposer.settings.feat_stride), anchors[:, :2] + size / 2)
    deltas = b.reshape(b.op("Transpose", deltas, perm=[0, 2, 3, 1]), (0, 0, 0, len(anchors), 4))
    moves, growths = b.ops(2, "Split", deltas, axis=4)
    centres = b.op("Add", centres, b.op("Mul", moves, size))
    half = b.op("Mul", b.op("Exp", growths), size / 2)
    boxes = b.op("Concat", b.op("Sub", centres, half), b.op("Add", centres, half), axis=4)
    return b.reshape(boxes, (None, 4))
