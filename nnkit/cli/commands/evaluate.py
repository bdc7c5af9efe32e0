"""`nnkit evaluate`: a classifier's accuracy against labels."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from nnkit import evaluating
from nnkit.cli import options
from nnkit.cli.extensions import backend_named
from nnkit.cli.printing import print_json, rows_of, say
from nnkit.comparison.export.tables import to_csv
from nnkit.files import write_file


@click.command(epilog="Example: nnkit evaluate mobilenet.tflite photos/ --classes labels.txt")
@click.argument("model_file", metavar="MODEL", type=options.FILE)
@click.argument("inputs", type=options.FILE)
@click.argument("labels", type=options.FILE, required=False)
@click.option(
    "--classes", type=options.FILE, help="The scores' names, in order.  [default: the model's]"
)
@click.option("--offset", type=int, help="The score of the label 0: 1 after a background class.")
@click.option("--scores", metavar="NAME", help="The output to judge, if there are several.")
@options.backend_option
@options.image_options
@options.output_option(".csv", "Save a row for each input.")
@options.json_option
@options.loading
def evaluate(
    load: options.Loader,
    model_file: Path,
    inputs: Path,
    labels: Path | None,
    classes: Path | None,
    offset: int | None,
    scores: str | None,
    backend: str,
    preprocess: dict[str, Any],
    output: Path | None,
    as_json: bool,
) -> None:
    """Measure a classifier's top-1 and top-5 accuracy.

    INPUTS is a folder with a folder for each class, a CSV file of files and their labels, or a .npz
    with an array called labels. For any other folder or a .npy file, give LABELS: a CSV, text or
    .npy file.
    """
    sources = [path for path in (inputs, labels, classes) if path and path.exists()]
    if output and output.exists() and any(map(output.samefile, sources)):
        raise click.UsageError(f"-o would overwrite {output}, which is read; choose another name")
    result = evaluating.evaluate(
        load(model_file),
        inputs,
        labels,
        backend=backend_named(backend),
        preprocess=preprocess,
        classes=classes,
        offset=offset,
        output=scores,
    )
    if as_json:
        print_json({"top1": result.top1, "top5": result.top5, "inputs": rows_of(result.table)})
    else:
        say(str(result))
    if output:
        write_file(output, to_csv(result.table))
        if not as_json:
            say(f"Wrote {output}")
