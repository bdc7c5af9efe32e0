"""Parsing a TFLite or Circle flatbuffer into records. Every offset and index is checked here."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import tflite

from nnkit.errors import FileError
from nnkit.formats.tflite.records import (
    Blocks,
    File,
    Level,
    Operator,
    Signature,
    Sparsity,
    Subgraph,
    Tensor,
)
from nnkit.formats.tflite.slots import NOTHING, OUT_OF_BOUNDS, Slots, text
from nnkit.formats.tflite.tables import (
    Bounded,
    enum_names,
    ints,
    options_of,
    slot_count,
    tables,
    typed,
    vector,
)
from nnkit.ir import Array, Ints
from nnkit.settings import beyond, limits

Item = TypeVar("Item")

_SCHEMA_VERSIONS = {b"TFL3": 3, b"CIR0": 0}
# Circle numbers its own operators and types downward, clear of TFLite's.
OPERATORS = enum_names(tflite.BuiltinOperator) | {209: "STABLEHLO_CASE"}
_CIRCLE_OPERATORS = {-2: "INSTANCE_NORM", -3: "BCQ_FULLY_CONNECTED", -4: "BCQ_GATHER"}
TENSOR_TYPES = enum_names(tflite.TensorType) | {
    19: "INT2",
    20: "UINT4",
    21: "FLOAT8_E4M3FN",
    22: "FLOAT8_E5M2",
}
_OPTIONS = enum_names(tflite.BuiltinOptions)
_MORE_OPTIONS = enum_names(tflite.BuiltinOptions2)
_INDEX_VECTORS = enum_names(tflite.SparseIndexVector)
BLOCKWISE = 2

# Slots that the `tflite` package does not know, or does not read as LiteRT does.
_WIDE_OPERATOR_CODE = 3
_EXTERNAL_BUFFER = 10
_CIRCLE_DATA_FORMAT = 5


def parse(data: bytes) -> File:
    if data[4:8] not in _SCHEMA_VERSIONS:
        raise FileError(f"it is not a TFLite model: it starts with {data[:16]!r}")
    try:
        return _Parser(data).file()
    except OUT_OF_BOUNDS as error:
        raise FileError("it is cut off or damaged: it points beyond its own end") from error


class _Parser:
    def __init__(self, data: bytes) -> None:
        self._data = np.frombuffer(data, np.uint8)
        self._is_circle = data[4:8] == b"CIR0"
        self._model = model = tflite.Model.GetRootAs(self._data.view(Bounded))
        if model.Version() != (known := _SCHEMA_VERSIONS[data[4:8]]):
            raise FileError(f"its schema has version {model.Version()}; nnkit reads {known}")
        self._buffers = [
            self._bytes(buffer, "Data", buffer.Offset(), buffer.Size())
            for buffer in tables(model, "Buffers")
        ]
        self._codes = [
            (*self._operator_name(code), code.Version()) for code in tables(model, "OperatorCodes")
        ]

    def file(self) -> File:
        subgraphs = list(map(self._subgraph, tables(self._model, "Subgraphs")))
        if not subgraphs:
            raise FileError("it holds no graph")
        signatures = {
            text(signature.SignatureKey()): _signature(signature, subgraphs)
            for signature in tables(self._model, "SignatureDefs")
        }
        metadata = {
            text(entry.Name()): _pick(self._buffers, entry.Buffer(), "buffer").tobytes()
            for entry in tables(self._model, "Metadata")
        }
        return File(subgraphs, signatures, metadata, text(self._model.Description()))

    def _bytes(self, table: Any, field: str, offset: int, size: int) -> Array:
        """Large models keep their bytes after the flatbuffer; an offset of 1 is a placeholder."""
        return (
            np.frombuffer(self._data, np.uint8, size, offset)
            if offset > 1
            else vector(table, field)
        )

    def _operator_name(self, code: Any) -> tuple[str, bool]:
        numbers = code.DeprecatedBuiltinCode(), Slots(code).number(_WIDE_OPERATOR_CODE, "i")
        if self._is_circle and min(numbers) < 0:
            return _CIRCLE_OPERATORS.get(min(numbers), f"CIRCLE_{-min(numbers)}"), False
        number = max(numbers) if min(numbers) >= 0 else -1  # a writer may have set only one
        if number == tflite.BuiltinOperator.CUSTOM:
            return text(code.CustomCode()) or "CUSTOM", True
        return OPERATORS.get(number, f"BUILTIN_{number}"), False

    def _subgraph(self, table: Any) -> Subgraph:
        if self._is_circle and Slots(table).number(_CIRCLE_DATA_FORMAT, "b") == 1:
            raise FileError("it asks for Circle's channels-first format, which nnkit cannot read")
        tensors = list(map(self._tensor, tables(table, "Tensors")))
        known = range(len(tensors))
        if (count := table.OperatorsLength()) > limits.ops:
            raise FileError(f"it has a graph of {count:,} operators, {beyond('ops')}")
        operators = [self._operator(operator, known) for operator in tables(table, "Operators")]
        inputs, outputs = (_indices(table, field, known) for field in ("Inputs", "Outputs"))
        return Subgraph(text(table.Name()), tensors, operators, inputs, outputs)

    def _operator(self, table: Any, known: range) -> Operator:
        name, is_custom, version = _pick(self._codes, table.OpcodeIndex(), "operator code")
        kind, union = _OPTIONS.get(table.BuiltinOptionsType(), "NONE"), table.BuiltinOptions()
        if kind == "NONE":
            kind, union = (
                _MORE_OPTIONS.get(table.BuiltinOptions2Type(), kind),
                table.BuiltinOptions2(),
            )
        options = typed(kind, union) if kind != "NONE" and union else None
        is_new_kind = kind == "NONE" and (table.BuiltinOptionsType() or table.BuiltinOptions2Type())
        large = table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize()
        return Operator(
            name=name,
            is_custom=is_custom,
            inputs=tuple(
                None if i == -1 else _pick(known, i, "tensor") for i in ints(table, "Inputs")
            ),
            outputs=_indices(table, "Outputs", known),
            intermediates=_indices(table, "Intermediates", known),
            options_table=kind if options else "UNKNOWN" if is_new_kind else "NONE",
            options=options_of(options) if options else SimpleNamespace(),
            has_unknown_options=bool(options) and Slots(options).has_any_from(slot_count(kind)),
            custom_options=self._bytes(table, "CustomOptions", *large).tobytes(),
            version=version,
        )

    def _tensor(self, table: Any) -> Tensor:
        quantization, sparsity = table.Quantization(), table.Sparsity()
        blocks, unreadable = None, ""
        if quantization and quantization.DetailsType() and (details := quantization.Details()):
            is_blockwise = quantization.DetailsType() == BLOCKWISE and not self._is_circle
            blocks = _blocks(Slots(details)) if is_blockwise else None
            unreadable = "" if blocks else "an unknown kind of quantization"
        if not self._is_circle and Slots(table).number(_EXTERNAL_BUFFER, "I"):
            unreadable = "weights in a separate file"
        if self._is_circle and Slots(table).has_any_from(_EXTERNAL_BUFFER):
            unreadable = "compressed weights"
        return Tensor(
            name=text(table.Name()),
            type=TENSOR_TYPES.get(table.Type(), f"type {table.Type()}"),
            shape=ints(table, "Shape"),
            signature=ints(table, "ShapeSignature"),
            data=_pick(self._buffers, table.Buffer(), "buffer") if table.Buffer() else NOTHING,
            scale=vector(quantization, "Scale"),
            zero_point=vector(quantization, "ZeroPoint"),
            quantized_dimension=quantization.QuantizedDimension() if quantization else 0,
            blocks=blocks,
            sparsity=_sparsity(sparsity) if sparsity else None,
            is_variable=table.IsVariable(),
            has_rank=table.HasRank(),
            unreadable=unreadable,
        )


def _signature(table: Any, subgraphs: Sequence[Subgraph]) -> Signature:
    known = range(len(_pick(subgraphs, table.SubgraphIndex(), "subgraph").tensors))
    inputs, outputs = (
        {text(entry.Name()): _pick(known, entry.TensorIndex(), "tensor") for entry in entries}
        for entries in (tables(table, "Inputs"), tables(table, "Outputs"))
    )
    return Signature(table.SubgraphIndex(), inputs, outputs)


def _blocks(details: Slots) -> Blocks | None:
    """None unless the blocks lie along the last axis alone."""
    scales, zero_points, size = (details.number(slot, "i") for slot in range(3))
    *outer, last = details.ints(3) or (size,)
    return Blocks(scales, zero_points, last) if set(outer) <= {1} and size in (0, last) else None


def _sparsity(table: Any) -> Sparsity:
    def indices(kind: int, union: Any) -> Array:
        is_given = union and kind and kind in _INDEX_VECTORS
        return vector(typed(_INDEX_VECTORS[kind], union) if is_given else None, "Values")

    levels = [
        Level(
            level.DenseSize(),
            indices(level.ArraySegmentsType(), level.ArraySegments()) if level.Format() else None,
            indices(level.ArrayIndicesType(), level.ArrayIndices()) if level.Format() else None,
        )
        for level in tables(table, "DimMetadata")
    ]
    return Sparsity(ints(table, "TraversalOrder"), ints(table, "BlockMap"), levels)


def _indices(table: Any, field: str, known: range) -> Ints:
    return tuple(_pick(known, index, "tensor") for index in ints(table, field))


def _pick(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise FileError(f"it is damaged: it refers to {what} {index}, but has {len(items)}")
    return items[index]
