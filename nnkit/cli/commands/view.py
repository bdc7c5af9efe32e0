"""`nnkit view`: a model as a page or a picture."""

from __future__ import annotations

import os
import tempfile
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnkit.cli import options
from nnkit.cli.printing import say
from nnkit.passes.base import Transform

if TYPE_CHECKING:
    from nnkit.widgets import GraphWidget


@click.command(epilog="Example: nnkit view mobilenet.tflite")
@click.argument("model_file", metavar="MODEL", type=options.FILE)
@options.output_option(
    (".html", ".svg", ".png", ".dot"),
    "The .html, .svg, .png or .dot to write.  [default: open a page in the browser]",
)
@click.option(
    "--color",
    metavar="COLUMN",
    help="Colour by macs, parameters, memory, weight_bytes, output_bytes, time, time:opencl, "
    "or a target such as litert:gpu.",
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
    output: Path | None,
    color: str | None,
    expand: bool | None,
    sizes: dict[str, int],
    transforms: Sequence[Transform],
) -> None:
    """Draw a model's graph: as an interactive page that needs no network, or as a picture."""
    from nnkit.render.dot import TooLargeError

    graph = load(model_file).apply(*transforms).view(color, expanded=expand, sizes=sizes)
    if output is None:
        return _open_in_browser(graph)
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
    return say(f"Wrote {output}")


def _open_in_browser(graph: GraphWidget) -> None:
    """The page stays, since a browser reads it after the command has ended."""
    page = Path(tempfile.mkdtemp(prefix="nnkit-")) / "graph.html"  # only this user can enter it
    graph.save(page)
    page.chmod(0o600)
    say(f"Wrote {page}")
    os.environ.pop("TERM", None)  # or Python falls back on a text browser, which runs no scripts
    if not webbrowser.open(page.as_uri()):
        say("There is no browser here. Copy the page to where there is one, and open it there.")
