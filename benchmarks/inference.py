"""Time a backend beside its peers, in one process and on equal threads.

The peers on a CPU are LiteRT with XNNPACK, and onnxruntime if there is a MODEL.onnx beside
MODEL.tflite. On a GPU, PyTorch with cuDNN joins them if it is installed. Each figure is the median
of interleaved, warm runs, with the copies of input and output. All must give the same answer.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from pytorch_peer import on_cuda

import nnkit
from nnkit.data.feeds import seeded_feeds

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
ROUNDS, TURN = 7, 0.3
# Thread pools spin for a while after a run, and would take cores from the next contestant.
PAUSE = 0.3


def litert(path, x, kernels):
    interpreter = Interpreter(str(path), num_threads=THREADS, experimental_op_resolver_type=kernels)
    [source], [result] = interpreter.get_input_details(), interpreter.get_output_details()
    if tuple(source["shape"]) != x.shape:
        interpreter.resize_tensor_input(source["index"], x.shape)
    interpreter.allocate_tensors()

    def run():
        interpreter.set_tensor(source["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return run


def onnx_runtime(path, x):
    proto, options = onnx.load(path), onnxruntime.SessionOptions()
    del proto.graph.value_info[:]
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = len(x)
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    [source] = session.get_inputs()
    nchw = x if list(x.shape) == source.shape else np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    return lambda: session.run(None, {source.name: nchw})[0]


def milliseconds(contestants):
    times = {name: [] for name in contestants}
    for _ in range(ROUNDS):
        for name, run in contestants.items():
            time.sleep(PAUSE)
            run()
            end = time.perf_counter() + TURN
            while (start := time.perf_counter()) < end:
                run()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}


def measure(path, batch, backend):
    """Each contestant's time, and what nnkit runs on."""
    [source] = nnkit.load(path).inputs
    model = nnkit.load(path, shapes={source.name: (batch, *source.shape[1:])})
    [x] = seeded_feeds(model.graph, 0).values()
    runner, [output] = model.compile(backend), model.outputs
    is_quantized = any(value.quant for value in model.graph.values)
    contestants = {"nnkit": lambda: runner.run(x)[output.name]}
    if is_quantized and backend == "numpy":
        contestants["LiteRT reference"] = litert(path, x, OpResolverType.BUILTIN_REF)
    else:
        contestants["LiteRT"] = litert(path, x, OpResolverType.AUTO)
    if path.with_suffix(".onnx").exists():
        contestants["onnxruntime"] = onnx_runtime(path.with_suffix(".onnx"), x)
    if backend == "opencl" and not is_quantized and (pytorch := on_cuda(model, x)):
        contestants["PyTorch"] = pytorch
    if is_quantized:  # XNNPACK rounds otherwise
        np.testing.assert_array_equal(
            contestants["nnkit"](), litert(path, x, OpResolverType.BUILTIN_REF)()
        )
    else:
        expected = contestants["LiteRT"]()
        for name, run in contestants.items():
            np.testing.assert_allclose(run(), expected, 0, 1e-3 * expected.max(), err_msg=name)
    return milliseconds(contestants), runner.backend.description


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="MODEL.tflite")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--backend", choices=["opencl", "numpy"], default="opencl")
    arguments, ratios = parser.parse_args(), []
    for path in arguments.paths:
        times, device = measure(path, arguments.batch, arguments.backend)
        cells = ", ".join(f"{name} {ms:.2f} ms" for name, ms in times.items())
        ratios.append(times.pop("nnkit") / min(times.values()))
        print(f"{path.stem}: {cells}; {ratios[-1]:.2f} times the fastest peer", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
    print(f"{device}, batch {arguments.batch}, {THREADS} threads")


if __name__ == "__main__":
    main()
