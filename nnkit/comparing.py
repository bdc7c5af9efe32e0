"""The public `compare` and `diff`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from nnkit.backends import BACKENDS, compile_graph
from nnkit.backends.base import Backend
from nnkit.backends.external.dumps import Dump, is_dump
from nnkit.backends.external.user import BackendLike, is_backend_class
from nnkit.comparison.aggregate import Aggregate
from nnkit.comparison.align.dumps import DumpBackend, DumpingBackend
from nnkit.comparison.align.inputs import in_fixed_batches
from nnkit.comparison.align.pairs import Overrides
from nnkit.comparison.comparer import STEPS, Comparer, SideRefused
from nnkit.comparison.default_inputs import DefaultInputs
from nnkit.comparison.diagnose.substitution import Substitution
from nnkit.comparison.isolation import Side
from nnkit.comparison.metrics import Tolerance
from nnkit.comparison.replay import Replay, choices_of
from nnkit.comparison.verdict import Finding
from nnkit.data.datasets import Dataset, labelled_feeds, several_inputs, unless_one_input
from nnkit.data.images import Preprocessing
from nnkit.errors import InputError
from nnkit.formats import preprocessing_for
from nnkit.ir import Array
from nnkit.model import Model
from nnkit.progress import progress
from nnkit.report import Report

if TYPE_CHECKING:
    import pandas as pd

CHECK_BYTES = 32 << 20
"""Of a model's tensors. To compare all layers on two runtimes takes about eight times as much."""


def compare(
    first: Model,
    second: Model | BackendLike | Dump | None = None,
    *,
    backends: Sequence[BackendLike | Dump] | None = None,
    inputs: Dataset | None = None,
    rtol: float | None = None,
    atol: float = Tolerance.atol,
    steps: float | None = None,
    seed: int = 0,
    pairs: Overrides | None = None,
    preprocess: Mapping[str, Any] | None = None,
) -> Report:
    """Say whether two models, or two backends on one model, are equal, and which layers differ.

    `backends` names one for each side: by default numpy and opencl for one model, and numpy
    twice for two. Your own `Backend` or function can stand for `second` or for a backend, and so
    can a folder or .npz of a device's tensors.

    `inputs` is one input, an array or iterable of them, or a folder of images or arrays;
    `preprocess` has options for images. Without `inputs`, both sides get noise from `seed`. For a
    model with state, several inputs are one stream.

    The result rests on the outputs of free runs, and a report that is not equal is false.
    A layer is a culprit if, given the same inputs on both sides, it is off by more than `rtol`
    times its largest value plus `atol`, or by more than `steps` if quantized. The defaults follow
    the dtypes. `pairs` overrides which tensors of the two models stand for each other.
    """
    other = second if isinstance(second, Model) else first
    _require_models(first)
    backends = _two_backends(second, backends)
    if all(map(_runs_one_model, backends)) and backends[0] == backends[1] and other is not first:
        raise InputError("one function or instance cannot run two models; give each side its own")
    for backend, own, foreign in zip(backends, (first, other), (other, first), strict=True):
        if own is not foreign and getattr(backend, "model", None) is foreign:
            raise InputError(f"{type(backend).__name__} was made for the other side's model")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number from 0, not {seed!r}")
    tolerance, options = Tolerance(rtol, atol, steps), preprocessing_for(first.module, preprocess)
    a, b = _side(first, backends[0]), _side(other, backends[1])
    has_dump = _has_dump((a, b))
    comparer = Comparer(a, b, tolerance, pairs, is_noise=inputs is None and not has_dump)
    if inputs is None and has_dump:
        inputs = comparer.dumped_inputs()
    elif inputs is not None:
        inputs = unless_one_input(first.graph, inputs)
    again = partial(compare, first, other, backends=backends, pairs=pairs, preprocess=preprocess)
    return _report((first, other), comparer, tolerance, inputs, options, seed, again)


def check_export(
    source: Model, written: Model, backends: tuple[str, str], inputs: Dataset | None
) -> Report:
    """As `compare`, but if the tensors are large, the report may keep none of an equal pair's."""
    sides, tolerance = map(_side, (source, written), backends), Tolerance()
    comparer = Comparer(next(sides), next(sides), tolerance, None, is_noise=inputs is None)
    comparer.max_bytes = CHECK_BYTES
    again = partial(compare, source, written, backends=backends)
    options = preprocessing_for(source.module, None)
    return _report((source, written), comparer, tolerance, inputs, options, 0, again)


def _report(
    models: tuple[Model, Model],
    comparer: Comparer,
    tolerance: Tolerance,
    inputs: Dataset | None,
    options: Preprocessing,
    seed: int,
    again: Callable[..., Report],
) -> Report:
    first, (a, b) = models[0], comparer.sides
    has_own_bar = inputs is not None and several_inputs(first.graph, inputs) is not None
    bar = nullcontext(lambda: None) if has_own_bar else progress("Comparing", STEPS)
    with closing(a.backend), closing(b.backend), bar as step_done:
        comparer.step_done = step_done
        if inputs is None:
            aggregate = _on_noise(comparer, seed)
        else:
            aggregate = _on_inputs(comparer, labelled_feeds(first.graph, inputs, options))
        if aggregate.result == "different" and not aggregate.culprits:
            aggregate.blame(Substitution(comparer.graphs, aggregate.worst).causes())
    aggregate.note(*(Finding("equal", text) for text in comparer.unexercised(aggregate.count)))
    if signatures := [x.module.entry for x in models if len(x.signatures) > 1]:
        aggregate.note(Finding("equal", f"only the signature {signatures[0]!r} was compared"))
    worst = {v.name: aggregate.worst.feeds[0][v.name] for v in first.inputs if inputs is not None}
    replay = Replay(again, choices_of(first.graph, inputs, seed, aggregate, worst))
    return Report(comparer, aggregate, tolerance, replay)


def _two_backends(second: Any, backends: Sequence[Any] | None) -> Sequence[BackendLike | Dump]:
    if is_dump(second) or isinstance(second, Backend) or callable(second):
        if backends is not None:
            raise InputError("give the dump or backend in backends, as in ('opencl', 'dump.npz')")
        return "numpy", second
    if second is not None:
        _require_models(second)
    if backends is None:
        return "numpy", ("opencl" if second is None else "numpy")
    if isinstance(backends, str) or not isinstance(backends, Sequence) or len(backends) != 2:
        raise InputError(f"backends must name two, as in ('numpy', 'opencl'), not {backends!r}")
    return backends


def _on_noise(comparer: Comparer, seed: int) -> Aggregate:
    noise = DefaultInputs(comparer, seed)
    aggregate = Aggregate(comparer.layers.none(), is_noise=True)
    for number, comparison in enumerate(noise.comparisons()):
        aggregate.add(comparison, str(number))
    aggregate.note(*noise.findings)
    return aggregate


def _has_dump(sides: Iterable[Side]) -> bool:
    return any(isinstance(side.backend, DumpBackend) for side in sides)


def _on_inputs(comparer: Comparer, inputs: Iterable[tuple[str, Mapping[str, Array]]]) -> Aggregate:
    aggregate = Aggregate(comparer.layers.none(), is_noise=False)
    try:
        for label, feeds in inputs:
            if aggregate.count and _has_dump(comparer.sides):
                raise InputError("a dump is of one run, so it takes one input")
            for suffix, part in in_fixed_batches(comparer.interface, feeds):
                aggregate.add(comparer.compare(part), label + suffix)
        aggregate.complete_worst()
    except SideRefused as refused:
        raise refused.refusal from refused.refusal.__cause__
    if not aggregate.count:
        raise InputError("inputs is empty; a generator can be used only once")
    return aggregate


def diff(first: Model, second: Model) -> pd.DataFrame:
    """The layers that were added, removed and changed, found without running either model."""
    from nnkit.comparison.static_diff import structural_diff

    _require_models(first, second)
    return structural_diff(first.graph, second.graph)


def _require_models(*models: object) -> None:
    for model in models:
        if not isinstance(model, Model):
            raise InputError(f"{model!r} is not a model; use nnkit.load first")


def _side(model: Model, backend: BackendLike | Dump) -> Side:
    graph, aliases = model.graph, model.module.aliases.get(model.module.entry)
    is_named = isinstance(backend, str) and backend.partition(":")[0] in BACKENDS
    side = partial(Side, graph, aliases=aliases)
    if model.module.changes:
        side = partial(side, label=model.module.label)
    if not is_named and is_dump(backend):
        return side(DumpBackend(graph, backend))
    if isinstance(backend, str | os.PathLike):
        return side(compile_graph(graph, str(backend)))
    return side(DumpingBackend(model, backend))


def _runs_one_model(backend: object) -> bool:
    """Whether it is a user's function or instance, which nnkit cannot give another model."""
    return (isinstance(backend, Backend) or callable(backend)) and not is_backend_class(backend)
