"""Giving the second model the first one's inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnkit.comparison.align.interface import Interface, second_shape
from nnkit.comparison.align.layouts import Layout, channel_moves, natural_layouts
from nnkit.comparison.align.pairs import Pair, are_akin
from nnkit.comparison.graph_index import GraphIndex
from nnkit.errors import InputError
from nnkit.ir import Array, Graph, Ints, Value, format_shape

MAX_PAIRINGS = 24


class Pairings(NamedTuple):
    """The ways to feed the second graph, the likeliest first."""

    choices: list[list[Pair]]
    misfits: list[str]
    """If inputs fit only by a rearrangement that nothing proves: a sentence for each."""


def input_pairings(interface: Interface, shapes: Mapping[str, Ints]) -> Pairings:
    first, second = interface.first, interface.second
    if inner := inner_inputs(first, second):
        return Pairings([inner], [])
    ours, theirs = ([side.value(v.name) for v in side.graph.own_inputs] for side in (first, second))
    if len(theirs) > len(ours):
        raise InputError(
            f"nothing lines up: the models have different inputs. {first.graph.name} has "
            f"{_listing(first.graph)}, and {second.graph.name} has {_listing(second.graph)}"
        )
    options, misfits = [], []
    for position, other in enumerate(theirs):
        values = [v for v in ours if interface.inputs.get(v.name) == other.name] or sorted(
            (v for v in ours if v.name not in interface.inputs),
            key=lambda v: (v is not ours[position], v.dtype.kind != other.dtype.kind),
        )
        pairs = [
            as_given(value, other, layout)
            for value in values
            for layout in interface.layouts(value.name, other.name, shapes[value.name], other.shape)
        ]
        # An unproven layout still lets the layers be compared, and shows what `pairs=` needs.
        hypotheses = [
            as_given(v, other, x) for v in values for x in _unproven_layouts(shapes[v.name], other)
        ]
        if not (pairs or hypotheses):
            shape = format_shape(shapes[(values or ours)[0].name])
            raise InputError(
                f"nothing lines up: the input {other.name!r} of {second.graph.name} must be of "
                f"shape {format_shape(other.shape)}, not {shape}. If the models are alike but "
                "for that, load one with shapes="
            )
        if not pairs:
            name = hypotheses[0].first.name
            misfits.append(
                f"the input {name!r} is {format_shape(shapes[name])} here, but "
                f"{format_shape(other.shape)} there, and neither model shows a change of layout"
            )
        options.append(pairs or hypotheses)
    if choices := list(itertools.islice(_distinct(options, []), MAX_PAIRINGS)):
        return Pairings(choices, misfits)
    raise InputError(
        f"nothing lines up: the inputs of {first.graph.name}, {_listing(first.graph)}, cannot be "
        f"shared out among those of {second.graph.name}, {_listing(second.graph)}"
    )


def in_fixed_batches(
    interface: Interface, feeds: Mapping[str, Array]
) -> Iterator[tuple[str, Mapping[str, Array]]]:
    """The feeds; or each of their items, with its index, if the second model fixes a batch at 1."""
    ours, theirs = interface.first.graph.own_inputs, interface.second.graph.own_inputs
    twins = {x.name: x for x in theirs}
    batched = [
        x.name
        for x in ours
        if x.rank > 1 and isinstance(x.shape[0], str)
        if (twin := twins.get(interface.inputs.get(x.name, x.name))) and twin.shape[:1] == (1,)
    ]
    counts = {len(feeds[name]) for name in batched}
    # The items of a batch are no stream.
    if len(counts) != 1 or (count := counts.pop()) < 2 or interface.first.graph.variables:
        yield "", feeds
        return
    for row in range(count):
        yield f"[{row}]", {**feeds, **{name: feeds[name][row : row + 1] for name in batched}}


def inner_inputs(first: GraphIndex, second: GraphIndex) -> list[Pair]:
    """If the second graph was cut out of the first, the tensors at which it starts."""
    names = {first.public_names[name]: name for name in (*first.graph.inputs, *first.layer_of)}
    theirs = [second.value(value.name) for value in second.graph.own_inputs]
    ours = [first.value(names[value.name]) for value in theirs if value.name in names]
    is_cut = are_akin(first, second) and any(value.name in first.layer_of for value in ours)
    if not is_cut or len(ours) != len(theirs):
        return []
    pairs = [Pair(a, b, _layout_at_cut(a, b)) for a, b in zip(ours, theirs, strict=True)]
    return pairs if all(pair.layout for pair in pairs) else []


def _layout_at_cut(ours: Value, theirs: Value) -> Layout | None:
    """A cut's input has the source's layout, also where a pass had changed that."""
    origin = next((x for x in ours.origins if x.tensor == theirs.name != ours.name), None)
    if origin and origin.steps and ours.dtype == theirs.dtype:
        a, b = (tuple(x if isinstance(x, int) else 1 for x in v.shape) for v in (ours, theirs))
        is_known = ours.type.size is not None or all(x.kind == "transpose" for x in origin.steps)
        if is_known and (layout := Layout(tuple(origin.steps_back(a)))).fits(a, b):
            return layout
    return Layout() if ours.type == theirs.type else None


def as_given(ours: Value, theirs: Value, layout: Layout) -> Pair:
    """Integers that only one side gives a meaning, such as raw pixels, are passed as they are."""
    if ours.dtype == theirs.dtype and not (ours.quant and theirs.quant):
        ours, theirs = (replace(v, type=replace(v.type, quant=None)) for v in (ours, theirs))
    return Pair(ours, theirs, layout)


def _unproven_layouts(shape: Ints, other: Value) -> list[Layout]:
    moved = [Layout.transposing(x) for x in dict.fromkeys(channel_moves(other.rank))]
    fixed = tuple(dim if isinstance(dim, int) else 1 for dim in other.shape)
    fitting = [x for x in moved if x.fits(shape, second_shape(x, shape, other.shape))]
    return fitting or list(natural_layouts(shape, fixed))


def _distinct(options: Sequence[Sequence[Pair]], chosen: list[Pair]) -> Iterator[list[Pair]]:
    used = {pair.first.name for pair in chosen}
    rest = options[len(chosen) :]
    if not rest:
        yield chosen
    elif len({pair.first.name for pairs in rest for pair in pairs} - used) >= len(rest):
        for pair in rest[0]:
            if pair.first.name not in used:
                yield from _distinct(options, [*chosen, pair])


def second_feeds(pairs: Sequence[Pair], feeds: Mapping[str, Array]) -> dict[str, Array]:
    fed = {}
    for pair in pairs:
        assert pair.layout
        array = feeds[pair.first.name]
        shape = second_shape(pair.layout, array.shape, pair.second.shape)
        fed[pair.second.name] = pair.as_second(array, shape)
    return fed


def first_feeds(interface: Interface, feeds: Mapping[str, Array]) -> dict[str, Array]:
    """The second graph's inputs as the first takes them."""
    shapes = {name: array.shape for name, array in feeds.items()}
    return second_feeds(input_pairings(interface.reversed(), shapes).choices[0], feeds)


def _listing(graph: Graph) -> str:
    return ", ".join(f"{value.name!r} ({value.type})" for value in graph.own_inputs) or "none"
