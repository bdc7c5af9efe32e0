"""XNNPACK, LiteRT's GPU accelerator and TFLite Micro as judges, each in a process of its own."""

import importlib.util
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

RUNTIMES = {"litert:xnnpack": "xnnpack", "litert:gpu": "gpu", "litert:micro": "micro"}
_workers = {}


class Outcome(NamedTuple):
    is_whole: bool
    """The runtime took every operator. XNNPACK may leave some before its one partition."""
    outputs: list | None = None
    """None if the file did not load or run."""
    note: str = ""


def _xnnpack(path, feeds, interpreter):
    interpreter.allocate_tensors()
    for detail, x in zip(interpreter.get_input_details(), feeds, strict=True):
        interpreter.set_tensor(detail["index"], x)
    interpreter.invoke()
    parts = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]
    is_whole = len(parts) == 1 and set(outputs) <= set(parts[0]["outputs"])
    return Outcome(is_whole, list(map(interpreter.get_tensor, outputs)))


def _gpu(path, feeds, interpreter, float32=True):
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.gpu_options import GpuOptions
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import Options

    precision = GpuOptions(enforce_f32=float32)
    options = Options(hardware_accelerators=HardwareAccelerator.GPU, gpu_options=precision)
    model = CompiledModel.from_file(path, options=options)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    for buffer, x in zip(inputs, feeds, strict=True):
        buffer.write(x)
    model.run_by_index(0, inputs, outputs)
    pairs = zip(outputs, interpreter.get_output_details(), strict=True)
    arrays = [b.read(int(d["shape"].prod()), d["dtype"]).reshape(d["shape"]) for b, d in pairs]
    return Outcome(True, arrays)


def _gpu16(path, feeds, interpreter):
    return _gpu(path, feeds, interpreter, float32=False)


def _micro(path, feeds, interpreter, arena_size=1 << 28):
    from tflite_micro.python.tflite_micro import runtime

    runner = runtime.Interpreter.from_file(path, arena_size=arena_size)
    for index, x in enumerate(feeds):
        runner.set_input(x, index)
    runner.invoke()
    count = len(interpreter.get_output_details())
    return Outcome(True, [np.array(runner.get_output(index)) for index in range(count)])


def _run(runtime, path, feeds, log, options):
    with Path(log).open("wb") as file:
        os.dup2(file.fileno(), 2)
    try:
        interpreter = Interpreter(path)
        details = interpreter.get_input_details()
        arrays = [np.array(x, d["dtype"], order="C") for x, d in zip(feeds, details, strict=True)]
        return globals()[f"_{runtime}"](path, arrays, interpreter, **options)
    except (RuntimeError, ValueError) as error:
        return Outcome(False, note=f"{error}\n")


def require(runtime):
    """Skip the test if the runtime is not installed."""
    missing = None
    if runtime == "micro" and not importlib.util.find_spec("tflite_micro"):
        missing = "tflite-micro is not installed"
    elif runtime.startswith("gpu") and "VK_ICD_FILENAMES" not in os.environ:
        missing = "VK_ICD_FILENAMES names no Vulkan driver"
    if missing:
        (pytest.fail if os.environ.get("NNKIT_REQUIRE_ALL") else pytest.skip)(missing)


def run_on(runtime, data, feeds, **options):
    """`runtime` is a target's name, or "gpu16". `feeds` are arrays in the file's order."""
    require(runtime := RUNTIMES.get(runtime, runtime))
    if runtime not in _workers:
        _workers[runtime] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.tflite")).write_bytes(data)
        (log := Path(folder, "log")).touch()
        try:
            outcome = (
                _workers[runtime]
                .submit(_run, runtime, str(path), list(feeds), log, options)
                .result()
            )
        except BrokenProcessPool:
            del _workers[runtime]
            outcome = Outcome(False, note="the runtime aborted\n")
        return outcome._replace(note=outcome.note + log.read_text(errors="replace")[-2000:])
