"""Tracking which blobs share memory in Caffe, since an in-place layer changes all of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnkit.formats.caffe.records import Layer

SHARED = "SharedData"
"""The type of an added layer, whose first bottom takes over the elements of its second."""


def with_shared_changes(layers: Sequence[Layer]) -> Iterator[Layer]:
    """After a change in place, a further layer for each other blob in which that will be seen."""
    last_read = {name: place for place, layer in enumerate(layers) for name in layer.bottoms}
    sharers: dict[str, list[str]] = {}
    # Blobs that were read since they were written. Only other runtimes change one in place.
    read: set[str] = set()
    for place, layer in enumerate(layers):
        yield layer
        changed = [top for top in layer.tops if top in layer.bottoms]
        for top in read.intersection(changed, sharers):
            sharers.pop(top).remove(top)
        read.update(layer.bottoms)
        read.difference_update(layer.tops)
        if _shares_its_bottom(layer):
            group = sharers.setdefault(layer.bottoms[0], [layer.bottoms[0]])
            group += [top for top in layer.tops if top not in group]
            sharers |= dict.fromkeys(layer.tops, group)
            continue
        for top in changed:
            for other in sharers.get(top, ()):
                if other != top and (other not in read or last_read[other] > place):
                    ends = {"bottom": [other, top], "top": [other]}
                    yield Layer(f"{layer.name}/shared", SHARED, (other, top), (other,), ends)


def _shares_its_bottom(layer: Layer) -> bool:
    if len(layer.bottoms) != 1:
        return False
    if layer.type == "Permute":
        order = layer.params("permute_param").order
        return list(order) == list(range(len(order)))
    is_whole = layer.type in ("Concat", "Slice") and len(layer.tops) == 1
    return is_whole or layer.type in ("Flatten", "Reshape", "Split")
