"""What a file seems to be, for the message once its reader has refused it."""

from __future__ import annotations

import re

# The first that fits the start of a file counts.
_KINDS = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file itself with git lfs pull",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|!--)": "a web page; download the raw file",
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP": "an image",
    rb"PK\x03\x04": "a zip archive, as .task, .keras and PyTorch files are; unpack or export it",
    rb"\x1f\x8b\x08": "a gzip archive; unpack it",
    rb"\x89HDF": "an HDF5 file, as Keras saves; export it as TFLite or ONNX",
    rb"\x80[\x02-\x05]": "a Python pickle, which nnkit never loads",
    rb"\x93NUMPY": "a NumPy array",
}
_MODELS = {
    rb"....(TFL3|CIR0)": ("a TFLite or Circle model", (".tflite", ".circle")),
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]": ("an ONNX model", (".onnx",)),
    rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*(name\s*:|input\s*:|layers?\s*:?\s*\{)": (
        "a Caffe prototxt",
        (".prototxt",),
    ),
    # A net's name, if it has one, and then a layer or an input.
    rb"(\n[\x00-\x7f][ -~]*)?(\xa2\x06|\x12.{1,5}\x22|\x1a.[ -~]+\x20)": (
        "a Caffe model's weights",
        (".caffemodel",),
    ),
}
START_BYTES = 4096
"""How much of a file it takes to tell."""


def lookalike(data: bytes, suffix: str) -> str | None:
    """A cause, if `data` seems to be something else than `suffix` says."""
    start = data[:START_BYTES]
    for pattern, kind in _KINDS.items():
        if re.match(pattern, start, re.DOTALL):
            return f"it looks like {kind}"
    for pattern, (kind, suffixes) in _MODELS.items():
        if re.match(pattern, start, re.DOTALL):
            is_other = suffix.lower() not in suffixes
            return f"it looks like {kind}; rename it to end in {suffixes[0]}" if is_other else None
    return None
