"""Inputs for a model whose interface a target may have changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from nnkit.data.datasets import Dataset, labelled_feeds
from nnkit.data.feeds import seeded_feeds, state_feeds
from nnkit.data.images import Preprocessing
from nnkit.errors import NNKitError
from nnkit.ir import Array, Graph, nested_nodes

Feeds = Mapping[str, Array]
Samples = Callable[[Graph], Iterable[Feeds]]
"""Gives inputs in the batches and dtypes that a graph takes, as often as it is called."""
MAX_SAMPLES = 32


def samples_of(
    source: Graph, inputs: Dataset | None = None, options: Preprocessing | None = None
) -> Samples:
    """The user's first inputs, or else a seeded one if any can be made."""
    options = options or Preprocessing()
    given = (
        [] if inputs is None else list(islice(labelled_feeds(source, inputs, options), MAX_SAMPLES))
    )

    def samples(graph: Graph) -> Iterator[Feeds]:
        if graph.missing_weights or any(node.op == "Opaque" for node in nested_nodes(graph)):
            return
        found = (row for _, feeds in given for row in _fitted(graph, feeds))
        if not given:
            with suppress(NNKitError):
                found = (feeds for feeds in [seeded_feeds(graph, 0)])
        yield from (state_feeds(graph, {}) | dict(feeds) for feeds in islice(found, MAX_SAMPLES))

    return samples


def _fitted(graph: Graph, feeds: Feeds) -> Iterator[Feeds]:
    whole = {x.name: feeds[x.name].astype(x.dtype) for x in graph.own_inputs}
    batched = [x.name for x in graph.own_inputs if not x.type.admits(whole[x.name].shape)]
    for row in range(len(whole[batched[0]]) if batched else 1):
        yield whole | {name: whole[name][row : row + 1] for name in batched}
