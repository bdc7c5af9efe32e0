"""The whole job on a built-in model."""

from __future__ import annotations

from pathlib import Path

import click

from nnkit import passes, samples
from nnkit.cli import options
from nnkit.cli.commands.info import totals
from nnkit.cli.printing import print_report, say
from nnkit.comparing import compare
from nnkit.errors import FileError
from nnkit.files import write_file


@click.command(epilog="Example: nnkit demo --model inception_v3")
@click.option(
    "--model",
    "name",
    type=click.Choice(["mobilenet_v1", "mobilenet_v2", "inception_v3"]),
    default="mobilenet_v1",
    show_default=True,
)
@click.option(
    "-o",
    "--output",
    "folder",
    type=options.FILE,
    default="nnkit-demo",
    show_default=True,
    help="The folder to write into.",
)
def demo(name: str, folder: Path) -> None:
    """Build, transform, compare and export a sample model. Needs no file and no network."""
    from nnkit.widgets import model_page, report_page

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {error.strerror}") from error

    model = getattr(samples, name)()
    say(f"Built {name}: {totals(model.summary())}")
    say(model.description)

    changed = model.apply(passes.fold_constants, passes.expand_broadcasts, passes.to_nchw)
    before_after = compare(model, changed)
    say(f"After fold_constants, expand_broadcasts and to_nchw: {before_after.verdict}")

    say("Compiling OpenCL kernels, which takes a few seconds the first time...")
    on_device = compare(model, backends=("numpy", "opencl"))
    say()
    print_report(on_device)

    exported, report, graph = folder / f"{name}.onnx", folder / "report.html", folder / "graph.html"
    changed.save(exported)
    write_file(report, report_page(on_device).encode())
    write_file(graph, model_page(model).encode())
    say()
    say(f"Wrote {exported}, {report} and {graph}")
    click.get_current_context().exit(0 if before_after.ok and on_device.ok else 1)
