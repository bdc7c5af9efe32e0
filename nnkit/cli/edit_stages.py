"""A list of passes, divided at its edits, whose changes a check must take as intended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nnkit.edits import EditPass
from nnkit.ir import nested_nodes
from nnkit.model import Model
from nnkit.passes.base import Transform


class Stages(NamedTuple):
    reference: Model
    """What the written file must equal: the model after the last edit, or else the source."""
    result: Model
    earlier: list[tuple[Model, Model]]
    """Pairs that must be equal too: the source or an edit's result, and what the next edit got."""


def staged(source: Model, transforms: Sequence[Transform]) -> Stages:
    reference, model, earlier = source, source, []
    for transform in transforms:
        if not isinstance(transform, EditPass):
            model = model.apply(transform)
            continue
        can_run = all(node.op != "Opaque" for node in nested_nodes(model.graph))
        if can_run and (reference is source or reference.graph is not model.graph):
            earlier.append((reference, _without_path(model)))
        model = model.apply(transform)
        reference = _without_path(model)
    return Stages(reference, model, earlier)


def _without_path(model: Model) -> Model:
    """So that it runs on NumPy, since no file holds it."""
    return Model(replace(model.module, path=None))
