"""Finding the layers that overflow float16, and keeping the squares in normalizations within it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from nnkit.ir import Array, Graph, Node
from nnkit.ops import Interpreter
from nnkit.rewrite import Patch

LARGEST = float(np.finfo(np.float16).max)
_NORMS = ("LayerNormalization", "RMSNormalization", "GroupNormalization", "InstanceNormalization")
# An element less the mean may be twice as large, and other inputs may give four times as much.
_SAFE_ROOT = math.sqrt(LARGEST) / 8
WAY_OUT = 'The target "litert:gpu-float32" is for a GPU that is told to compute in float32.'


def peaks(graph: Graph, inputs: Iterable[Mapping[str, Array]]) -> dict[str, float]:
    """The largest finite magnitude of each float tensor."""
    found: dict[str, float] = {}

    def note(name: str, array: Array) -> None:
        if array.dtype.kind == "f":
            sizes = np.abs(array)  # the lowest float is padding, which may as well be -inf
            peak = float(sizes.max(initial=0, where=sizes < np.finfo(np.float32).max))
            found[name] = max(found.get(name, 0), peak)

    interpreter = Interpreter(graph)
    for feeds in inputs:
        for name, array in feeds.items():
            note(name, array)
        interpreter.run(feeds, visit=note)
    return found


def has_norms(graph: Graph) -> bool:
    return any(node.op in _NORMS for node in graph.nodes)


def scale_norms(graph: Graph, largest: Mapping[str, float]) -> None:
    """In place. A power of two changes no bit of a float32 result."""
    for node in graph.nodes:
        peak = largest.get(node.present_inputs[0], 0) if node.op in _NORMS else 0
        if peak > _SAFE_ROOT and not graph.is_quantized(node):
            patch, factor = (
                Patch(graph, node, "scale_norms"),
                2.0 ** -math.ceil(math.log2(peak / _SAFE_ROOT)),
            )
            x, *weights = graph.inputs_of(graph.node(node.id))
            epsilon = node.attrs["epsilon"] * factor**2
            [y] = patch.redo(node, [patch.op("Mul", x, factor), *weights], epsilon=epsilon)
            patch.replace(graph.value(node.outputs[0]), y)
            patch.commit()


def overflows(graph: Graph, largest: Mapping[str, float]) -> list[tuple[Node, str]]:
    """The nodes at which a number leaves the range of float16."""
    found = []
    for node in graph.nodes:
        operands = [graph.value(name) for name in node.present_inputs]
        if any(largest.get(x.name, 0) > LARGEST for x in operands if graph.producer(x.name)):
            continue
        constants = (x.data for x in operands if x.data is not None and x.dtype.kind == "f")
        stored = [np.abs(x).max(initial=0, where=np.isfinite(x)) for x in constants]
        reached = max(largest.get(name, 0) for name in (*node.present_inputs, *node.outputs))
        is_bound = node.op in ("Clip", "Max", "Min", "Pad")
        if (peak := max(reached, *() if is_bound else stored, 0)) > LARGEST:
            found.append((node, f"it reaches {peak:.2g}, which is beyond float16"))
    return found
