"""The TFLITE_METADATA flatbuffer as nested dicts, by version 1.5.0 of its schema.

A union is a pair of its member's name and that member. Absent fields are absent keys.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types

from nnkit.errors import FileError
from nnkit.formats.tflite.slots import OUT_OF_BOUNDS, Slots
from nnkit.ir import Value

Record = dict[str, Any]

KEY = "TFLITE_METADATA"
AXIS_LABELS, VALUE_LABELS = 2, 3
"""Types of an associated file: it names the places along an axis, or a tensor's values."""
UNKNOWN_COLORS, RGB, GRAYSCALE = 0, 1, 2

_IDENTIFIER = b"M001"
# Offsets may share a table, so a small file can stand for a huge tree.
_MAX_TABLES = 100_000
_SCALARS = {
    "byte": number_types.Int8Flags,
    "ubyte": number_types.Uint8Flags,
    "int": number_types.Int32Flags,
    "uint": number_types.Uint32Flags,
    "float": number_types.Float32Flags,
}
_FILES = "associated_files:[AssociatedFile]"
# Fields in the order of their slots. One without a type is a string.
_TABLES = {
    "ModelMetadata": "name description version subgraph_metadata:[SubGraphMetadata] author "
    f"license {_FILES} min_parser_version",
    "SubGraphMetadata": "name description input_tensor_metadata:[TensorMetadata] "
    f"output_tensor_metadata:[TensorMetadata] {_FILES} input_process_units:[ProcessUnit] "
    "output_process_units:[ProcessUnit] input_tensor_groups:[TensorGroup] "
    "output_tensor_groups:[TensorGroup] custom_metadata:[CustomMetadata]",
    "TensorMetadata": "name description dimension_names:[string] content:Content "
    f"process_units:[ProcessUnit] stats:Stats {_FILES}",
    "AssociatedFile": "name description type:byte locale version",
    "Content": "content_properties:ContentProperties range:ValueRange",
    "FeatureProperties": "",
    "ImageProperties": "color_space:byte default_size:ImageSize",
    "ImageSize": "width:uint height:uint",
    "BoundingBoxProperties": "index:[uint] type:byte coordinate_type:byte",
    "AudioProperties": "sample_rate:uint channels:uint",
    "ValueRange": "min:int max:int",
    "ProcessUnit": "options:ProcessUnitOptions",
    "NormalizationOptions": "mean:[float] std:[float]",
    "ScoreCalibrationOptions": "score_transformation:byte default_score:float",
    "ScoreThresholdingOptions": "global_score_threshold:float",
    "BertTokenizerOptions": "vocab_file:[AssociatedFile]",
    "SentencePieceTokenizerOptions": "model:[AssociatedFile] vocab_file:[AssociatedFile]",
    "RegexTokenizerOptions": "delim_regex_pattern vocab_file:[AssociatedFile]",
    "Stats": "max:[float] min:[float]",
    "TensorGroup": "name tensor_names:[string]",
    "CustomMetadata": "name data:[ubyte]",
}
# Members by their numbers, which count from 1.
_UNIONS = {
    "ContentProperties": (
        "FeatureProperties", "ImageProperties", "BoundingBoxProperties", "AudioProperties",
    ),
    "ProcessUnitOptions": (
        "NormalizationOptions", "ScoreCalibrationOptions", "ScoreThresholdingOptions",
        "BertTokenizerOptions", "SentencePieceTokenizerOptions", "RegexTokenizerOptions",
    ),
}  # fmt: skip


def _fields(table: str) -> list[tuple[int, str, str]]:
    """Each field's slot, name and type. The slot before a union's holds its member's number."""
    fields, slot = [], -1
    for name, _, kind in (field.partition(":") for field in _TABLES[table].split()):
        slot += 2 if kind in _UNIONS else 1
        fields.append((slot, name, kind or "string"))
    return fields


def _slot_count(table: str) -> int:
    return max((slot + 1 for slot, _, _ in _fields(table)), default=0)


def unpacked(data: bytes) -> Record:
    try:
        if data[4:8] != _IDENTIFIER:
            raise ValueError(data[4:8])
        return _read(Slots.root(data), "ModelMetadata", itertools.count())
    except OUT_OF_BOUNDS:
        raise FileError(f"its {KEY} is damaged, or of a schema after 1.5.0") from None


def _read(slots: Slots, table: str, counter: Iterator[int]) -> Record:
    if slots.has_any_from(_slot_count(table)) or next(counter) > _MAX_TABLES:
        raise ValueError(table)
    record: Record = {}
    for slot, name, kind in _fields(table):
        item = kind.strip("[]")
        if not slots.has(slot):
            continue
        if kind in _UNIONS:
            member = _UNIONS[kind][slots.number(slot - 1, "B") - 1]
            record[name] = member, _read(slots.table(slot), member, counter)
        elif kind in _TABLES:
            record[name] = _read(slots.table(slot), kind, counter)
        elif kind in _SCALARS:
            record[name] = slots.scalar(slot, _SCALARS[kind])
        elif item in _TABLES:
            record[name] = [_read(each, item, counter) for each in slots.tables(slot)]
        elif item in _SCALARS:
            record[name] = slots.array(slot, _SCALARS[item]).tolist()
        else:
            record[name] = slots.text(slot) if kind == "string" else slots.texts(slot)
    return record


def packed(record: Record) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, "ModelMetadata", record), _IDENTIFIER)
    return bytes(builder.Output())


def _write(builder: flatbuffers.Builder, kind: str, content: Any) -> Any:
    if kind == "string":
        return builder.CreateString(content)
    if kind in _UNIONS:
        return _write(builder, *content)
    if kind not in _TABLES:
        return _write_vector(builder, kind.strip("[]"), content)
    fields = [field for field in _fields(kind) if field[1] in content]
    offsets = {n: _write(builder, k, content[n]) for _, n, k in fields if k not in _SCALARS}
    builder.StartObject(_slot_count(kind))
    for slot, name, inner in fields:
        if inner in _SCALARS:
            builder.PrependSlot(_SCALARS[inner], slot, content[name], 0)
            continue
        builder.PrependUOffsetTRelativeSlot(slot, offsets[name], 0)
        if inner in _UNIONS:
            builder.PrependUint8Slot(slot - 1, _UNIONS[inner].index(content[name][0]) + 1, 0)
    return builder.EndObject()


def _write_vector(builder: flatbuffers.Builder, kind: str, items: list[Any]) -> Any:
    if kind in _SCALARS:
        array = np.array(items, number_types.to_numpy_type(_SCALARS[kind]))
        builder.Prep(16, array.nbytes)  # custom metadata asks for it
        return builder.CreateNumpyVector(array)
    offsets = [_write(builder, kind, item) for item in items]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def entries_of(metadata: Record, side: str, values: Sequence[Value]) -> dict[str, Record]:
    """By the name of each "input" or "output". They pair by position, if the counts agree."""
    [subgraph, *_] = metadata.get("subgraph_metadata") or [{}]
    listed = subgraph.get(f"{side}_tensor_metadata", [])
    names = [value.name for value in values]
    return dict(zip(names, listed, strict=True)) if len(listed) == len(names) else {}


def files_in(content: Any) -> Iterator[Record]:
    """Every associated file that a record, or any record within it, names."""
    if isinstance(content, dict):
        for key, inner in content.items():
            is_files = key in ("associated_files", "vocab_file", "model")
            yield from inner if is_files else files_in(inner)
    elif isinstance(content, list | tuple):
        for inner in content:
            yield from files_in(inner)
