"""`nnkit view`: a model as a page or a picture."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from nnkit.cli import options
from nnkit.cli.printing import say
from nnkit.passes.base import Transform


@click.command(epilog="Example: nnkit view mobilenet.tflite -o page.html")
@click.argument("model_file", metavar="MODEL", type=options.FILE)
@options.output_option(
    (".html", ".svg", ".png", ".dot"), "The .html, .svg, .png or .dot to write.", required=True
)
@click.option(
    "--color",
    metavar="COLUMN",
    help="Colour by macs, parameters, memory, weight_bytes, output_bytes, time, or a target "
    "such as litert:gpu.",
)
@click.option(
    "--expand/--collapse",
    default=None,
    help="Open or close all blocks.  [default: open in a picture, unless it is too large]",
)
@options.size_option
@options.pass_option
@options.loading
def view(
    load: options.Loader,
    model_file: Path,
    output: Path,
    color: str | None,
    expand: bool | None,
    sizes: dict[str, int],
    transforms: Sequence[Transform],
) -> None:
    """Draw a model's graph: as an interactive page that needs no network, or as a picture."""
    from nnkit.render.dot import TooLargeError

    graph = load(model_file).apply(*transforms).view(color, expanded=expand, sizes=sizes)
    if expand is None and output.suffix.lower() != ".html":
        graph.expanded = True  # nobody can open a block in a picture
    try:
        graph.save(output)
    except TooLargeError:
        if expand is not None:
            raise
        graph.expanded = False
        graph.save(output)
        say("Its blocks are closed, since it is too large to draw layer by layer.")
    say(f"Wrote {output}")
