"""BatchNorm, MVN, LRN and Normalize."""

from __future__ import annotations

import numpy as np

from nnkit.formats.caffe.context import NEAR_ONE, NEAR_ZERO, CaffeCall, image_size, reads
from nnkit.formats.caffe.layers.arithmetic import aligned, scaled
from nnkit.formats.caffe.records import Params
from nnkit.formats.caffe.weights import Spread
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.rewrite.moments import moments


@reads("BatchNorm", params="batch_norm_param")
def batch_norm(call: CaffeCall, p: Params, x: Value) -> Value:
    channels = x.shape[1:2]
    sums = call.array("mean", channels, NEAR_ZERO)
    squares = call.array("variance", sums.shape, NEAR_ONE)
    count = call.array("scale factor", (), Spread(1, 0))
    if not (p.use_global_stats if "use_global_stats" in p else not call.is_training):
        _, centered, variance = moments(call.sketch, x, [0, *range(2, x.rank)])
        return call.op("Div", centered, call.op("Sqrt", call.op("Add", variance, p.eps)))
    with np.errstate(all="ignore"):
        factor = 1 / count if count else count
        mean = call.constant("mean", np.asarray(sums * factor))
        deviation = call.constant("deviation", np.asarray(np.sqrt(squares * factor + p.eps)))
    centered = call.op("Sub", x, aligned(call, mean, x, 1))
    return call.op("Div", centered, aligned(call, deviation, x, 1))


@reads("MVN", params="mvn_param")
def mean_variance(call: CaffeCall, p: Params, x: Value) -> Value:
    """Unlike in BatchNorm, eps is added after the root. The top always has four axes."""
    require(x.rank <= 4, f"it needs at most four axes, not {x.type}")
    if x.rank < 4:
        x = call.op("Unsqueeze", x, list(range(x.rank, 4)))
    _, centered, variance = moments(call.sketch, x, [1, 2, 3] if p.across_channels else [2, 3])
    if not p.normalize_variance:
        return centered
    return call.op("Div", centered, call.op("Add", call.op("Sqrt", variance), p.eps))


@reads("LRN", params="lrn_param")
def local_response(call: CaffeCall, p: Params, x: Value) -> Value:
    """Within a channel, Caffe ignores k."""
    image_size(x)
    size = p.local_size
    require(size % 2, f"local_size must be odd, not {size}")
    if p.norm_region == "ACROSS_CHANNELS":
        return call.op("LRN", x, size=size, alpha=p.alpha, beta=p.beta, bias=p.k)
    squares, pads = call.op("Mul", x, x), (size // 2,) * 4
    means = call.op(
        "AveragePool", squares, kernel_shape=(size, size), pads=pads, count_include_pad=True
    )
    return call.op("Mul", x, call.op("Pow", scaled(call, means, p.alpha, 1), -p.beta))


@reads("Normalize", params="norm_param")
def normalize(call: CaffeCall, p: Params, x: Value) -> Value:
    require(x.rank > 1, f"{x.type} has no channels")
    scale = call.blob("scale", () if p.channel_shared else x.shape[1:2], NEAR_ONE)
    axes = list(range(1, x.rank if p.across_spatial else 2))
    squares = call.op("ReduceSum", call.op("Mul", x, x), axes)
    unit = call.op("Div", x, call.op("Sqrt", call.op("Add", squares, p.eps)))
    return call.op("Mul", unit, aligned(call, scale, x, 1))
