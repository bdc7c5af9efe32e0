"""Giving a model that was made for one sample another batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nnkit.edits.base import model_edit
from nnkit.edits.editable import EditableModel
from nnkit.errors import InputError
from nnkit.ir import UNKNOWN, Graph, Value, names_in
from nnkit.model import checked_shape
from nnkit.passes.batching import batched
from nnkit.rewrite import with_input_shapes


@model_edit
def set_batch(
    model: EditableModel,
    size: int | str | None = "batch",
    *,
    inputs: Mapping[str, int] | Sequence[str] | None = None,
) -> None:
    """Give a model for one sample a batch of `size`: a number, or a name for a free batch.

    Each sample gets the result that it would get alone. `inputs` lists the inputs that differ by
    sample, or has the batch axis for each, as in `{"x": 0, "state": 1}`. By default that is axis 0
    of all but scalars.
    """
    graph = model.graph
    [dim] = checked_shape("the batch", [size])
    if dim in (0, "") or isinstance(size, bool) or (isinstance(dim, str) and dim.isdecimal()):
        raise InputError(f"a batch must be a positive number or a name, not {size!r}")
    axes = _batch_axes(model, inputs)
    # A batch that is only declared as free may still be 1 in a Reshape.
    named = {graph.value(name).shape[axis] for name, axis in axes.items()} - {1}
    if named:
        graph = with_input_shapes(
            graph,
            {x.name: tuple(1 if d in named else d for d in x.shape) for x in graph.own_inputs},
        )
    dim = "batch" if dim == UNKNOWN else dim
    if dim in _dim_names(graph):
        raise InputError(f"{graph.name} has another dim named {dim!r}; give the batch another name")
    model.graph = graph if dim == 1 else batched(graph, dim, axes)
    for old, new in zip(graph.own_outputs, model.graph.own_outputs, strict=True):
        if old.rank != new.rank:  # these count axes
            entry = model.outputs.get(old.name, {})
            entry.pop("dimension_names", None)
            entry.get("content", {}).pop("range", None)


def _may_start_with_time(x: Value) -> bool:
    is_free = x.rank > 0 and isinstance(x.shape[0], str) and "batch" not in x.shape[0].lower()
    return is_free and x.rank < 4 and x.shape[1:2] in ((), (1,))


def _dim_names(graph: Graph) -> set[str]:
    return {name for value in graph.values for dim in value.shape for name in names_in(dim)}


def _batch_axes(
    model: EditableModel, inputs: Mapping[str, int] | Sequence[str] | None
) -> dict[str, int]:
    if inputs is None:
        inputs = [x.name for x in model.graph.own_inputs if x.rank]
        for x in filter(_may_start_with_time, model.graph.own_inputs):
            raise InputError(
                f"{x.name!r} is {x.type}, whose first axis may be time; "
                "give inputs={name: axis} for the inputs that differ by sample"
            )
    if not isinstance(inputs, Mapping):
        inputs = dict.fromkeys([inputs] if isinstance(inputs, str) else inputs, 0)
    if not inputs:
        raise InputError(f"{model.graph.name} has no input with an axis for a batch")
    axes = {}
    for name, axis in inputs.items():
        x = model.input(name)
        is_axis = isinstance(axis, int) and -x.rank <= axis < x.rank
        if not (is_axis and (x.shape[axis] == 1 or isinstance(x.shape[axis], str))):
            raise InputError(
                f"{name!r} is {x.type}, so its axis {axis!r} is no batch of 1; "
                "give inputs={name: axis} for the inputs that differ by sample"
            )
        axes[name] = axis % x.rank
    return axes
