"""`nnkit quantize`: a float model as a file of integers."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from nnkit.cli import options
from nnkit.cli.extensions import target_named
from nnkit.cli.printing import print_table, say, say_lines
from nnkit.cli.tensor_files import read_inputs
from nnkit.data.datasets import Dataset
from nnkit.files import replacing
from nnkit.model import Model
from nnkit.quantization.recipe import BITS, FLOAT, WEIGHTS_ONLY
from nnkit.quantizing import recipe_for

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


@click.command(
    epilog="Example: nnkit quantize net.onnx small.tflite -i photos/ --target litert:xnnpack "
    "--report small.html"
)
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
@click.option("--no-provenance", is_flag=True, help="Leave out where each layer came from.")
@click.option("--sensitivity", is_flag=True, help="List the layers whose rounding costs most.")
@click.option(
    "--report",
    "page",
    type=options.FILE,
    callback=_new_file(".html"),
    help="Write one page with the changes, size, quality, time and verdict.",
)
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
    page: Path | None,
    sensitivity: bool,
    no_provenance: bool,
    **choices: Any,
) -> None:
    """Quantize a float model, and check the file on the runtime that it is for.

    int8 and int16 calibrate on the inputs of -i. The other precisions need none.
    The exit status is 1 if the written file fails a check, and 2 if nothing was written.
    """
    from nnkit.deployment.deploying import deploy  # slow to load

    if sensitivity and not specs:
        raise click.UsageError("--sensitivity needs inputs")
    recipe = recipe_for(choices["recipe"], choices["precision"], choices["io"])
    if sensitivity and recipe.precision not in BITS:
        raise click.UsageError(f"--sensitivity is for {' and '.join(BITS)}")
    target = None if spec is None else target_named(spec)
    source = load(source_file)
    inputs, held_out = (_dataset(source, each, preprocess) for each in (specs, held_specs))
    with ExitStack() as drafts:
        # Opened first, so that a file that cannot be written stops it before the model is.
        recipe_file = save_recipe and drafts.enter_context(replacing(save_recipe))
        choices |= {"target": target, "preprocess": preprocess, "held_out": held_out}
        result = deploy(source, output, inputs, provenance=not no_provenance, **choices)
        if recipe_file:
            recipe_file.write(f"{json.dumps(result.report.recipe, indent=2)}\n".encode())
    if sensitivity:
        say("The outputs' error if one layer alone is quantized:")
        costs = result.sensitivity
        print_table(costs.head(_RANKED), dict.fromkeys(costs.columns[2:], "{:.2%}"))
    if page:
        result.save(page)
    say(f"Wrote {', '.join(str(path) for path in (output, save_recipe, page) if path)}")
    say_lines(repr(result))
    click.get_current_context().exit(int(result.result == "failed"))


def _dataset(model: Model, specs: Sequence[str], preprocess: Mapping[str, Any]) -> Dataset | None:
    if len(specs) == 1 and Path(specs[0]).is_dir():
        return specs[0]
    return read_inputs(model, specs, preprocess) if specs else None
