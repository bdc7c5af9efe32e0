"""How time and memory grow with a model's depth, with its weights, and with the number of inputs.

usage: python benchmarks/scaling.py [depth|weights|layers|inputs]

Each step runs in a new process. Time is CPU time, and memory is the growth of the process's
peak during the step. "growth" is the larger model's figure over the smaller's; 10 is linear.
"""

import multiprocessing
import re
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import nnkit
from nnkit import passes

TARGETS = "litert:xnnpack", "litert:gpu", "litert:micro"
STEPS = {
    "load TFLite": lambda _, folder: nnkit.load(folder / "model.tflite"),
    "load ONNX": lambda _, folder: nnkit.load(folder / "model.onnx"),
    "simplify, to_nchw": lambda model, _: model.apply(passes.simplify, passes.to_nchw),
    "view": lambda model, _: model.view(),
    "compare": lambda model, folder: nnkit.compare(model, nnkit.load(folder / "model.onnx")),
    "save TFLite": lambda model, folder: model.save(folder / "saved.tflite"),
    "save ONNX": lambda model, folder: model.save(folder / "saved.onnx"),
}
WITH_INPUTS = {
    "quantize": lambda model, folder: nnkit.quantize(model, folder / "inputs.npy"),
    "evaluate": lambda model, folder: nnkit.evaluate(
        model, folder / "inputs.npy", folder / "labels.txt", offset=0
    ),
    "compare on inputs": lambda model, folder: nnkit.compare(
        model,
        nnkit.load(folder / "model.onnx"),
        inputs=list(np.load(folder / "inputs.npy")[:, None]),
    ),
}
FOR_TARGETS = {
    "check": lambda model, _: [model.check(target) for target in TARGETS],
    "save for targets": lambda model, folder: [
        model.save(folder / "saved.tflite", target=target) for target in TARGETS
    ],
}
# The steps, and the blocks, channels and inputs of a usual case and of one ten times as large.
SERIES = {
    "depth": ("1,000 and 10,000 ops", STEPS, [(250, 8), (2500, 8)]),
    "weights": ("100 MB and 1 GB of weights", STEPS, [(24, 1024), (24, 3238)]),
    "layers": ("100 and 1,000 ops", WITH_INPUTS | FOR_TARGETS, [(25, 8, 20), (250, 8, 20)]),
    "inputs": ("100 and 1,000 inputs", WITH_INPUTS, [(10, 8, 100), (10, 8, 1000)]),
}


def write_chain(folder, blocks, channels, inputs=0):
    """With `inputs`, it is a classifier, and has that many."""
    b, rng = nnkit.Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 4, 4, channels))
    for _ in range(blocks):
        weights = rng.standard_normal((channels, 1, 1, channels), np.float32) / channels**0.5
        y = b.op("Conv", x, weights, channels_last=True)
        x = b.op("Tanh", b.op("Add", x, b.op("Sin", y)))
    if inputs:
        x = b.op("Reshape", x, (1, -1))
        np.save(folder / "inputs.npy", rng.standard_normal((inputs, 4, 4, channels), np.float32))
        np.savetxt(folder / "labels.txt", rng.integers(channels, size=inputs), "%d")
    for name in "model.tflite", "model.onnx":
        b.build(x).save(folder / name)


def megabytes(field="VmHWM"):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure(step, folder, tiny):
    run = (STEPS | WITH_INPUTS | FOR_TARGETS)[step]
    warnings.simplefilter("ignore")  # a deep chain of random layers is ruined by quantizing
    run(nnkit.load(tiny / "model.tflite"), tiny)  # imports what the step needs
    model = None if step.startswith("load") else nnkit.load(folder / "model.tflite")
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak anew
    before, start = megabytes(), time.process_time()
    run(model, folder)
    return time.process_time() - start, megabytes() - before


def main(names):
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
        tempfile.TemporaryDirectory() as root,
    ):
        for title, steps, sizes in map(SERIES.get, names):
            folders = [Path(tempfile.mkdtemp(dir=root)) for _ in range(3)]
            for folder, size in zip(folders, [(2, 8, 10), *sizes], strict=True):
                pool.submit(write_chain, folder, *size).result()
            print(title)
            for step in steps:
                (s0, m0), (s1, m1) = (
                    pool.submit(measure, step, folder, folders[0]).result()
                    for folder in folders[1:]
                )
                times = f"{s0:.2f} s, {s1:.2f} s, growth {s1 / s0:.1f}"
                print(f"  {step}: {times}; {m0:.0f} MB, {m1:.0f} MB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or SERIES)
