"""Reading ONNX files."""

from nnkit.formats.onnx.reader.file import read

__all__ = ["read"]
