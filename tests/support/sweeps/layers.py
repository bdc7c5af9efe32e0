"""Layers, alone and beside what a runtime may merge with them."""

from functools import partial
from itertools import product

import numpy as np

from tests.support.expressions import C, Op, X, conv, deconv, depthwise, half, packed, pool
from tests.support.sweeps.common import DTYPES
from tests.support.tflite_files import SAME, VALID


def _kinds_of_weights(shape, axis=0):
    """As the input's dtype, weights and bias."""
    n = shape[axis]
    for weights in (
        C(*shape),
        X(*shape),
        half(*shape),
        packed(*shape, t="s8"),
        packed(*shape, t="w8", axis=axis),
        C(*shape, t="s8"),
        C(*shape, t="w8", axis=axis),
    ):
        yield "float32", weights, C(n)
    yield from (("float32", C(*shape), bias) for bias in (None, X(n), half(n), packed(n, t="s8")))
    yield "float32", X(*shape), None
    yield "q8", C(*shape, t="s8"), C(n, t="b32")
    yield "q8", C(*shape, t="w8", axis=axis), C(n, t="b32")
    yield "qu8", C(*shape, t="wu8"), C(n, t="b32")
    yield "q16", C(*shape, t="s8"), None


def convolutions():
    for kernel, stride, (depth, count) in product(
        (1, 3), (1, 2), [(6, 5), (4, 8), (1, 8), (1, 16), (2, 8)]
    ):
        channels = 6 if depth == 6 else 8
        for t, weights, bias in _kinds_of_weights((count, kernel, kernel, depth)):
            yield conv(X(2, 5, 6, channels, t=t), weights, bias, stride)
    for kernel, times in product((1, 3), (1, 2)):
        for t, weights, bias in _kinds_of_weights((1, kernel, kernel, 3 * times), 3):
            if (t, weights.t) != ("float32", "s8"):  # LiteRT's own kernel gets that wrong
                yield depthwise(X(2, 5, 6, 3, t=t), weights, bias, depth_multiplier=times)
    yield depthwise(X(1, 5, 6, 3), C(1, 3, 3, 3), C(3), depth_multiplier=0)
    yield depthwise(X(1, 5, 6, 1), C(1, 3, 3, 8), C(8), depth_multiplier=8)
    for kernel, stride, padding, dilation in product((2, 3), (1, 2, 3), (SAME, VALID), (1, 2)):
        options = {
            "padding": padding,
            "dilation_h_factor": dilation,
            "fused_activation_function": stride,
        }
        yield conv(X(1, 7, 8, 3), C(5, kernel, 3, 3), C(5), stride, **options)
        yield depthwise(X(1, 7, 8, 3), C(1, kernel, 3, 3), C(3), stride, **options)


def transposed_convolutions():
    for batch, kernel, stride, extra in product((1, 2), (1, 2, 3, 4), (1, 2, 3), (0, 1)):
        x, weights = X(batch, 3, 3, 6), C(5, kernel, kernel, 6)
        if extra < stride:
            yield deconv(x, weights, C(5), 3 * stride - extra, stride, padding=SAME)
            yield deconv(x, weights, C(5), 2 * stride + kernel + extra, stride, padding=VALID)
    for t, weights, bias in _kinds_of_weights((5, 3, 3, 6)):
        yield deconv(X(1, 3, 3, 6, t=t), weights, bias, 6, 2)
    yield deconv(X(1, 3, 3, 6), C(5, 3, 3, 6), C(5), 6, 2, fused_activation_function=1)


def images():
    for name, batch, kernel, stride, padding in product(
        ("MAX", "AVERAGE"), (1, 2), (1, 2, 3, 5), (1, 2), (SAME, VALID)
    ):
        yield pool(name, X(batch, 5, 6, 3), kernel, stride, padding=padding)
    for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        for size, options in product(
            [[6, 8], [7, 5], [2, 3], [1, 1], [3, 4], [9, 14]],
            [{}, {"align_corners": True}, {"half_pixel_centers": True}],
        ):
            yield from (
                Op(name, X(*shape), size, **options)
                for shape in [(2, 3, 4, 5), (1, 1, 1, 3), (1, 6, 10, 2)]
            )
        yield from (Op(name, X(1, 3, 4, 5, t=t), [6, 8]) for t in DTYPES)
    yield Op("L2_NORMALIZATION", X(3, 5))


def dense_layers():
    for shape, keeps in product(
        [
            (6,),
            (1, 6),
            (3, 6),
            (1, 3, 6),
            (2, 3, 6),
            (2, 3, 4, 6),
            (1, 1, 1, 6),
            (1, 2, 3),
            (2, 1, 2, 3),
            (12,),
            (2, 12),
        ],
        (False, True),
    ):
        for t, weights, bias in _kinds_of_weights((5, 6)):
            yield Op("FULLY_CONNECTED", X(*shape, t=t), weights, bias, keep_num_dims=keeps)
    for weights, keeps, activation in product(
        (C(5, 6), X(5, 6), C(5, 6, t="s8")), (False, True), (1, 3)
    ):
        yield Op(
            "FULLY_CONNECTED",
            X(2, 3, 6),
            weights,
            None,
            keep_num_dims=keeps,
            fused_activation_function=activation,
        )
    yield Op("FULLY_CONNECTED", C(3, 6), X(5, 6), None)


def matrix_products():
    yield Op("BATCH_MATMUL", X(2, 3, 6), C(6, 5, t="s8"))
    batches = [(), (1,), (2,), (1, 1), (1, 2), (2, 1), (2, 2)]
    for a, b, kind in product(batches, batches, (X, C)):
        yield Op("BATCH_MATMUL", X(*a, 3, 6), kind(*b, 6, 5))
    for a, kind, adj_x, adj_y in product(batches, (X, C), (False, True), (False, True)):
        yield Op(
            "BATCH_MATMUL",
            X(*a, *(3, 6)[:: -1 if adj_x else 1]),
            kind(*a, *(6, 5)[:: -1 if adj_y else 1]),
            adj_x=adj_x,
            adj_y=adj_y,
        )
    for a in batches:
        yield from (
            Op("BATCH_MATMUL", X(*a, 3, 6), b) for b in (half(*a, 6, 5), packed(*a, 6, 5, t="s8"))
        )
        yield from (
            Op("BATCH_MATMUL", X(*a, 3, 6, t=t), kind(*a, 6, 5, t=t))
            for t, kind in product(("q8", "q16"), (X, C))
        )
        yield from (
            Op("BATCH_MATMUL", C(*a, 3, 6), X(*a, 6, 5)),
            Op("BATCH_MATMUL", x := X(*a, 3, 3), x),
        )
        yield from (
            Op("BATCH_MATMUL", X(*a, 1, 6), X(*a, 6, 1)),
            Op("BATCH_MATMUL", X(*a, 3, 1), X(*a, 1, 5)),
        )


def neighbours():
    x, image = X(1, 3, 8), X(1, 4, 5, 8)
    y = Op("ABS", x)
    pointwise = partial(conv, weights=C(8, 1, 1, 8), bias=C(8))
    yield y, Op("NEG", y)
    yield x, y
    yield y, y
    yield y, C(3)
    yield Op("RESHAPE", x, [1, 3, 8])
    yield Op("SLICE", x, [0, 0, 0], [1, 3, 8])
    yield Op("SUB", x, Op("RESHAPE", x, [1, 3, 8]))
    yield Op("SUB", y, Op("RESHAPE", y, [1, 3, 8]))
    yield Op("CONCATENATION", y, Op("RESHAPE", y, [1, 3, 8]), axis=1)
    yield y, Op("RESHAPE", y, [1, 3, 8])
    for source in (x, y):
        for axis in (1, 2):
            halves = Op("SPLIT_V", source, [1, -1], axis, t=("float32",) * 2, num_splits=2)
            yield Op("NEG", halves)
    yield Op("NEG", Op("TOPK_V2", x, 2, t=("float32", "int32")), t="float32")
    for first in (
        pointwise(image),
        depthwise(image, C(1, 3, 3, 8), C(8)),
        Op("FULLY_CONNECTED", image, C(8, 8), C(8), keep_num_dims=True),
        Op("FULLY_CONNECTED", X(3, 8), C(8, 8), None),
        Op("FULLY_CONNECTED", X(3, 8), C(8, 8, t="s8"), C(8)),
        conv(image, C(8, 3, 3, 8, t="w8"), C(8)),
        conv(image, X(8, 3, 3, 8), C(8)),
        conv(image, C(8, 3, 3, 4), C(8)),
        Op("BATCH_MATMUL", x, C(8, 8)),
    ):
        for name, shape in product(("ADD", "MUL"), [(), (8,)]):
            yield Op(name, first, C(*shape))
        yield first, Op("MUL", first, C(8))
        yield first, Op("RELU", first)
    for name, shape, kernel, padding in product(("ADD", "MUL"), [(), (8,)], (1, 3), (SAME, VALID)):
        before = Op(name, image, C(*shape))
        yield conv(before, C(8, kernel, kernel, 8), C(8), padding=padding)
        yield conv(before, C(8, kernel, kernel, 4), C(8), padding=padding)
        yield conv(before, C(8, kernel, kernel, 8, t="w8"), C(8), padding=padding)
    for pads, value in product(
        [[[0, 0], [1, 2], [2, 1], [0, 0]], [[0, 0], [0, 0], [0, 0], [0, 4]]], (0.0, -1.0)
    ):
        padded, channels = Op("PADV2", image, pads, value), 8 + pads[3][1]
        for padding in (SAME, VALID):
            for name in ("MAX", "AVERAGE"):
                yield pool(name, padded, padding=padding)
            yield conv(padded, C(8, 3, 3, channels), C(8), padding=padding)
            yield depthwise(padded, C(1, 3, 3, channels), C(channels), padding=padding)
        shape = np.add(image.shape, np.sum(pads, 1)).tolist()
        yield from (
            Op("ADD", padded, other)
            for other in (X(*shape), C(channels), X(channels), X(1, 1, 1, 1))
        )
        yield Op("ADD", X(*shape), padded)
    yield conv(
        Op("MIRROR_PAD", image, [[0, 0], [1, 1], [1, 1], [0, 0]]),
        C(8, 3, 3, 8),
        C(8),
        padding=VALID,
    )
    for source in (x, image, X(2, 3, 6)):
        for axes in ([-1], [1], [1, 2]):
            centred = Op("SUB", source, mean := Op("MEAN", source, axes, keep_dims=True))
            for square in (
                Op("MUL", centred, centred),
                Op("SQUARE", centred),
                Op("SQUARED_DIFFERENCE", source, mean),
            ):
                variance = Op("ADD", Op("MEAN", square, axes, keep_dims=True), 0.1)
                yield Op("MUL", centred, Op("RSQRT", variance))
            yield Op("DIV", centred, Op("SQRT", variance))
    yield Op("MUL", x, Op("LOGISTIC", x))
    yield from (Op(name, Op("NEG", y), Op("EXP", y)) for name in ("SUB", "DIV"))
    yield from (
        Op("SUB", Op("MEAN", x, [2], keep_dims=True), y),
        Op("SUB", Op("EXP", X(1, 1, 8)), y),
        Op("MUL", Op("EXP", X(1, 1, 1)), x),
    )
    yield Op("CAST", Op("LESS", y, 1.0, t="bool"), t="float32")
    yield Op("CAST", Op("CAST", y, t="int32"), t="float32")
    yield Op(
        "MUL",
        Op("CAST", Op("LOGICAL_NOT", Op("EQUAL", X(1, 3, 8, t="int32"), 0, t="bool")), t="float32"),
        y,
    )
    yield Op("ADD", Op("GATHER", C(7, 8), X(6, t="int32", within=(0, 7))), C(8))
    yield Op("RESHAPE", Op("TRANSPOSE", Op("RESHAPE", y, [3, 2, 4]), [1, 0, 2]), [6, 4])
    yield Op("TRANSPOSE", Op("TRANSPOSE", image, [0, 3, 1, 2]), [0, 2, 1, 3])
    for channels in (8, 16):
        first = depthwise(
            X(1, 4, 5, channels), C(1, 3, 3, channels), C(channels), fused_activation_function=3
        )
        yield first, conv(first, C(8, 1, 1, channels), C(8))
        yield conv(first, C(8, 1, 1, channels), C(8), 2)
