"""How a net prints: in one line, and in a notebook as its summary."""

from __future__ import annotations

import html

from pycaffe_lite.core.errors import printable
from pycaffe_lite.graph.dag import Graph
from pycaffe_lite.graph.summary import summarize, table


def one_line(graph: Graph) -> str:
    def ends(indices: list[int]) -> str:
        return ", ".join(f"{graph.blob_names[i]} {graph.blobs[i].storage.shape}" for i in indices)

    params = sum(learnable.blob.count for learnable in graph.learnables)
    return printable(
        f'<Net "{graph.name}": {len(graph.nodes)} layers, {params:,} parameters, '
        f"{ends(graph.inputs) or 'its own data'} -> {ends(graph.outputs) or 'no output'}>"
    )


def as_html(graph: Graph) -> str:
    return f"<pre>{html.escape(table(summarize(graph)))}</pre>"
