"""How the time of each pass grows from 1,000 to 10,000 ops.

    python benchmarks/passes.py [PASS ...]

The model is a chain of residual blocks that gives every pass work in each block. Times are
CPU time. "growth" is the time for an op at 10,000 over that at 1,000, so 1 is linear.
"onnxruntime" is simplify's peer: its basic graph optimizations, with loading the same file.
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import nnkit
from nnkit import passes

SIZES = (1_000, 10_000)
OPS_IN_A_BLOCK = 16
CHANNELS = 4


def chain(ops):
    rng, b = np.random.default_rng(0), nnkit.Builder()

    def noise(*shape):
        return rng.uniform(0.1, 0.2, shape).astype(np.float32)

    x, shared = b.input("x", ("n", CHANNELS, 4, 4)), b.constant(noise(CHANNELS, CHANNELS, 1, 1))
    for _ in range(ops // OPS_IN_A_BLOCK):
        y = b.op("Conv", b.op("Pad", x, [0, 0, 1, 1] * 2), noise(CHANNELS, CHANNELS, 3, 3))
        y = b.op("BatchNormalization", y, *noise(4, CHANNELS))
        y = b.op("Transpose", y, perm=(0, 2, 3, 1))
        y = b.op("Div", b.op("Mul", y, b.op("Clip", b.op("Add", y, 3), 0, 6)), 6)
        y = b.op("Identity", b.op("Transpose", y, perm=(0, 3, 1, 2)))
        y = b.op("Mul", b.op("Conv", y, shared), b.op("Sqrt", noise(CHANNELS, 1, 1)))
        y = b.op("QuantizeLinear", b.op("Add", x, y), np.float32(0.1), np.int8(0))
        x = b.op("DequantizeLinear", y, np.float32(0.1), np.int8(0))
    return b.build(x)


def seconds(action, *arguments):
    gc.collect()
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def optimize_in_onnxruntime(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    onnxruntime.InferenceSession(path, options)


def measure(name, model):
    if name == "onnxruntime":
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "chain.onnx"))
            return seconds(optimize_in_onnxruntime, path)
    if name == "quantized_to_qdq":
        model = model.apply(passes.qdq_to_quantized)
    return seconds(model.apply, getattr(passes, name))


def main():
    models = [chain(size) for size in SIZES]
    print(f"{'pass':20}{'ms/op at 1,000':>16}{'at 10,000':>11}{'growth':>8}")
    for name in sys.argv[1:] or [*(n for n in passes.__all__ if n != "to_nchw"), "onnxruntime"]:
        small, large = (1e3 * measure(name, m) / len(m.graph.nodes) for m in models)
        print(f"{name:20}{small:16.3f}{large:11.3f}{large / small:8.2f}", flush=True)


if __name__ == "__main__":
    main()
