"""The outputs' error of a model that nnkit has quantized, beside that of onnxruntime's quantizer.

    python -m benchmarks.quantization_error MODEL.onnx INPUTS.npz

INPUTS.npz has an array of single samples for each input. Even ones calibrate and odd ones are the
test. Both files run in onnxruntime.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import nnkit


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: list[dict]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> dict | None:
        return next(self._samples, None)


def results(path: Path, samples: list[dict]) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    return [np.stack(x) for x in zip(*(session.run(None, x) for x in samples), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path)
    arguments = parser.parse_args()
    arrays = dict(np.load(arguments.inputs))
    samples = [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]
    calibrating, test = samples[::2], samples[1::2]
    source = onnx.load(arguments.model)
    # Scales by channel need opset 13.
    if next(x.version for x in source.opset_import if not x.domain) < 13:
        source = onnx.version_converter.convert_version(source, 13)
    tools = {
        "nnkit": lambda path: nnkit.quantize(nnkit.load(arguments.model), calibrating).save(path),
        "onnxruntime": lambda path: quantization.quantize_static(
            source, path, Reader(calibrating), per_channel=True
        ),
    }
    exact = results(arguments.model, test)
    for name, tool in tools.items():
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            tool(path := Path(folder, "int8.onnx"))
            seconds, size = time.perf_counter() - start, path.stat().st_size
            pairs = zip(results(path, test), exact, strict=True)
            errors = ", ".join(f"{np.linalg.norm(x - y) / np.linalg.norm(y):.1%}" for x, y in pairs)
        print(
            f"{arguments.model.name} by {name}: off by {errors}; {size:,} bytes; {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
