"""How close a quantized graph's outputs are to the float graph's, and whether that is enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnkit.data.scores import class_count
from nnkit.errors import InputError
from nnkit.ir import Array, Graph
from nnkit.ops import OPS, Interpreter
from nnkit.quantization.samples import Feeds

Outputs = Mapping[str, Array]
Metric = Callable[[Outputs, Outputs], float]

# The share of the inputs whose margins tell how many are near a tie.
_NEAR_TIES = 0.4
_RIVALS = 4
# From 100 inputs, the share of changed answers can be underestimated by this factor.
_MARGIN_OF_SAFETY = 1.5
# A count or a user's metric tells that a goal is missed, but not by how much.
_UNKNOWN_EXCESS = 1.3


class Quality(NamedTuple):
    error: float
    """The worst output's root-mean-square error, as a fraction of its root mean square."""
    agreement: float | None = None
    """For a classifier, the share of the inputs with the float model's answer."""
    expected_agreement: float | None = None
    """The same as the errors and the margins between classes predict it, which varies far less."""
    metric: float | None = None


def scores_of(graph: Graph) -> str | None:
    """For a classifier, its scores before any final Softmax."""
    if len(graph.own_outputs) != 1:
        return None
    [y] = graph.own_outputs
    is_one_row = not any(isinstance(dim, str) for dim in y.shape[1:])
    if not (class_count(graph, y) and is_one_row and y.type.real.dtype.kind == "f"):
        return None
    name = y.name
    while (node := graph.producer(name)) and (OPS[node.op].rearranges or OPS[node.op].converts):
        name = node.present_inputs[0]
    return node.present_inputs[0] if node and "Softmax" in node.op else y.name


def real_results(graph: Graph, samples: Sequence[Feeds]) -> list[dict[str, Array]]:
    """The outputs as real numbers, and a classifier's scores under the empty name."""
    interpreter, scores = Interpreter(graph), scores_of(graph)
    names = {y.name: y for y in graph.own_outputs} | ({"": graph.value(scores)} if scores else {})
    found = []
    for feeds in samples:
        given = {k: q.quantize(x) if (q := graph.value(k).quant) else x for k, x in feeds.items()}
        results = interpreter.run(given, [scores] if scores else ())
        found.append(
            {
                k: y.quant.dequantize(results[y.name]) if y.quant else results[y.name]
                for k, y in names.items()
            }
        )
    return found


def relative_errors(exact: Sequence[Outputs], found: Sequence[Outputs]) -> dict[str, float]:
    """Squared. An output whose shape differs, as a detector's may, counts as wholly wrong."""
    errors = {}
    for name in exact[0]:
        noise = signal = 0.0
        for ours, theirs in zip(exact, found, strict=True):
            x, y = ours[name].astype(np.float64), theirs[name].astype(np.float64)
            x, y = (x, y) if x.shape == y.shape else (x, np.zeros_like(x))
            x, y = x[is_finite := np.isfinite(x)], y[is_finite]
            noise, signal = noise + np.square(x - y).sum(), signal + np.square(x).sum()
        errors[name] = float(np.nan_to_num(noise / signal if signal else float(noise > 0), nan=1))
    return errors


def measured(
    exact: Sequence[Outputs], found: Sequence[Outputs], margins: Array | None, metric: Metric | None
) -> Quality:
    """`margins` are between the float model's two best scores, on all inputs."""
    outputs = ([{k: x for k, x in each.items() if k} for each in side] for side in (exact, found))
    is_classifier = margins is not None and "" in found[0]
    quality = measured_by_outputs(next(outputs), next(outputs), is_classifier, metric)
    if margins is None or not is_classifier:
        return quality
    scores = (np.concatenate([_by_sample(each[""]) for each in side]) for side in (exact, found))
    return quality._replace(
        expected_agreement=_expected_agreement(next(scores), next(scores), margins)
    )


def measured_by_outputs(
    exact: Sequence[Outputs], found: Sequence[Outputs], is_classifier: bool, metric: Metric | None
) -> Quality:
    """All but the expected agreement, which needs the scores before a Softmax."""
    quality = Quality(math.sqrt(max(relative_errors(exact, found).values())))
    if metric:
        pairs = zip(exact, found, strict=True)
        quality = quality._replace(metric=float(np.mean([metric(*pair) for pair in pairs])))
    if is_classifier:
        answers = (np.concatenate(list(map(answer_of, side))) for side in (exact, found))
        quality = quality._replace(agreement=float(np.mean(np.equal(*answers))))
    return quality


def answer_of(outputs: Outputs) -> Array:
    """A classifier's best class for each sample in the batch."""
    [scores] = outputs.values()
    return np.asarray(_by_sample(scores).argmax(1))


def _by_sample(scores: Array) -> Array:
    return scores.reshape(-1, max(scores.shape[scores.ndim > 1 :]))


def margins_of(exact: Sequence[Outputs]) -> Array | None:
    if "" not in exact[0]:
        return None
    scores = np.concatenate([_by_sample(each[""]) for each in exact])
    return np.diff(np.sort(scores)[:, -2:])[:, 0]


def _expected_agreement(exact: Array, found: Array, margins: Array) -> float:
    """An answer changes where an error exceeds its margin. Margins are taken as exponential."""
    best = np.argsort(-exact)[:, : 1 + _RIVALS]
    errors = np.take_along_axis(found - exact, best, 1)
    shifts = np.abs(errors[:, 1:] - errors[:, :1])
    rate = -math.log(1 - _NEAR_TIES) / max(float(np.quantile(margins, _NEAR_TIES)), 1e-30)
    return float(1 - np.mean(1 - np.exp(-rate * shifts)) / 2)


@dataclass(frozen=True)
class Goal:
    min_agreement: float | None = None
    max_error: float | None = None
    metric: Metric | None = None
    min_metric: float | None = None

    def __post_init__(self) -> None:
        for name, most in ("min_agreement", 1), ("max_error", math.inf):
            given = getattr(self, name)
            if given is not None and not (isinstance(given, int | float) and 0 <= given <= most):
                raise InputError(f"{name} must be a fraction, not {given!r}")
        if self.min_metric is not None and not callable(self.metric):
            raise InputError("min_metric needs a metric: a function of two dicts of outputs")

    def __bool__(self) -> bool:
        return (self.min_agreement, self.max_error, self.min_metric) != (None, None, None)

    def excess(self, quality: Quality) -> float:
        """By what factor the error is too large, as far as that can be told. 1 or less is met."""
        factors = [0.0]
        if self.min_agreement is not None:
            assert quality.agreement is not None and quality.expected_agreement is not None
            changed = _MARGIN_OF_SAFETY * (1 - quality.expected_agreement)
            factors.append(changed / max(1 - self.min_agreement, 1e-4))
            factors.append(_UNKNOWN_EXCESS * (quality.agreement < self.min_agreement))
        if self.max_error is not None:
            factors.append(quality.error / max(self.max_error, 1e-6))
        if self.min_metric is not None:
            factors.append(_UNKNOWN_EXCESS * (not (quality.metric or 0) >= self.min_metric))
        return max(factors)
