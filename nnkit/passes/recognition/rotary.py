"""Rotary embeddings, where a and b are the halves of x, or its even and its odd elements.

x * cos + Concat(-b, a) * sin                         becomes RotaryEmbedding
Concat(a * cos - b * sin, a * sin + b * cos)          too
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np

from nnkit.ir import Node, Shape, Value, dim_product, inverse, size_of
from nnkit.ops.dims import known_ints, raised
from nnkit.patterns import Pattern, op, skipping, tensor
from nnkit.rewrite import NoMatch, Patch, rule
from nnkit.rewrite.matching.patterns import Skipped
from nnkit.rewrite.shape_code import reshaped
from nnkit.rewrite.views import (
    REARRANGEMENTS,
    REGROUPINGS,
    REPETITIONS,
    SELECTIONS,
    Run,
    View,
    chain_before,
    view_through,
)

# How far back a table of angles is followed.
_MAX_DEPTH = 10
_PICKS = (*SELECTIONS, *REGROUPINGS)
_X, _COS, _SIN = tensor("x"), tensor("cos"), tensor("sin")
_OTHER_PAIRS = NoMatch("it pairs neither the halves of the last axis nor neighbours")


def _view(patch: Patch, x: Value, path: Sequence[Skipped]) -> View | None:
    view: View | None = View.of(x)
    for step in path:
        if step.node.op != "Neg":
            view = view and view.after(patch.graph, step.node, step.output)
    return view


def _is_interleaved(
    patch: Patch, x: Value, shape: Shape, paths: Sequence[Sequence[Skipped]], joined: Value
) -> bool | None:
    """How the `paths` pair the features of `x` in `shape`, if `joined` puts them back alike."""
    whole = View.of(x).reshaped(shape)
    if not (whole and shape) or isinstance(size := shape[-1], str) or size % 2:
        return None
    concat = cast("Node", patch.graph.producer(joined.name))
    block = size_of(patch.operands(concat)[0].shape[concat.attrs["axis"] :])
    if block == size // 2:
        picks = range(size // 2), range(size // 2, size)
    elif block == 1:
        picks = range(0, size, 2), range(1, size, 2)
    else:
        return None
    for path, features in zip(paths, picks, strict=True):
        view = _view(patch, x, path)
        if not (view and view.has_elements_of(whole.sliced(-1, features))):
            return None
    return block != size // 2


def _concat(a: Pattern, b: Pattern) -> Pattern:
    """`axis` has no default, so it is free."""
    return op("Concat", a, b).named("joined")


_PARTNERS = _concat(
    skipping(_X, *_PICKS, "Neg", name="second"), skipping(_X, *_PICKS, name="first")
)


@rule(_X * _COS + skipping(_PARTNERS, *REGROUPINGS).named("partners") * _SIN)
def recognize_rotary(
    patch: Patch, node: Node, x: Value, cos: Value, sin: Value, joined: Value, partners: Value,
    first: Sequence[Skipped], second: Sequence[Skipped],
) -> Value | NoMatch:  # fmt: skip
    interleaved = _is_interleaved(patch, x, x.shape, (first, second), joined)
    if interleaved is None or partners.shape != x.shape:
        return _OTHER_PAIRS
    # Without a Neg, the sign is in the table.
    sign = 1 if sum(step.node.op == "Neg" for step in second) % 2 else -1
    size = x.shape[-1]
    cosines = cos.shape[-1:] == (size,) and _halved(patch, cos, interleaved, 1)
    sines = sin.shape[-1:] == (size,) and _halved(patch, sin, interleaved, sign)
    if not (cosines and sines):
        return NoMatch("its tables are not known to give both features of a pair one angle")
    return _rotated(patch, node, x, cosines, sines, interleaved)


_A = skipping(_X, *_PICKS, name="first").named("a")
_B = skipping(_X, *_PICKS, name="second").named("b")
_TURNED = (skipping(y, *REGROUPINGS) for y in (_A * _COS - _B * _SIN, _A * _SIN + _B * _COS))


@rule(_concat(*_TURNED))
def recognize_rotary_pairs(
    patch: Patch, node: Node, x: Value, cos: Value, sin: Value, joined: Value, a: Value, b: Value,
    first: Sequence[Skipped], second: Sequence[Skipped],
) -> Value | NoMatch:  # fmt: skip
    """A complex product gives each of its parts a last axis of size 1."""
    rank = a.rank - (a.rank > 3 and a.shape[-1] == 1)
    if a.shape != b.shape or not rank:
        return _OTHER_PAIRS
    shape = (*a.shape[: rank - 1], dim_product(2, a.shape[rank - 1]))
    interleaved = _is_interleaved(patch, x, shape, (first, second), joined)
    if interleaved is None:
        return _OTHER_PAIRS
    if any(size_of(raised(t.shape, a.rank)[rank:]) != 1 or t.rank > a.rank for t in (cos, sin)):
        return NoMatch("its tables have more axes than its input")
    cosines, sines = (reshaped(patch, t, raised(t.shape, a.rank)[:rank]) for t in (cos, sin))
    if not ((whole := reshaped(patch, x, shape)) and cosines and sines):
        return NoMatch("no tensor tells the dims of its input")
    return _rotated(patch, node, whole, cosines, sines, interleaved)


def _rotated(
    patch: Patch, node: Node, x: Value, cos: Value, sin: Value, interleaved: bool
) -> Value | NoMatch:
    if x.dtype.kind != "f":
        return NoMatch("it rotates integers")
    dims = raised(cos.shape, x.rank)
    are_alike = len(dims) == x.rank and dims == raised(sin.shape, x.rank)
    if x.rank not in (3, 4) or not are_alike or dim_product(2, dims[-1]) != x.shape[-1]:
        return NoMatch("its input is not of rank 3 or 4, or its tables do not fit it")
    # A dim of another name may be 1 at run time, which the op allows only for the batch.
    for batch, *heads, tokens in itertools.permutations(range(x.rank - 1)):
        are_named = isinstance(dims[batch], str) and isinstance(x.shape[batch], str)
        is_batch = are_named or dims[batch] in (1, x.shape[batch])
        if is_batch and dims[tokens] == x.shape[tokens] and all(dims[i] == 1 for i in heads):
            break
    else:
        return NoMatch("its angles differ between heads, or are not known to be one for each token")
    perm, rows = (batch, *heads, tokens, x.rank - 1), (dims[batch], dims[tokens], dims[-1])
    tables = []
    for table in (cos, sin):
        view = View.of(table).reshaped(dims)
        view = view and view.transposed(perm).reshaped(rows)
        tables.append(view.built(patch) if view else None)
    if not all(tables):
        return NoMatch("no tensor tells the dims of its tables")
    is_moved = list(perm) != sorted(perm)
    attrs = {"interleaved": interleaved, "num_heads": 0 if heads else 1}
    y = patch.fuse("RotaryEmbedding", patch.transpose(x, perm) if is_moved else x, *tables, **attrs)
    y = patch.transpose(y, inverse(perm)) if is_moved else y
    shape = patch.value(node.outputs[0]).shape
    result = y if node.op == "Add" else reshaped(patch, y, shape)
    return result or NoMatch("no tensor tells the dims of its result")


def _halved(
    patch: Patch, table: Value, interleaved: bool, sign: int, depth: int = _MAX_DEPTH
) -> Value | None:
    """The second entry of each pair on the last axis, if the first is `sign` times that."""
    graph, pairs = patch.graph, int(table.shape[-1]) // 2
    if table.quant or not depth:
        return None
    if (data := table.data) is not None:
        first, second = (data[..., ::2], data[..., 1::2]) if interleaved else np.split(data, 2, -1)
        is_paired = np.array_equal(sign * first, second)
        return patch.constant(second, name=f"{table.name}/pairs") if is_paired else None
    if not (node := graph.producer(table.name)):
        return None
    if sign == 1 and (half := _unrepeated(patch, table, interleaved)):
        return half
    if node.op == "Concat":
        parts = patch.operands(node)
        negation = patch.producer(parts[0], "Neg")
        twin = parts[0] if sign == 1 else negation and patch.operands(negation)[0]
        is_twice = len(parts) == 2 and twin is parts[1] and parts[1].shape[-1] == pairs
        return parts[1] if is_twice and not (interleaved or parts[1].quant) else None
    operands = graph.inputs_of(node)
    port = next((i for i, x in enumerate(operands) if x and x.shape[-1:] == table.shape[-1:]), None)
    if port is None or not _keeps_pairs(node, operands, port, sign):
        return None
    half = _halved(patch, cast("Value", operands[port]), interleaved, sign, depth - 1)
    if half is None or node.op in REGROUPINGS:
        return half and reshaped(patch, half, (*table.shape[:-1], pairs))
    operands[port] = half
    return patch.shared(node.op, *operands, **node.attrs)


def _unrepeated(patch: Patch, table: Value, interleaved: bool) -> Value | None:
    """The tensor whose last axis a Tile or an Expand has doubled to give `table`."""
    chain = chain_before(patch.graph, table, (*REARRANGEMENTS, *REPETITIONS))
    view = view_through(patch.graph, chain) if chain else None
    runs = list(view.axes[-1]) if view else []
    if not (view and runs) or runs.pop(-1 if interleaved else 0) != Run(2, 0):
        return None
    return view.with_axis(-1, runs).built(patch)


def _keeps_pairs(node: Node, operands: list[Value | None], port: int, sign: int) -> bool:
    """Whether the node treats all entries on the last axis of that operand alike."""
    x = cast("Value", operands[port])
    if node.op == "Mul":
        other = cast("Value", operands[1 - port])
        return other.shape[-1:] in ((), (1,)) and not other.quant
    if port or len(node.outputs) > 1:
        return False
    if node.op == "Gather":
        return bool(node.attrs["axis"] % x.rank != x.rank - 1)
    if node.op == "Slice":
        axes = known_ints(operands[3]) if len(operands) > 3 and operands[3] else None
        return axes is not None and all(axis % x.rank != x.rank - 1 for axis in axes)
    if node.op == "Transpose":
        return bool(node.attrs["perm"][-1:] == (x.rank - 1,))
    return node.op in (*REGROUPINGS, "Cast") or (sign == 1 and node.op in ("Cos", "Sin"))


_FRONT = skipping(_X, "Slice", "Split", name="first")
_ROTARY = op("RotaryEmbedding", _FRONT, ..., rotary_embedding_dim=0).named("rotated")


@rule(_concat(_ROTARY, skipping(_X, "Slice", "Split", name="second")))
def recognize_partial_rotary(
    patch: Patch, node: Node, x: Value, rotated: Value, joined: Value,
    first: Sequence[Skipped], second: Sequence[Skipped],
) -> Value | NoMatch:  # fmt: skip
    """The first features are cut off, rotated, and joined with the rest again."""
    size, count = x.shape[-1], rotated.shape[-1]
    if not (x.rank == 4 and isinstance(size, int) and isinstance(count, int)):
        return NoMatch("its heads do not have a fixed size")
    wanted = [View.of(x).sliced(-1, features) for features in (range(count), range(count, size))]
    found = [_view(patch, x, path) for path in (first, second)]
    if found != wanted or None in found or node.attrs["axis"] % 4 != 3:
        return NoMatch("it does not join the rotated features with the others")
    rotary = cast("Node", patch.graph.producer(rotated.name))
    attrs = {**rotary.attrs, "rotary_embedding_dim": count}
    return patch.fuse("RotaryEmbedding", x, *patch.operands(rotary)[1:], **attrs)
