"""The trained digit classifiers, with real inputs in their layout."""

from pathlib import Path

import numpy as np

import nnkit

SAMPLES = Path(__file__).parents[2] / "sample_models"


def digits(name="mobilenet.onnx"):
    model, images = (
        nnkit.load(SAMPLES / f"digits_{name}"),
        np.load(SAMPLES / "digits.npz")["images"],
    )
    return model, images if model.inputs[0].shape[-1] == 1 else images.transpose(0, 3, 1, 2)


def saved(model, folder):
    model.save(path := folder / "saved.onnx")
    return path.read_bytes()


def difference(name="y"):
    """A model that int8 ruins, since it subtracts two large and nearly equal numbers."""
    b, rng = nnkit.Builder(), np.random.default_rng(0)
    y = b.op("MatMul", b.input("x", (1, 2)), np.array([[1], [-1]], "f4"), name=name)
    return b.build(y), (rng.normal(0, 1000, (20, 1)) + rng.normal(0, 1, (20, 2))).astype("f4")
