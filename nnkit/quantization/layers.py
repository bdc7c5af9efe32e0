"""Quantizing each layer's weights in turn, on the inputs that the rounded layers before give."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from nnkit.ir import Array, Graph, Node, Quantization, Value
from nnkit.ops import Kernel, op_of
from nnkit.ops.nn.conv import Conv
from nnkit.ops.nn.window import windows
from nnkit.quantization.placement import Placement
from nnkit.quantization.preparation import has_weights
from nnkit.quantization.ranges import Grids
from nnkit.quantization.rounding import fitted
from nnkit.quantization.samples import Feeds

_ROWS_FOR_EACH_INPUT = 16
_ROWS = 4096, 16384
_MAX_ELEMENTS = 1 << 24
_MAX_BYTES = 400 << 20
_LEAST_SAMPLES = 6


class Weights(NamedTuple):
    steps: Array
    quant: Quantization
    bias: Array
    alone: tuple[Array, Array]
    """Float weights and a bias that have only the error of rounding, for a measure of its cost."""


def on_grid(x: Array, quant: Quantization) -> Array:
    """The nearest numbers that `quant` holds."""
    low, high = (np.float32(limit - int(quant.zero_point)) for limit in quant.limits)
    steps = np.asarray(x / quant.scale)
    np.clip(np.rint(steps, out=steps), low, high, out=steps)
    return np.multiply(steps, quant.scale, out=steps)


def quantize_layers(
    placement: Placement, grids: Grids, samples: Sequence[Feeds], tick: Callable[[], object]
) -> dict[int, Weights]:
    graph, found = placement.graph, dict[int, Weights]()
    runs = _Runs(placement, grids, samples)
    for node in graph.nodes:
        if node.id in placement.bits and has_weights(graph, node):
            runs.advance()
            found[node.id] = weights = _quantized(graph, node, runs, placement, grids)
            runs.constants[node.id] = weights.quant.dequantize(weights.steps), weights.bias
            tick()
        runs.pending.append(node)
    return found


class _Runs:
    """For each sample, a float run and a rounded one. They pause before each weighted layer."""

    def __init__(self, placement: Placement, grids: Grids, samples: Sequence[Feeds]) -> None:
        self._graph, self._placement, self._quants = placement.graph, placement, grids.quants
        self.exact, self.rounded = ([dict(feeds) for feeds in samples] for _ in range(2))
        self.pending: list[Node] = []
        self.constants: dict[int, tuple[Array, Array]] = {}
        self._last_use = {x: n.id for n in self._graph.nodes for x in (*n.inputs, *n.outputs)}

    def advance(self) -> None:
        """Where the tensors of all samples would take too much memory, the last are dropped."""
        kernels, size = [Kernel(self._graph, node) for node in self.pending], 0
        for number, (exact, rounded) in enumerate(zip(self.exact, self.rounded, strict=True)):
            for kernel in kernels:
                self._run(kernel, exact, is_rounded=False)
                self._run(kernel, rounded, is_rounded=True)
            size += sum(x.nbytes for tensors in (exact, rounded) for x in tensors.values())
            if size > _MAX_BYTES and number + 1 >= _LEAST_SAMPLES:
                del self.exact[number + 1 :], self.rounded[number + 1 :]
                break
        for node in self.pending:
            self.constants.pop(node.id, None)
        self.pending = []

    def operand(self, tensors: Mapping[str, Array], name: str, bits: int | None) -> Array:
        """A rounded run's tensor as a node of so many bits reads it."""
        x, own = tensors[name], self._placement.bits_of(name)
        if own and (stored := self._quants.get((name, own))):
            x = (x - np.float32(stored.zero_point)) * stored.scale
        quant = self._quants.get((name, bits)) if bits and bits != own else None
        return on_grid(x, quant) if quant else x

    def _run(self, kernel: Kernel, tensors: dict[str, Array], is_rounded: bool) -> None:
        node = kernel.node
        bits = self._placement.bits.get(node.id) if is_rounded else None

        def array_of(x: Value) -> Array:
            if x.data is not None:
                return x.data
            return self.operand(tensors, x.name, bits) if is_rounded else tensors[x.name]

        arrays = [array_of(x) if x else None for x in self._graph.inputs_of(node)]
        if is_rounded and node.id in self.constants:
            arrays[1:] = self.constants[node.id]
        for name, y in zip(node.outputs, kernel(arrays), strict=True):
            if bits and (quant := self._quants.get((name, bits))):
                y = np.asarray(
                    np.clip(np.rint(y / quant.scale) + quant.zero_point, *quant.limits), quant.dtype
                )
            tensors[name] = y
        for name in (*node.present_inputs, *node.outputs):
            if self._last_use[name] == node.id:
                tensors.pop(name, None)


def _quantized(
    graph: Graph, node: Node, runs: _Runs, placement: Placement, grids: Grids
) -> Weights:
    x, weights, bias = (
        node.present_inputs[0],
        *(np.asarray(graph.value(name).data) for name in node.present_inputs[1:]),
    )
    bits, result = placement.bits[node.id], node.outputs[0]
    while placement.is_fused(result):
        result = cast("Node", graph.only_consumer(result)).outputs[0]
    given, made = (float(grids.quants[name, bits].scale) for name in (x, result))
    if node.op == "ConvTranspose":
        return _nearest(
            node,
            weights,
            bias,
            _least_scale(bias.max(initial=0) - bias.min(initial=0), given, made, bits),
        )
    groups = node.attrs.get("group", 1)
    matrix = weights.reshape(groups, len(weights) // groups, -1)
    count = np.clip(_ROWS_FOR_EACH_INPUT * matrix.shape[2], *_ROWS)
    count = min(count, _MAX_ELEMENTS // (groups * max(matrix.shape[1:])))
    each, rng = max(int(count) // len(runs.exact), 1), np.random.default_rng(0)
    rows, wanted = [], []
    for exact, rounded in zip(runs.exact, runs.rounded, strict=True):
        ours, theirs = _rows(node, weights, (exact[x], runs.operand(rounded, x, bits)), each, rng)
        rows.append(theirs)
        wanted.append(ours @ matrix.mT + bias.reshape(groups, 1, -1))
    inputs, results = np.concatenate(rows, 1), np.concatenate(wanted, 1)
    del rows, wanted
    if not inputs.shape[1]:
        return _nearest(node, weights, bias, _least_scale(np.abs(bias).max(), given, made, bits))
    mean = inputs.mean(1)
    reach = np.abs(results.mean(1)) + np.abs(bias.reshape(groups, -1))
    steps, scale, corrected, error = fitted(
        inputs, results, matrix, _least_scale(reach, given, made, bits)
    )
    quant = Quantization(scale.ravel(), np.zeros(len(weights), np.int8), 0)
    alone = (
        weights + error.reshape(weights.shape),
        bias - np.einsum("gi,goi->go", mean, error).ravel(),
    )
    return Weights(steps.reshape(weights.shape), quant, corrected.ravel(), alone)


def _least_scale(bias: Array, given: float, made: float, bits: int) -> Array:
    """Below it the bias would overflow the sums, or the runtimes' multiplier would underflow."""
    return np.asarray(
        np.maximum(bias / given / 2.0 ** (29 if bits == 8 else 44), made / given / 2**29)
    )


def _nearest(node: Node, weights: Array, bias: Array, least: Array) -> Weights:
    axis = weights.ndim - 1 if node.op == "ConvTranspose" else 0
    peaks = np.abs(np.moveaxis(weights, axis, 0)).reshape(weights.shape[axis], -1).max(1)
    scale = np.maximum(peaks / 127, least)
    if node.attrs.get("group", 1) > 1 and axis:
        quant = Quantization(scale.max(), np.zeros((), np.int8))
    else:
        quant = Quantization(scale, np.zeros(len(scale), np.int8), axis)
    steps = quant.quantize(weights)
    return Weights(steps, quant, bias, (quant.dequantize(steps), bias))


def _rows(
    node: Node, weights: Array, inputs: Sequence[Array], count: int, rng: np.random.Generator
) -> list[Array]:
    """What the weights multiply at a few places of each input, as [groups, places, inputs]."""
    op, groups = op_of(node), node.attrs.get("group", 1)
    if isinstance(op, Conv):
        sweeps = op.sweeps(inputs[0].shape[1:-1], weights.shape[1:-1])
        inputs = [windows(x, sweeps, 0) for x in inputs]
    places = inputs[0].shape[: max(weights.ndim - 1, 1)]
    total = math.prod(places)
    picks = np.unravel_index(rng.choice(total, min(count, total), replace=False), places)
    taps, depth = math.prod(weights.shape[1:-1]), weights.shape[-1]
    parts = (x[picks].reshape(-1, taps, groups, depth).transpose(2, 0, 1, 3) for x in inputs)
    return [part.reshape(groups, -1, taps * depth) for part in parts]
