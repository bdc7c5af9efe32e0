"""`quantize` and `sensitivity`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from nnkit.data.datasets import Dataset
from nnkit.errors import InputError
from nnkit.formats import preprocessing_for
from nnkit.ir import Module
from nnkit.model import Model
from nnkit.passes.descriptions import without_outdated
from nnkit.quantization.preparation import check_is_float
from nnkit.quantization.quality import Goal, Metric
from nnkit.quantization.quantizer import Attempt, Quantizer
from nnkit.quantization.recipe import BITS, FLOAT, Recipe
from nnkit.quantization.report import QuantizationReport, cost_table, report_of
from nnkit.quantization.samples import Sample, Samples, kept_inputs, read_samples

if TYPE_CHECKING:
    import pandas as pd

GivenRecipe = Mapping[str, Any] | str | os.PathLike[str]


class QuantizedModel(Model):
    """A Model whose `report` tells its size, its quality and its recipe."""

    def __init__(self, module: Module, report: QuantizationReport) -> None:
        super().__init__(module)
        self.report = report

    def __reduce__(self) -> tuple[object, ...]:
        return _with_report, (Model(self.module), self.report)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.report!r}"

    def _ipython_display_(self) -> None:
        print(self.report)
        super()._ipython_display_()


def _with_report(model: Model, report: QuantizationReport) -> QuantizedModel:
    return QuantizedModel(model.module, report)


def quantize(
    model: Model,
    inputs: Dataset | None = None,
    *,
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
) -> QuantizedModel:
    """A quantized model with the same interface, or with `io=True` with integer inputs and outputs.

    `inputs` and `preprocess` are as for `compare`. Every fifth input judges the result and does not
    calibrate, unless others are `held_out`. `precision` is "int8", the default, or "int16"; or,
    without the need for inputs, "dynamic", "int8_weights" or "int4_weights".

    A goal keeps as few layers as it takes in the precision `wider`. It is a classifier's
    `min_agreement` with the float model, the outputs' relative `max_error`, or the `min_metric` for
    the mean of `metric(float_outputs, quantized_outputs)`. `recipe` is a dict or a JSON file as in
    the result's `report.recipe`.
    """
    chosen = recipe_for(recipe, precision, io)
    goal = Goal(min_agreement, max_error, metric, min_metric)
    result = quantized(model, inputs, preprocess, held_out, chosen, goal, wider).model
    if result.report.is_ruined:
        advice = (
            "nnkit.sensitivity shows the layers at fault; min_agreement or max_error widens them"
        )
        warnings.warn(
            f"quantizing has ruined {model.name}. {result.report.quality} {advice}.", stacklevel=2
        )
    return result


class Quantized(NamedTuple):
    model: QuantizedModel
    held_out: Sequence[Sample]
    costs: Callable[[], pd.DataFrame]
    """Gives the table of `sensitivity`, from the same calibration."""


def quantized(
    model: Model, inputs: Dataset | None, preprocess: Mapping[str, Any] | None,
    held_out: Dataset | None, recipe: Recipe, goal: Goal, wider: str,
) -> Quantized:  # fmt: skip
    if wider not in (FLOAT, "int16"):
        raise InputError(f'wider must be "{FLOAT}" or "int16", not {wider!r}')
    if goal and recipe.precision not in BITS:
        raise InputError(f"a goal widens layers of {' or '.join(BITS)}, not of {recipe.precision}")
    quantizer = quantizer_for(model, inputs, preprocess, held_out, goal.metric, recipe.needs_inputs)
    attempt = quantizer.reaching(recipe, goal, wider) if goal else quantizer.attempt(recipe)
    return Quantized(
        model_of(model, quantizer, attempt, recipe),
        quantizer.samples.held_out if quantizer.samples else (),
        lambda: cost_table(quantizer.costs(attempt)),
    )


def sensitivity(
    model: Model,
    inputs: Dataset,
    *,
    precision: str | None = None,
    preprocess: Mapping[str, Any] | None = None,
    held_out: Dataset | None = None,
    recipe: GivenRecipe | None = None,
) -> pd.DataFrame:
    """A row for each layer: the outputs' relative error if it alone is quantized, worst first."""
    quantizer = quantizer_for(model, inputs, preprocess, held_out)
    return cost_table(quantizer.costs(quantizer.attempt(recipe_for(recipe, precision, None))))


def recipe_for(given: GivenRecipe | None, precision: str | None, io: bool | None) -> Recipe:
    recipe = Recipe() if given is None else Recipe.of(given)
    return replace(
        recipe,
        precision=recipe.precision if precision is None else precision,
        io=recipe.io if io is None else io,
    )


def quantizer_for(
    model: Model, inputs: Dataset | None, preprocess: Mapping[str, Any] | None = None,
    held_out: Dataset | None = None, metric: Metric | None = None, calibrates: bool = True,
) -> Quantizer:  # fmt: skip
    if not isinstance(model, Model):
        raise InputError(f"give a model from nnkit.load, not {model!r:.80}")
    check_is_float(graph := model.graph)
    options, samples = preprocessing_for(model.module, preprocess), None
    if calibrates and inputs is not None:
        samples = read_samples(graph, inputs, options, held_out)
    elif not calibrates and (judges := inputs if held_out is None else held_out) is not None:
        samples = Samples((), kept_inputs(graph, judges, options))
    return Quantizer(graph, samples, metric)


def model_of(
    source: Model, quantizer: Quantizer, attempt: Attempt, given: Recipe
) -> QuantizedModel:
    """Other signatures have no inputs to calibrate on, so they stay as they are."""
    old, samples = source.module, quantizer.samples or Samples((), ())
    module = replace(old, graphs={**old.graphs, old.entry: attempt.graph})
    module = replace(module, changes=(*old.changes, "quantize"))
    counts = len(samples.calibrating), len(samples.held_out)
    report = report_of(source.graph, attempt, counts, given)
    return QuantizedModel(without_outdated(old, module, keeps_results=True), report)
