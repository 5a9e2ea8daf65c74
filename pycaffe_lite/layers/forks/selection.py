"""Chooses among a detector's boxes, on the card if there is one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.core import settings
from pycaffe_lite.core.arrays import Device, HostArray
from pycaffe_lite.core.blob import Blob
from pycaffe_lite.core.ops import Selection
from pycaffe_lite.layers.forks.boxes import best_first, suppress


def select(selection: Selection, blobs: Sequence[Blob], *constants: HostArray) -> HostArray:
    """Rows (image * classes + class, score, box), by that number and then by falling score."""

    def on_card(card: Device) -> HostArray | None:
        with card.active():
            arrays = [blob.storage.read(card) for blob in blobs]
            return card.select(selection, [*arrays, *map(card.constant, constants)])

    suits_card = selection.box_width == 4 and all(blob.count for blob in blobs)
    card = settings.card() if suits_card else None
    if card and (rows := blobs[0].storage.data.mutex.run(on_card, card)) is not None:
        return rows
    with np.errstate(all="ignore"):
        return _on_host(selection, [*(blob.storage.peek() for blob in blobs), *constants])


def _on_host(s: Selection, arrays: list[HostArray]) -> HostArray:
    boxes, scores = s.candidates(np, *arrays)
    classes, is_candidate = scores.shape[2], scores > s.least_score
    rows = [np.empty((0, 2 + s.box_width), np.float32)]
    for image, label in np.argwhere(is_candidate.any(axis=1)):
        if label != s.background:
            column, chosen = scores[image, :, label], np.flatnonzero(is_candidate[image, :, label])
            chosen = chosen[best_first(column[chosen], s.most_candidates)]
            own = boxes[image, chosen, label % boxes.shape[2]]
            kept = suppress(own[:, :4], s.threshold, s.most_kept, s.eta, s.border, s.must_meet)
            groups = np.full(len(kept), image * classes + label, np.float32)
            rows.append(np.column_stack([groups, column[chosen[kept]], own[kept]]))
    return np.concatenate(rows, dtype=np.float32)
