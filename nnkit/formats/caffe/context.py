"""What the reader of a Caffe layer is given, and the registry of those readers."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from nnkit.errors import UnsupportedError
from nnkit.formats.caffe.records import Layer, Params, unknown_fields
from nnkit.formats.caffe.schema import MESSAGES
from nnkit.formats.caffe.weights import NEEDS_SIZES, MisfitError, Spread, Weights, fitted, gain_for
from nnkit.formats.custom import CONVERTERS, CustomLayer, convert
from nnkit.ir import UNKNOWN, Array, Dim, Ints, Shape, Value, size_of
from nnkit.ops.base import require
from nnkit.rewrite.builder import LayerSketch

NEAR_ZERO = Spread(0, 0.05)
NEAR_ONE = Spread(1, 0.1)


class CaffeCall:
    """One layer of the file, and the sketch that receives its nodes."""

    def __init__(
        self, layer: Layer, sketch: LayerSketch, weights: Weights, is_binary: bool
    ) -> None:
        self.layer = layer
        self.sketch = sketch
        self.op = sketch.op
        self.is_binary = is_binary
        # A snapshot says so of every layer; only in a prototxt is it a choice.
        self.is_training = layer.fields.get("phase") == "TRAIN" and not is_binary
        self.stored = weights.take(layer)
        self.blobs_used = 0
        self.likely_shape: Shape | None = None
        """The shape of its tops, in case it turns out to be opaque."""
        self.state: list[tuple[Value, Value]] = []
        """What it keeps between runs: an input of its sketch, and that input's next value."""
        self.notes: list[str] = []
        """For the model's description."""
        self._weights = weights

    def array(self, what: str, shape: Sequence[Dim], spread: Spread) -> Array:
        """The layer's next blob, which must have `shape`."""
        index, self.blobs_used = self.blobs_used, self.blobs_used + 1
        if index < len(self.stored):
            return fitted(self.stored[index], tuple(shape), what)
        if self.stored or self._weights.has_file:
            raise MisfitError(f"the file has no {what} for it")
        shared_name = "".join(self.layer.blob_names[index : index + 1])
        return self._weights.made_up(tuple(shape), spread, shared_name)

    def constant(self, what: str, array: Array) -> Value:
        return self.sketch.constant(array, name=f"{self.layer.name}/{what}")

    def blob(self, what: str, shape: Sequence[Dim], spread: Spread) -> Value:
        return self.constant(what, self.array(what, shape, spread))

    def stored_values(self) -> list[Value]:
        return [self.constant(f"blob{index}", blob) for index, blob in enumerate(self.stored)]

    def spread_for(self, x: Value, terms: Sequence[Dim]) -> Spread:
        """For weights that keep the size of `x` in a sum of `terms` products."""
        return Spread(0, math.sqrt(gain_for(self.sketch.graph, x) / (size_of(terms) or 1)))

    def reshaped(self, x: Value, start: int, end: int, dims: Sequence[int]) -> Value:
        """`x` with `dims` for its axes from `start` to `end`. 0 keeps a size; -1 is the rest."""
        head, tail = [0] * start + list(dims), x.shape[end:]
        if size_of(tail) is not None:
            return self.op("Reshape", x, [*head, *map(int, tail)])
        return self.op(
            "Reshape", x, self.op("Concat", head, self.op("Shape", x, start=end), axis=0)
        )

    def flattened(self, x: Value, axis: int) -> Value:
        """`x` with all axes from `axis` on as one."""
        if x.rank == axis + 1:
            return x
        return self.reshaped(x, axis, x.rank, [size_of(x.shape[axis:]) or -1])


Reader = Callable[..., Value | Sequence[Value]]
"""Takes the call, the layer's parameters if it has any, and its bottoms. Returns its tops."""

_Reader = TypeVar("_Reader", bound=Reader)


class _Entry(NamedTuple):
    function: Reader
    message: str | None


READERS: dict[str, _Entry] = {}


def reads(*types: str, params: str | None = None) -> Callable[[_Reader], _Reader]:
    def register(reader: _Reader) -> _Reader:
        READERS.update(dict.fromkeys(types, _Entry(reader, params)))
        return reader

    return register


def read_layer(call: CaffeCall, bottoms: Sequence[Value]) -> list[Value]:
    """The layer's tops, or an UnsupportedError with the reason why it must stay opaque."""
    layer = call.layer
    if converter := CONVERTERS.get(("caffe", layer.type)):
        operands = [*bottoms, *call.stored_values()]
        tops = convert(converter, CustomLayer(layer.name, operands, layer.attrs, call.op))
    else:
        tops = _by_reader(call, bottoms)
        if call.blobs_used < len(call.stored):
            raise MisfitError(
                f"it takes {call.blobs_used} blobs, but the file has {len(call.stored)}"
            )
    require(len(tops) == len(layer.tops), f"it must have {len(tops)} tops, not {len(layer.tops)}")
    return tops


def _by_reader(call: CaffeCall, bottoms: Sequence[Value]) -> list[Value]:
    layer = call.layer
    require(layer.type, "it has no type")
    if layer.type not in READERS:
        raise UnsupportedError("")
    function, message = READERS[layer.type]
    _refuse_unknown_fields(call, message)
    arguments: list[Any] = [call, *([layer.params(message)] if message else []), *bottoms]
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        require(len(bottoms) > 1, f"it cannot have {len(bottoms)} bottoms")
        raise UnsupportedError(f"{len(bottoms)} bottoms") from None
    result = function(*arguments)
    return [result] if isinstance(result, Value) else list(result)


def _refuse_unknown_fields(call: CaffeCall, message: str | None) -> None:
    fields = call.layer.fields
    others = {name for name in fields if name in MESSAGES and name != message}
    # Caffe ignores other layers' parameters. In binary, they may be a fork's number for its own.
    if call.is_binary and others and message and message not in fields:
        raise UnsupportedError("parameters under a fork's own number: give the prototxt too")
    own = {name: value for name, value in fields.items() if name not in others}
    if unknown := list(unknown_fields("Layer", own)):
        raise UnsupportedError(f"unknown to nnkit: {', '.join(unknown)}")


def fixed(dims: Sequence[Dim]) -> Ints:
    """Sizes that must be known without a run."""
    if size_of(dims) is None:
        raise UnsupportedError(NEEDS_SIZES)
    return tuple(map(int, dims))


def product(dims: Sequence[Dim]) -> Dim:
    return UNKNOWN if (size := size_of(dims)) is None else size


def image_size(x: Value) -> Shape:
    require(x.rank == 4, f"it needs four axes, not {x.type}")
    return x.shape[2:]


def per_side(p: Params, stem: str, both: str) -> Ints | None:
    """The fields `stem`_h and `stem`_w, if they are given in place of `both`."""
    names = f"{stem}_h", f"{stem}_w"
    if not any(name in p for name in names):
        return None
    require(both not in p, f"it has both {both} and {' or '.join(names)}")
    return tuple(getattr(p, name) for name in names)
