"""`nnkit codegen`: a model as a standalone C++ program."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from nnkit.cli import options
from nnkit.cli.printing import say
from nnkit.codegen import TARGETS, TILINGS, default_tiling
from nnkit.passes.base import Transform


@click.command(epilog="Example: nnkit codegen mobilenet.tflite --target cpp -o mobilenet")
@click.argument("model_file", metavar="MODEL", type=options.FILE)
@click.option("-o", "--output", type=options.FILE, required=True, help="The folder to write into.")
@click.option("--target", type=click.Choice(TARGETS), default="cpp", show_default=True)
@click.option(
    "--tiling",
    type=click.Choice(TILINGS),
    help="The device to cut the work up for; cpu is this machine's.  [default: as on this machine]",
)
@options.pass_option
@options.loading
def codegen(
    load: options.Loader,
    model_file: Path,
    output: Path,
    target: str,
    tiling: str | None,
    transforms: Sequence[Transform],
) -> None:
    """Write a C++ program that runs a model without Python or a runtime.

    For the target micro, write an array, a resolver and an arena for TFLite Micro.
    """
    if target == "micro":
        footprint = load(model_file).apply(*transforms).codegen(output, target, tiling=tiling)
        assert footprint
        say(f"Wrote {output} for TFLite Micro; model.h says how to run it")
        say(f"Flash: {footprint.flash:,} bytes for the model, besides Micro's own code")
        say(f"RAM: {footprint.ram:,} bytes for the arena")
        return
    tiling = tiling or default_tiling(target)
    load(model_file).apply(*transforms).codegen(output, target, tiling=tiling)
    say(f"Wrote {output} for the target {target}, with the tiling {tiling}. In that folder, run:")
    say("  cmake -B build && cmake --build build && build/run_model --help")
