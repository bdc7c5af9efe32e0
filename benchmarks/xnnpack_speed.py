"""How long XNNPACK takes for nnkit's file of a network, and for other converters' files.

    python -m benchmarks.xnnpack_speed PEERS NETWORKS/*_dynamo.onnx

The folder PEERS holds NAME_CONVERTER.tflite for each NAME_dynamo.onnx. The files take turns on one
thread, and each time is the lower quartile of its runs.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnkit
from tests.support.corpus import recorded

SECONDS = 3


def prepared(path: Path, x: np.ndarray) -> Interpreter:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    [detail] = interpreter.get_input_details()
    interpreter.set_tensor(detail["index"], x.reshape(detail["shape"]).astype(detail["dtype"]))
    return interpreter


def milliseconds(interpreters: dict[str, Interpreter]) -> dict[str, float]:
    times = {name: [] for name in interpreters}
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        for name, interpreter in interpreters.items():
            start = time.perf_counter()
            interpreter.invoke()
            times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.quantiles(each)[0] for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path)
    parser.add_argument("networks", nargs="+", type=Path)
    arguments, ratios = parser.parse_args(), []
    for path in arguments.networks:
        name = path.stem.rpartition("_")[0]
        [(key, x)] = recorded(path.with_name(name))[0].items()
        files = {file.stem.rpartition("_")[2]: file for file in arguments.peers.glob(f"{name}_*")}
        with tempfile.TemporaryDirectory() as folder:
            files["nnkit"] = Path(folder, "model.tflite")
            nnkit.load(path, shapes={key: x.shape}).save(files["nnkit"], target="litert:xnnpack")
            times = milliseconds({who: prepared(file, x) for who, file in sorted(files.items())})
        ratios.append(times["nnkit"] / min(t for who, t in times.items() if who != "nnkit"))
        listed = ", ".join(f"{who} {t:.3f} ms" for who, t in times.items())
        print(f"{name}: {listed}; nnkit over the faster peer: {ratios[-1]:.2f}", flush=True)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
