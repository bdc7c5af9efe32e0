"""Running a written file on the runtime that it is for: its outputs, and its time."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnkit.backends import NOT_WHOLE
from nnkit.backends.runner import Runner
from nnkit.data.feeds import checked_feeds, state_feeds
from nnkit.errors import NNKitError
from nnkit.model import Model
from nnkit.progress import progress
from nnkit.quantization.quality import Outputs
from nnkit.quantization.samples import Feeds

_DEFAULT_RUNTIMES = {".onnx": "onnxruntime", ".tflite": "litert:xnnpack"}


class Run(NamedTuple):
    runtime: str
    is_whole: bool
    outputs: Sequence[Outputs]
    seconds: float | None


def runtime_for(path: Path, device: str | None) -> str:
    return device or _DEFAULT_RUNTIMES[path.suffix.lower()]


def run_file(written: Model, backend: str, source: Model, samples: Sequence[Feeds]) -> Run:
    """Its outputs are real numbers, under the names that `source` gives them."""
    runner = written.compile(backend)
    with closing(runner.backend):
        fitted = [feeds_for(written, source, feeds) for feeds in samples]
        names = [y.name for y in source.outputs]
        outputs = [dict(zip(names, x.values(), strict=True)) for x in outputs_of(runner, fitted)]
        runtime = runner.backend.description
        seconds = None if backend == "numpy" else _seconds(runner, written, fitted[0])
    return Run(runtime.removesuffix(NOT_WHOLE), not runtime.endswith(NOT_WHOLE), outputs, seconds)


def outputs_of(runner: Runner, samples: Sequence[Feeds]) -> list[Outputs]:
    """For a model with state, the samples are one stream."""
    outputs: list[Outputs] = []
    with progress(f"Running on {runner.backend.description}", len(samples)) as tick:
        for feeds in samples:
            outputs.append(runner.run(feeds, dequantize=True))
            tick()
    return outputs


def feeds_for(model: Model, source: Model, feeds: Feeds) -> Feeds:
    """A target may take int32 in place of int64. Floats for an integer input stay floats."""
    pairs = zip(model.inputs, source.inputs, strict=True)
    return {x.name: np.asarray(feeds[old.name], x.type.real.dtype) for x, old in pairs}


def float_seconds(source: Model, backend: str, feeds: Feeds) -> float | None:
    """The float model's time, if the runtime takes it."""
    try:
        runner = source.compile(backend)
        with closing(runner.backend):
            return _seconds(runner, source, feeds)
    except NNKitError:
        return None


def _seconds(runner: Runner, model: Model, feeds: Feeds) -> float:
    return runner.backend.seconds(checked_feeds(model.graph, feeds) | state_feeds(model.graph, {}))
