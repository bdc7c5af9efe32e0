"""`nnkit compare`: two sides, layer by layer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nnkit import comparing as api
from nnkit.backends.external.dumps import is_dump
from nnkit.cli import options
from nnkit.cli.extensions import backend_named
from nnkit.cli.printing import print_report, print_table, say
from nnkit.cli.tensor_files import read_inputs
from nnkit.comparison.metrics import Tolerance
from nnkit.model import Model
from nnkit.passes.base import Transform
from nnkit.report import REPORT_SUFFIXES

_RANKED = 10


def _report_files(_: object, __: object, paths: Sequence[Path]) -> Sequence[Path]:
    for path in paths:
        if path.suffix.lower() not in REPORT_SUFFIXES:
            raise click.BadParameter(f"{path} must end in {', '.join(REPORT_SUFFIXES)}")
    return paths


@click.command(epilog="Example: nnkit compare mobilenet.tflite mobilenet.onnx -o report.html")
@click.argument("first_file", metavar="A", type=options.FILE)
@click.argument("second_file", metavar="[B]", type=options.FILE, required=False)
@click.option(
    "--backends",
    nargs=2,
    metavar="FIRST SECOND",
    help=f"Each is a dump, {options.BACKEND_HELP}.",
)
@options.pass_option
@options.input_option
@options.image_options
@click.option("--rtol", type=float, help="The error allowed, as a part of a tensor's peak.")
@click.option("--atol", type=float, default=Tolerance.atol, help="Is allowed on top of that.")
@click.option("--steps", type=float, help="The error allowed in a quantized tensor.")
@click.option(
    "--pair", "pairs", type=(str, str), multiple=True, help="A tensor of A, and B's counterpart."
)
@click.option("--structure", is_flag=True, help="Only list the changed layers; run nothing.")
@click.option(
    "-o",
    "--output",
    "outputs",
    type=options.FILE,
    multiple=True,
    callback=_report_files,
    help=f"Write the report as {', '.join(REPORT_SUFFIXES)}; repeat it for several.",
)
@click.option("--reproducer", type=options.FILE, help="Write the first culprit into this folder.")
@options.loading
def compare(
    load: options.Loader,
    first_file: Path,
    second_file: Path | None,
    backends: tuple[str, str] | None,
    transforms: Sequence[Transform],
    specs: Sequence[str],
    preprocess: dict[str, Any],
    rtol: float | None,
    atol: float,
    steps: float | None,
    pairs: Sequence[tuple[str, str]],
    structure: bool,
    outputs: Sequence[Path],
    reproducer: Path | None,
) -> None:
    """Compare two models layer by layer; or A on NumPy and on OpenCL.

    B can also be a folder or a .npz of the tensors that a device has dumped for A.
    -i also takes a folder of inputs.
    Passes change the second side, so that A with passes is compared before and after them.
    The exit status is 0 for equal, 1 for different or inconclusive, and 2 for an error.
    """
    first = _load_beside(load, first_file, second_file)
    dump = second_file if is_dump(second_file) else None
    second = _load_beside(load, second_file, first_file) if second_file and not dump else None
    if transforms:
        if dump:
            raise click.UsageError("passes cannot change a dump")
        second = (second or first).apply(*transforms)
    if structure:
        if second is None or outputs or reproducer:
            raise click.UsageError("--structure needs a second model or a pass, and writes no file")
        click.get_current_context().exit(_print_structure(first, second))

    inputs: Any = None
    if len(specs) == 1 and Path(specs[0]).is_dir():
        inputs = specs[0]
    elif specs:
        inputs = read_inputs(first, specs, preprocess)
    report = api.compare(
        first,
        second or dump,
        backends=backends and [backend_named(spec) for spec in backends],
        inputs=inputs,
        rtol=rtol,
        atol=atol,
        steps=steps,
        pairs=dict(pairs),
        preprocess=preprocess,
    )
    print_report(report)
    if specs and report.input_count > 1 and not report.ranking.empty:
        say(f"The outputs differ most on {report.worst_input}. The layers that move them most:")
        ranking = report.ranking.head(_RANKED)
        sqnr = ranking["mean_sqnr"].map("{:.1f} dB".format)
        print_table(ranking[["layer", "module", "op", "effect"]].assign(sqnr=sqnr))
    for path in outputs:
        report.save(path)
        say(f"Wrote {path}")
    if reproducer and report.culprits:
        say(f"Wrote {report.save_reproducer(reproducer)}")
    click.get_current_context().exit(0 if report.ok else 1)


def _print_structure(first: Model, second: Model) -> int:
    """Returns the exit status."""
    if (changes := api.diff(first, second)).empty:
        say("No layer was added, removed or changed")
        return 0
    print_table(changes)
    return 1


def _load_beside(load: options.Loader, path: Path, other: Path | None) -> Model:
    """If only one side is a prototxt, --weights and --seed are meant for that one."""
    if other and path.suffix.lower() != other.suffix.lower() == ".prototxt":
        return load(path, weights=None, seed=None)
    return load(path)
