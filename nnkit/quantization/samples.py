"""Reading inputs once, and keeping a bounded, seeded choice of them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnkit.data.datasets import Dataset, as_several, labelled_feeds
from nnkit.data.feeds import state_feeds
from nnkit.data.images import Preprocessing
from nnkit.errors import InputError
from nnkit.ir import Array, Graph
from nnkit.ops import Interpreter

Feeds = Mapping[str, Array]

MIN_INPUTS = 8
_MAX_KEPT = 512
_MAX_KEPT_BYTES = 160 << 20
_HELD_OUT_EVERY = 5


class Sample(dict[str, Array]):
    """One input's arrays, with its file's name or its number."""

    def __init__(self, feeds: Feeds, label: str) -> None:
        super().__init__(feeds)
        self.label = label


class Samples(NamedTuple):
    calibrating: Sequence[Sample]
    held_out: Sequence[Sample]


def read_samples(
    graph: Graph, inputs: Dataset, options: Preprocessing, held_out: Dataset | None = None
) -> Samples:
    """Without inputs that are `held_out`, every fifth is."""
    kept = kept_inputs(graph, inputs, options)
    if len(kept) < MIN_INPUTS:
        raise InputError(
            f"calibrating takes at least {MIN_INPUTS} different inputs, and 100 are better, "
            f"but there {'is' if len(kept) == 1 else 'are'} only {len(kept)}"
        )
    if not any(x.min() < x.max() for feeds in kept for x in feeds.values() if x.size) and any(
        x.size > 1 for x in kept[0].values()
    ):
        raise InputError("each input holds one number throughout; calibrate on real inputs")
    if held_out is not None:
        return Samples(kept, kept_inputs(graph, held_out, options))
    is_held = [number % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1 for number in range(len(kept))]
    return Samples(*([x for x, y in zip(kept, is_held, strict=True) if y == z] for z in (0, 1)))


def kept_inputs(graph: Graph, inputs: Dataset, options: Preprocessing) -> list[Sample]:
    """Single samples with their state, without repeats. Each has the same chance to be kept."""
    kept: dict[bytes, tuple[int, Sample]] = {}
    room = _MAX_KEPT
    for number, feeds in enumerate(_with_state(graph, _rows(graph, inputs, options))):
        size = sum(x.nbytes for x in feeds.values())
        room = min(room, max(_MAX_KEPT_BYTES // max(size, 1), 2 * MIN_INPUTS))
        digest = hashlib.sha256(b"".join(x.tobytes() for x in feeds.values())).digest()
        kept.setdefault(digest, (number, feeds))
        while len(kept) > room:
            del kept[max(kept)]
    if not kept:
        raise InputError("there are no inputs")
    return [feeds for _, feeds in sorted(kept.values(), key=lambda entry: entry[0])]


def _rows(graph: Graph, inputs: Dataset, options: Preprocessing) -> Iterator[Sample]:
    batches = {x.shape[0] if x.rank > 1 else 0 for x in graph.own_inputs}
    has_batch = len(batches) == 1 and isinstance(min(batches), str) and not graph.variables
    for label, feeds in labelled_feeds(graph, as_several(graph, inputs), options, title="Reading"):
        for name, x in feeds.items():
            if x.dtype.kind == "f" and not np.isfinite(x).all():
                raise InputError(f"input {label}: {name!r} holds NaN or infinity")
        label = Path(label).name
        if has_batch and (count := len(next(iter(feeds.values())))) != 1:
            for i in range(count):
                yield Sample({k: x[i : i + 1].copy() for k, x in feeds.items()}, f"{label}[{i}]")
        else:
            yield Sample(feeds, label)


def _with_state(graph: Graph, stream: Iterator[Sample]) -> Iterator[Sample]:
    """The inputs of a model with state are one stream, as in a comparison."""
    interpreter, state = Interpreter(graph), dict[str, Array]()
    for feeds in stream:
        yield (whole := Sample(feeds | state_feeds(graph, state), feeds.label))
        if graph.variables:
            results = interpreter.run(whole)
            state = {x.name: results[x.written] for x in graph.variables if x.written}
