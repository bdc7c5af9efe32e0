"""Exact LSTMs on 8-bit activations and weights, with a 16-bit cell.

A gate's sum has 3 integer bits and 12 fractional ones, and the gate itself 15 fractional bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence

import numpy as np

from nnkit.ir import Array, Quantization
from nnkit.ops.base import require
from nnkit.ops.math.elementwise import divide
from nnkit.ops.quantized.kernels.activations import power_of_two
from nnkit.ops.quantized.kernels.base import Stored, exact
from nnkit.ops.quantized.kernels.fixed_point import (
    Multiplier,
    high_product,
    round_half_away,
    shift_right,
)
from nnkit.ops.quantized.kernels.recurrent import (
    Step,
    dynamic_range,
    has_format,
    operands_of,
    product,
    scaled,
    within,
    wrapped,
)
from nnkit.ops.quantized.kernels.transcendental import inverse_sqrt, logistic, tanh
from nnkit.ops.recurrent.base import Operands
from nnkit.ops.recurrent.fused_lstm import (
    CANDIDATE,
    FORGET,
    GATES,
    INPUT,
    NARROW_INNER_COUNT,
    OUTPUT,
    VARIANCE_FLOOR,
    BasicLSTM,
    SequenceLSTM,
    clipped,
    gates_of,
    started,
)

LSTM_FORMAT = {
    **dict.fromkeys(("x", "W", "R", "projection", "hidden"), "int8"),
    **dict.fromkeys(("peephole", "norm", "cell"), "int16"),
    **dict.fromkeys(("bias", "projection_bias"), "int32"),
}
BASIC_FORMAT = {
    "x": "uint8",
    "hidden": "uint8",
    "weights": "uint8",
    "bias": "int32",
    "cell": "int16",
}
_GATE_BITS = 3
GATE_SCALE = 2.0 ** (_GATE_BITS - 15)
BASIC_CELL_BITS = 4

_GateSum = Callable[[int, Array, Array], Array]
"""Takes the number of the step and both states."""


def integer_bits(cell: Quantization) -> int | None:
    """The cell's bits before the binary point, if its scale is near a power of two that fits."""
    exponent = power_of_two(cell.scale)
    return exponent + 15 if exponent is not None and -15 <= exponent <= -9 else None


def suits_narrow(ports: Container[str], cell: Quantization | None) -> bool:
    """Whether this is the one kind of cell that LiteRT runs with 8-bit products."""
    has_parts = all(port in ports for port in (f"norm{FORGET}", "projection_bias"))
    has_more = any(port in ports for port in (f"W{INPUT}", f"peephole{FORGET}"))
    return has_parts and not has_more and cell is not None and bool(cell.scale == 2.0**-15)


@functools.cache
def _table(function: Callable[[Array, int, int], Array], bits: int) -> Array:
    """The function of every int16. Negative ones come last, so that each is its own index."""
    return function(np.arange(1 << 16).astype(np.int16), bits, 16)


def _logistic(x: Array) -> Array:
    return np.asarray(_table(logistic, _GATE_BITS)[x])


def _tanh(x: Array, bits: int = _GATE_BITS) -> Array:
    return np.asarray(_table(tanh, bits)[x])


@exact("SequenceLSTM")
def lstm(
    op: SequenceLSTM, outputs: Sequence[Quantization | None], *stored: Stored | None
) -> list[Array] | None:
    operands = operands_of(op.by_port(stored))
    output, cell = outputs[0], operands.quants.get("cell")
    bits = integer_bits(cell) if cell else None
    if not (output and bits is not None and has_format(operands, LSTM_FORMAT) and op.inner_scales):
        return dynamic_range(op, outputs, *stored)
    is_narrow = len(op.inner_scales) == NARROW_INNER_COUNT
    require(not is_narrow or suits_narrow(operands, cell), "it cannot have 8-bit products")
    sweep = _NarrowSweep if is_narrow else _Sweep
    return op.unrolled(operands, lambda own: sweep(op, own, output, bits).run())


class _Sweep:
    """Ratios of scales are worked out in float32 and in LiteRT's order, which decides ties."""

    _logistic = staticmethod(_logistic)
    _tanh = staticmethod(_tanh)

    def __init__(
        self, op: SequenceLSTM, operands: Operands, output: Quantization, cell_bits: int
    ) -> None:
        self._op, self._operands, self._cell_bits = op, operands, cell_bits
        self._scales = {port: quant.scale for port, quant in operands.quants.items()}
        self._zero_points = {port: int(quant.zero_point) for port, quant in operands.quants.items()}
        self._inner_scales = np.array(op.inner_scales, np.float32)
        self._cell_clip = int(np.fmin(np.float32(op.cell_clip) / self._scales["cell"], 32767))
        self._projection_clip = int(np.fmin(np.float32(op.projection_clip) / output.scale, 127))

    def run(self) -> Sequence[Array]:
        sums = {gate: self._gate_sum(gate) for gate in gates_of(self._operands)}
        emit = self._emitter()
        y, hidden, cell = started(self._operands)
        cell = cell.astype(np.int64)
        for step in range(len(y)):
            kept = self._logistic(sums[FORGET](step, hidden, cell))
            admitted = (
                self._logistic(sums[INPUT](step, hidden, cell)) if INPUT in sums else 32767 - kept
            )
            candidate = self._tanh(sums[CANDIDATE](step, hidden, cell))
            added = shift_right(admitted * candidate, 15 + self._cell_bits)
            cell = clipped(within(shift_right(kept * cell, 15) + added, 16), self._cell_clip)
            shown = self._logistic(sums[OUTPUT](step, hidden, cell))
            y[step] = hidden = emit(shown * self._tanh(cell, self._cell_bits))
        return y, hidden.astype(np.int8), cell.astype(np.int16)

    def _linear(self, source: str, weights: str, scale: Array, bias: Array | int = 0) -> Step:
        """The weighted sum of the operand `source`, in steps of `scale`."""
        multiply = product(self._operands.arrays[weights], self._zero_points[source])
        factor = Multiplier.of(self._scales[weights] * self._scales[source] / scale)
        return lambda x: scaled(multiply(x) + bias, factor)

    def _gate_sum(self, gate: str) -> _GateSum:
        arrays, scale = self._operands.arrays, self._inner_scales[GATES.index(gate)]
        normalize = self._normalizer(gate) if f"norm{gate}" in arrays else None
        peep = self._peephole(gate, scale) if f"peephole{gate}" in arrays else None
        bias = 0 if normalize else arrays[f"bias{gate}"]
        inflow = within(self._linear("x", f"W{gate}", scale, bias)(arrays["x"]), 16)
        recur = self._linear("hidden", f"R{gate}", scale)

        def total(step: int, hidden: Array, cell: Array) -> Array:
            summed = within(inflow[step] + recur(hidden), 16)
            summed = within(summed + peep(cell), 16) if peep else summed
            return normalize(summed) if normalize else summed

        return total

    def _peephole(self, gate: str, scale: Array) -> Step:
        port = f"peephole{gate}"
        _, hidden, cell = started(self._operands)
        # LiteRT takes a row of cells to be as long as a row of outputs, which a projection
        # shortens. It handles a whole batch at once only if time comes first.
        rows = len(cell) if self._op.time_major else 1
        width = hidden.shape[1]

        def spread(row: Array) -> Array:
            reach = np.tile(row[:width], rows)
            return np.pad(reach, (0, rows * cell.shape[1] - reach.size)).reshape(rows, -1)

        weights = spread(self._operands.arrays[port])
        # It has vector code for whole blocks of 16, and plain code for the rest.
        in_block = spread(np.arange(width) < width // 16 * 16)
        factor = Multiplier.of(np.ldexp(self._scales[port], self._cell_bits - 15) / scale)
        return lambda cell: np.where(
            in_block, _scaled_in_vectors(cell * weights, factor), scaled(cell * weights, factor)
        )

    def _normalizer(self, gate: str) -> Step:
        arrays, scale = self._operands.arrays, self._scales[f"norm{gate}"]
        weights, bias = arrays[f"norm{gate}"], arrays[f"bias{gate}"]
        factor = Multiplier.of(float(scale) / GATE_SCALE)
        least_variance = max(1, int(np.fmin(10000 * scale, 2**30)))

        def normalize(x: Array) -> Array:
            # The mean and the standardized values carry 10 more fractional bits.
            mean = divide(x.sum(axis=1, keepdims=True) << 10, np.array(len(weights)))
            squares = np.square(x).sum(axis=1, keepdims=True) * ((1 << 20) // len(weights))
            variance = (squares - mean * mean) >> 20
            spread = inverse_sqrt(np.where(variance < 1, least_variance, variance))
            weighted = wrapped(scaled((x << 10) - mean, spread) * weights + bias)
            return within(scaled(shift_right(weighted, 10), factor), 16)

        return normalize

    def _emitter(self) -> Step:
        """From the output gate times the squashed cell, with 30 fractional bits, to the output."""
        arrays = self._operands.arrays
        scale, zero_point = self._inner_scales[-1], self._op.inner_zero_points[-1]
        factor = Multiplier.of(np.float32(2.0**-30 / float(scale)))
        if "projection" not in arrays:
            return lambda x: within(scaled(x, factor) + zero_point, 8)
        # Before a projection LiteRT negates the zero point, which moves the range that is kept.
        multiply = product(arrays["projection"], -zero_point)
        outer = Multiplier.of(self._scales["projection"] * scale / self._scales["hidden"])

        def emit(x: Array) -> Array:
            sums = multiply(within(scaled(x, factor) - zero_point, 8))
            steps = scaled(sums + arrays.get("projection_bias", 0), outer)
            return clipped(within(steps + self._zero_points["hidden"], 8), self._projection_clip)

        return emit


class _NarrowSweep(_Sweep):
    """Products are cut to 8 bits before they are added; normalizing and squashing are in floats.

    LiteRT's tanh is the C library's, whose last bit can move the cell by a step.
    """

    @staticmethod
    def _logistic(x: Array) -> Array:
        return _truncated(1 / (1 + np.exp(-x * GATE_SCALE).astype(np.float32)))

    @staticmethod
    def _tanh(x: Array, bits: int = _GATE_BITS) -> Array:
        return _truncated(np.tanh(x * 2.0 ** (bits - 15)).astype(np.float32))

    def _gate_sum(self, gate: str) -> _GateSum:
        first, normalize = 3 * GATES.index(gate), self._normalizer(gate)

        def term(source: str, role: str, index: int) -> Step:
            scale, zero_point = self._inner_scales[index], self._op.inner_zero_points[index]
            linear = self._linear(source, role + gate, scale)
            factor = Multiplier.of(scale / self._inner_scales[first])
            return lambda x: scaled(within(linear(x) + zero_point, 8) - zero_point, factor)

        inflow = term("x", "W", first + 1)(self._operands.arrays["x"])
        # LiteRT takes the output gate's factor from beyond the end of its table, and it comes to 0.
        recur = term("hidden", "R", first + 2)
        return lambda step, hidden, _: normalize(
            within(inflow[step] + (0 if gate == OUTPUT else recur(hidden)), 16)
        )

    def _normalizer(self, gate: str) -> Step:
        arrays, scale = self._operands.arrays, self._scales[f"norm{gate}"]
        weights = arrays[f"norm{gate}"]
        bias = arrays[f"bias{gate}"].astype(np.float32) * (scale / 1024)

        def normalize(stored: Array) -> Array:
            x = stored.astype(np.float32)
            # A running sum adds in LiteRT's order, which NumPy's sum does not.
            mean, square = (terms.cumsum(axis=1)[:, -1:] / len(weights) for terms in (x, x * x))
            variance = square - mean * mean
            standard = (x - mean) * (1 / np.sqrt(np.where(variance, variance, VARIANCE_FLOOR)))
            steps = round_half_away((standard * weights * scale + bias) / GATE_SCALE)
            return within(steps.astype(np.int64), 16)

        return normalize

    def _emitter(self) -> Step:
        arrays, zero_point = self._operands.arrays, self._zero_points["hidden"]
        factor = Multiplier.of(self._scales["projection"] * 2.0**-15 / self._scales["hidden"])

        def emit(x: Array) -> Array:
            sums = shift_right(x, 15) @ arrays["projection"].T + arrays["projection_bias"]
            steps = factor.round_in_16_bits(sums)
            return clipped(within(steps + zero_point, 8), self._projection_clip)

        return emit


def _scaled_in_vectors(x: Array, factor: Multiplier) -> Array:
    """Like `scaled`, but the shift of LiteRT's vector code sends ties upward."""
    product = high_product(wrapped(x << np.maximum(factor.shift, 0)), factor.fraction)
    places = np.maximum(-factor.shift, 0)
    return np.asarray((product + (1 << places >> 1)) >> places)


def _truncated(fraction: Array) -> Array:
    return within((fraction * 2**15).astype(np.int64), 16)


@exact("BasicLSTM")
def basic_lstm(
    op: BasicLSTM, outputs: Sequence[Quantization | None], *stored: Stored
) -> list[Array] | None:
    """Activations are taken to span -1 to 1, whatever their parameters say."""
    operands = operands_of(dict(zip(BASIC_FORMAT, stored, strict=True)))
    if not (all(outputs) and has_format(operands, BASIC_FORMAT)):
        return None
    x, hidden, weights, bias, cell = operands.arrays.values()
    joined = np.concatenate([x, hidden], axis=1)
    centred = weights.astype(np.int16) - operands.quants["weights"].zero_point
    factor = Multiplier.of(operands.quants["bias"].scale / GATE_SCALE)
    sums = within(_scaled_in_vectors(product(centred, 128)(joined) + bias, factor), 16)
    admitted, candidate, kept, shown = np.split(sums, 4, axis=1)
    added = shift_right(high_product(_logistic(admitted), _tanh(candidate), 16), BASIC_CELL_BITS)
    cell = within(added + high_product(_logistic(kept), cell, 16), 16)
    squashed = _tanh(within(cell << BASIC_CELL_BITS - _GATE_BITS, 16))
    hidden = within(shift_right(high_product(_logistic(shown), squashed, 16), 8), 8) + 128
    return [hidden.astype(np.uint8), cell.astype(np.int16), joined, sums.astype(np.int16)]
