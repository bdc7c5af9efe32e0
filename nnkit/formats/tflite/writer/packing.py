"""Packing records into a TFLite flatbuffer: the inverse of `flatfile`."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import flatbuffers
import numpy as np
import tflite
from numpy.typing import ArrayLike, DTypeLike

from nnkit.errors import UnsupportedError
from nnkit.formats.streaming import pieces
from nnkit.formats.tflite.flatfile import BLOCKWISE, OPERATORS, TENSOR_TYPES
from nnkit.formats.tflite.records import File, Level, Operator, Signature, Subgraph, Tensor
from nnkit.formats.tflite.slots import NOTHING
from nnkit.formats.tflite.tables import accessors
from nnkit.ir import Array

ALIGNMENT = 16
# XNNPACK may read this far past a tensor, which at the end of a mapped file would crash.
TRAILING_BYTES = 16
# What a flatbuffer can hold, less room for the graph.
MAX_BUFFER_BYTES = (2 << 30) - (16 << 20)

_LENGTH = struct.Struct("<I")
_START_BYTES = 256
_OPERATOR_NUMBERS = {name: number for number, name in OPERATORS.items()}
_TYPE_NUMBERS = {name: number for number, name in TENSOR_TYPES.items()}
# Operator numbers once had 8 bits, and this one says that the wider field holds it.
_WIDE_NUMBER = 127
# Stands in for a builder, to learn the size of a vector's elements from the package.
_ELEMENT_SIZE = SimpleNamespace(StartVector=lambda size, count, alignment: size)


def pack(file: File) -> bytes:
    return b"".join(packed_pieces(file))


def packed_pieces(file: File) -> Iterator[bytes | memoryview]:
    """The graph, and then the weights, of which only a piece at a time is copied."""
    packer = _Packer(file)
    return _with_buffers(*packer.model(), packer.buffers.arrays[1:])


def _with_buffers(
    graph: bytearray, fields: Sequence[int], buffers: Sequence[Array]
) -> Iterator[bytes | memoryview]:
    """`fields` are the places in `graph` that are to point at the `buffers`."""
    end, heads = len(graph), []
    for field, data in zip(fields, buffers, strict=True):
        gap = -(end + _LENGTH.size) % ALIGNMENT
        _LENGTH.pack_into(graph, field, end + gap - field)
        heads.append(bytes(gap) + _LENGTH.pack(data.nbytes))
        end += len(heads[-1]) + data.nbytes
    yield memoryview(graph)
    for head, data in zip(heads, buffers, strict=True):
        yield head
        yield from pieces(data)
    yield bytes(-end % ALIGNMENT + TRAILING_BYTES)


class _Buffers:
    """Equal contents are stored once."""

    def __init__(self) -> None:
        self.arrays: list[Array] = [NOTHING]  # the first is empty by convention
        self._alike: dict[tuple[int, bytes], int] = {}
        self._by_digest: dict[bytes, int] = {}
        self._digested: set[int] = set()

    def index(self, data: Array) -> int:
        if not data.size:
            return 0
        start = data.flat[: _START_BYTES // data.itemsize].tobytes()
        index = self._alike.setdefault((data.nbytes, start), len(self.arrays))
        if index < len(self.arrays):  # only then is it worth reading them whole
            if index not in self._digested:
                self._digested.add(index)
                self._by_digest[_digest(self.arrays[index])] = index
            index = self._by_digest.setdefault(_digest(data), len(self.arrays))
        if index == len(self.arrays):
            self.arrays.append(data)
        return index


def _digest(data: Array) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces(data):
        digest.update(piece)
    return digest.digest()


class _Packer:
    def __init__(self, file: File) -> None:
        self._file, self.buffers = file, _Buffers()
        self._versions: dict[tuple[str, bool], int] = {}
        for subgraph in file.subgraphs:
            for operator in subgraph.operators:
                key = operator.name, operator.is_custom
                self._versions[key] = max(self._versions.get(key, 1), operator.version)
        self._codes = {key: index for index, key in enumerate(self._versions)}
        buffer = self.buffers.index
        self._tensor_buffers = [[buffer(t.data) for t in s.tensors] for s in file.subgraphs]
        self._metadata = {
            name: buffer(np.frombuffer(content, np.uint8))
            for name, content in file.metadata.items()
        }
        if sum(data.nbytes + 4 * ALIGNMENT for data in self.buffers.arrays) > MAX_BUFFER_BYTES:
            raise UnsupportedError("its weights exceed 2 GB")
        self._builder = flatbuffers.Builder(1 << 20)

    def model(self) -> tuple[bytearray, list[int]]:
        """The flatbuffer without the buffers' contents, and the places that must point at those."""
        file, table, tables, builder = self._file, self._table, self._tables, self._builder
        buffers, fields = [table("Buffer")], []
        for _ in self.buffers.arrays[1:]:
            tflite.BufferStart(builder)
            tflite.BufferAddData(builder, buffers[0])  # any offset, to make room for the right one
            fields.append(builder.Offset())
            buffers.append(builder.EndObject())
        root = table(
            "Model",
            Version=3,
            Buffers=tables(buffers),
            OperatorCodes=tables(self._code(*key, v) for key, v in self._versions.items()),
            Subgraphs=tables(map(self._subgraph, file.subgraphs, self._tensor_buffers)),
            Description=file.description,
            Metadata=tables(table("Metadata", Name=k, Buffer=i) for k, i in self._metadata.items()),
            SignatureDefs=tables(self._signature(*item) for item in file.signatures.items()),
        )
        builder.Finish(root, file_identifier=b"TFL3")
        graph = bytearray(builder.Output())
        return graph, [len(graph) - field for field in fields]  # a builder counts from the end

    def _table(self, kind: str, **fields: Any) -> int:
        """A table of numbers, text and offsets, under the package's names. None is absent."""
        builder = self._builder
        ready = {
            name: builder.CreateString(value) if isinstance(value, str | bytes) else value
            for name, value in fields.items()
            if value is not None
        }
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in ready.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return int(builder.EndObject())

    def _tables(self, offsets: Iterable[int]) -> int:
        listed = list(offsets)
        self._builder.StartVector(4, len(listed), 4)
        for offset in reversed(listed):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _vector(self, items: ArrayLike, dtype: DTypeLike = "<i4") -> int:
        given = np.asarray(items)
        stored = given.astype(dtype, copy=False)
        if stored.dtype.kind != "f" and (stored != given).any():
            raise UnsupportedError(f"{given.tolist()} does not fit into {stored.dtype.name}")
        return int(self._builder.CreateNumpyVector(stored))

    def _aligned(self, data: Array) -> int | None:
        if not len(data):
            return None
        self._builder.Prep(ALIGNMENT, len(data))
        return self._vector(data, np.uint8)

    def _code(self, name: str, is_custom: bool, version: int) -> int:
        number = _number("CUSTOM" if is_custom else name, _OPERATOR_NUMBERS)
        return self._table(
            "OperatorCode",
            DeprecatedBuiltinCode=min(number, _WIDE_NUMBER),
            BuiltinCode=number,
            CustomCode=name if is_custom else None,
            Version=version,
        )

    def _subgraph(self, subgraph: Subgraph, buffers: list[int]) -> int:
        return self._table(
            "SubGraph",
            Name=subgraph.name,
            Tensors=self._tables(map(self._tensor, subgraph.tensors, buffers)),
            Inputs=self._vector(subgraph.inputs),
            Outputs=self._vector(subgraph.outputs),
            Operators=self._tables(map(self._operator, subgraph.operators)),
        )

    def _signature(self, key: str, signature: Signature) -> int:
        inputs, outputs = (
            self._tables(self._table("TensorMap", Name=k, TensorIndex=i) for k, i in side.items())
            for side in (signature.inputs, signature.outputs)
        )
        fields = {"Inputs": inputs, "Outputs": outputs, "SubgraphIndex": signature.subgraph}
        return self._table("SignatureDef", SignatureKey=key, **fields)

    def _operator(self, operator: Operator) -> int:
        fields: dict[str, int | None] = {}
        if (kind := operator.options_table) != "NONE":
            union = "BuiltinOptions" if hasattr(tflite.BuiltinOptions, kind) else "BuiltinOptions2"
            fields[f"{union}Type"] = getattr(getattr(tflite, union), kind)
            fields[union] = self._options(kind, vars(operator.options))
        return self._table(
            "Operator",
            OpcodeIndex=self._codes[operator.name, operator.is_custom],
            Inputs=self._vector([-1 if index is None else index for index in operator.inputs]),
            Outputs=self._vector(operator.outputs),
            Intermediates=self._vector(operator.intermediates) if operator.intermediates else None,
            CustomOptions=self._aligned(np.frombuffer(operator.custom_options, np.uint8)),
            **fields,
        )

    def _options(self, kind: str, options: Mapping[str, Any]) -> int:
        fields = {}
        for name, accessor, is_vector in accessors(kind):
            fields[accessor] = value = options.get(name)
            if is_vector and value is not None:
                size = getattr(tflite, f"{kind}Start{accessor}Vector")(_ELEMENT_SIZE, 0)
                code = "f" if np.asarray(value).dtype.kind == "f" else "u" if size == 1 else "i"
                fields[accessor] = self._vector(value, f"<{code}{size}") if len(value) else None
        return self._table(kind, **fields)

    def _tensor(self, tensor: Tensor, buffer: int) -> int:
        return self._table(
            "Tensor",
            Name=tensor.name,
            Type=_number(tensor.type, _TYPE_NUMBERS),
            Shape=self._vector(tensor.shape),
            ShapeSignature=self._vector(tensor.signature) if -1 in tensor.signature else None,
            Buffer=buffer,
            Quantization=self._quantization(tensor),
            Sparsity=self._sparsity(tensor),
            IsVariable=tensor.is_variable,
            HasRank=tensor.has_rank,
        )

    def _quantization(self, tensor: Tensor) -> int | None:
        fields = {"QuantizedDimension": tensor.quantized_dimension}
        if tensor.scale.size:
            fields["Scale"] = self._vector(tensor.scale, "<f4")
            fields["ZeroPoint"] = self._vector(tensor.zero_point, "<i8")
        if tensor.blocks:  # a table that the package does not know
            self._builder.StartObject(len(tensor.blocks))
            for slot, number in enumerate(tensor.blocks):
                self._builder.PrependInt32Slot(slot, number, 0)
            fields |= {"Details": self._builder.EndObject(), "DetailsType": BLOCKWISE}
        return self._table("QuantizationParameters", **fields) if len(fields) > 1 else None

    def _sparsity(self, tensor: Tensor) -> int | None:
        if tensor.sparsity is None:
            return None
        return self._table(
            "SparsityParameters",
            TraversalOrder=self._vector(tensor.sparsity.traversal_order),
            BlockMap=self._vector(tensor.sparsity.block_map),
            DimMetadata=self._tables(map(self._level, tensor.sparsity.levels)),
        )

    def _level(self, level: Level) -> int:
        fields = {"DenseSize": level.size, "Format": int(level.segments is not None)}
        for name, items in (("ArraySegments", level.segments), ("ArrayIndices", level.indices)):
            if items is not None:
                kind = f"{items.dtype.name.capitalize()}Vector"
                fields[name] = self._table(kind, Values=self._vector(items, items.dtype))
                fields[f"{name}Type"] = getattr(tflite.SparseIndexVector, kind)
        return self._table("DimensionMetadata", **fields)


def _number(name: str, known: Mapping[str, int]) -> int:
    """The reader names what it does not know by its number, as in "BUILTIN_300" and "type 40"."""
    return known[name] if name in known else int(name.replace("_", " ").split()[-1])
