"""A model saved as a user saves it, and run by that format's own runtime."""

import tempfile
from pathlib import Path

import onnx

from tests.support.oracles import LiteRT, run_onnxruntime

SAMPLES = Path(__file__).parents[2] / "sample_models"
SUFFIXES = [".onnx", ".tflite"]


def run_file(path, feeds):
    """Its outputs in order."""
    if path.suffix == ".onnx":
        return list(run_onnxruntime(onnx.load(path), feeds).values())
    interpreter = LiteRT(path.read_bytes(), feeds).interpreter
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def run_saved(model, feeds, suffix=".onnx"):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, f"model{suffix}"))
        return run_file(path, feeds)
