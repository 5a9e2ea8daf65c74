"""What crosses the edge of a run of layers, and which blobs they write."""

from __future__ import annotations

from collections.abc import Set

from pycaffe_lite.graph.dag import Graph, Node, Value
from pycaffe_lite.plan.fuse import fuse
from pycaffe_lite.plan.ir import Plan


class Boundary:
    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self.graph, self.nodes = graph, nodes
        span = range(nodes[0].index, nodes[-1].index + 1)
        made = [value for node in nodes for value in node.outputs]
        self.inputs = [v for node in nodes for v in node.inputs if v.producer not in span]
        self.outputs = [v for v in made if v.reader is None or v.reader not in span]
        self.has_backward = any(node.runs_backward for node in nodes)

        #: By blob, the value that forward leaves in its data, and the one whose gradient
        #: backward leaves in its diff. With in-place layers these are the last and the first.
        self.data = {value.blob: value for value in made if value.root == value.blob}
        self.diffs = {
            value.blob: value
            for node in reversed(nodes)
            for value in node.inputs
            if value.has_gradient
        }
        outputs = set(self.outputs)
        self.seeds = [
            value
            for value in made
            if graph.nodes[value.producer].runs_backward
            and (value in outputs or not (value.has_gradient or value.overwritten))
        ]
        #: The blobs that every plan writes: those that somebody else reads or also writes.
        edge = {value.blob for value in self.inputs}
        self.needed_data = ({value.root for value in self.outputs} | edge) & self.data.keys()
        self.needed_diffs = ({value.blob for value in self.seeds} | edge) & self.diffs.keys()

    def can_be_planned(self) -> bool:
        """False for two rare arrangements, whose results depend on the order of single layers."""
        nodes = self.graph.nodes
        changed_across_the_edge = any(value.overwritten for value in self.outputs) or any(
            value.overwritten and nodes[value.producer].inputs for value in self.inputs
        )
        updaters = [
            blob._data
            for node in self.nodes
            for blob, changes in zip(node.own_blobs, node.changed_by_forward)
            if changes
        ]
        users = [blob._data for node in self.nodes for blob in node.own_blobs]
        updated = set(updaters)
        statistics_read_midway = sum(memory in updated for memory in users) > len(updaters)
        return not (changed_across_the_edge or statistics_read_midway)

    def plan(self, training: bool, keep_data: Set[int], keep_diffs: Set[int]) -> Plan:
        """A plan that also writes the data and the diffs of these blobs."""
        outputs = {self.data[blob] for blob in self.needed_data | keep_data}
        gradients: set[Value] = set()
        if training:
            gradients = {self.diffs[blob] for blob in self.needed_diffs | keep_diffs}
        ops, notes = fuse(self.nodes, outputs | gradients, training)
        seeds = self.seeds if training else []
        return Plan(self.graph, ops, training, self.inputs, outputs, seeds, gradients, notes)
