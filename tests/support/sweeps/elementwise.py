"""Elementwise operators and reductions."""

from functools import partial
from itertools import combinations, product

import numpy as np

from tests.support.expressions import C, Op, X, half, packed
from tests.support.sweeps.common import DTYPES, NARROW, SHAPES

COMPARISONS = ["EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]
POSITIVE = (1, 3)
words = str.split


def unary():
    for name in words(
        "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGICAL_NOT LOGISTIC NEG RELU RELU6 "
        "RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH LOG_SOFTMAX ZEROS_LIKE"
    ):
        within = POSITIVE if name in ("LOG", "SQRT", "RSQRT") else None
        yield from (Op(name, X(2, 3, 5, t=t, within=within)) for t in DTYPES)
    yield Op("GELU", X(3, 5), approximate=True)
    yield from (Op("LEAKY_RELU", X(3, 5), alpha=alpha) for alpha in (0, 0.2, 1.5, -0.5))
    yield from (
        Op(name, X(9, 9, within=(-200, 200))) for name in ("TANH", "LOGISTIC", "ELU", "GELU")
    )
    for shape in [*SHAPES, (1, 1, 2, 3, 4), (1, 1, 1, 2, 3, 4)]:
        yield Op("ABS", X(*shape))
        yield from (Op("SOFTMAX", X(*shape), beta=beta) for beta in (1, 2))
    for before, after in product(DTYPES[:5] + NARROW, repeat=2):
        yield Op("CAST", X(2, 3, 5, t=before, within=(0, 9)), t=after)
    for shape, t in product([(5,), (2, 3, 5)], ("q8", "qu8", "q16")):
        yield Op("DEQUANTIZE", X(*shape, t=t), t="float32")
        yield from (Op("QUANTIZE", X(*shape, t=old), t=t) for old in ("float32", "q8", "qu8"))
    yield Op("DEQUANTIZE", X(3, 5, t="float16"), t="float32")
    for shape, slopes in product(
        SHAPES[1:],
        [(), (1,), (5,), (1, 1, 5), (2, 3, 5), (3, 4, 5), (1, 3, 5), (3, 5), (1, 2, 3, 5)],
    ):
        yield Op("PRELU", X(*shape), C(*slopes))
    yield from (
        Op("PRELU", X(1, 2, 3, 5), slopes) for slopes in (X(5), half(5), packed(1, 1, 5, t="s8"))
    )


def binary_dtypes():
    names = words(
        "ADD SUB MUL DIV POW MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD ATAN2 "
        "LOGICAL_AND LOGICAL_OR BITWISE_XOR RIGHT_SHIFT ADD_N"
    )
    for name, t in product(names + COMPARISONS, DTYPES):
        op = partial(Op, name, t="bool" if name in COMPARISONS else t)
        x = partial(X, t=t, within=POSITIVE if name == "POW" else None)
        within = (
            POSITIVE if name in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "RIGHT_SHIFT") else None
        )
        y, c = partial(X, t=t, within=within), partial(C, t=t, within=within)
        yield from (op(x(1, 2, 3, 5), b) for b in (y(1, 2, 3, 5), c(), c(1, 2, 3, 5)))
        yield from (op(a, y(1, 2, 3, 5)) for a in (c(), c(1, 2, 3, 5)))
        yield op(same := y(3, 5), same)
    for name, activation, shape in product(names[:4], range(1, 4), [(3, 5), (5,)]):
        yield Op(name, X(3, 5), X(*shape), fused_activation_function=activation)
    yield from (Op("POW", X(3, 5), exponent) for exponent in (2.0, 3.0, -1.0, 0.0, 1.0, 4.0, 5.0))
    yield Op("POW", X(3, 5), [2.0, 3.0, 1.0, 2.0, 4.0])


def broadcast_shapes(full):
    """Every shape that broadcasts to `full`."""
    for rank in range(len(full) + 1):
        yield from dict.fromkeys(product(*((dim, 1) for dim in full[len(full) - rank :])))


def broadcasts():
    for full in [(5,), (3, 5), (1, 3, 5), (2, 3, 5), (1, 3, 4, 5), (2, 3, 4, 5)]:
        for small, kind in product(broadcast_shapes(full), (X, C)):
            for name in ("ADD", "SUB"):
                yield Op(name, X(*full), kind(*small))
                yield Op(name, kind(*small), X(*full))
            yield Op("MUL", X(*small), C(*full))


def crossed_and_integer_broadcasts():
    crossed = [
        ((3, 1), (1, 5)),
        ((3, 1), (5,)),
        ((1, 3, 1), (1, 1, 5)),
        ((2, 1, 5), (1, 3, 1)),
        ((2, 1, 4, 1), (1, 3, 1, 5)),
        ((1, 3, 1, 1), (4, 5)),
        ((2, 1, 1, 1), (3, 4, 5)),
        ((1, 1, 4, 1), (1, 1, 1, 4)),
    ]
    for name, (a, b), kind in product(("MUL", "SUB", "MAXIMUM"), crossed, (X, C)):
        yield from (Op(name, X(*a), kind(*b)), Op(name, X(*b), kind(*a)))
    for full in [(5,), (1, 5), (3, 5), (1, 3, 5), (2, 3, 5), (1, 3, 4, 5), (2, 3, 4, 5)]:
        for small in {full, full[1:], full[-1:], (1, *full[1:]), (*full[:-1], 1)}:
            yield Op("ADD", X(*full, t="int32"), C(*small, t="int32"))
            yield Op("ADD", C(*full, t="int32"), X(*small, t="int32"))
            yield Op("LOGICAL_AND", X(*full, t="bool"), C(*small, t="bool"))
            yield Op("LESS", X(*small), X(*full), t="bool")
            yield Op("SUB", X(*full), half(*small))
            yield Op("SUB", X(*full), packed(*small, t="s8"))
            yield Op("ADD", X(*full, t="q8"), C(*small, t="q8"))


def reductions():
    for shape, keeps in product(SHAPES[1:], (False, True)):
        for count in range(len(shape) + 1):
            for axes in combinations(range(len(shape)), count):
                yield Op("SUM", X(*shape), list(axes), keep_dims=keeps)
    for name in words("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL"):
        for t, axes in product(DTYPES, ([-1], [0, 1])):
            yield Op(name, X(2, 3, 5, t=t), axes)
    for shape in SHAPES[1:]:
        for axis in range(-1, len(shape)):
            yield Op("ARG_MAX", X(*shape), [axis], t="int32", output_type=2)
            yield Op("CUMSUM", X(*shape), axis)
        for last, k in product((3, 5, 8), (1, 3)):
            yield Op("TOPK_V2", X(*shape[:-1], last), k, t=("float32", "int32"))
    for t in DTYPES:
        yield Op("ARG_MAX", X(6, 7, t=t), [1], t="int32", output_type=2)
        yield Op("CUMSUM", X(1, 2, 3, 5, t=t), 3)
        yield Op("TOPK_V2", X(3, 8, t=t), 3, t=(t, "int32"))
    yield Op("ARG_MAX", X(3, 5), [1], t="int64", output_type=4)
    yield Op("ARG_MIN", X(3, 5), [1], t="int32", output_type=2)
    yield Op("CUMSUM", X(1, 2, 3, 5), 3, exclusive=True)
    yield Op("CUMSUM", X(1, 2, 3, 5), 3, reverse=True)


def selections():
    for full in SHAPES[:-2] + SHAPES[-1:]:
        for small, kind in product(broadcast_shapes(full), (X, C)):
            yield Op("SELECT_V2", kind(*small, t="bool"), X(*full), X(*full), t="float32")
        for small, kind in product({(), (1,), full[-1:], full}, (X, C)):
            yield Op("SELECT_V2", X(*full, t="bool"), kind(*small), X(*full), t="float32")
            yield Op("SELECT_V2", X(*full, t="bool"), X(*full), kind(*small), t="float32")
        yield Op("SELECT_V2", X(*full, t="bool"), C(), C(), t="float32")
    for t, other in product(DTYPES, (partial(X, 2, 3, 5), C)):
        yield Op("SELECT_V2", X(2, 3, 5, t="bool"), X(2, 3, 5, t=t), other(t=t), t=t)
    yield from (
        Op("SELECT", X(*shape, t="bool"), X(3, 3), X(3, 3), t="float32") for shape in [(3,), (3, 3)]
    )
    yield Op("SELECT_V2", X(3, 5, t="bool"), x := X(3, 5), x, t="float32")


def special_values():
    x, mask = X(1, 2, 3, 5), X(1, 2, 3, 5, t="bool")
    for value in map(np.float32, (-np.inf, np.inf, -3e38, -1e9, 7e4, 6e4, 1e-12)):
        for name in ("MAXIMUM", "MINIMUM", "LESS", "DIV"):
            t = "bool" if name == "LESS" else None
            yield from (Op(name, x, c, t=t) for c in (value, np.float32([1, 2, value, 3, 4])))
        yield Op("SELECT_V2", mask, x, value, t="float32")
        yield Op("PADV2", x, [[0, 0], [1, 1], [1, 1], [0, 0]], value)
