"""Reading ONNX files."""

from nnkit.formats.onnx.reader.file import read
from nnkit.formats.onnx.reader.splitting import split

__all__ = ["read", "split"]
