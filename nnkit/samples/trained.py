"""A trained model and real inputs that come with the package.

The images are from Optical Recognition of Handwritten Digits by E. Alpaydin and C. Kaynak (1998),
UCI Machine Learning Repository, under CC BY 4.0. Their pixels are divided by 16.
"""

from pathlib import Path

import numpy as np

from nnkit.ir import Array
from nnkit.model import Model, load

_FOLDER = Path(__file__).parent


def digits_vit() -> Model:
    """A tiny vision transformer that reads handwritten digits, as PyTorch exported it to ONNX."""
    return load(_FOLDER / "digits_vit.onnx")


def digits() -> tuple[Array, Array]:
    """Two images of each digit that `digits_vit` was not trained on, and their labels."""
    with np.load(_FOLDER / "digits.npz") as file:
        return file["images"].transpose(0, 3, 1, 2), file["labels"]
