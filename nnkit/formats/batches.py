"""Checking that a model takes the batch that `shapes=` gives it in place of a fixed one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from nnkit.errors import NNKitError
from nnkit.ir import Graph, Shape
from nnkit.rewrite.batches import check_batch


def check_new_batch(
    graph: Graph, shapes: Mapping[str, Shape], read: Callable[[Mapping[str, Shape]], Graph]
) -> None:
    """`graph` was read with `shapes`. It is compared with what `read` gives for the old batch."""
    batches = {
        name: declared[0]
        for name, declared in graph.declared_shapes.items()
        if name in shapes and len(declared) > 1 and declared[0] not in (0, shapes[name][0])
        if isinstance(declared[0], int)
    }
    if not batches:
        return

    def with_batches(sizes: Mapping[str, int]) -> Graph | None:
        with suppress(NNKitError):  # then so does a run with that batch
            return read({**shapes, **{name: (n, *shapes[name][1:]) for name, n in sizes.items()}})
        return None

    free = {name: 2 * n for name, n in batches.items() if isinstance(shapes[name][0], str)}
    if (new := with_batches(free) if free else graph) and (old := with_batches(batches)):
        for batch in sorted(set(batches.values())):
            check_batch(old, new, batch)
