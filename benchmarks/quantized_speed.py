"""XNNPACK's time for the default int8 file, and for one without equalization's further operators.

    python -m benchmarks.quantized_speed MODEL PHOTOS.npy

The arguments are as for `benchmarks.quantization`. The files take turns on one thread.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import nnkit
from benchmarks.quantization import answers, inputs
from nnkit.quantization import equalization


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    arguments = parser.parse_args()
    model = nnkit.load(arguments.model)
    images = [*inputs(model, np.load(arguments.photos, mmap_mode="r"), False)]
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "default.tflite"), Path(folder, "plain.tflite")
        nnkit.quantize(model, images).save(paths[0], target="litert:xnnpack")
        with mock.patch.object(equalization, "_best", return_value=None):
            nnkit.quantize(model, images).save(paths[1], target="litert:xnnpack")
        default, plain = np.min([[answers(x, images)[1] for x in paths] for _ in range(7)], 0)
    print(f"{model.name}: {default:.3f} ms against {plain:.3f} ms, {default / plain:.2f} times")


if __name__ == "__main__":
    main()
