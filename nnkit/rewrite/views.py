"""A tensor as a strided view of another, which is what Reshapes, Transposes and Slices make.

Chains of those ops that are spelled differently have equal views, and a view gives the shortest
chain back.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnkit.ir import (
    UNKNOWN,
    Dim,
    Graph,
    Ints,
    Node,
    Shape,
    Value,
    dim_product,
    dim_quotient,
    dim_sum,
    inverse,
)
from nnkit.ops import op_of
from nnkit.ops.base import names_of
from nnkit.ops.dims import known_ints, raised
from nnkit.ops.tensor.shape import Regrouping, Transpose
from nnkit.ops.tensor.slice import known_cuts, picks_of
from nnkit.rewrite.shape_code import constant_target, reshaped
from nnkit.rewrite.sketch import Sketch

REGROUPINGS = names_of(Regrouping)
REARRANGEMENTS = (*REGROUPINGS, "Transpose")
SELECTIONS = ("Slice", "Split", "Gather")
REPETITIONS = ("Expand", "Tile")


class Run(NamedTuple):
    """So many elements, so far apart in the source. A stride of 0 repeats one."""

    size: Dim
    stride: Dim


Axis = tuple[Run, ...]
"""From the slowest run to the fastest. An axis of size 1 has none."""


def joined(runs: Iterable[Run]) -> Axis:
    """The same elements in as few runs as possible."""
    axis: list[Run] = []
    for run in runs:
        if axis and axis[-1].stride == dim_product(*run):
            axis[-1] = Run(dim_product(axis[-1].size, run.size), run.stride)
        elif run.size != 1:
            axis.append(run)
    return tuple(axis)


def length_of(axis: Axis) -> Dim:
    return dim_product(*(run.size for run in axis))


class Rearrangement(NamedTuple):
    """A Reshape to `middle`, a Transpose, and a Reshape to `last`. Each may be idle."""

    first: Shape
    middle: Shape
    perm: Ints
    last: Shape

    @property
    def cost(self) -> tuple[int, int, int]:
        """Its Transposes, its nodes, and its Reshapes that need shape code."""
        moved = tuple(self.middle[axis] for axis in self.perm)
        reshapes = [(a, b) for a, b in ((self.first, self.middle), (moved, self.last)) if a != b]
        transposes = int(list(self.perm) != sorted(self.perm))
        computed = sum(constant_target(a, b) is None for a, b in reshapes)
        return transposes, transposes + len(reshapes), computed

    def applied(self, sketch: Sketch, x: Value) -> Value | None:
        y = reshaped(sketch, x, self.middle)
        if y and list(self.perm) != sorted(self.perm):
            y = sketch.transpose(y, self.perm)
        return y and reshaped(sketch, y, self.last)


@dataclass(frozen=True)
class View:
    source: Value
    axes: tuple[Axis, ...]
    offset: Dim = 0

    @classmethod
    def of(cls, x: Value) -> View:
        strides = [dim_product(*x.shape[axis + 1 :]) for axis in range(x.rank)]
        return cls(x, tuple(joined([Run(*run)]) for run in zip(x.shape, strides, strict=True)))

    @property
    def shape(self) -> Shape:
        return tuple(map(length_of, self.axes))

    @property
    def runs(self) -> Axis:
        """Its elements in order, whatever its shape."""
        return joined(run for axis in self.axes for run in axis)

    def has_elements_of(self, other: View | None) -> bool:
        return other is not None and (self.runs, self.offset) == (other.runs, other.offset)

    def with_axis(self, index: int, runs: Iterable[Run]) -> View:
        axes = list(self.axes)
        axes[index] = joined(runs)
        return replace(self, axes=tuple(axes))

    def transposed(self, perm: Sequence[int]) -> View:
        return replace(self, axes=tuple(self.axes[axis] for axis in perm))

    def reshaped(self, shape: Shape) -> View | None:
        """None if a new axis would not be made of whole runs."""
        pending, axes = list(reversed(self.runs)), []
        for dim in shape:
            axis = []
            while dim != 1:
                if not pending or dim == 0:
                    return None
                run = pending.pop()
                if (rest := dim_quotient(dim, run.size)) == UNKNOWN:
                    if (inner := dim_quotient(run.size, dim)) == UNKNOWN:
                        return None
                    pending.append(Run(inner, run.stride))
                    run, rest = Run(dim, dim_product(inner, run.stride)), 1
                axis.append(run)
                dim = rest
            axes.append(tuple(axis))
        return None if pending else replace(self, axes=tuple(axes))

    def expanded(self, shape: Shape) -> View | None:
        """None unless each of its dims is 1 or is known to be that of `shape`."""
        if len(shape) < len(self.axes):
            return None
        axes = ((),) * (len(shape) - len(self.axes)) + self.axes
        pairs = list(zip(axes, shape, strict=True))
        if any(length_of(axis) not in (1, dim) for axis, dim in pairs):
            return None
        return replace(self, axes=tuple(axis or joined([Run(dim, 0)]) for axis, dim in pairs))

    def sliced(self, index: int, picks: range) -> View | None:
        if len(axis := self.axes[index]) > 1 or picks.step < 1 or not picks:
            return None
        stride = axis[0].stride if axis else 0
        view = self.with_axis(index, [Run(len(picks), dim_product(picks.step, stride))])
        return replace(view, offset=dim_sum(self.offset, dim_product(picks.start, stride)))

    def after(self, graph: Graph, node: Node, output: Value) -> View | None:
        """The view that `output` is, if this one is the node's first operand."""
        op, (x, *others) = op_of(node), graph.inputs_of(node)
        view: View | None = None
        if x is None or x.shape != self.shape or x.quant != output.quant or 0 in x.shape:
            return None
        if isinstance(op, Transpose):
            view = self.transposed(op.order(x.rank))
        elif isinstance(op, Regrouping):
            view = self.reshaped(output.shape)
        elif node.op == "Expand":
            view = self.expanded(output.shape)
        elif node.op == "Tile":
            counts = zip(map(dim_quotient, output.shape, x.shape), self.axes, strict=True)
            view = replace(self, axes=tuple(joined([Run(n, 0), *axis]) for n, axis in counts))
        elif node.op in SELECTIONS and (cuts := _cuts(graph, node, x, others, output)):
            view = self
            for index, picks in cuts.items():
                view = view and view.sliced(index, picks)
            view = view and view.reshaped(output.shape)
        is_sound = view and view.shape == output.shape and view.is_known
        return view if is_sound and not (x.quant and x.quant.axis is not None) else None

    @property
    def is_known(self) -> bool:
        """Dims that grow too long become unknown, and those are not equal to each other."""
        return self.offset != UNKNOWN and all(UNKNOWN not in run for a in self.axes for run in a)

    def rearrangement(self) -> Rearrangement | None:
        """The cheapest way from the source, if this view holds each of its elements once."""
        first, last, runs = self.source.shape, self.shape, self.runs
        if self.offset != 0 or not self.is_known or (order := _source_order(runs)) is None:
            return None
        if length_of(runs) != dim_product(*first):
            return None
        ways = [Rearrangement(first, last, tuple(range(len(last))), last)] if len(runs) < 2 else []
        if all(len(axis) < 2 for axis in self.axes):
            moving = [index for index, axis in enumerate(self.axes) if axis]
            places = _source_order([self.axes[index][0] for index in moving]) or []
            back = _around_ones([moving[place] for place in places], last, first)
            ways.append(Rearrangement(first, tuple(last[i] for i in back), inverse(back), last))
        if (whole := self._whole_axes()) is not None:
            ways.append(Rearrangement(first, first, _around_ones(whole, first, last), last))
        ways.append(Rearrangement(first, tuple(runs[i].size for i in order), inverse(order), last))
        return min(ways, key=lambda way: way.cost)

    def source_permutation(self) -> Ints | None:
        """What orders the source's elements as here, if any does. Axes of size 1 stay."""
        order = self._whole_axes()
        return None if order is None else _around_ones(order, self.source.shape, self.source.shape)

    def _whole_axes(self) -> list[int] | None:
        """The source's axes in this view's order, unless it splits one."""
        own = {
            axis[0].stride: index for index, axis in enumerate(View.of(self.source).axes) if axis
        }
        order: list[int] = []
        for size, stride in self.runs:
            end, inside = dim_product(size, stride), []
            while stride != end:
                if stride not in own:
                    return None
                inside.append(index := own.pop(stride))
                stride = dim_product(stride, self.source.shape[index])
            order += reversed(inside)
        return order

    def built(self, sketch: Sketch) -> Value | None:
        """Its value, if it only rearranges the source."""
        way = self.rearrangement()
        return way and way.applied(sketch, self.source)


def _source_order(runs: Sequence[Run]) -> list[int] | None:
    """The runs' places from the slowest in the source to the fastest, if they leave no gap."""
    places = {run.stride: index for index, run in enumerate(runs)}
    order: list[int] = []
    stride: Dim = 1
    while stride in places:
        order.append(places.pop(stride))
        stride = dim_product(*runs[order[-1]])
    return order[::-1] if len(order) == len(runs) else None


def _around_ones(moving: list[int], shape: Shape, wanted: Shape) -> Ints:
    """The axes of `shape`: the `moving` ones in order, and its 1s where `wanted` has them."""
    ones = [axis for axis, dim in enumerate(shape) if dim == 1]
    pattern = wanted if (len(wanted), wanted.count(1)) == (len(shape), len(ones)) else shape
    sources = {True: iter(ones), False: iter(moving)}
    return tuple(next(sources[dim == 1]) for dim in raised(pattern, len(shape)))


def _cuts(
    graph: Graph, node: Node, x: Value, others: list[Value | None], output: Value
) -> dict[int, range] | None:
    """What a Slice, a Split or a Gather of one index keeps of each axis that it cuts."""
    if node.op == "Split":
        axis = node.attrs["axis"] % x.rank
        parts = graph.outputs_of(node)[: node.outputs.index(output.name) + 1]
        start, end = (dim_sum(*(y.shape[axis] for y in some)) for some in (parts[:-1], parts))
        is_fixed = isinstance(start, int) and isinstance(end, int)
        return {axis: range(int(start), int(end))} if is_fixed else None
    if node.op == "Gather":
        size = x.shape[axis := node.attrs["axis"] % x.rank]
        indices = (others[0] and known_ints(others[0])) or ()
        if len(indices) != 1 or isinstance(size, str) or not -size <= indices[0] < size:
            return None
        return {axis: range(size)[indices[0] :][:1]}
    cuts = {}
    for axis, cut in (known_cuts(x, *others) or {}).items():
        if isinstance(size := x.shape[axis], int):
            cuts[axis] = picks_of(size, cut)
        elif cut.step != 1 or output.shape[axis] != size:
            return None
    return cuts


def chain_before(graph: Graph, value: Value, ops: Sequence[str], limit: int = 8) -> list[Node]:
    """The nodes of these ops that lead to `value` through their first operands, first to last."""
    chain: list[Node] = []
    while len(chain) < limit and (node := graph.producer(value.name)) and node.op in ops:
        chain.insert(0, node)
        value = graph.value(node.present_inputs[0])
    return chain


def view_through(graph: Graph, chain: Sequence[Node]) -> View | None:
    """What nodes of one output each make of the first one's operand."""
    view: View | None = View.of(graph.value(chain[0].present_inputs[0]))
    for node in chain:
        view = view and view.after(graph, node, graph.value(node.outputs[0]))
    return view
