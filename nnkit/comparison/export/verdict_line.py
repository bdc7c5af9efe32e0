"""The verdict in one line: the result, its reasons, the outputs' error, and what was done."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnkit.comparison.aggregate import Aggregate
from nnkit.comparison.layerwise import HOST_STEP, Unmatched

_MAX_NAMED, _MAX_REMARKS = 3, 8


def verdict_parts(aggregate: Aggregate) -> tuple[str, str]:
    """The result with how much was compared, and the details."""
    findings, culprits = aggregate.findings, aggregate.culprits
    # The worst come first, and the rest keep their order.
    reasons = [
        x.text for kind in ("different", "inconclusive") for x in findings if x.result == kind
    ]
    remarks = _first([x.text for x in findings if x.result == "equal"], _MAX_REMARKS)
    details = [*_first(reasons, _MAX_NAMED), _error(aggregate)]
    if culprits:
        more = f" and {len(culprits) - _MAX_NAMED} more" if len(culprits) > _MAX_NAMED else ""
        head = f"Different at {', '.join(map(repr, culprits[:_MAX_NAMED]))}{more}"
    elif reasons:
        head = aggregate.result.capitalize()
    else:
        head = "Equal within tolerance"
    return f"{head} ({'; '.join(_extent(aggregate))})", "; ".join([*details, *remarks])


def _first(texts: Sequence[str], count: int) -> list[str]:
    return [*texts[:count], *([f"and {len(texts) - count} more"] if len(texts) > count else [])]


def _extent(aggregate: Aggregate) -> Iterator[str]:
    verdicts = [layer.verdict for layer in aggregate.layers]
    compared = sum(verdict.status != "not compared" for verdict in verdicts)
    inputs = f" on {aggregate.count} inputs" if aggregate.count > 1 else ""
    yield f"{compared} of {len(verdicts)} layers compared{inputs}"
    if inputs and not aggregate.is_noise and aggregate.top1 is not None:
        yield f"top-1 agrees on {aggregate.top1:.1%}"
    for names, which in zip(aggregate.unmatched, Unmatched._fields, strict=True):
        if names and compared:
            yield f"{len(names)} unmatched in the {which} model"
    if on_host := sum(verdict.note == HOST_STEP for verdict in verdicts):
        yield f"NumPy ran {on_host} in place of the device"


def _error(aggregate: Aggregate) -> str:
    if not (outputs := aggregate.outputs.values()):
        return "no output's error could be measured"
    text = f"the outputs are off by at most {max(output.largest for output in outputs):.2g}"
    if shares := [output.error for output in outputs if output.is_quantized]:
        text += f", and by {max(shares):.1%} of their spread"
    return text
