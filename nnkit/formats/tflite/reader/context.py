"""What the reader of a TFLite operator is given, and the registry of those readers."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, TypeVar

import tflite
from flatbuffers import flexbuffers

from nnkit.errors import UnsupportedError
from nnkit.formats.custom import CONVERTERS, CustomLayer, convert
from nnkit.formats.operands import parameters_of
from nnkit.formats.tflite.activations import CLAMPS
from nnkit.formats.tflite.reader.scope import Scope
from nnkit.formats.tflite.records import Operator
from nnkit.formats.tflite.slots import OUT_OF_BOUNDS
from nnkit.formats.tflite.tables import default_options, enum_names
from nnkit.ir import Quantization, TensorType, Value
from nnkit.ops.base import require
from nnkit.rewrite import Operand, Sketch
from nnkit.rewrite.indices import Indices

_ACTIVATIONS = enum_names(tflite.ActivationFunctionType)


class TfliteCall:
    """One operator of the file, and the sketch that receives its nodes.

    A reader must give its outputs the declared dtypes. One that does not handle quantized
    tensors returns floats for them, so the operator stays opaque.
    """

    def __init__(self, operator: Operator, sketch: Sketch, scope: Scope) -> None:
        self.operator = operator
        self.sketch = sketch
        self.scope = scope
        self.declared = [scope.tensors.type(index) for index in operator.outputs]
        self.intermediates = [scope.tensors.type(index) for index in operator.intermediates]
        self.op = sketch.op
        self.indices = Indices(sketch)
        self.assigned: dict[int, Value] = {}
        """By input port, what the variable tensor there holds from now on."""
        self.changed_variables: dict[str, Value] = {}

    def result(self, op: str, /, *operands: Operand, **attrs: Any) -> Value:
        """Add an op whose output is quantized as the operator's own is."""
        return self.op(op, *operands, quant=self.declared[0].quant, **attrs)

    def relabelled(self, x: Value, quant: Quantization | None) -> Value:
        """The stored integers of `x` under other parameters, for kernels that ignore its own."""
        if x.quant == quant:
            return x
        if x.data is not None:
            return self.sketch.constant(x.data, name=f"{x.name}/relabelled", quant=quant)
        return self.op("Reinterpret", x, stored=x.dtype, quant=quant)

    @property
    def copied_quantization(self) -> Quantization | None:
        """The output's parameters, unless they are tied to an axis: the reader restores those."""
        quant = self.declared[0].quant
        return quant if quant and quant.axis is None else None

    def copied(self, x: Value) -> Value:
        """`x` as the output will read it, for kernels that copy integers without rescaling."""
        is_copy = x.dtype == self.declared[0].dtype
        return self.relabelled(x, self.copied_quantization) if is_copy else x

    def stored(self, x: Value) -> Value:
        """`x` as plain integers, for kernels that add or compare those."""
        return self.relabelled(x, None)

    def on_reals(self, *operands: Value) -> tuple[TfliteCall, list[Value]]:
        """The call and its operands as a kernel that rescales sees them: either all are quantized
        or none is, and the parameters of integers wider than 16 bits mean nothing."""
        output = self.declared[0]
        if output.dtype.itemsize > 2 and all(x.dtype == output.dtype for x in operands):
            call = copy.copy(self)
            call.declared = [TensorType(output.dtype, output.shape)]
            return call, [call.stored(x) for x in operands]
        if any(bool(x.quant) != bool(output.quant) for x in operands):
            raise UnsupportedError("on quantized and plain tensors together")
        return self, list(operands)

    def computed(self, op: str, *operands: Value, **attrs: object) -> Value:
        """The operator as one op on the real numbers that its tensors stand for."""
        call, reals = self.on_reals(*operands)
        return call.result(op, *reals, **attrs)

    def options(self, table: str) -> SimpleNamespace:
        """The operator's options. Like LiteRT, this takes a table of another kind as absent."""
        is_given = self.operator.options_table == table
        return self.operator.options if is_given else default_options(table)

    def activated(self, x: Value, code: int) -> Value:
        """`x` after the fused activation `code`."""
        name = _ACTIVATIONS.get(code)
        if name == "NONE":
            return x
        if name not in CLAMPS:
            # LiteRT's kernels skip the others without a word, so no result would be right.
            raise UnsupportedError(f"the fused activation {name or code}")
        return self.clamped(x, name)

    def clamped(self, x: Value, name: str) -> Value:
        bounds = CLAMPS[name]
        return self.result("Clip", x, *bounds) if bounds else self.result("Relu", x)


Result = Value | str
"""A tensor, or a handle, which is the name of a variable."""

Reader = Callable[..., Result | Sequence[Result]]
"""Takes the call and then the operator's inputs, and returns its outputs."""

_Reader = TypeVar("_Reader", bound=Reader)

READERS: dict[str, Reader] = {}
_TAKES_HANDLES: set[Reader] = set()


def reads(*names: str, takes_handles: bool = False) -> Callable[[_Reader], _Reader]:
    """Register a reader for builtins, whose names are in capitals, or for custom ops."""

    def register(reader: _Reader) -> _Reader:
        READERS.update(dict.fromkeys(names, reader))
        if takes_handles:
            _TAKES_HANDLES.add(reader)
        return reader

    return register


def read_operator(call: TfliteCall, operands: Sequence[Result | None]) -> list[Result]:
    """The operator's outputs, or an UnsupportedError with the reason why it must stay opaque."""
    operator, tensors = call.operator, call.scope.tensors
    reader: Reader | None = READERS.get(operator.name)
    if ("tflite", operator.name) in CONVERTERS:
        reader = _by_converter
    elif reader is None or operator.is_custom == operator.name.isupper():
        raise UnsupportedError("a custom op" if operator.is_custom else "")
    if operator.has_unknown_options:
        raise UnsupportedError("options that are newer than nnkit")
    for index in (*operator.inputs, *operator.outputs):
        if index is not None and (obstacle := tensors.obstacle(index)):
            is_handle = tensors.records[index].type == "RESOURCE" and index not in call.scope.values
            if not (is_handle and reader in _TAKES_HANDLES):
                raise UnsupportedError(obstacle)
    require(
        call.declared or operator.name in ("ASSIGN_VARIABLE", "CALL_ONCE", "IF"), "it has no output"
    )
    _check_operands(reader, operands)
    result = reader(call, *operands)
    outputs = [result] if isinstance(result, Value | str) else result
    require(len(outputs) == len(call.declared), f"it must have {len(outputs)} outputs")
    return list(map(functools.partial(_as_declared, call), outputs, call.declared))


def _by_converter(call: TfliteCall, *operands: Any | None) -> list[Value]:
    operator = call.operator
    attrs = {**vars(operator.options), "custom_options": operator.custom_options}
    with suppress(*OUT_OF_BOUNDS, KeyError, RecursionError):  # the bytes need not be a flexbuffer
        attrs |= flexbuffers.Loads(operator.custom_options)
    layer = CustomLayer(call.scope.tensors.names[operator.outputs[0]], operands, attrs, call.op)
    return convert(CONVERTERS["tflite", operator.name], layer)


def _as_declared(call: TfliteCall, output: Result, declared: TensorType) -> Result:
    if declared.dtype != (object if isinstance(output, str) else output.dtype):
        raise UnsupportedError(f"giving {declared.dtype}")
    # Kernels that only move integers do so whatever the output's parameters say.
    return output if isinstance(output, str) else call.relabelled(output, declared.quant)


def _check_operands(reader: Reader, operands: Sequence[Result | None]) -> None:
    parameters = parameters_of(reader)
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
        may_be_absent = "None" in str(parameters[-1].annotation)
        require(may_be_absent or all(operands), "one of its inputs is missing")
        parameters = parameters[:-1]
    else:
        require(len(operands) <= len(parameters), f"it has {len(operands)} inputs")
    for port, parameter in enumerate(parameters):
        is_given = port < len(operands) and (operands[port] or "None" in str(parameter.annotation))
        require(is_given or parameter.default is None, f"its input {parameter.name!r} is missing")


def window_attrs(options: SimpleNamespace) -> dict[str, Any]:
    if options.padding not in (tflite.Padding.SAME, tflite.Padding.VALID):
        raise UnsupportedError(f"the padding mode {options.padding}")
    return {
        "channels_last": True,
        "auto_pad": "SAME_UPPER" if options.padding == tflite.Padding.SAME else "VALID",
        "strides": (options.stride_h, options.stride_w),
    }


def for_each_axis(call: TfliteCall, vector: Value, rank: int | None = None) -> Value:
    """`vector` with a fixed length: `rank`, or the declared output's. A run checks that."""
    if vector.rank != 1 or isinstance(vector.shape[0], int):
        return vector
    if rank is None and not (rank := len(call.declared[0].shape)):
        raise UnsupportedError("a rank computed at run time")
    return call.sketch.reshape(vector, (rank,))
