"""`nnkit bench`: the time of each layer on OpenCL."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Sequence
from pathlib import Path

import click

from nnkit.cli import options
from nnkit.cli.printing import print_json, print_table, rows_of, say
from nnkit.cli.tensor_files import read_inputs
from nnkit.data.cost_sizes import sized
from nnkit.data.feeds import seeded_feeds


@click.command(epilog="Example: nnkit bench mobilenet.tflite --device 0")
@click.argument("model_file", metavar="MODEL", type=options.FILE)
@options.input_option
@options.range_option
@options.size_option
@click.option("--runs", type=click.IntRange(1), default=20, show_default=True)
@click.option("--device", help="A number from nnkit devices, or part of a name.")
@click.option("--tiling", type=click.Choice(["cpu", "gpu"]), help="[default: the device's]")
@click.option("--storage", type=click.Choice(["float32", "float16"]), default="float32")
@click.option("--tune", is_flag=True, help="First time each layer's schedules, and keep the best.")
@options.json_option
@options.loading
def bench(
    load: options.Loader,
    model_file: Path,
    specs: Sequence[str],
    pixel_range: tuple[float, float] | None,
    sizes: dict[str, int],
    runs: int,
    as_json: bool,
    **backend_options: str | bool | None,
) -> None:
    """Time a model on OpenCL, layer by layer."""
    model = load(model_file)
    if specs and sizes:
        raise click.UsageError("--size is for seeded noise; an input has its own sizes")
    graph = sized(model.graph, sizes).graph if sizes else model.graph
    inputs = read_inputs(model, specs, {"range": pixel_range}) if specs else seeded_feeds(graph, 0)
    runner = model.compile("opencl", **backend_options)
    table = runner.profile(inputs, runs=runs)
    whole = statistics.median(timeit.repeat(lambda: runner.run(inputs), repeat=runs, number=1))
    if as_json:
        device = runner.backend.description
        facts = {"backend": device, "ms": 1000 * whole, "sizes": table.attrs["sizes"]}
        print_json({**facts, "layers": rows_of(table)})
        return
    print_table(table, {"ms": "{:.3f}", "gflops": "{:.1f}"})
    say()
    say(f"{model.name} on {runner.backend.description}, medians of {runs} runs")
    if table.columns.name:
        say(str(table.columns.name))
    say(f"{table['ms'].sum():.3f} ms in the layers; {1000 * whole:.3f} ms a run, with its copies")
