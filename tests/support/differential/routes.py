"""The ways from a loaded model to its results. Each takes a subject, and draws its own options."""

import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import nnkit
from nnkit import passes
from nnkit.backends.opencl import backend
from nnkit.plan import GPU_TILING, make_plan
from nnkit.plan.cpus import CPUS, with_x86_dots
from tests.codegen.programs import Program
from tests.support.devices import run_on
from tests.support.differential.subjects import EXACT, ROUNDED, FloatSubject
from tests.support.opencl import LARGE_GPU
from tests.support.operator_files import reference
from tests.support.oracles import exported, run_onnxruntime

_CHANGE_RESULTS = ("cut", "fix_input_shapes", "weights_to_float16")
_CHANGE_ROUNDING = ("dequantize", "quantized_to_qdq")
_CPUS = [*CPUS.values(), with_x86_dots(CPUS["avx2"]), with_x86_dots(CPUS["avx512"])]
_GPUS = [GPU_TILING, LARGE_GPU, replace(GPU_TILING, group=32, local_bytes=8 << 10, busy_items=512)]


def _outputs(runner):
    return lambda feeds: runner.run(feeds).values()


def _changed(subject, rng, most):
    """After some passes. Those that compute integers in floats have a route of their own."""
    names = [name for name in passes.__all__ if name not in _CHANGE_RESULTS + _CHANGE_ROUNDING]
    chosen = rng.choices([*names, *["simplify", "to_nhwc", "to_nchw"] * 2], k=rng.randint(0, most))
    return subject.model.apply(*(getattr(passes, name) for name in chosen))


def _tflite(model, **options):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        model.save(path := Path(folder, "model.tflite"), **options)
        return path.read_bytes()


def numpy(subject, rng):
    subject.check(_outputs(subject.model.compile()))


def any_passes(subject, rng):
    subject.check(_outputs(_changed(subject, rng, 6).compile()), inputs=1)


def rounding_passes(subject, rng):
    if isinstance(subject, FloatSubject):
        chosen, arithmetic = [passes.weights_to_float16], "float16"
    else:
        there_and_back = [passes.quantized_to_qdq, passes.simplify, passes.qdq_to_quantized]
        chosen, arithmetic = there_and_back[: rng.randint(1, 3)], ROUNDED
    subject.check(_outputs(subject.model.apply(*chosen).compile()), arithmetic, inputs=1)


def onnx_file(subject, rng):
    proto = exported(_changed(subject, rng, 2), opset=rng.choice([None, 13, 17, 23]))
    subject.check(lambda feeds: run_onnxruntime(proto, feeds).values(), ROUNDED, inputs=1)


def tflite_file(subject, rng):
    data = _tflite(_changed(subject, rng, 2).apply(passes.fix_input_shapes(shapes=subject.shapes)))
    subject.check(lambda feeds: reference(data, list(feeds.values())), inputs=1)


def _target(name, subject, rng):
    data = _tflite(subject.fixed, target=name)

    def run(feeds):
        outcome = run_on(name.replace("-float32", ""), data, list(feeds.values()))
        assert outcome.is_whole, outcome.note
        return outcome.outputs

    subject.check(run, ROUNDED, inputs=1)


@contextmanager
def _tiled(model, shapes, tiling, rng):
    """Half of the time, each layer gets any of the schedules that tuning could choose."""
    schedules = {}
    if rng.random() < 0.5:
        stages = make_plan(model.graph, shapes, tiling).stages
        schedules = {x.problem: rng.choice(x.candidates) for each in stages for x in each.choices}
    with mock.patch.multiple(
        backend, tiling_for=lambda *_: tiling, read_schedules=lambda *_: schedules
    ):
        yield


def _opencl(tilings, subject, rng):
    model, tiling = _changed(subject, rng, 1), rng.choice(tilings)
    is_half = isinstance(subject, FloatSubject) and rng.random() < 0.2
    if tiling.for_cpu:
        tiling = replace(tiling, cores=rng.choice([1, 2, 4, 16]))
    with _tiled(model, subject.shapes, tiling, rng):
        runner = model.compile("opencl", storage="float16" if is_half else "float32")
        subject.check(_outputs(runner), "float16" if is_half else EXACT)


def opencl_layers(subject, rng):
    """To show each layer, a plan is cut up."""
    tiling = rng.choice(rng.choice([_CPUS, _GPUS]))
    with _tiled(subject.model, subject.shapes, tiling, rng):
        runner = subject.model.compile("opencl")
        names = [y.name for y in subject.model.outputs]
        subject.check(lambda feeds: map(runner.run(feeds, "all").get, names), inputs=1)
        report = nnkit.compare(subject.model, backends=("numpy", "opencl"), inputs=subject.feeds[0])
    assert report.result != "different", report.verdict


def cpp(subject, rng):
    """Unoptimized and with sanitizers, which is also the quickest to build."""
    tiling = rng.choice(["cpu", "avx2", "avx512", "arm64", "simd128"])
    with tempfile.TemporaryDirectory() as folder:
        program = Program(subject.fixed, Path(folder), "cpp", sanitized=True, tiling=tiling)
        subject.check(lambda feeds: program.run(feeds).values(), inputs=1)


ROUTES = {
    "numpy": numpy,
    "passes": any_passes,
    "rounding": rounding_passes,
    "onnx": onnx_file,
    "tflite": tflite_file,
    "xnnpack": partial(_target, "litert:xnnpack"),
    "micro": partial(_target, "litert:micro"),
    "gpu": partial(_target, "litert:gpu-float32"),
    "opencl-cpu": partial(_opencl, _CPUS),
    "opencl-gpu": partial(_opencl, _GPUS),
    "opencl-layers": opencl_layers,
    "cpp": cpp,
}
