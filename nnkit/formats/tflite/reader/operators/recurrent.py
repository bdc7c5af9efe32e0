"""Fused recurrent layers. Each becomes one node with the operator's own ports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.activations import ACTIVATIONS
from nnkit.formats.tflite.reader.context import TfliteCall, reads
from nnkit.formats.tflite.reader.operators.weights import dynamic_range, layer_operands
from nnkit.ir import Quantization, Value
from nnkit.ops.base import require
from nnkit.ops.quantized.kernels.lstm import (
    BASIC_CELL_BITS,
    BASIC_FORMAT,
    GATE_SCALE,
    LSTM_FORMAT,
    integer_bits,
    suits_narrow,
)
from nnkit.ops.quantized.kernels.recurrent import SVDF_FORMAT, Format, is_stored_as
from nnkit.ops.recurrent.base import Recurrent, role_of
from nnkit.ops.recurrent.fused_lstm import (
    GATES,
    NARROW_INNER_COUNT,
    WIDE_INNER_COUNT,
    BidirectionalLSTM,
    SequenceLSTM,
)
from nnkit.ops.recurrent.fused_rnn import SVDF, BidirectionalRNN, SequenceRNN

# What a dynamic-range model stores as integers.
_WEIGHT_ROLES = ("W", "R", "A", "peephole", "projection", "taps")


class _Layer:
    """An operator's operands by port, and the attributes of the node that it will become."""

    def __init__(
        self,
        call: TfliteCall,
        op: type[Recurrent],
        options: SimpleNamespace,
        operands: Sequence[Value | None],
        rank: int,
    ) -> None:
        require(len(operands) <= len(op.port_names), f"it has {len(operands)} inputs")
        self.call, self.op, self.options = call, op, options
        self.values = op().by_port(operands)
        require("x" in self.values, "its input 'x' is missing")
        self.x = self.values["x"]
        require(self.x.rank == rank, f"its input must have rank {rank}, not be {self.x.type}")
        records = call.scope.tensors.records
        if any(records[index].sparsity for index in call.operator.inputs if index is not None):
            # LiteRT reads them as if dense, or scales the hidden state by the input's range.
            raise UnsupportedError("with sparse weights")
        if (code := options.fused_activation_function) not in ACTIVATIONS:
            raise UnsupportedError(f"the fused activation {code}")
        self.attrs: dict[str, Any] = {"activation": ACTIVATIONS[code]}
        for name in vars(options).keys() & {"time_major", "merge_outputs", "rank"}:
            self.attrs[name] = getattr(options, name)

    @property
    def is_float(self) -> bool:
        return self.x.dtype == np.float32

    def as_floats(self) -> None:
        """Check that the operands are floats, or that all weights are ready for dynamic range."""
        weights = {
            port: value
            for port, value in self.values.items()
            if role_of(port) in _WEIGHT_ROLES and not (role_of(port) == "R" and value.rank == 1)
        }
        is_dynamic = any(value.quant for value in weights.values())
        for port, value in self.values.items():
            if is_dynamic and port in weights:
                if not any(is_stored_as(dtype, value.quant) for dtype in ("int8", "uint8")):
                    raise _unsupported(port, value)
                self.values[port], _ = layer_operands(self.call, self.x, value, None, axis=0)
            elif value.dtype != np.float32:
                raise _unsupported(port, value)
        if is_dynamic:
            self.attrs |= dynamic_range(self.options.asymmetric_quantize_inputs)

    def as_integers(self, dtypes: Format) -> None:
        _check_format(self.values, dtypes)
        if not is_stored_as("int8", self.call.declared[0].quant):
            raise UnsupportedError(f"giving {self.call.declared[0]}")

    def add(self) -> list[Value]:
        ports, states = self.op.port_names, self.op().state_ports
        quants = None
        if not self.is_float:
            held = [self.values.get(port) for port in states]
            quants = [
                self.call.declared[0].quant,
                *(value.quant if value else None for value in held),
            ]
        operands = [self.values.get(port) for port in ports]
        results = self.call.sketch.ops(self.op.__name__, operands, self.attrs, quants)
        for port, state in zip(states, results[-len(states) :], strict=True):
            self.call.assigned[ports.index(port)] = state
        return results[: -len(states)]


def _unsupported(port: str, value: Value) -> UnsupportedError:
    per_channel = value.quant and value.quant.axis is not None
    unscaled = value.dtype.kind in "iu" and not value.quant
    how = " with several scales" if per_channel else " without a scale" if unscaled else ""
    return UnsupportedError(f"with {port} as {value.dtype}{how}")


def _check_format(values: Mapping[str, Value], dtypes: Format) -> None:
    for port, value in values.items():
        if not is_stored_as(dtypes[role_of(port)], value.quant):
            raise _unsupported(port, value)


@reads("RNN")
def rnn(call: TfliteCall, *operands: Value | None) -> list[Value]:
    layer = _Layer(call, SequenceRNN, call.options("RNNOptions"), operands, rank=2)
    layer.as_floats()
    return layer.add()


@reads("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(call: TfliteCall, *operands: Value | None) -> list[Value]:
    layer = _Layer(call, SequenceRNN, call.options("SequenceRNNOptions"), operands, rank=3)
    layer.as_floats()
    return layer.add()


@reads("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(call: TfliteCall, *operands: Value | None) -> list[Value]:
    """As in LiteRT, a time-major dynamic-range layer runs over its sequence once per step."""
    options = call.options("BidirectionalSequenceRNNOptions")
    layer = _Layer(call, BidirectionalRNN, options, operands, rank=3)
    layer.as_floats()
    is_dynamic = "dynamic_range" in layer.attrs
    layer.attrs["sweep_per_step"] = is_dynamic and options.time_major
    if aux := layer.values.get("aux"):
        if "forward_A" not in layer.values and not options.time_major:
            del layer.values["aux"]  # LiteRT's backward direction reads x here
        elif (is_dynamic or options.time_major) and aux.shape[2:] != layer.x.shape[2:]:
            # LiteRT steps through it by the width of x, and so reads the wrong memory.
            raise UnsupportedError("with an auxiliary input of another width")
    return layer.add()


@reads("SVDF")
def svdf(call: TfliteCall, *operands: Value | None) -> list[Value]:
    """int8 needs an int16 state and the activation RELU, which is not applied, as in LiteRT."""
    layer = _Layer(call, SVDF, call.options("SVDFOptions"), operands, rank=2)
    if layer.is_float:
        layer.as_floats()
    elif layer.attrs["activation"] == "Relu":
        layer.as_integers(SVDF_FORMAT)
        layer.attrs["activation"] = "Identity"
    else:
        raise UnsupportedError("on integers without RELU")
    return layer.add()


@reads("LSTM")
def lstm(call: TfliteCall, *operands: Value | None) -> list[Value]:
    """8x8->8 is within 1 step of LiteRT. As there, its output gate has no recurrent term."""
    options = call.options("LSTMOptions")
    if options.kernel_type == tflite.LSTMKernelType.BASIC:
        return _basic_lstm(call, operands)
    if options.kernel_type != tflite.LSTMKernelType.FULL:
        raise UnsupportedError(f"the kernel type {options.kernel_type}")
    return _add_lstm(_Layer(call, SequenceLSTM, options, operands, rank=2))


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(call: TfliteCall, *operands: Value | None) -> list[Value]:
    """Floats need an activation; int8 always uses tanh. LiteRT has no kernel for int16 inputs."""
    options = call.options("UnidirectionalSequenceLSTMOptions")
    return _add_lstm(_Layer(call, SequenceLSTM, options, operands, rank=3))


@reads("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(call: TfliteCall, *operands: Value | None) -> list[Value]:
    """Only float and dynamic-range layers are supported, and they need an activation."""
    options = call.options("BidirectionalSequenceLSTMOptions")
    return _add_lstm(_Layer(call, BidirectionalLSTM, options, operands, rank=3))


def _add_lstm(layer: _Layer) -> list[Value]:
    layer.attrs.update(cell_clip=layer.options.cell_clip, projection_clip=layer.options.proj_clip)
    if layer.is_float or layer.op is BidirectionalLSTM:
        layer.as_floats()
        if layer.attrs["activation"] == "Identity":
            # LiteRT then skips a copy too, and goes on with whatever its buffers held.
            raise UnsupportedError("without an activation")
    else:
        layer.as_integers(LSTM_FORMAT)
        _check_integer_lstm(layer.values)
        inner = _inner_quantizations(layer)
        layer.attrs.update(
            activation="Tanh",
            inner_scales=tuple(float(quant.scale) for quant in inner),
            inner_zero_points=tuple(int(quant.zero_point) for quant in inner),
        )
    return layer.add()


def _check_integer_lstm(values: Mapping[str, Value]) -> None:
    if (cell := values.get("cell")) and cell.quant and integer_bits(cell.quant) is None:
        raise UnsupportedError("with a cell scale that is no power of two from 2**-15 to 2**-9")
    if any(role_of(port) == "R" and value.rank == 1 for port, value in values.items()):
        raise UnsupportedError("with diagonal weights on integers")
    projection = values.get("projection")
    if "peephole_o" in values and projection and projection.rank == 2:
        outputs, cells = projection.shape
        if isinstance(outputs, str) or isinstance(cells, str) or outputs > cells:
            # LiteRT would run past the end of the cells.
            raise UnsupportedError("with peepholes and more outputs than cells on integers")


def _inner_quantizations(layer: _Layer) -> list[Quantization]:
    quants = [type_.quant for type_ in layer.call.intermediates]
    counts = (WIDE_INNER_COUNT, NARROW_INNER_COUNT) if layer.x.rank == 2 else (WIDE_INNER_COUNT,)
    require(len(quants) in counts, f"on integers it cannot have {len(quants)} intermediate tensors")
    cell = layer.values["cell"].quant if "cell" in layer.values else None
    if len(quants) == NARROW_INNER_COUNT and not suits_narrow(layer.values, cell):
        raise UnsupportedError(
            "with 8-bit products, unless it has CIFG, layer normalization, a projection "
            "with a bias, no peepholes and a cell scale of 2**-15"
        )
    for index, gate in enumerate(GATES):
        if len(quants) == WIDE_INNER_COUNT and f"norm{gate}" not in layer.values:
            quants[index] = Quantization(np.array(GATE_SCALE), np.zeros((), np.int16))
    known = [quant for quant in quants if quant and quant.axis is None]
    require(len(known) == len(quants), "one of its intermediate tensors lacks a single scale")
    return known


def _basic_lstm(call: TfliteCall, operands: Sequence[Value | None]) -> list[Value]:
    values = {port: value for port, value in zip(BASIC_FORMAT, operands, strict=False) if value}
    require(len(values) == len(operands) == 5, "its basic kernel must have 5 inputs")
    require(len(call.declared) == 4, "its basic kernel must have 4 outputs")
    quants = [type_.quant for type_ in call.declared]
    if any(quants) or any(value.dtype != np.float32 for value in values.values()):
        _check_format(values, BASIC_FORMAT)
        if not all(map(is_stored_as, ("uint8", "int16") * 2, quants)):
            raise UnsupportedError("giving other than uint8 activations and int16 cells")
        if not quants[1] or integer_bits(quants[1]) != BASIC_CELL_BITS:
            raise UnsupportedError("with a cell scale other than 2**-11")
    results = call.sketch.ops("BasicLSTM", operands, {}, quants)
    for port, state in ((1, results[0]), (4, results[1])):
        index = call.operator.inputs[port]
        if index is not None and call.scope.tensors.records[index].is_variable:
            call.assigned[port] = state
        elif (previous := operands[port]) and previous.data is not None:
            # LiteRT writes the new state over it, so it would not stay constant.
            raise UnsupportedError("with a constant for its state")
    return results
