"""The script that runs a TFLite file on a device runtime, in a process of its own.

It imports nothing of nnkit, so that it starts quickly. Requests and replies are pickles on its
standard input and output. Tensors go by their position in the first subgraph.
"""

from __future__ import annotations

import importlib
import os
import pickle
import sys
import timeit
from typing import Any

# Only the pages that are used take memory. Micro counts bytes in an int.
_MICRO_ARENA = 2**31 - 4096


class Xnnpack:
    def __init__(self, data: bytes) -> None:
        litert = importlib.import_module("ai_edge_litert.interpreter")
        self._interpreter = litert.Interpreter(model_content=data)
        self.invoke = self._interpreter.invoke

    def run(self, arrays: list[Any]) -> tuple[list[Any], bool]:
        interpreter = self._interpreter
        inputs = list(zip(interpreter.get_input_details(), arrays, strict=True))
        for detail, array in inputs:
            if tuple(detail["shape"]) != array.shape:
                interpreter.resize_tensor_input(detail["index"], array.shape)
        interpreter.allocate_tensors()
        for detail, array in inputs:
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        outputs = [detail["index"] for detail in interpreter.get_output_details()]
        parts = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
        # A lookup may come before the one partition, since XNNPACK has none.
        is_whole = len(parts) == 1 and set(outputs) <= set(parts[0]["outputs"])
        return list(map(interpreter.get_tensor, outputs)), is_whole


class Gpu:
    def __init__(self, data: bytes, float32: bool, probe: bytes) -> None:
        self._litert = importlib.import_module("ai_edge_litert.compiled_model")
        self._data, self._float32 = data, float32
        devices = self._litert.HardwareAccelerator
        try:
            self._model, self._is_whole = self._compiled(data, devices.GPU), True
        except RuntimeError:
            try:  # without a GPU, LiteRT would run everything on the CPU
                self._compiled(probe, devices.GPU)
            except RuntimeError:
                raise ImportError("LiteRT finds no GPU that it can use") from None
            self._model, self._is_whole = self._compiled(data, devices.GPU | devices.CPU), False
        self._inputs = self._model.create_input_buffers(0)
        self._outputs = self._model.create_output_buffers(0)

    def _compiled(self, data: bytes, devices: Any) -> Any:
        module = importlib.import_module("ai_edge_litert.options")
        precision = module.GpuOptions(enforce_f32=self._float32)
        options = module.Options(hardware_accelerators=devices, gpu_options=precision)
        return self._litert.CompiledModel.from_buffer(data, options=options)

    def run(self, arrays: list[Any]) -> tuple[list[Any], bool]:
        for buffer, array in zip(self._inputs, arrays, strict=True):
            buffer.write(array)
        return self.invoke(), self._is_whole

    def invoke(self) -> list[Any]:
        """Reading the outputs is what waits for the GPU."""
        self._model.run_by_index(0, self._inputs, self._outputs)
        return list(map(_contents, self._outputs))


def _contents(buffer: Any) -> Any:
    import numpy as np

    details = buffer.get_tensor_details()
    shape = details["shape"]
    return buffer.read(int(np.prod(shape)), np.dtype(details["dtype"]).type).reshape(shape)


class Micro:
    def __init__(self, data: bytes, output_count: int) -> None:
        micro = importlib.import_module("tflite_micro").runtime
        self._interpreter = micro.Interpreter.from_bytes(data, arena_size=_MICRO_ARENA)
        self._output_count, self.invoke = output_count, self._interpreter.invoke

    def run(self, arrays: list[Any]) -> tuple[list[Any], bool]:
        for index, array in enumerate(arrays):
            self._interpreter.set_input(array, index)
        if self._interpreter.invoke():
            raise RuntimeError("an operator failed")
        return list(map(self._interpreter.get_output, range(self._output_count))), True


def _end_with_parent(pipe: int) -> None:
    """Linux sends SIGIO when the other end closes, which ends even a runtime that hangs."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def main() -> None:
    _end_with_parent(int(sys.argv[1]))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print
    runtime: Any = None
    while True:
        try:
            action, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        reply: tuple[str, object]
        try:
            if action == "run":
                reply = "done", runtime.run(*arguments)
            elif action == "time":
                reply = "done", timeit.timeit(runtime.invoke, number=arguments[0])
            else:
                runtime = {"xnnpack": Xnnpack, "gpu": Gpu, "micro": Micro}[action](*arguments)
                reply = "done", None
        except ImportError as error:
            reply = "missing", str(error)
        except (RuntimeError, ValueError, MemoryError) as error:
            reply = "refused", str(error)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
