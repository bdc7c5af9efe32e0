"""Reading TFLite and Circle files."""

from nnkit.formats.tflite.reader.file import read

__all__ = ["read"]
