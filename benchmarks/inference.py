"""Time a backend beside its peers, in one process and on equal threads.

The peers on a CPU are LiteRT with XNNPACK, and onnxruntime if there is a MODEL.onnx beside
MODEL.tflite. Given an ONNX file, LiteRT runs nnkit's conversion of it. Each figure is the median of
interleaved, warm runs, with the copies of input and output. All must give the same answer.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from timing import milliseconds

import nnkit
from nnkit.data.feeds import seeded_feeds

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def litert(path, arrays, kernels=OpResolverType.AUTO):
    interpreter = Interpreter(str(path), num_threads=THREADS, experimental_op_resolver_type=kernels)
    feeds = list(zip(interpreter.get_input_details(), arrays, strict=True))
    for source, x in feeds:
        if tuple(source["shape"]) != x.shape:
            interpreter.resize_tensor_input(source["index"], x.shape)
    interpreter.allocate_tensors()
    results = [result["index"] for result in interpreter.get_output_details()]

    def run():
        for source, x in feeds:
            interpreter.set_tensor(source["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


def onnx_runtime(path, arrays):
    proto, options = onnx.load(path), onnxruntime.SessionOptions()
    if proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value not in (0, len(arrays[0])):
        del proto.graph.value_info[:]
        for value in (*proto.graph.input, *proto.graph.output):
            value.type.tensor_type.shape.dim[0].dim_value = len(arrays[0])
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    feeds = {}
    for source, x in zip(session.get_inputs(), arrays, strict=True):
        is_nchw = x.ndim == 4 and source.shape[1] == x.shape[3] != x.shape[1]
        feeds[source.name] = np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if is_nchw else x
    return lambda: session.run(None, feeds)


def sample(path, batch):
    """The model with fixed sizes, and its inputs. A PyTorch export has them in a file beside it."""
    inputs = nnkit.load(path).inputs
    recorded = path.with_name(path.stem.rpartition("_")[0] + ".npz")
    if recorded.exists():
        feeds = {x.name: np.load(recorded)[f"in:{x.name}"] for x in inputs}
        return nnkit.load(path, shapes={name: x.shape for name, x in feeds.items()}), feeds
    model = nnkit.load(path, shapes={x.name: (batch, *x.shape[1:]) for x in inputs})
    return model, seeded_feeds(model.graph, 0)


def contestants_for(path, batch, backend, folder):
    """Functions that run the model and agree on its outputs, and what nnkit runs on."""
    model, feeds = sample(path, batch)
    runner, arrays, tflite = model.compile(backend), list(feeds.values()), path
    if path.suffix == ".onnx":
        model.save(tflite := folder / f"{path.stem}.tflite", target="litert:xnnpack")
    is_quantized = any(value.quant for value in model.graph.values)
    contestants = {"nnkit": lambda: list(runner.run(feeds).values())}
    if is_quantized and backend == "numpy":
        contestants["LiteRT reference"] = litert(tflite, arrays, OpResolverType.BUILTIN_REF)
    else:
        contestants["LiteRT"] = litert(tflite, arrays)
    if path.with_suffix(".onnx").exists():
        contestants["onnxruntime"] = onnx_runtime(path.with_suffix(".onnx"), arrays)
    if is_quantized:  # XNNPACK rounds otherwise
        reference = litert(tflite, arrays, OpResolverType.BUILTIN_REF)
        for y, expected in zip(contestants["nnkit"](), reference(), strict=True):
            np.testing.assert_array_equal(y, expected)
    else:
        for name, run in contestants.items():
            for y, expected in zip(run(), contestants["LiteRT"](), strict=True):
                np.testing.assert_allclose(y, expected, 0, 1e-3 * abs(expected).max(), err_msg=name)
    return contestants, runner.backend.description


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--backend", choices=["opencl", "numpy"], default="opencl")
    arguments, ratios = parser.parse_args(), []
    for path in arguments.paths:
        with tempfile.TemporaryDirectory() as folder:
            runs, device = contestants_for(path, arguments.batch, arguments.backend, Path(folder))
            times = milliseconds(runs)
        cells = ", ".join(f"{name} {ms:.3g} ms" for name, ms in times.items())
        ratios.append(times.pop("nnkit") / min(times.values()))
        print(f"{path.stem}: {cells}; {ratios[-1]:.2f} times the fastest peer", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
    print(f"{device}, batch {arguments.batch}, {THREADS} threads")


if __name__ == "__main__":
    main()
