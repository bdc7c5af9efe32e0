"""A model's metadata, the files that it carries in a zip archive at its end, and its labels."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import BinaryIO

from nnkit.errors import FileError
from nnkit.formats import provenance
from nnkit.formats.tflite.slots import OUT_OF_BOUNDS, Slots

MAX_ATTACHED_BYTES = 256 << 20

# Slots and values of TFLite's metadata schema.
_SUBGRAPHS, _OUTPUTS, _FILES, _NAME, _TYPE = 3, 3, 6, 0, 2
_LABEL_TYPES = (2, 3)  # for the places along an axis, and for a tensor's values


def provenance_key(signature: str, is_first: bool) -> str:
    return provenance.KEY if is_first else f"{provenance.KEY}/{signature}"


def attach(file: BinaryIO, attachments: Mapping[str, bytes]) -> None:
    """Append them to the model that has been written to `file`."""
    if not attachments:
        return
    # Offsets count from the model's start, and nothing is compressed: devices map the files.
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in attachments.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # an info has a fixed date


def attachments_of(data: bytes) -> dict[str, bytes]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return {}  # most models have none, and weights may look like the end of one
    if sum(member.file_size for member in archive.infolist()) > MAX_ATTACHED_BYTES:
        raise FileError(f"its attached files exceed {MAX_ATTACHED_BYTES >> 20} MB")
    try:
        return {member.filename: archive.read(member) for member in archive.infolist()}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError) as error:
        raise FileError(f"its attached files are damaged: {error}") from error


def labels_of(metadata: Mapping[str, bytes], attachments: Mapping[str, bytes]) -> tuple[str, ...]:
    """The lines of the first file that the metadata names as labels of an output."""
    try:
        names = [
            file.text(_NAME)
            for subgraph in Slots.root(metadata.get("TFLITE_METADATA", b"")).tables(_SUBGRAPHS)[:1]
            for output in subgraph.tables(_OUTPUTS)
            for file in output.tables(_FILES)
            if file.number(_TYPE, "b") in _LABEL_TYPES
        ]
    except OUT_OF_BOUNDS:
        return ()
    content = next((attachments[name] for name in names if name in attachments), b"")
    return tuple(content.decode("utf-8-sig", "replace").splitlines())
