"""Checking a written file against its source, each in its own runtime where that is installed."""

from __future__ import annotations

from functools import partial
from importlib.util import find_spec
from pathlib import Path

from nnkit.cli.printing import print_verdict, say, say_lines
from nnkit.comparing import compare
from nnkit.comparison.graph_index import is_random
from nnkit.data.feeds import first_that_runs, seeded_choices
from nnkit.errors import NNKitError, UnsupportedError
from nnkit.ir import Array, nested_nodes
from nnkit.model import Model, load

Feeds = dict[str, Array]

# Each format's backend, with the package that it needs.
_RUNTIMES = {".onnx": ("onnxruntime", "onnxruntime"), ".tflite": ("litert", "ai_edge_litert")}
_MAX_EXPLAINED = 10


def check_export(source: Model, target: Path, given: Feeds | None) -> bool:
    """Say what a comparison of each signature finds. False if that speaks against the file."""
    try:
        written = load(target)
    except NNKitError as error:
        say_lines(f"The check failed: {error}")
        return False
    if len(written.signatures) == 1:
        return _check(source, written, given)
    findings = []
    for name in written.signatures:
        say(f"Signature {name}:")
        first, second = (Model(model.module.entered_at(name)) for model in (source, written))
        findings.append(_check(first, second, given if name == source.module.entry else None))
    return all(findings)


def _check(source: Model, written: Model, given: Feeds | None) -> bool:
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
        report = compare(source, written, backends=(first, second), inputs=given)
    except NNKitError as error:
        say_lines(f"The check failed: {error}")
        return False
    fed = "seeded noise" if given is None else "the given inputs"
    say(f"Checked {report.sides[1]} against {report.sides[0]}, with {fed}")
    print_verdict(report, _MAX_EXPLAINED)
    return report.ok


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
