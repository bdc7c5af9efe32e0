"""For each op, the axes along which it computes every index apart from the others.

Samples can lie along such an axis. An op that is not listed here promises none.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnkit.ir import Ints, Value
from nnkit.ops.base import Op
from nnkit.ops.dims import axes_of, known_ints, listed_dims, raised
from nnkit.ops.nn.resize import CROP

Operands = Sequence[Any]
"""A Value for each port, or None where it is absent."""


@dataclass(frozen=True)
class Placement:
    """A way to compute an op on all samples at once. An axis of None is a new first one."""

    ports: Mapping[int, int | None]
    """The axis for the samples in each operand that may differ by sample."""
    outputs: Sequence[int | None]
    """Where they then are in each output. The last entry holds for all further ones."""
    broadcasts: Iterable[int] = ()
    """Ports at which an operand of size 1 along that axis serves all samples."""
    ranks: Mapping[int, int] = field(default_factory=dict)
    """The rank to which an operand is raised first, as broadcasting would."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    operands: Mapping[int, Any] = field(default_factory=dict)
    """New contents for operands that list axes."""
    entries: Mapping[int, Ints] = field(default_factory=dict)
    """For operands that hold an entry for each axis: those that stay."""


Lister = Callable[[Any, Operands, Value], Iterable[Placement]]
_LISTERS: dict[str, Lister] = {}


def placements(op: Op, operands: Operands, y: Value) -> Iterable[Placement]:
    """`y` is the first output. The simplest come first."""
    names = (cls.__name__ for cls in type(op).__mro__ if cls.__module__.startswith("nnkit."))
    lister = next((_LISTERS[name] for name in names if name in _LISTERS), None)
    if lister is None and op.elementwise:
        ports = [port for port in _present(operands) if port not in op.scalar_ports]
        return _broadcasting(operands, ports, y, range(y.rank))
    return lister(op, [*operands, *[None] * 8], y) if lister else ()


def _lists(*classes: str) -> Callable[[Lister], Lister]:
    """For ops by their names, or by those of their base classes."""

    def register(lister: Lister) -> Lister:
        _LISTERS.update(dict.fromkeys(classes, lister))
        return lister

    return register


def _present(operands: Operands, ports: Iterable[int] | None = None) -> list[int]:
    return [port for port in (range(len(operands)) if ports is None else ports) if operands[port]]


def _along(axes: Iterable[int], ports: Iterable[int] = (0,)) -> Iterator[Placement]:
    return (Placement(dict.fromkeys(ports, axis), [axis]) for axis in axes)


def _others(rank: int, used: Iterable[int]) -> list[int]:
    return sorted(set(range(rank)) - set(axes_of(used, rank)))


def _behind_samples(axis: int) -> int:
    return axis + (axis >= 0)


def _broadcasting(
    operands: Operands, ports: Sequence[int], y: Value, axes: Iterable[int], **more: Any
) -> Iterator[Placement]:
    ranks = dict.fromkeys(ports, y.rank)
    for axis in axes:
        # One that differs by sample cannot also be repeated along this axis.
        sizes = {port: raised(operands[port].shape, y.rank)[axis] for port in ports}
        whole = {port: axis for port in ports if sizes[port] == y.shape[axis]}
        if all(port in whole or size == 1 for port, size in sizes.items()):
            yield Placement(whole, [axis], ports, ranks)
    yield Placement(dict.fromkeys(ports), [None], ports, ranks, **more)


@_lists("MaxPoolIndices")
def _none(op: Any, operands: Operands, y: Value) -> Iterable[Placement]:
    return ()  # its indices count the samples before too


@_lists("Spatial", "Col2Im", "STFT")
def _first_axis(op: Any, operands: Operands, y: Value) -> Iterable[Placement]:
    return _along([0])


@_lists("GridSample")
def _grid_sample(op: Any, operands: Operands, y: Value) -> Iterable[Placement]:
    return _along([0], (0, 1))


@_lists("DeformConv")
def _deformable(op: Any, operands: Operands, y: Value) -> Iterable[Placement]:
    return _along([0], _present(operands, (0, 2, 4)))


@_lists("Trilu", "Det", "Rfft2d")
def _matrices(op: Any, operands: Operands, y: Value) -> Iterable[Placement]:
    return [*_along(range(operands[0].rank - 2)), Placement({0: None}, [None])]


@_lists("DFT")
def _fourier(op: Any, operands: Operands, y: Value) -> Iterable[Placement]:
    axis = known_ints(operands[2]) if operands[2] else (-2,)
    return _along(_others(y.rank, [*axis, -1])) if axis else ()


@_lists("AlongAxis", "TopK", "Split", "ArgExtreme", "Concat")
def _one_axis(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    ports = [port for port in _present(operands) if port not in op.control_ports]
    rank = operands[0].rank
    for axis in _others(rank, [op.axis]):
        yield Placement(
            dict.fromkeys(ports, axis), [axis - (y.rank < rank and axis > op.axis % rank)]
        )
    yield Placement(dict.fromkeys(ports), [None], attrs={"axis": _behind_samples(op.axis)})


@_lists("ElementLookup")
def _elements(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    x, indices, ports = *operands[:2], _present(operands)
    yield from _along(
        (i for i in _others(x.rank, [op.axis]) if x.shape[i] == indices.shape[i]), ports
    )
    yield Placement(dict.fromkeys(ports), [None], attrs={"axis": _behind_samples(op.axis)})


@_lists("LinearConversion")
def _conversion(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    if not op.block_size:
        yield from _along(_others(y.rank, [op.axis] if operands[1].type.size != 1 else []))
        yield Placement({0: None}, [None], attrs={"axis": _behind_samples(op.axis)})


@_lists("OverLastAxes")
def _normalization(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    weights = [raised(x.shape, y.rank) for x in operands[1:] if x]
    yield from _along(i for i in range(op.axis % y.rank) if all(w[i] == 1 for w in weights))
    yield Placement({0: None}, [None], attrs={"axis": _behind_samples(op.axis)})


@_lists("Reduce")
def _reduction(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    x, axes = operands[:2]
    if (listed := known_ints(axes) if axes else ()) is not None:
        reduced = op.reduced_axes(x.rank, listed)
        for axis in _others(x.rank, reduced):
            yield Placement({0: axis}, [axis - (not op.keepdims) * sum(r < axis for r in reduced)])
        if reduced:
            yield Placement({0: None}, [None], operands={1: np.array(reduced, np.int64) + 1})


@_lists("Cumulative")
def _cumulative(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    if listed := known_ints(operands[1]):
        yield from _along(_others(y.rank, listed))
        yield Placement({0: None}, [None], operands={1: np.int64(_behind_samples(listed[0]))})


@_lists("Transpose")
def _transpose(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    order = op.order(y.rank)
    yield from (Placement({0: axis}, [order.index(axis)]) for axis in range(y.rank))
    yield Placement({0: None}, [None], attrs={"perm": (0, *(axis + 1 for axis in order))})


@_lists("Expand")
def _expand(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    ranks, target = {0: y.rank}, raised(listed_dims(operands[1]), y.rank)
    yield from (Placement({0: i}, [i], ranks=ranks) for i, dim in enumerate(target) if dim == 1)
    yield Placement({0: None}, [None], ranks=ranks)


@_lists("Tile")
def _tile(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    yield from _along(axis for axis, count in enumerate(listed_dims(operands[1])) if count == 1)
    if (repeats := known_ints(operands[1])) is not None:
        yield Placement({0: None}, [None], operands={1: np.array([1, *repeats], np.int64)})


@_lists("Pad")
def _pad(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    x, pads, _, axes = operands[:4]
    if (listed := known_ints(axes) if axes else range(x.rank)) is not None:
        listed, amounts = axes_of(listed, x.rank), listed_dims(pads)
        padded = [axis for at, axis in enumerate(listed) if amounts[at :: len(listed)] != (0, 0)]
        yield from _along(_others(x.rank, padded))
        yield Placement({0: None}, [None], operands={3: np.array(listed, np.int64) + 1})


@_lists("Slice")
def _slice(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    x, starts, _, axes, steps = operands[:5]
    if (listed := known_ints(axes) if axes else range(len(listed_dims(starts)))) is None:
        return
    cut = axes_of(listed, x.rank)
    strides = listed_dims(steps) if steps else (1,) * len(cut)
    for axis in range(x.rank):
        if axis not in cut:
            yield from _along([axis])
        elif x.shape[axis] == y.shape[axis] and strides[cut.index(axis)] == 1 and len(cut) > 1:
            kept = tuple(at for at, each in enumerate(cut) if each != axis)
            entries = dict.fromkeys(_present(operands, (1, 2, 4)), kept)
            rest = np.array([cut[at] for at in kept], np.int64)
            yield Placement({0: axis}, [axis], operands={3: rest}, entries=entries)
    yield Placement({0: None}, [None], operands={3: np.array(cut, np.int64) + 1})


@_lists("Resize")
def _resize(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    x, _, scales, sizes = operands[:4]
    listed = op.resized_axes(x.rank)
    yield from _along(_others(x.rank, listed))
    if op.coordinate_transformation_mode == CROP or op.keep_aspect_ratio_policy != "stretch":
        return
    for at, axis in enumerate(listed):
        is_kept = (
            x.shape[axis] == y.shape[axis]
            if sizes
            else scales.known is not None and scales.known[at] == 1
        )
        if is_kept and len(listed) > 1 and op.arithmetic == "onnx":
            kept = tuple(each for each in range(len(listed)) if each != at)
            attrs = {"axes": tuple(listed[each] for each in kept)}
            yield Placement(
                {0: axis},
                [axis],
                attrs=attrs,
                operands={1: None},
                entries={3 if sizes else 2: kept},
            )


@_lists("Gather")
def _gather(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    x, indices = operands[:2]
    along = op.axis % x.rank
    for axis in _others(x.rank, [along]):
        yield Placement({0: axis}, [axis + (indices.rank - 1) * (axis > along)])
    yield from (Placement({1: axis}, [along + axis]) for axis in range(indices.rank))
    yield Placement({0: None}, [None], attrs={"axis": along + 1})
    if along == 0:
        yield Placement({1: None}, [None])


@_lists("GatherND")
def _gather_nd(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    x, indices = operands[:2]
    yield from _along(range(op.batch_dims), (0, 1))
    if not op.batch_dims:
        yield from _along(range(indices.rank - 1), (1,))
    for axis in range(op.batch_dims + indices.shape[-1], x.rank):
        yield Placement({0: axis}, [axis + y.rank - x.rank])
    yield Placement({0: None, 1: None}, [None], attrs={"batch_dims": op.batch_dims + 1})


@_lists("ScatterND")
def _scatter_nd(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    x, indices, updates = operands[:3]
    for axis in range(indices.shape[-1], x.rank):
        yield Placement({0: axis, 2: axis + updates.rank - x.rank}, [axis])


@_lists("Gemm")
def _gemm(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    rows, bias = {0: int(op.transA)}, operands[2]
    if bias and raised(bias.shape, 2)[0] == y.shape[0]:
        rows[2] = 0
    yield Placement(rows, [0], broadcasts=[2], ranks={2: 2})
    if not op.dynamic_range and (not bias or raised(bias.shape, 2)[1] == 1):
        yield Placement({1: int(not op.transB)}, [1])


@_lists("MatMul", "MatMulInteger", "QLinearMatMul")
def _matmul(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    ports = (0, 3) if type(op).__name__ == "QLinearMatMul" else (0, 1)
    a, b = (operands[port] for port in ports)
    # Scales and zero points may have an entry for each row or each matrix.
    if any(x and port not in ports and x.rank > 1 for port, x in enumerate(operands)) or any(
        x and x.type.size != 1 for x in (operands[1:3] if ports[1] == 3 else operands[2:3])
    ):
        return
    if a.rank > 1 and b.rank > 1:
        *whole, lifted = _broadcasting(operands, ports, y, range(y.rank - 2))
        yield from (*whole, Placement({0: a.rank - 2}, [y.rank - 2]), lifted)
    elif b.rank == 1:
        yield from _along(range(a.rank - 1))
    if b.rank <= 2:
        yield Placement({0: None}, [None])


@_lists("Einsum")
def _einsum(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    terms, result = op.terms()
    label = next(letter for letter in string.ascii_letters if letter not in op.equation)
    # Only operands that differ by sample get the label, so each choice of those is a placement.
    for chosen in range(1, 2 ** min(len(terms), 4)):
        ports = [port for port in range(len(terms)) if chosen >> port & 1]
        left = ",".join(label * (port in ports) + term for port, term in enumerate(terms))
        equation = f"{left}->{label}{result}".replace(".", "...")
        yield Placement(dict.fromkeys(ports), [None], attrs={"equation": equation})


@_lists("Attention")
def _attention(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    ports = dict.fromkeys(_present(operands), 0)
    if (mask := operands[3]) and raised(mask.shape, 4)[0] != y.shape[0]:
        del ports[3]
    yield Placement(ports, [0], broadcasts=[3], ranks={3: 4})


@_lists("RotaryEmbedding")
def _rotary(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    tables = [3] if operands[3] else [1, 2]
    whole = [port for port in tables if operands[port].shape[0] == y.shape[0]]
    yield Placement(dict.fromkeys([0, *whole], 0), [0], broadcasts=tables)


@_lists("Cells")
def _recurrent(op: Any, operands: Operands, y: Value) -> Iterator[Placement]:
    yield Placement({p: 0 if p == 4 else 1 for p in _present(operands, (0, 4, 5, 6))}, [2, 1])
