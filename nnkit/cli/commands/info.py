"""`nnkit info`: a model as text."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnkit.cli import options
from nnkit.cli.printing import print_json, print_table, rows_of, say, say_lines
from nnkit.errors import UnsupportedError
from nnkit.model import Model
from nnkit.ops import refuse_opaque

if TYPE_CHECKING:
    import pandas as pd


@click.command(epilog="Example: nnkit info mobilenet.tflite")
@click.argument("model_file", metavar="MODEL", type=options.FILE)
@options.size_option
@options.json_option
@options.loading
def info(load: options.Loader, model_file: Path, sizes: dict[str, int], as_json: bool) -> None:
    """Print a model's layers, inputs and outputs."""
    model = load(model_file)
    table = model.summary(sizes)
    if as_json:
        print_json(_facts(model, table))
        return
    print_table(table[sorted(table.columns, key=lambda column: column not in ("layer", "module"))])
    say()
    for kind, values in (("input", model.inputs), ("output", model.outputs)):
        for value in values:
            say(f"{kind} {value.name}: {value.type}")
    if len(model.signatures) > 1:
        say(f"signature {model.module.entry}, one of {', '.join(model.signatures)}")
    for variable in model.graph.variables:
        say(f"variable {variable.name}")
    say(totals(table))
    for line in model.description.splitlines():
        say(line)
    if refusal := _refusal(model):
        say_lines(f"Note: {refusal}")


def _facts(model: Model, table: pd.DataFrame) -> dict[str, object]:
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
        "sizes": table.attrs["sizes"],
        "layers": rows_of(table),
    }


def _refusal(model: Model) -> str | None:
    """Why it cannot run."""
    try:
        refuse_opaque(model.graph, "run")
    except UnsupportedError as refusal:
        return str(refusal)
    return None


def totals(table: pd.DataFrame) -> str:
    """Of a model's summary."""
    known, missing = sum(table["macs"].dropna().tolist()), table["macs"].isna().sum()
    macs = f"{known:,} MACs"
    if missing and known:
        macs = f"at least {macs} (not known for {missing} of the layers)"
    elif missing:
        macs = "an unknown number of MACs"
    text = f"{len(table)} layers, {table['parameters'].sum():,} parameters, {macs}"
    return f"{text}; {table.columns.name}" if table.columns.name else text
