"""The public `deploy`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnkit.backends.external.process import MissingRuntime
from nnkit.comparing import check_export
from nnkit.data.datasets import Dataset
from nnkit.data.feeds import seeded_feeds
from nnkit.deployment import checks, measuring
from nnkit.deployment.checks import Check
from nnkit.deployment.result import Deployment, Measurements, changed_answers
from nnkit.errors import FileError, InputError, NNKitError
from nnkit.files import PathLike
from nnkit.lowering import Target
from nnkit.model import Model, load
from nnkit.quantization.quality import Goal, Metric
from nnkit.quantization.recipe import FLOAT
from nnkit.quantization.samples import Feeds
from nnkit.quantizing import GivenRecipe, Quantized, quantized, recipe_for

SUFFIXES = (".tflite", ".onnx")
# Layer by layer, a comparison takes several times as long as a run.
_MAX_COMPARED = 4


def deploy(
    model: Model,
    path: PathLike,
    inputs: Dataset | None = None,
    *,
    target: Target | str | None = None,
    cpu_fallback: bool = False,
    provenance: bool = True,
    precision: str | None = None,
    io: bool | None = None,
    preprocess: Mapping[str, Any] | None = None,
    held_out: Dataset | None = None,
    min_agreement: float | None = None,
    max_error: float | None = None,
    metric: Metric | None = None,
    min_metric: float | None = None,
    wider: str = FLOAT,
    recipe: GivenRecipe | None = None,
) -> Deployment:
    """Quantize a float model, save it for `target`, and check that file on the target's runtime.

    The options are those of `quantize` and `Model.save`. Without a built-in target, LiteRT or
    onnxruntime runs the file. The result is false unless every check has passed, and its `save`
    writes one page about it. The file stays also if a check fails.
    """
    from nnkit.targets import TARGETS, resolved  # slow to load

    path, target = Path(path), None if target is None else resolved(target)
    device = next((name for name, known in TARGETS.items() if known is target), None)
    _check_request(model, path, device, cpu_fallback)
    if device and device != "litert:xnnpack":  # which may take free dims
        TARGETS[device].with_interface(model.graph)  # refuses them before the calibration
    goal = Goal(min_agreement, max_error, metric, min_metric)
    chosen = recipe_for(recipe, precision, io)
    made = quantized(model, inputs, preprocess, held_out, chosen, goal, wider)

    samples = [{x.name: feeds[x.name] for x in model.inputs} for feeds in made.held_out]
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        seen = samples if device and samples else None
        made.model.save(
            path, target=target, cpu_fallback=cpu_fallback, provenance=provenance, inputs=seen
        )
    written, backend = load(path), measuring.runtime_for(path, device)
    must_be_whole = bool(device) and not cpu_fallback
    found = _measured(model, made, written, samples, backend, goal, must_be_whole)
    texts = [str(note.message) for note in notes or ()]
    return Deployment(model, made, written, device, found, preprocess or {}, texts)


def _check_request(model: Model, path: Path, device: str | None, cpu_fallback: bool) -> None:
    """What the save would refuse, before the wait for calibration."""
    suffixes = SUFFIXES[:1] if device else SUFFIXES
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise FileError(f"cannot write {path}: there is no folder {path.parent}")
    if cpu_fallback and not device:
        raise InputError("cpu_fallback needs a built-in target (--target)")
    if not isinstance(model, Model):
        raise InputError(f"give a model from nnkit.load, not {model!r:.80}")
    if model.module.was_read_from(path):
        raise InputError(f"cannot write {path}: the float model was read from it")


def _measured(
    source: Model, made: Quantized, written: Model, samples: Sequence[Feeds], backend: str,
    goal: Goal, must_be_whole: bool,
) -> Measurements:  # fmt: skip
    """If the runtime is missing or fails, NumPy runs the file for the other checks."""
    report = made.model.report
    try:
        fed = samples or [seeded_feeds(source.graph, 0)]
        exact = measuring.outputs_of(source.compile(), fed)
    except NNKitError as error:
        skipped = Check(checks.RUNS, "skipped", f"Give inputs, since noise does not run: {error}.")
        return Measurements([skipped], "", report)
    try:
        run = measuring.run_file(written, backend, source, fed)
        first = checks.runs(run, must_be_whole)
    except NNKitError as error:
        is_missing = isinstance(error, MissingRuntime)
        first = Check(checks.RUNS, "skipped" if is_missing else "failed", f"{error}.")
        run = measuring.run_file(written, backend := "numpy", source, fed)

    changed = []
    if samples:
        report = checks.on_runtime(report, exact, run, goal)
    if report.agreement is not None:
        changed = changed_answers(made.held_out, exact, run.outputs)
    try:
        compared = samples[:_MAX_COMPARED] or None
        comparison = check_export(made.model, written, ("numpy", backend), compared)
        same = checks.same_network(comparison, made.model.report.error, report.error)
    except NNKitError as error:
        comparison, same = None, Check(checks.SAME, "failed", f"{error}.")
    before = None if run.seconds is None else measuring.float_seconds(source, backend, fed[0])
    found = [first, same, checks.quality(report, goal)]
    return Measurements(found, run.runtime, report, comparison, changed, before, run.seconds)
