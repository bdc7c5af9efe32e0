"""`nnkit convert`: a model in another format, checked against its source."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from nnkit.backends import NOT_WHOLE
from nnkit.backends.external.process import MissingRuntime
from nnkit.cli import options
from nnkit.cli.edit_stages import staged
from nnkit.cli.extensions import target_named
from nnkit.cli.printing import print_verdict, say, say_lines
from nnkit.cli.tensor_files import read_inputs
from nnkit.comparing import check_export
from nnkit.comparison.graph_index import is_random
from nnkit.data.feeds import checked_feeds, first_that_runs, seeded_choices
from nnkit.errors import InputError, NNKitError, UnsupportedError
from nnkit.ir import Array, nested_nodes
from nnkit.model import Model, load
from nnkit.passes.base import Transform

Feeds = dict[str, Array]

# Each format's backend, with the package that it needs.
_RUNTIMES = {".onnx": ("onnxruntime", "onnxruntime"), ".tflite": ("litert", "ai_edge_litert")}
_MAX_EXPLAINED = 10


@click.command(epilog="Example: nnkit convert mobilenet.tflite mobilenet.onnx --opset 17")
@click.argument("source_file", metavar="IN", type=options.FILE)
@click.argument("output", metavar="OUT", type=options.FILE)
@options.pass_option
@click.option("--target", "spec", help=f"Rewrite it for a device: {options.TARGET_HELP}.")
@click.option("--cpu-fallback", is_flag=True, help="Leave to the CPU what the target cannot take.")
@click.option("--opset", type=int, help="ONNX's opset, from 13.  [default: 20]")
@click.option("--expose-state", is_flag=True, help="Make state further ONNX inputs and outputs.")
@click.option("--no-provenance", is_flag=True, help="Leave out where each layer came from.")
@click.option("--no-check", is_flag=True, help="Do not compare the result with IN.")
@options.input_option
@options.range_option
@options.loading
def convert(
    load: options.Loader,
    source_file: Path,
    output: Path,
    transforms: Sequence[Transform],
    spec: str | None,
    cpu_fallback: bool,
    opset: int | None,
    expose_state: bool,
    no_provenance: bool,
    no_check: bool,
    specs: Sequence[str],
    pixel_range: tuple[float, float] | None,
) -> None:
    """Write a model as .onnx or .tflite, and compare that file with IN.

    Each runs in onnxruntime or LiteRT where that is installed, and otherwise on NumPy.
    A file for a built-in target runs on that target's runtime, which must take it whole.
    The exit status is 1 if the check fails, and 2 if nothing was written.
    """
    target = None if spec is None else target_named(spec)
    device = spec if spec in options.TARGET_NAMES else None
    source, changed, earlier = staged(load(source_file), transforms)
    given = (
        checked_feeds(source.graph, read_inputs(source, specs, {"range": pixel_range}))
        if specs
        else None
    )
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as changes:
        changed.save(
            output,
            target=target,
            opset=opset,
            expose_state=expose_state,
            provenance=not no_provenance,
            cpu_fallback=cpu_fallback,
            inputs=given if device and _takes(changed, given) else None,
        )
    say(f"Wrote {output}")
    for change in changes or ():
        say(f"Note: {change.message}")
    for variable in source.graph.variables if expose_state else ():
        if variable.read and variable.written:
            say(f"State: the output {variable.written!r} is the next run's {variable.read!r}")
    if output.suffix.lower() == ".onnx":
        _advise_on_onnx(changed)
    if no_check:
        say("Not checked, as asked")
    elif not (
        _check_before_edits(earlier) & _check_file(source, output, given, device, cpu_fallback)
    ):
        click.get_current_context().exit(1)


def _takes(model: Model, given: Feeds | None) -> bool:
    """The inputs are the source's, and a pass may have changed those."""
    try:
        checked_feeds(model.graph, given or {})
    except InputError:
        return False
    return given is not None


def _advise_on_onnx(model: Model) -> None:
    if model.labels:
        say("Only a .tflite file holds the labels and the normalization of TFLite metadata")
    if len(model.signatures) > 1:
        names = ", ".join(model.signatures)
        say(f"Of {names}, only the signature {model.module.entry} is written; see --signature")
    for node in nested_nodes(model.graph):
        if node.op == "Refuse":
            say(f"The file stops with an error in {node.layer_name!r}: {node.attrs['reason']}")


def _check_before_edits(pairs: Sequence[tuple[Model, Model]]) -> bool:
    findings = []
    for first, second in pairs:
        say("Before an edit:")
        findings.append(_check(first, second, None))
    if pairs:
        say("After the last edit, whose change is intended:")
    return all(findings)


def _check_file(
    source: Model, path: Path, given: Feeds | None, device: str | None, cpu_fallback: bool
) -> bool:
    """Say what a comparison of each signature finds. False if that speaks against the file."""
    try:
        written = load(path)
    except NNKitError as error:
        say_lines(f"The check failed: {error}")
        return False
    check = partial(_check, device=device, cpu_fallback=cpu_fallback)
    if len(written.signatures) == 1:
        return check(source, written, given)
    findings = []
    for name in written.signatures:
        say(f"Signature {name}:")
        first, second = (Model(model.module.entered_at(name)) for model in (source, written))
        findings.append(check(first, second, given if name == source.module.entry else None))
    return all(findings)


def _check(
    source: Model,
    written: Model,
    given: Feeds | None,
    device: str | None = None,
    cpu_fallback: bool = False,
) -> bool:
    if any(is_random(node) and node.op == "Opaque" for node in nested_nodes(source.graph)):
        say("Not checked, as the source draws random numbers")
        return True
    try:
        first = first_that_runs(
            partial(_runs_on, source, feeds, backend)
            for feeds in (seeded_choices(source.graph, 0) if given is None else [given])
            for backend in dict.fromkeys([_runtime(source), "numpy"])
        )
    except NNKitError as error:
        say_lines(f"Not checked, as the source cannot be run: {error}")
        if given is None and not any(node.op == "Opaque" for node in nested_nodes(source.graph)):
            say("To check it, give inputs with -i or shapes with --shape")
        return True
    # A runtime that lacks one of the source's ops cannot check a copy either.
    second = first if _suffix(source) == _suffix(written) else _runtime(written)
    try:
        try:
            report = check_export(source, written, (first, device or second), given)
        except MissingRuntime as error:
            say_lines(f"Not checked on {device} itself: {error}")
            report = check_export(source, written, (first, second), given)
    except NNKitError as error:
        say_lines(f"The check failed: {error}")
        return False
    fed = "seeded noise" if given is None else "the given inputs"
    say(f"Checked {report.sides[1]} against {report.sides[0]}, with {fed}")
    print_verdict(report, _MAX_EXPLAINED)
    is_whole = not report.sides[1].endswith(NOT_WHOLE)
    if not (is_whole or cpu_fallback):
        say(f"The check failed: {device} leaves some of the file to LiteRT's own kernels")
    return report.ok and (is_whole or cpu_fallback)


def _suffix(model: Model) -> str:
    return model.module.path.suffix.lower() if model.module.path else ""


def _runtime(model: Model) -> str:
    backend, package = _RUNTIMES.get(_suffix(model), ("numpy", "numpy"))
    if not find_spec(package):
        return "numpy"
    if backend != "litert":
        return backend
    # LiteRT's reference kernels define how integers round, but are slow, and wrong on LRN.
    is_quantized = any(value.quant for value in model.graph.values)
    has_lrn = any(node.op == "LRN" for node in nested_nodes(model.graph))
    return "litert:reference" if is_quantized and not has_lrn else "litert:optimized"


def _runs_on(model: Model, feeds: Feeds, backend: str) -> str:
    runner = model.compile(backend)
    runner.run(feeds)
    if caveat := runner.backend.caveat(feeds):
        raise UnsupportedError(caveat.text)  # so it is no reference for what the source means
    return backend
