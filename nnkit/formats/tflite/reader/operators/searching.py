"""Operators that search a tensor, such as TOPK_V2, UNIQUE and non-maximum suppression."""

from __future__ import annotations

import contextlib
import struct
from dataclasses import fields
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from nnkit.errors import GraphError
from nnkit.formats.tflite.reader.context import TfliteCall, reads
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.ops.detection.postprocess import DetectionPostProcess


@reads("WHERE")
def where(call: TfliteCall, x: Value) -> Value:
    return call.op("Transpose", call.op("NonZero", call.stored(x)))


@reads("TOPK_V2")
def top_k(call: TfliteCall, x: Value, k: Value) -> list[Value]:
    operands = [call.copied(x), call.sketch.reshape(k, (1,))]
    values, indices = call.sketch.ops("TopK", operands, {}, [call.copied_quantization, None])
    return [values, call.op("Cast", indices, to=call.declared[-1].dtype)]


@reads("UNIQUE")
def unique(call: TfliteCall, x: Value) -> list[Value]:
    require(x.rank == 1, f"it needs a vector, not {x.type}")
    values, _, which, _ = call.sketch.ops("Unique", [call.stored(x)], {"sorted": False})
    return [values, call.op("Cast", which, to=call.declared[-1].dtype)]


@reads("BUCKETIZE")
def bucketize(call: TfliteCall, x: Value) -> Value:
    boundaries = np.array(call.options("BucketizeOptions").boundaries, np.float32)
    require((boundaries[:-1] <= boundaries[1:]).all(), "its boundaries are not in order")
    if x.dtype.kind != "f":
        x = call.op("Cast", x, to=np.float32)
    below = call.op("Less", call.op("Unsqueeze", x, [-1]), boundaries.astype(x.dtype))
    passed = call.op("Cast", call.op("Not", below), to=np.int32)
    return call.op("ReduceSum", passed, [-1], keepdims=False)


@reads("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(call: TfliteCall, *operands: Value) -> list[Value]:
    """Of boxes with equal scores, the first is chosen. LiteRT's order is unspecified."""
    indices, scores, count = call.sketch.ops("PaddedNonMaxSuppression", operands, {})
    return [indices, scores, count] if len(operands) == 6 else [indices, count]


@reads("TFLite_Detection_PostProcess")
def detection_post_process(
    call: TfliteCall, boxes: Value, scores: Value, anchors: Value
) -> list[Value]:
    """Unused output rows are 0. If a box's best classes tie, the first is chosen."""
    attrs = _flexible_options(call.operator.custom_options)
    return call.sketch.ops("DetectionPostProcess", [boxes, scores, anchors], attrs)


_GETTERS = {"int": "AsInt", "float": "AsFloat", "bool": "AsBool"}


def _flexible_options(data: bytes) -> dict[str, Any]:
    """Those that the op has an attribute for."""
    try:
        options = flexbuffers.GetRoot(data).AsMap
        attrs = {}
        for spec in fields(DetectionPostProcess):
            with contextlib.suppress(KeyError):
                attrs[spec.name] = getattr(options[spec.name], _GETTERS[str(spec.type)])
    except (ValueError, TypeError, IndexError, KeyError, OverflowError, struct.error):
        raise GraphError("its options are damaged") from None
    return attrs
