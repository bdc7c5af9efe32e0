"""The whole job on a built-in model."""

from __future__ import annotations

from pathlib import Path

import click

from nnkit import passes, samples
from nnkit.cli import options
from nnkit.cli.commands.info import totals
from nnkit.cli.printing import say, say_lines
from nnkit.comparing import compare
from nnkit.errors import DeviceError, FileError
from nnkit.evaluating import evaluate
from nnkit.files import write_file
from nnkit.model import Model

_TRAINED, _TARGET = "digits_vit", "litert:xnnpack"


@click.command(epilog="Example: nnkit demo --model inception_v3")
@click.option(
    "--model",
    "name",
    type=click.Choice([_TRAINED, "mobilenet_v1", "mobilenet_v2", "inception_v3"]),
    default=_TRAINED,
    show_default=True,
    help="The others are of full size, but untrained, and so are not quantized.",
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
    """Transform, compare, export and quantize a sample model. Needs no file and no network."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {error.strerror}") from error
    model = getattr(samples, name)()
    say(f"{name}: {totals(model.summary())}")
    is_trained = name == _TRAINED
    say("A vision transformer that was trained on digits." if is_trained else model.description)
    is_right = _exported(model, folder / f"{name}.onnx")
    if is_trained:
        is_right &= _quantized(model, folder / f"{name}_int8.tflite")
    click.get_current_context().exit(0 if is_right else 1)


def _exported(model: Model, path: Path) -> bool:
    from nnkit.widgets import model_page

    changed = model.apply(passes.simplify, passes.to_nchw)
    before_after = compare(model, changed)
    say()
    say(f"After simplify and to_nchw: {before_after.verdict}")
    backends = compare(model, backends=("numpy", _second_backend()))
    say(f"{' against '.join(backends.sides)}: {backends.verdict}")

    report, graph = path.with_name("report.html"), path.with_name("graph.html")
    changed.save(path)
    backends.save(report)
    write_file(graph, model_page(model).encode())
    say(f"Wrote {path}, {report} and {graph}")
    return before_after.ok and backends.ok


def _second_backend() -> str:
    from nnkit.backends.opencl.device import default_context

    try:
        default_context()
    except DeviceError as error:
        say_lines(f"Comparing with float64 in place of OpenCL: {error}")
        return "float64"
    say("Compiling OpenCL kernels, which takes a few seconds the first time...")
    return "opencl"


def _quantized(model: Model, path: Path) -> bool:
    from nnkit.deployment.deploying import deploy

    images, labels = samples.digits()
    say()
    say(f"Quantizing it for {_TARGET} on {len(images[::2])} handwritten digits...")
    result = deploy(model, path, images[::2], held_out=images[1::2], target=_TARGET)
    say_lines(repr(result))
    say()
    say(f"The held-out digits are  {' '.join(map(str, labels[1::2]))}")
    for title, each in ("The float model reads", model), ("The int8 file reads", result.written):
        answers = evaluate(each, images[1::2], labels[1::2]).table["predicted"]
        say(f"{title:25}{' '.join(map(str, answers))}")
    result.save(page := path.with_suffix(".html"))
    say(f"Wrote {path} and {page}")
    return result.result != "failed"
