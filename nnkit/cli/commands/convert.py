"""`nnkit convert`: a model in another format, checked against its source."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from nnkit.cli import options
from nnkit.cli.checking import check_export
from nnkit.cli.commands import Loader
from nnkit.cli.printing import say
from nnkit.cli.tensor_files import read_inputs
from nnkit.data.feeds import checked_feeds
from nnkit.ir import nested_nodes
from nnkit.model import Model
from nnkit.passes.base import Transform


@click.command(epilog="Example: nnkit convert mobilenet.tflite mobilenet.onnx --opset 17")
@click.argument("source_file", metavar="IN", type=options.FILE)
@click.argument("target", metavar="OUT", type=options.FILE)
@options.pass_option
@click.option("--opset", type=int, help="ONNX's opset, from 13.  [default: 20]")
@click.option("--expose-state", is_flag=True, help="Make state further ONNX inputs and outputs.")
@click.option("--no-check", is_flag=True, help="Do not compare the result with IN.")
@options.input_option
@options.range_option
@options.loading
def convert(
    load: Loader,
    source_file: Path,
    target: Path,
    transforms: Sequence[Transform],
    opset: int | None,
    expose_state: bool,
    no_check: bool,
    specs: Sequence[str],
    pixel_range: tuple[float, float] | None,
) -> None:
    """Write a model as .onnx or .tflite, and compare that file with IN.

    Each runs in onnxruntime or LiteRT where that is installed, and otherwise on NumPy.
    The exit status is 1 if the check fails, and 2 if nothing was written.
    """
    source = load(source_file)
    given = checked_feeds(source.graph, read_inputs(source, specs, pixel_range)) if specs else None
    changed = source.apply(*transforms)
    changed.save(target, opset=opset, expose_state=expose_state)
    say(f"Wrote {target}")
    for variable in source.graph.variables if expose_state else ():
        if variable.read and variable.written:
            say(f"State: the output {variable.written!r} is the next run's {variable.read!r}")
    if target.suffix.lower() == ".onnx":
        _advise_on_onnx(changed)
    if no_check:
        say("Not checked, as asked")
    elif not check_export(source, target, given):
        click.get_current_context().exit(1)


def _advise_on_onnx(model: Model) -> None:
    if len(model.signatures) > 1:
        names = ", ".join(model.signatures)
        say(f"Of {names}, only the signature {model.module.entry} is written; see --signature")
    for node in nested_nodes(model.graph):
        if node.op == "Refuse":
            say(f"The file stops with an error in {node.layer_name!r}: {node.attrs['reason']}")
