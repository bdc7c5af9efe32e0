"""Checking an op's operands and inferring its outputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import UNKNOWN, Array, Ints, Quantization, TensorType, Value, read_only
from nnkit.ops.base import Op, ports_of, require, without_controls
from nnkit.ops.evaluation import evaluate
from nnkit.ops.shape_arithmetic import carries_dims, run_on_dims
from nnkit.ops.tensor.shape import Shape

# Enough for a shape or a list of pads, and too little for inference to become a run.
MAX_CONTENTS = 64
# Below this, NumPy can at least try to allocate a tensor.
_MAX_ELEMENTS = 1 << 56

_KIND_NAMES = {"f": "float", "i": "signed", "u": "unsigned", "b": "bool", "c": "complex"}


def infer_outputs(
    op: Op, operands: Sequence[Value | None], quants: Sequence[Quantization | None] | None
) -> list[tuple[TensorType, Array | None]]:
    """Each output's type and known contents. Only moved integers need no `quants`."""
    types = infer_types(op, operands)
    quants = quants or [inherited_quantization(op, operands)] * len(types)
    require(len(quants) == len(types), f"it has {len(types)} outputs, not {len(quants)}")
    types = [t.with_quant(quant) if quant else t for t, quant in zip(types, quants, strict=True)]
    for type_ in types:
        require(not type_.quant or type_.quant.fits(type_.shape), f"its output cannot be {type_}")
    return list(itertools.zip_longest(types, _infer_contents(op, operands, types) or ()))


def infer_types(op: Op, operands: Sequence[Value | None]) -> list[TensorType]:
    """The real (never quantized) types of the outputs."""
    _check_ports(op, operands)
    real = [
        replace(value, type=value.type.real, data=None) if value and value.quant else value
        for value in operands
    ]
    _check_dtypes(op, real)
    types = op.infer(*real)
    listed = [types] if isinstance(types, TensorType) else list(types)
    for type_ in listed:
        count = math.prod(dim for dim in type_.shape if isinstance(dim, int) and dim)
        if count > _MAX_ELEMENTS:
            raise GraphError(f"{type_} is too large for any memory")
    return listed


def inherited_quantization(op: Op, operands: Sequence[Value | None]) -> Quantization | None:
    """The outputs' parameters, where the op only moves equally quantized integers about."""
    data = without_controls(op, operands)
    if not (op.moves_data and data[0].quant and all(v.quant == data[0].quant for v in data)):
        return None
    return op.moved_quantization(data[0].quant, data[0])


def _infer_contents(
    op: Op, operands: Sequence[Value | None], types: Sequence[TensorType]
) -> Sequence[Array | None] | None:
    """The elements of small integer outputs, so that computed shapes stay known."""
    if not (op.folds and all(map(is_shape_like, types))):
        return None
    present = [value for value in operands if value]
    if isinstance(op, Shape):
        return [_packed(np.array(op.dims(present[0].shape), object), types[0])]
    if any(value.quant or (value.type.size or 0) > MAX_CONTENTS for value in present):
        return None
    if all(value.known is not None for value in present):
        results = evaluate(op, [value.known if value else None for value in operands])
        return [read_only(result) for result in results]
    if not carries_dims(op, without_controls(op, operands)[0].dtype):
        return None
    arrays: list[Array | None] = []
    for port, value in enumerate(operands):
        elements = None if value is None else value.known
        if value and port not in op.control_ports:
            elements = value.contents if elements is None else elements.astype(object)
            if elements is None and value.type.size is not None:
                elements = np.full(cast("Ints", value.shape), UNKNOWN, object)
        if value and elements is None:
            return None
        arrays.append(elements)
    results = run_on_dims(op, arrays)
    return [_packed(result, type_) for result, type_ in zip(results, types, strict=True)]


def is_shape_like(type_: TensorType) -> bool:
    small = type_.size is not None and type_.size <= MAX_CONTENTS
    return small and type_.dtype.kind in "ib" and not type_.quant


def _packed(elements: Array, type_: TensorType) -> Array | None:
    if type_.dtype.kind == "i":
        limits = np.iinfo(type_.dtype)  # past these, a runtime's integers wrap around
        fitting = [
            x if isinstance(x, str) or limits.min <= x <= limits.max else UNKNOWN
            for x in elements.flat
        ]
        elements = np.array(fitting, object).reshape(elements.shape)
    if elements.size and all(element == UNKNOWN for element in elements.flat):
        return None
    named = any(isinstance(element, str) for element in elements.flat)
    return read_only(elements.astype(object if named else type_.dtype))


def _check_ports(op: Op, operands: Sequence[Value | None]) -> None:
    ports = ports_of(type(op).__name__)
    variadic = bool(ports) and ports[-1].kind is ports[-1].VAR_POSITIONAL
    if len(operands) > len(ports) and not variadic:
        names = ", ".join(port.name for port in ports)
        raise GraphError(f"it got {len(operands)} inputs, but takes only {names}")
    for index, port in enumerate(ports):
        if port.kind is port.VAR_POSITIONAL:
            require(None not in operands[index:], f"one of its inputs {port.name!r} is missing")
        elif port.default is port.empty:
            present = index < len(operands) and operands[index] is not None
            require(present, f"its input {port.name!r} is missing")


def _check_dtypes(op: Op, operands: Sequence[Value | None]) -> None:
    first: Value | None = None
    for port, value in enumerate(operands):
        if value is None or not (kinds := op.control_ports.get(port, op.kinds)):
            continue
        if value.dtype.kind not in kinds:
            allowed = " or ".join(_KIND_NAMES[kind] for kind in kinds)
            raise GraphError(f"{value.name!r} is {value.dtype}, but must be of a {allowed} type")
        if port not in op.control_ports:
            first = first or value
            if value.dtype != first.dtype:
                raise GraphError(
                    f"{first.name!r} is {first.dtype} but {value.name!r} is {value.dtype}; "
                    "they must have one dtype"
                )
