"""`nnkit run`: one run, described."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from nnkit.cli import options
from nnkit.cli.extensions import backend_named
from nnkit.cli.printing import print_json, say
from nnkit.cli.tensor_files import read_inputs
from nnkit.data.array_files import write_arrays
from nnkit.data.feeds import first_that_runs, seeded_choices
from nnkit.data.labels import read_labels
from nnkit.errors import InputError
from nnkit.ir import Array, format_shape


@click.command(epilog="Example: nnkit run mobilenet.tflite -i pizza.jpg --labels labels.txt")
@click.argument("model_file", metavar="MODEL", type=options.FILE)
@options.input_option
@options.image_options
@options.backend_option
@click.option(
    "--keep", multiple=True, metavar="NAME", help="Also give this tensor, node or module, or 'all'."
)
@click.option("--dequantize", is_flag=True, help="Give floats in place of stored integers.")
@click.option(
    "--labels", type=options.FILE, help="A text or CSV file of class names.  [default: the model's]"
)
@options.output_option(".npz", "Save the results under their names.")
@options.json_option
@options.loading
def run(
    load: options.Loader,
    model_file: Path,
    specs: Sequence[str],
    preprocess: dict[str, Any],
    backend: str,
    keep: Sequence[str],
    dequantize: bool,
    labels: Path | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Run a model and describe its outputs."""
    model = load(model_file)
    choices = [read_inputs(model, specs, preprocess)] if specs else seeded_choices(model.graph, 0)
    kept, chosen = "all" if "all" in keep else keep, backend_named(backend)
    results = first_that_runs(
        partial(model.run, inputs, chosen, kept, dequantize=dequantize) for inputs in choices
    )
    scores = {
        value.name: results[value.name].ravel()
        for value in model.outputs
        if 1 < results[value.name].size == max(results[value.name].shape)
        and value.dtype.kind in "fiu"
    }
    names = (
        _class_names(labels, [len(vector) for vector in scores.values()])
        if labels
        else model.labels
    )
    facts = [_facts(name, array, name in scores, names) for name, array in results.items()]
    if output:
        write_arrays(output, results)
    if as_json:
        print_json({"is_noise": not specs, "tensors": facts})
        return
    if not specs:
        say("No input was given, so this is the answer to seeded noise.")
    for x in facts:
        statistics = ", from {min:.4g} to {max:.4g}, mean {mean:.4g}" if "min" in x else ""
        say(f"{x['name']}: {x['dtype']}{format_shape(x['shape'])}{statistics.format(**x)}")
        for best in x.get("best", ()):
            say(f"  {best['index']:>6}  {best['score']:<10.4g}  {best['label'] or ''}".rstrip())
    if output:
        say(f"Wrote {output}")


def _facts(name: str, array: Array, has_scores: bool, labels: Sequence[str]) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": name, "shape": array.shape, "dtype": array.dtype.name}
    if array.size and array.dtype.kind != "c":
        facts |= {"min": array.min().item(), "max": array.max().item(), "mean": float(array.mean())}
    if has_scores:
        is_labelled = len(labels) == array.size
        facts["best"] = [
            {"index": i, "score": array.item(i), "label": labels[i] if is_labelled else None}
            for i in np.argsort(array, axis=None, stable=True)[:-6:-1].tolist()
        ]
    return facts


def _class_names(path: Path, class_counts: Sequence[int]) -> list[str]:
    labels = read_labels(path, class_counts)
    if len(labels) not in class_counts:  # one line off, and every name would be wrong
        counts = " or ".join(map(str, class_counts)) or "no"
        raise InputError(f"{path} has {len(labels)} labels, but the model has {counts} classes")
    return labels
