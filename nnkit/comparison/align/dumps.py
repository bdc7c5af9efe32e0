"""A dump as one side of a comparison: which of its tensors is which layer's, and in what layout."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.backends.base import GraphBackend
from nnkit.backends.external.dumps import Dump, by_tensor, read_dump
from nnkit.backends.external.user import UserBackend
from nnkit.comparison.align.layouts import Layout, Profile, natural_layouts, squeezed
from nnkit.comparison.align.tensor_index import EQUAL
from nnkit.comparison.graph_index import GraphIndex
from nnkit.errors import InputError
from nnkit.ir import Array, Graph, Value
from nnkit.ops import Interpreter, Visitor

_NEAR = 0.25


class DumpBackend(GraphBackend):
    """Runs each layer on NumPy with the dump's inputs to it, to identify the dump's tensors."""

    is_unchanged_by_visits = True

    def __init__(self, graph: Graph, source: Dump) -> None:
        self.description = (
            "a dump" if isinstance(source, Mapping) else f"the dump {Path(source).name}"
        )
        self._side, self._entries = GraphIndex(graph), read_dump(source)
        arrays = (entry for entry in self._entries.values() if not isinstance(entry, bytes))
        self.stores_float16 = any(array.dtype == np.float16 for array in arrays)
        public = {self._side.public_names[x]: x for x in (*graph.inputs, *self._side.layer_of)}
        self._keys = {public[name]: key for name, key in by_tensor(self._entries, public).items()}

    def inputs(self) -> dict[str, Array]:
        """The model's inputs as the dump holds them."""
        feeds = {}
        for value in self._side.graph.own_inputs:
            if value.name not in self._keys:
                raise InputError(
                    f"{self.description} lacks the input {value.name!r}; give the inputs that the "
                    "device ran on"
                )
            array = self._array(self._keys[value.name], value)
            shape = value.type.one_batch.shape
            if not value.type.admits(array.shape) and value.type.one_batch.size == array.size:
                array = natural_layouts(tuple(map(int, shape)), array.shape)[0].apply(array)
            feeds[value.name] = (
                array.astype(value.dtype) if array.dtype.kind == value.dtype.kind == "f" else array
            )
        return feeds

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        named = set(self._keys.values())
        unnamed = [
            x
            for x, entry in self._entries.items()
            if x not in named and not isinstance(entry, bytes)
        ]
        unnamed = [x for x in unnamed if not any(self._holds(x, array) for array in feeds.values())]
        found: dict[str, Array] = {}

        def follow(name: str, expected: Array) -> Array | None:
            if name not in self._side.layer_of or expected.dtype.kind not in "fiubc":
                return None
            value = self._side.value(name)
            ours = Profile(expected, value.quant)
            if (key := self._keys.get(name) or self._recognized(value, ours, unnamed)) is None:
                return None
            array = found[name] = self._array(key, value)
            if array.size != expected.size:
                return None
            if array.dtype.kind == "c" != expected.dtype.kind:
                raise InputError(f"the dump's {key!r} is complex, but that tensor is {value.type}")
            layout = self._nearest(value, ours, array)[1]
            if name in self._side.graph.outputs and not self._may_rearrange(name, expected, array):
                return None
            array = found[name] = layout.apply(array)
            if value.quant and array.dtype.kind == "f":
                array = found[name] = value.quant.quantize(array)
            return array.astype(expected.dtype)

        Interpreter(self._side.graph).run(feeds, visit=follow)
        if visit:
            for name, array in found.items():
                visit(name, array)
        for value in self._side.graph.own_outputs:  # those that no layer computes
            if (given := feeds.get(value.name, value.data)) is not None:
                found[value.name] = given
        return found

    def _may_rearrange(self, name: str, expected: Array, output: Array) -> bool:
        """An output may be flat, or a feature map with its channels at the other end."""
        shapes = [sorted(squeezed(x.shape)) for x in (expected, output)]
        is_alike = squeezed(expected.shape) == squeezed(output.shape)
        return (
            is_alike or output.ndim == 1 or (name in self._side.channels and shapes[0] == shapes[1])
        )

    def _holds(self, key: str, feed: Array) -> bool:
        array = np.asarray(self._entries[key])
        layouts = natural_layouts(feed.shape, array.shape)
        return any(np.array_equal(layout.apply(array), feed) for layout in layouts)

    def _array(self, key: str, value: Value) -> Array:
        if not isinstance(entry := self._entries[key], bytes):
            return entry
        size = value.type.one_batch.size
        if size is not None and len(entry) != size * value.dtype.itemsize:
            raise InputError(
                f"the dump's {key!r} has {len(entry):,} bytes, but that tensor is {value.type}; "
                "save it as a .npy file, which tells its dtype"
            )
        return np.frombuffer(entry, value.dtype, len(entry) // value.dtype.itemsize)

    def _nearest(self, value: Value, ours: Profile, array: Array) -> tuple[float, Layout]:
        theirs = Profile(array, value.quant if array.dtype == value.dtype else None)
        layouts = natural_layouts(ours.shape, array.shape)
        distance, layout = ours.nearest(theirs, layouts)
        # An output in the wrong order is a fault, and so is a tensor that no order brings near.
        is_fixed = value.name in self._side.graph.outputs and array.shape == ours.shape
        if is_fixed or distance > 0.7 * ours.distance(theirs, layouts[0]):
            return ours.distance(theirs, layouts[0]), layouts[0]
        return distance, layout

    def _recognized(self, value: Value, ours: Profile, unnamed: list[str]) -> str | None:
        """The nearest of the unnamed tensors that are left; if none is near, the next in turn."""
        arrays = {key: self._array(key, value) for key in unnamed}
        distances = {
            key: self._nearest(value, ours, array)[0]
            for key, array in arrays.items()
            if array.size == ours.size
        }
        if not distances:
            return None
        key = min(distances, key=distances.__getitem__)
        is_end = self._side.position(value.name) == "end"
        if distances[key] > (_NEAR if is_end else EQUAL):
            is_dumped_whole = len(self._entries) >= len(self._side.layer_of)
            key = unnamed[0]
            if not (is_dumped_whole and key in distances):
                return None
        unnamed.remove(key)
        return key


class DumpingBackend(UserBackend):
    """A user's backend, of which each run that gives inner tensors by name is read as a dump."""

    def show(self, feeds: Mapping[str, Array], tensors: Mapping[str, Any], visit: Visitor) -> None:
        index = GraphIndex(self.graph)
        keys = by_tensor(tensors, [index.public_names[name] for name in index.layer_of])
        if keys.keys() - set(self.graph.outputs):
            dump = {name: tensors[key] for name, key in keys.items()}
            DumpBackend(self.graph, dump).run(feeds, visit=visit)
