"""Listing the differences in ops, attributes and constants between two sequences of nodes."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnkit.comparison.diagnose.weights import Constant, constant_of, differences, weights_of
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.tolerances import FLOAT16_RTOL, FLOAT_RTOL
from nnkit.ir import Graph, Node
from nnkit.ops import OPS, op_of
from nnkit.ops.base import attributes
from nnkit.ops.nn.window import Windowed

# These say how numbers are stored or rounded, which formats do in their own ways.
_STORAGE = {"channels_last", "rounding", "saturates", "transB"}
_WINDOW = {"pads", "auto_pad", "strides", "dilations", "ceil_mode"}


def job_of(node: Node) -> str:
    """Its op, under one name for all forms of a dense layer, and one for those of a Conv."""
    op = OPS[node.op]
    if op.weight_ports and op.family == "dense":
        return "Gemm"
    return "Conv" if op.weight_ports and issubclass(op, Windowed) else node.op


def changes(
    first: GraphIndex,
    second: GraphIndex,
    ours: Sequence[Node],
    theirs: Sequence[Node],
    turned: bool,
) -> Iterator[str]:
    """`turned` says that the two lie in different layouts, so that their axes may differ."""
    edits = difflib.SequenceMatcher(
        None, list(map(job_of, ours)), list(map(job_of, theirs)), autojunk=False
    ).get_opcodes()
    # A scale or a bias that only one side keeps apart is within the other's weights.
    is_folded = any(
        side.only_scales(node)
        for tag, i, j, k, m in edits
        if tag != "equal"
        for side, nodes in ((first, ours[i:j]), (second, theirs[k:m]))
        for node in nodes
    ) and any(first.roles[node.id] == "weighted" for node in ours)
    padded = sum(node.op == "Pad" for node in ours) != sum(node.op == "Pad" for node in theirs)
    for tag, i, j, k, m in edits:
        if tag == "equal":
            for a, b in zip(ours[i:j], theirs[k:m], strict=True):
                yield from _attributes(first, second, a, b, turned, padded)
                if not is_folded:
                    yield from _constants(first, second, a, b, turned)
            continue
        here, there = (
            " + ".join(n.op for n in nodes if not (is_folded and side.only_scales(n)))
            for side, nodes in ((first, ours[i:j]), (second, theirs[k:m]))
        )
        if here and there:
            yield f"it has {here} here, but {there} there"
        elif here or there:
            yield f"it has {here or there} only {'here' if here else 'there'}"


def _attributes(
    first: GraphIndex, second: GraphIndex, a: Node, b: Node, turned: bool, padded: bool
) -> Iterator[str]:
    ours, theirs = _settings(first, a), _settings(second, b)
    for key, value in ours.items():
        is_moot = (turned and key in ("axis", "axes")) or (padded and key == "pads")
        if key not in theirs or is_moot or _equal(value, theirs[key]):
            continue
        if isinstance(value, Graph):
            yield f"{a.op}'s {key} differs"
        else:
            yield f"{a.op}'s {key} is {_text(value)} here, but {_text(theirs[key])} there"


def _settings(side: GraphIndex, node: Node) -> dict[str, Any]:
    """The attributes, with SAME padding and defaults spelled out."""
    op = op_of(node)
    settings = {key: value for key, value in attributes(op).items() if key not in _STORAGE}
    operands = side.graph.inputs_of(node)
    if isinstance(settings.get("axis"), int) and operands[0] and operands[0].rank:
        settings["axis"] %= operands[0].rank
    if isinstance(op, Windowed) and operands[0]:
        sizes = op.split(operands[0].shape)[1]
        if all(isinstance(size, int) for size in sizes):
            sweeps = op.sweeps(sizes, op.kernel(*operands))
            settings = {key: value for key, value in settings.items() if key not in _WINDOW}
            settings["pads"] = (
                *(s.before for s in sweeps),
                *(s.after + s.overhang for s in sweeps),
            )
            settings["strides"] = tuple(s.stride for s in sweeps)
            settings["dilations"] = tuple(s.dilation for s in sweeps)
    return settings


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, Graph) and isinstance(b, Graph):
        sides = GraphIndex(a), GraphIndex(b)
        return a is b or not any(changes(*sides, a.nodes, b.nodes, turned=False))
    if isinstance(a, float) and isinstance(b, float):
        return bool(np.float32(a) == np.float32(b))
    return bool(np.array_equal(a, b)) if isinstance(a, np.ndarray) else bool(a == b)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(list(value)) if isinstance(value, tuple) else str(value)


def _constants(
    first: GraphIndex, second: GraphIndex, a: Node, b: Node, turned: bool
) -> Iterator[str]:
    ours, theirs = weights_of(first, a), weights_of(second, b)
    is_weighted = bool(ours and theirs)
    if not is_weighted and a.op == b.op:
        ours, theirs = _operands(first, a), _operands(second, b)
    for x, y in zip(ours, theirs, strict=False):
        if x is None or y is None:
            continue
        if x.numbers.dtype.kind in "iub":
            here, there = x.numbers.tolist(), y.numbers.tolist()
            is_order = turned and sorted(x.numbers.flat) == sorted(y.numbers.flat)
            if x.numbers.size <= 8 and here != there and not (turned and a.op != "Pad"):
                if not is_order or _pads_differ(x, y):
                    yield f"{a.op}'s operand {x.name} is {here} here, but {there} there"
                continue
            if turned or x.numbers.size <= 8:
                continue
        is_float16 = first.quant_params.is_float16(x.name) or second.quant_params.is_float16(y.name)
        rtol = FLOAT16_RTOL if is_float16 else FLOAT_RTOL
        yield from differences(x, y, rtol, 1e-7, reordered=is_weighted or not turned)
    for more, fewer, where in ((ours, theirs, "here"), (theirs, ours, "there")):
        bias = more[-1] if is_weighted and a.op == b.op and len(more) > len(fewer) else None
        if bias and bias.numbers.any():
            yield f"it has a bias only {where}"


def _pads_differ(x: Constant, y: Constant) -> bool:
    """Whether they differ beyond the order of their axes."""
    ours, theirs = (sorted(c.numbers.reshape(2, -1).T.tolist()) for c in (x, y))
    return bool(ours != theirs)


def _operands(side: GraphIndex, node: Node) -> list[Constant | None]:
    return [constant_of(side, name) for name in node.inputs]
