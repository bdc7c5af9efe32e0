"""Letting one operator do the work of its neighbours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import TypeGuard

import numpy as np
import tflite

from nnkit.formats.tflite.writer.drafts import Draft
from nnkit.ir import Graph, Value

_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")


def fused(graph: Graph, drafts: Sequence[Draft], for_device: bool) -> list[Draft]:
    drafts = _without_repeated_steps(graph, drafts)
    uses = Counter([*(x for draft in drafts for x in draft.inputs), *graph.own_outputs])
    lasting = cache(lambda: _in_the_first_source(graph))  # targets ask about each pair of nodes
    makers: dict[object, Draft] = {}
    kept: dict[Draft, None] = {}
    for draft in drafts:
        if draft.name == "ADD" and not draft.original and _is_vector(draft.inputs[0]):
            draft.inputs.reverse()
        x = draft.inputs[0] if draft.inputs and not draft.original else None
        maker = makers.get(x)
        if maker and uses[x] == 1 and _joins(maker, draft, lasting):
            maker.outputs, draft = draft.outputs, maker
        elif maker and _only_flattens_for(maker, draft, for_device) and x not in lasting():
            draft.inputs[0] = maker.inputs[0]
            uses.update({x: -1, maker.inputs[0]: bool(uses[x] > 1)})
            if not uses[x]:
                del kept[maker]
        kept[draft] = None
        makers |= dict.fromkeys(draft.outputs, draft)
    return list(kept)


def _without_repeated_steps(graph: Graph, drafts: Sequence[Draft]) -> list[Draft]:
    """Each node's writer reads or narrows the shapes that it needs, though others did before."""
    seen: dict[Hashable, Value] = {}
    twins: dict[object, Value] = {}
    kept = []
    for draft in drafts:
        draft.inputs = [twins.get(x, x) for x in draft.inputs]
        if draft.name in ("SHAPE", "CAST") and not draft.original:
            [y] = draft.outputs
            first = seen.setdefault((draft.name, draft.inputs[0], y.type), y)
            if first is not y and y.name not in graph:
                twins[y] = first
                continue
        kept.append(draft)
    return kept


def _is_vector(x: object) -> TypeGuard[Value]:
    return isinstance(x, Value) and x.data is not None and x.rank == 1 and x.dtype == np.float32


def _joins(host: Draft, draft: Draft, lasting: Callable[[], set[Value]]) -> bool:
    """Whether `host` takes on the work of its only user. `lasting` results keep their shapes."""
    if joins_as_activation(host, draft) or _joins_as_bias(host, draft):
        return True
    return _joins_as_int32(host, draft) or _joins_as_leading_axes(host, draft, lasting)


def _joins_as_int32(search: Draft, cast: Draft) -> bool:
    if (search.name, cast.name) not in (("ARG_MAX", "CAST"), ("ARG_MIN", "CAST")):
        return False
    if search.original or cast.outputs[0].dtype != np.int32:
        return False
    search.options["output_type"] = tflite.TensorType.INT32
    return True


def _joins_as_bias(dense: Draft, add: Draft) -> bool:
    """A MatMul of more than two axes has its bias as an Add."""
    if (dense.name, add.name) != ("FULLY_CONNECTED", "ADD") or dense.original:
        return False
    [x], [y], own, bias = dense.outputs, add.outputs, dense.inputs[2], add.inputs[1]
    if not (_is_vector(own) and _is_vector(bias) and bias.shape == own.shape) or np.any(own.data):
        return False
    if x.type != y.type or x.quant or dense.options["fused_activation_function"]:
        return False
    dense.inputs[2] = bias
    return True


def joins_as_activation(host: Draft, clamp: Draft) -> bool:
    """Whether it can be the option of `host`, which is then set."""
    is_layer = any(word in host.name for word in ("CONV", "POOL", "FULLY_CONNECTED"))
    if clamp.name not in _CLAMPS or not (is_layer or host.name in ("ADD", "SUB", "MUL", "DIV")):
        return False
    [x], [y] = host.outputs, clamp.outputs
    is_free = host.options.get("fused_activation_function") == 0
    if not is_free or x.quant != y.quant or x.type.real.dtype.kind != "f":
        return False
    host.options["fused_activation_function"] = getattr(tflite.ActivationFunctionType, clamp.name)
    return True


def _only_flattens_for(reshape: Draft, dense: Draft, for_device: bool) -> bool:
    """FULLY_CONNECTED takes any shape as rows, though not on a GPU."""
    if (reshape.name, dense.name) != ("RESHAPE", "FULLY_CONNECTED") or reshape.original:
        return False
    x, [rows] = reshape.inputs[0], reshape.outputs
    is_plain = isinstance(x, Value) and x.rank and x.type.size and x.quant == rows.quant
    if for_device and isinstance(x, Value) and isinstance(weights := dense.inputs[1], Value):
        is_plain = is_plain and x.shape[-1:] == rows.shape[-1:] and not weights.quant
    return bool(is_plain) and rows.rank == 2


def _joins_as_leading_axes(dense: Draft, reshape: Draft, lasting: Callable[[], set[Value]]) -> bool:
    """It can give its result the leading axes of its input."""
    if (dense.name, reshape.name) != ("FULLY_CONNECTED", "RESHAPE") or dense.original:
        return False
    x, [rows], [y] = dense.inputs[0], dense.outputs, reshape.outputs
    if not (isinstance(x, Value) and y.type.size) or rows in lasting():
        return False
    if (y.shape, y.quant) != ((*x.shape[:-1], rows.shape[-1]), rows.quant):
        return False
    dense.options["keep_num_dims"] = True
    return True


def _in_the_first_source(graph: Graph) -> set[Value]:
    """Not the values that a reader or a writer has added since, to spell out a layer."""
    origins = [(value, origin) for value in graph.values for origin in value.origins]
    is_export = any(origin.is_inherited for _, origin in origins)
    return {value for value, o in origins if o.is_inherited == is_export and not o.steps}
