"""`nnkit info`: a model as text."""

from __future__ import annotations

from pathlib import Path

import click

from nnkit.cli import options
from nnkit.cli.printing import print_json, print_table, rows_of, say, say_lines
from nnkit.errors import UnsupportedError
from nnkit.model import Model
from nnkit.ops import refuse_opaque


@click.command(epilog="Example: nnkit info mobilenet.tflite")
@click.argument("model_file", metavar="MODEL", type=options.FILE)
@options.json_option
@options.loading
def info(load: options.Loader, model_file: Path, as_json: bool) -> None:
    """Print a model's layers, inputs and outputs."""
    model = load(model_file)
    if as_json:
        print_json(_facts(model))
        return
    print_table(model.summary())
    say()
    for kind, values in (("input", model.inputs), ("output", model.outputs)):
        for value in values:
            say(f"{kind} {value.name}: {value.type}")
    if len(model.signatures) > 1:
        say(f"signature {model.module.entry}, one of {', '.join(model.signatures)}")
    for variable in model.graph.variables:
        say(f"variable {variable.name}")
    say(totals(model))
    for line in model.description.splitlines():
        say(line)
    if refusal := _refusal(model):
        say_lines(f"Note: {refusal}")


def _facts(model: Model) -> dict[str, object]:
    sides = {"inputs": model.inputs, "outputs": model.outputs}
    return {
        "name": model.name,
        "description": model.description,
        "signatures": model.signatures,
        **{
            side: [{"name": x.name, "shape": x.shape, "dtype": x.dtype.name} for x in values]
            for side, values in sides.items()
        },
        "refusal": _refusal(model),
        "layers": rows_of(model.summary()),
    }


def _refusal(model: Model) -> str | None:
    """Why it cannot run."""
    try:
        refuse_opaque(model.graph, "run")
    except UnsupportedError as refusal:
        return str(refusal)
    return None


def totals(model: Model) -> str:
    table = model.summary()
    macs = "an unknown number of" if table["macs"].hasnans else f"{table['macs'].sum():,}"
    return f"{len(table)} layers, {table['parameters'].sum():,} parameters, {macs} MACs"
