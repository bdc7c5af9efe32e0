"""A layer's weights: read from a caffemodel, generated from a seed, or missing."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.caffe.records import Layer
from nnkit.ir import Array, Graph, Shape, TensorType, Value, format_shape, frozen, size_of
from nnkit.ops.base import require
from nnkit.settings import MAX_RANK

FLOAT32 = np.dtype(np.float32)
MAX_ELEMENTS = (1 << 31) - 1  # Caffe's own limit for a blob
MAX_SEEDED_ELEMENTS = 1 << 29
NEEDS_SIZES = "it needs fixed sizes: load the model with shapes= or --shape"

_RECTIFIERS = ("Relu", "Clip", "LeakyRelu", "PRelu")
_KEEP_SIZE = (
    "Add",
    "Sub",
    "Mul",
    "Div",
    "AveragePool",
    "ReduceMean",
    "Concat",
    "Identity",
    "Reshape",
)


class Spread(NamedTuple):
    """What seeded values are like. They are uniform, so that a variance stays positive."""

    mean: float
    deviation: float


class MisfitError(Exception):
    """The stored blobs are not those that a layer needs."""


class Weights:
    """`stored` are the layers of a caffemodel; None if there is none."""

    def __init__(
        self, layers: Iterable[Layer], stored: Iterable[Layer] | None, seed: int | None
    ) -> None:
        self.has_file = stored is not None
        self.are_missing = False
        self.are_seeded = False
        self._rng = None if seed is None else np.random.default_rng(seed)
        self._budget = MAX_SEEDED_ELEMENTS
        self._stored: dict[str, list[Layer]] = {}
        self._shared: dict[str, Any] = {}
        self._shared_seeded: dict[tuple[str, Shape], Array] = {}
        blob_names = {layer.name: layer.blob_names for layer in layers}
        for layer in stored or ():
            if layer.blobs:
                self._stored.setdefault(layer.name, []).append(layer)
                # As in Caffe, a shared blob is the last that the file has under its name.
                self._shared.update(zip(blob_names.get(layer.name, ()), layer.blobs, strict=False))

    def take(self, layer: Layer) -> list[Array]:
        """The layer's stored blobs. Layers of one name get theirs in turn."""
        namesakes = self._stored.get(layer.name, [layer])
        blobs = (namesakes.pop(0) if namesakes[1:] else namesakes[0]).blobs
        for index, name in enumerate(layer.blob_names):
            if name and name in self._shared and index <= len(blobs):
                blobs[index : index + 1] = [self._shared[name]]
        return list(map(_array, blobs))

    def made_up(self, shape: Shape, spread: Spread, shared_name: str) -> Array:
        """Seeded values; or, with no seed, a stand-in that takes no memory."""
        if shared_name and (shared_name, shape) in self._shared_seeded:
            return self._shared_seeded[shared_name, shape]
        if (size := size_of(shape)) is None:
            raise UnsupportedError(NEEDS_SIZES)
        require(0 < size <= MAX_ELEMENTS, f"it cannot have weights of {format_shape(shape)}")
        sizes = tuple(map(int, shape))
        if self._rng is None:
            self.are_missing = True
            return np.broadcast_to(frozen(np.array(np.nan, FLOAT32)), sizes)
        self.are_seeded = True
        self._budget -= size
        require(self._budget >= 0, "the net's seeded weights would take more than 2 GB")
        values = np.asarray(self._rng.random(sizes, np.float32))
        values -= 0.5
        values *= spread.deviation * math.sqrt(12)
        values += spread.mean
        self._shared_seeded[shared_name, shape] = values
        return frozen(values)


def gain_for(graph: Graph, x: Value) -> float:
    """By how much seeded weights should multiply the mean square of `x`, given what computes it."""
    gain, node = 1.0, graph.producer(x.name) if x.name in graph else None
    while node and node.op in _RECTIFIERS + _KEEP_SIZE:
        if node.op == "Add" and all(graph.value(name).data is None for name in node.present_inputs):
            return 0.25  # or each residual block would double it
        if node.op in _RECTIFIERS:  # which halve it, unless a MaxPool has made up for that
            gain = 2.0
        node = graph.producer(node.present_inputs[0])
    return gain


def fitted(blob: Array, shape: Shape, what: str) -> Array:
    """`blob` in the rank of `shape`. Older files give every blob four axes, with ones in front."""
    dims = (1,) * len(shape) + blob.shape
    extra, own = dims[: blob.ndim], dims[blob.ndim :]
    if len(shape) == 1 and blob.size in blob.shape:
        extra, own = (), (blob.size,)
    if math.prod(extra) != 1 or not TensorType(FLOAT32, shape).admits(own):
        raise MisfitError(
            f"its {what} must be {format_shape(shape)}, but the file has {format_shape(blob.shape)}"
        )
    return blob.reshape(own)


def _array(blob: Any) -> Array:
    axes = ("num", "channels", "height", "width")
    is_legacy = any(map(blob.HasField, axes))
    shape = [getattr(blob, axis) for axis in axes] if is_legacy else list(blob.shape.dim)
    with np.errstate(over="ignore"):
        values = np.array(blob.double_data or blob.data, FLOAT32)
    if len(shape) > MAX_RANK or min(shape, default=1) < 1 or math.prod(shape) != values.size:
        raise MisfitError(f"a blob of {format_shape(shape[:MAX_RANK])} holds {values.size} numbers")
    return frozen(values).reshape(shape)
