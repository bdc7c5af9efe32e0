"""Storing weights in float16.

w:float32 ─ Conv      becomes      w:float16 ─ Cast ─ Conv
"""

from __future__ import annotations

import numpy as np

from nnkit.ir import Graph, Value
from nnkit.ops import OPS
from nnkit.ops.base import WEIGHTED_FAMILIES
from nnkit.passes.base import Pass
from nnkit.rewrite import Patch, edited_everywhere


@Pass
def weights_to_float16(graph: Graph) -> Graph:
    """Store the weights of convolutions, dense and recurrent layers and embeddings in float16.

    The model still computes in float32, but on rounded weights. Biases stay, and so do weights
    that are too large or too small for float16 to keep three digits of the largest.
    """
    return edited_everywhere(graph, _narrow_weights)


def _narrow_weights(graph: Graph) -> None:
    for value in graph.values:
        if value.data is None or value.dtype != np.float32 or value.rank < 2:
            continue
        users = graph.consumers(value.name)
        is_weight = all(
            OPS[user.op].family in WEIGHTED_FAMILIES or user.op == "Gather" for user in users
        )
        if users and is_weight and value.name not in graph.outputs:
            patch = Patch(graph, users[0], "weights_to_float16")
            if narrow := _as_float16(patch, value):
                patch.replace(value, patch.op("Cast", narrow, to=np.float32))
                patch.commit()


@np.errstate(all="ignore")
def _as_float16(patch: Patch, weights: Value) -> Value | None:
    data = np.asarray(weights.data)
    narrow = data.astype(np.float16)
    fits = np.abs(narrow - data).max(initial=0) <= 2**-10 * np.abs(data).max(initial=0)
    return patch.constant(narrow, name=f"{weights.name}/float16") if fits else None
