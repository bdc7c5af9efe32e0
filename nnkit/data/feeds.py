"""Checking the arrays that a user gives a graph, and making up seeded ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nnkit.data.input_ranges import Range, input_ranges, with_larger_integers
from nnkit.data.input_sizes import Shapes, input_shapes, no_size_fits, spelled_size
from nnkit.errors import InputError, NNKitError
from nnkit.ir import Array, Dim, Graph, Value, format_shape

Result = TypeVar("Result")

Inputs = Mapping[str, ArrayLike] | ArrayLike
"""Arrays by input name, or a bare array for a model with one input."""


def checked_feeds(graph: Graph, inputs: Inputs) -> dict[str, Array]:
    """The user's inputs as the graph takes them. State is not among them."""
    expected = graph.own_inputs
    if feeds := _fitting_feeds(expected, inputs):
        return feeds
    names = [value.name for value in expected]
    listing = ", ".join(f"{value.name!r} ({value.type})" for value in expected) or "none"
    if not isinstance(inputs, Mapping):
        if len(expected) != 1:
            raise InputError(f"{graph.name} needs a dict of inputs: {listing}")
        inputs = {expected[0].name: inputs}
    if unknown := [name for name in inputs if name not in names]:
        raise InputError(f"{graph.name} has no input {unknown[0]!r}; it has {listing}")
    if missing := [name for name in names if name not in inputs]:
        raise InputError(f"{graph.name} is missing its input {missing[0]!r}; it has {listing}")

    sizes: dict[Dim, int] = {}
    for value in expected:
        complaint = f"the input {value.name!r} of {graph.name} must be"
        array = feeds[value.name] = _as_array(inputs[value.name], value, complaint)
        if not value.type.admits(array.shape):
            raise InputError(
                f"{complaint} of shape {format_shape(value.shape)}, not {format_shape(array.shape)}"
                + (
                    "; add the batch axis with x[None]"
                    if value.type.admits((1, *array.shape))
                    else ""
                )
            )
        for dim, size in zip(value.shape, array.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise InputError(f"{complaint} of size {sizes[dim]} along {dim!r}, not {size}")
    # Inference takes such a dim for the sum that it spells.
    for dim, size in sizes.items():
        if isinstance(dim, str) and (spelled := spelled_size(dim, sizes)) not in (None, size):
            raise InputError(f"the inputs of {graph.name} need {spelled} along {dim!r}, not {size}")
    return feeds


def _fitting_feeds(expected: list[Value], inputs: Inputs) -> dict[str, Array]:
    """The inputs if they need no work. The full checks take as long as a small model's run."""
    given: Any = inputs
    if type(inputs) is not dict:
        given = {value.name: inputs for value in expected[:1]}
    feeds = {
        value.name: x
        for value in expected
        if type(x := given.get(value.name)) is np.ndarray
        and (x.shape, x.dtype) == (value.type.shape, value.type.dtype)
    }
    return feeds if len(feeds) == len(expected) == len(given) else {}


def _as_array(given: ArrayLike, value: Value, complaint: str) -> Array:
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{complaint} an array: {error}") from None
    if array.dtype.kind not in "fiubc":
        raise InputError(f"{complaint} an array of numbers, not a {type(given).__name__}")
    if array.dtype == value.dtype:
        return array
    if value.quant and array.dtype.kind == "f":
        if np.isnan(array).any():
            raise InputError(f"{complaint} free of NaNs, which cannot be quantized")
        return value.quant.quantize(array) if value.type.admits(array.shape) else array
    # Python's own numbers have no width of their own, so they take the input's.
    if isinstance(given, list | tuple | int | float) and not isinstance(given, np.generic):
        with np.errstate(invalid="ignore"):
            converted = array.astype(value.dtype)
        if value.dtype.kind in "fc" or np.array_equal(converted, array):
            return converted
    raise InputError(
        f"{complaint} {value.dtype}, not {array.dtype}; "
        f"scale it as the model expects and convert it with x.astype({value.dtype.name!r})"
    )


def state_feeds(graph: Graph, state: Mapping[str, Array]) -> dict[str, Array]:
    """The inputs that hold variables: what `state` has for them, or else their first values."""
    feeds = {}
    for name, read, _, initial in graph.variables:
        if read:
            if (array := state.get(name, initial)) is None:
                raise InputError(
                    f"{graph.name} reads the variable {name!r}, which has no value yet; "
                    "on the same runner, first run the signature that assigns it"
                )
            feeds[read] = array
    return feeds


def seeded_feeds(graph: Graph, seed: int) -> dict[str, Array]:
    """Noise for each input, in its own range and in the first shapes that fit."""
    return next(seeded_choices(graph, seed))


def seeded_choices(graph: Graph, seed: int) -> Iterator[dict[str, Array]]:
    """Noise in each of the shapes that may fit. Only a run tells for sure which does."""
    shapes = None
    for shapes in input_shapes(graph):
        ranges = input_ranges(graph, shapes)
        yield noise(graph, shapes, ranges, np.random.default_rng(seed))
        if (larger := with_larger_integers(graph, ranges)) != ranges:
            yield noise(graph, shapes, larger, np.random.default_rng(seed))
    if shapes is None:
        raise no_size_fits(graph)


def noise(
    graph: Graph, shapes: Shapes, ranges: Mapping[str, Range], rng: np.random.Generator
) -> dict[str, Array]:
    """A quantized input gets any of its stored values."""
    feeds = {}
    for value in graph.own_inputs:
        within = Range(*value.quant.limits, True, False) if value.quant else ranges[value.name]
        feeds[value.name] = np.asarray(within.draw(rng, shapes[value.name])).astype(value.dtype)
    return feeds


def first_that_runs(attempts: Iterable[Callable[[], Result]]) -> Result:
    """The result of the first attempt that is not refused, or else the first refusal."""
    refusals = []
    for attempt in attempts:
        try:
            return attempt()
        except NNKitError as refusal:
            refusals.append(refusal)
    raise refusals[0]
