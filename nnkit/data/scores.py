"""Which outputs hold a classifier's scores."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Graph, Value
from nnkit.ops import OPS


def class_count(graph: Graph, y: Value) -> int:
    """0 unless it has a score for each of several classes. Its other dims are 1 or free."""
    sizes = [dim for dim in y.shape[y.rank > 1 :] if isinstance(dim, int) and dim != 1]
    is_score = y.type.real.dtype.kind == "f" or y.dtype in (np.int8, np.uint8)
    return sizes[0] if is_score and len(sizes) == 1 and not is_sorted(graph, y) else 0


def is_sorted(graph: Graph, y: Value) -> bool:
    """Whether it holds the best scores, whose places are no longer their classes."""
    node = graph.producer(y.name)
    while node and (OPS[node.op].elementwise or OPS[node.op].moves_data or "Softmax" in node.op):
        node = graph.producer(node.present_inputs[0])
    return bool(node and node.op == "TopK")
