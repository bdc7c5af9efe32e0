"""How often a quantized classifier gives its float model's answer in LiteRT.

    python -m benchmarks.quantization MODEL PHOTOS.npy [--min-agreement 0.97]

PHOTOS.npy holds uint8 NHWC photos of the model's size. Every tenth calibrates and the others are
the test. An NCHW model gets them with ImageNet's mean and deviation, and others from -1 to 1.
"""

import argparse
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnkit

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def inputs(model: nnkit.Model, photos: np.ndarray, is_test: bool):
    for number in range(len(photos)):
        if bool(number % 10) == is_test:
            x = photos[number : number + 1].astype(np.float32) / 255
            is_nchw = model.inputs[0].shape[1] == 3
            yield ((x - MEAN) / DEVIATION).transpose(0, 3, 1, 2) if is_nchw else 2 * x - 1


def answers(path: Path, images) -> tuple[np.ndarray, float]:
    """And the median time in milliseconds, on one thread."""
    interpreter, found, times = Interpreter(str(path), num_threads=1), [], []
    interpreter.allocate_tensors()
    [given], [scores] = interpreter.get_input_details(), interpreter.get_output_details()
    for x in images:
        interpreter.set_tensor(given["index"], x)
        start = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - start)
        found.append(interpreter.get_tensor(scores["index"]).argmax())
    return np.array(found), 1e3 * float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--min-agreement", type=float)
    parser.add_argument("--target")
    parser.add_argument("--keep", type=Path, help="where to save the quantized file")
    arguments = parser.parse_args()
    model, photos = nnkit.load(arguments.model), np.load(arguments.photos, mmap_mode="r")
    start = time.perf_counter()
    small = nnkit.quantize(
        model, inputs(model, photos, False), min_agreement=arguments.min_agreement
    )
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(small.report)
    with tempfile.TemporaryDirectory() as folder:
        model.save(exact := Path(folder, "float.tflite"))
        small.save(path := arguments.keep or Path(folder, "int8.tflite"), target=arguments.target)
        (wanted, before), (found, after) = (
            answers(x, inputs(model, photos, True)) for x in (exact, path)
        )
        table = nnkit.load(path).summary()
    dtypes = Counter(table["dtype"][table["op"].isin(PRODUCTS)])
    print(
        f"{model.name}: agrees on {np.mean(found == wanted):.1%}; "
        f"{dtypes['int8']} of {dtypes.total()} layers in int8; "
        f"{after:.2f} ms against {before:.2f} ms in float; "
        f"quantized in {seconds:.0f} s and {peak / 1e3:.0f} MB"
    )


if __name__ == "__main__":
    main()
