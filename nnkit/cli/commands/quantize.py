"""`nnkit quantize`: a float model as a file of integers."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from nnkit import quantizing as api
from nnkit.cli import options
from nnkit.cli.extensions import target_named
from nnkit.cli.printing import print_table, say, say_lines
from nnkit.cli.tensor_files import read_inputs
from nnkit.data.datasets import Dataset
from nnkit.data.images import Preprocessing
from nnkit.files import replacing
from nnkit.model import Model
from nnkit.quantization.quality import Goal
from nnkit.quantization.recipe import BITS, FLOAT, WEIGHTS_ONLY
from nnkit.quantization.samples import kept_inputs

_RANKED = 10


def _new_file(*suffixes: str) -> Callable[[object, object, Path | None], Path | None]:
    """Checked before the wait for calibration."""

    def checked(_: object, __: object, path: Path | None) -> Path | None:
        if path and path.suffix.lower() not in suffixes:
            raise click.BadParameter(f"{path} must end in {' or '.join(suffixes)}")
        if path and not path.parent.is_dir():
            raise click.BadParameter(f"there is no folder {path.parent}")
        return path

    return checked


@click.command(epilog="Example: nnkit quantize mobilenet.onnx small.tflite -i photos/")
@click.argument("source_file", metavar="IN", type=options.FILE)
@click.argument("output", metavar="OUT", type=options.FILE, callback=_new_file(".tflite", ".onnx"))
@click.option(
    "-i",
    "--input",
    "specs",
    multiple=True,
    metavar="FOLDER|[NAME=]FILE",
    help="Real inputs: a folder of images or arrays, or a .npy or .npz with a row for each.",
)
@options.image_options
@click.option("--precision", type=click.Choice([*BITS, *WEIGHTS_ONLY]), help="[default: int8]")
@click.option("--io", is_flag=True, default=None, help="Make the inputs and outputs integers.")
@click.option(
    "--held-out",
    "held_specs",
    multiple=True,
    metavar="FOLDER|[NAME=]FILE",
    help="Inputs that judge the result.  [default: every fifth of -i]",
)
@click.option("--min-agreement", type=float, help="Widen layers until this share of answers stays.")
@click.option("--max-error", type=float, help="Widen layers until the outputs are this close.")
@click.option(
    "--wider",
    type=click.Choice([FLOAT, "int16"]),
    default=FLOAT,
    show_default=True,
    help="The precision of the layers that a goal widens.",
)
@click.option("--recipe", type=options.FILE, help="Start from the choices in this JSON file.")
@click.option(
    "--save-recipe", type=options.FILE, callback=_new_file(".json"), help="Write the choices made."
)
@click.option("--target", "spec", help=f"Rewrite it for a device: {options.TARGET_HELP}.")
@click.option("--cpu-fallback", is_flag=True, help="Leave to the CPU what the target cannot take.")
@click.option("--sensitivity", is_flag=True, help="List the layers whose rounding costs most.")
@options.loading
def quantize(
    load: options.Loader,
    source_file: Path,
    output: Path,
    specs: Sequence[str],
    preprocess: dict[str, Any],
    held_specs: Sequence[str],
    save_recipe: Path | None,
    spec: str | None,
    cpu_fallback: bool,
    sensitivity: bool,
    **choices: Any,
) -> None:
    """Quantize a float model, and print its size and its quality on held-out inputs.

    int8 and int16 calibrate on the inputs of -i. The other precisions need none.
    The exit status is 1 if the written model is ruined, and 2 if nothing was written.
    """
    if cpu_fallback and spec not in options.TARGET_NAMES:
        raise click.UsageError("--cpu-fallback needs a built-in --target")
    if sensitivity and not specs:
        raise click.UsageError("--sensitivity needs inputs")
    target = None if spec is None else target_named(spec)
    source = load(source_file)
    inputs, held_out = (_dataset(source, each, preprocess) for each in (specs, held_specs))
    recipe = api.recipe_for(choices["recipe"], choices["precision"], choices["io"])
    goal = Goal(choices["min_agreement"], choices["max_error"])
    small, measure_costs = api.quantize_with_costs(
        source, inputs, preprocess, held_out, recipe, goal, choices["wider"]
    )
    report, costs = small.report, measure_costs() if sensitivity else None

    samples = None
    if spec == "litert:gpu" and inputs is not None and not report.recipe["io"]:
        kept = kept_inputs(source.graph, inputs, Preprocessing.of(preprocess))
        samples = [{x.name: feeds[x.name] for x in source.inputs} for feeds in kept]
    with ExitStack() as drafts:
        if save_recipe:  # it takes its place only once the model has
            text = json.dumps(report.recipe, indent=2) + "\n"
            drafts.enter_context(replacing(save_recipe)).write(text.encode())
        small.save(output, target=target, cpu_fallback=cpu_fallback, inputs=samples)

    say_lines(repr(report))
    if costs is not None:
        say("The outputs' error if one layer alone is quantized:")
        print_table(costs.head(_RANKED), dict.fromkeys(costs.columns[2:], "{:.2%}"))
    for path in filter(None, (output, save_recipe)):
        say(f"Wrote {path}")
    if report.is_ruined:
        advice = "--sensitivity shows the layers at fault; --min-agreement or --max-error widens"
        is_calibrated = report.recipe["precision"] in BITS
        say(f"The model is ruined. {f'{advice} them' if is_calibrated else 'Use more bits'}.")
        click.get_current_context().exit(1)


def _dataset(model: Model, specs: Sequence[str], preprocess: Mapping[str, Any]) -> Dataset | None:
    if len(specs) == 1 and Path(specs[0]).is_dir():
        return specs[0]
    return read_inputs(model, specs, preprocess) if specs else None
