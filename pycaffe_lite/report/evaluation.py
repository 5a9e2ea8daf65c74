"""Runs a classifier's TEST net over each of its images once, and tallies its answers."""

from __future__ import annotations

import contextlib
import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.data.databases import open_database
from pycaffe_lite.data.images import Pixels, read_image
from pycaffe_lite.data.lists import ImageList
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.graph.dag import Graph, Node
from pycaffe_lite.graph.labels import origin
from pycaffe_lite.layers.sources.hdf5_data import HDF5Data

#: How many of the worst mistakes are kept.
MISTAKES = 60
#: The layers that compare scores with labels, the most telling first.
_JUDGES = ("Accuracy", "SoftmaxWithLoss", "MultinomialLogisticLoss", "HingeLoss", "InfogainLoss")


class Mistake(NamedTuple):
    #: How much likelier the answer was held to be than the truth.
    margin: float
    #: The image's place among all.
    number: int
    truth: int
    answer: int
    truth_probability: float
    answer_probability: float
    #: The net's input, unless there is a file to show.
    blob: HostArray | None


@dataclass
class Tally:
    #: How many images of each true class got each answer.
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)
    #: A heap.
    mistakes: list[Mistake] = field(default_factory=list)
    ignored: int = 0

    @property
    def right(self) -> int:
        return sum(count for (truth, answer), count in self.confusion.items() if truth == answer)


def read_in_order(net: pb.NetParameter) -> None:
    """Makes the data layers start at their first image, so that a place tells the name."""
    for layer in net.layer:
        for block in ("data_param", "image_data_param", "hdf5_data_param"):
            if layer.HasField(block):
                getattr(layer, block).shuffle = False
        if layer.HasField("data_param"):
            layer.data_param.ClearField("shuffle_pool_size")
        if layer.HasField("image_data_param"):
            layer.image_data_param.rand_skip = 0


class Evaluation:
    """Call `add_batch` after each of `batches` forward passes.

    Given an `earlier` one of the same images, it need not read their names again.
    """

    def __init__(self, graph: Graph, earlier: Evaluation | None = None) -> None:
        judge = _judge(graph)
        self._scores, self._labels = (graph.blobs[value.blob] for value in judge.inputs[:2])
        scores = origin(graph, judge.inputs[0])
        self.scores_name = scores.name
        self._are_probabilities = graph.nodes[scores.producer].layer.type == "Softmax"
        self._ignore_label = getattr(judge.layer, "ignore_label", None)
        self._batch_size = self._scores.shape[0]
        self.classes = self._scores.count // self._batch_size
        source = graph.nodes[origin(graph, judge.inputs[1]).producer]
        self._images = graph.blobs[source.outputs[0].blob]
        if not self._labels.count == self._images.shape[0] == self._batch_size:
            raise DefinitionError(
                judge.layer.where,
                f"-report is for classifiers, which have one label an image, and here a batch of "
                f"{self._images.shape[0]} has {self._labels.count}",
            )
        self._files: ImageList | None = earlier._files if earlier else None
        self.names: Sequence[str] = earlier.names if earlier else self._read_names(source)
        self.batches = math.ceil(len(self.names) / self._batch_size)
        self.tally, self._seen = Tally(), 0
        # While a view is held, no pass fuses the blob away, only to be replayed for it.
        self._view = self._scores.data

    def _read_names(self, source: Node) -> Sequence[str]:
        layer = source.layer
        if layer.type == "ImageData":
            param = layer.spec.image_data_param
            self._files = ImageList(param.source, param.root_folder)
            return self._files.names
        if layer.type == "Data":
            with contextlib.closing(open_database(layer.spec.data_param.source)) as database:
                return [record.key.decode(errors="backslashreplace") for record in database]
        if isinstance(layer, HDF5Data):
            return [f"row {row}" for row in range(layer.open_reader()._epoch_rows)]
        raise DefinitionError(
            layer.where,
            "-report has to know when each image was seen once, so the labels must come straight "
            "from an ImageData, Data or HDF5Data layer",
        )

    def add_batch(self) -> None:
        """The last batch wraps round to images that are counted already."""
        rows = min(self._batch_size, len(self.names) - self._seen)
        scores = self._scores.storage.peek().reshape(self._batch_size, -1)[:rows]
        truths = self._labels.storage.peek().ravel()[:rows].astype(int)
        counted = np.flatnonzero(truths != self._ignore_label)
        self.tally.ignored += rows - len(counted)
        self._add(counted, truths[counted], scores[counted])
        self._seen += rows

    def _add(self, rows: NDArray[np.intp], truths: NDArray[np.intp], scores: HostArray) -> None:
        """As in the Accuracy layer, a tie or a NaN is wrong."""
        each = np.arange(len(rows))
        own, rivals = scores[each, truths], scores.copy()
        rivals[each, truths] = np.nan
        is_wrong = np.isnan(own) | (rivals >= own[:, None]).any(axis=1)
        rivals[each, truths] = -np.inf
        answers = rivals.argmax(axis=1)
        answers[answers == truths] = min(1, self.classes - 1)  # all are -inf, and the truth is 0
        answers = np.where(is_wrong, answers, truths)
        self.tally.confusion.update(zip(truths.tolist(), answers.tolist()))

        rows, truths, answers = rows[is_wrong], truths[is_wrong], answers[is_wrong]
        scores = scores[is_wrong]
        with np.errstate(all="ignore"):
            chances = scores if self._are_probabilities else softmax(scores.astype(np.float64), 1)
        pairs = np.nan_to_num(np.take_along_axis(chances, np.stack([truths, answers], 1), 1))
        heap = self.tally.mistakes
        for row, truth, answer, (right, wrong) in zip(
            rows.tolist(), truths.tolist(), answers.tolist(), pairs.tolist()
        ):
            if len(heap) < MISTAKES or wrong - right >= heap[0].margin:
                blob = None if self._files else self._images.storage.peek()[row].copy()
                push = heapq.heappush if len(heap) < MISTAKES else heapq.heappushpop
                push(
                    heap,
                    Mistake(wrong - right, self._seen + row, truth, answer, right, wrong, blob),
                )

    def picture(self, mistake: Mistake) -> Pixels | None:
        """The file, or else the net's input stretched over all levels, if that is an image."""
        if self._files:
            return read_image(self._files.path(mistake.number), "color")
        if mistake.blob is None or mistake.blob.ndim != 3 or len(mistake.blob) not in (1, 3):
            return None
        values = np.nan_to_num(mistake.blob.astype(np.float64), posinf=0, neginf=0)
        levels = 255 * (values - values.min()) / (np.ptp(values) or 1)
        return levels.round().astype(np.uint8).transpose(1, 2, 0)


def _judge(graph: Graph) -> Node:
    """Of several, the last, which follows a net's main classifier and not a side one."""
    for kind in _JUDGES:
        for node in reversed(graph.nodes):
            if node.layer.type == kind:
                return node
    raise DefinitionError(
        graph.where,
        "-report needs an Accuracy or SoftmaxWithLoss layer, to find the scores and the labels; "
        "use the net's training prototxt",
    )
