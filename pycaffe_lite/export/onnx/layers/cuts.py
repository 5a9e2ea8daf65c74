"""The forks' layers that flip, cut or pad maps, and the one that reads out text."""

from __future__ import annotations

from pycaffe_lite.export.onnx.builder import END, INT64, Builder
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.layers.forks.crops import CropCenter, Margins, MergeCrop, Padding
from pycaffe_lite.layers.forks.ctc_scores import CTCGreedyDecoder
from pycaffe_lite.layers.forks.flip import Flip


@converts(Flip)
def flip(b: Builder, s: Site[Flip]) -> str:
    x = s.x
    for axis in s.layer.axes(s.shape):
        x = b.op("Slice", x, *(b.ints([value]) for value in (-1, -END, axis, -1)))
    return x


@converts(CropCenter, Padding)
def margins(b: Builder, s: Site[Margins]) -> str:
    x, ends = s.x, s.layer.margins(s.shape)
    for axis, (before, after) in enumerate(ends):
        if min(before, after) < 0:
            x = b.slice(x, axis, max(-before, 0), min(after, 0) or END)
    pads = [max(cells, 0) for side in zip(*ends) for cells in side]
    return b.op("Pad", x, b.ints(pads)) if any(pads) else x


@converts(MergeCrop)
def merge_crop(b: Builder, s: Site[MergeCrop]) -> str:
    small, large = s.bottoms
    for axis in range(2, s.rank):
        size = b.size(small, axis)
        start = b.op("Div", b.op("Sub", b.size(large, axis), size), b.ints([2]))
        large = b.op("Slice", large, start, b.op("Add", start, size), b.ints([axis]))
    parts = [b.affine(x, counts) for x, counts in zip((small, large), s.layer.forwards)]
    return b.op("Concat", *parts, axis=1) if s.layer.stacks else b.op("Add", *parts)


@converts(CTCGreedyDecoder)
def ctc_greedy_decoder(b: Builder, s: Site[CTCGreedyDecoder]) -> str:
    """Each step's class goes to its place among those that are kept, or to a spare last one."""
    if len(s.bottoms) > 1:
        raise NotExportable("it compares with labels; leave out its second bottom")
    steps, items, classes = b.sizes(s.x, s.dims)[:3]
    scores = b.op("Transpose", b.reshape(s.x, [steps, items, classes]), perm=[1, 0, 2])
    best = b.cast(b.op("ArgMax", scores, axis=2, keepdims=0))
    is_dropped = b.op("Equal", best, s.layer.blank(s.shape[2]))
    if s.layer.spec.ctc_decoder_param.ctc_merge_repeated:
        before = b.slice(b.op("Pad", best, b.ints([0, 1, 0, 0]), -1), 1, 0, -1)
        is_dropped = b.op("Or", is_dropped, b.op("Equal", best, before))
    counts = b.op("CumSum", b.cast(b.op("Not", is_dropped)), b.ints(1))
    places = b.cast(b.op("Where", is_dropped, -1, b.op("Sub", counts, 1)), INT64)
    spare = b.op("Pad", b.full([items, steps], -1), b.ints([0, 0, 0, 1]))
    return b.unsqueeze(
        b.slice(b.op("ScatterElements", spare, places, best, axis=1), 1, 0, -1), 2, 3
    )
