"""Operators that move elements, and large sizes and indices."""

from functools import partial
from itertools import permutations, product

import numpy as np

from tests.support.expressions import C, Op, X, half, packed
from tests.support.sweeps.common import DTYPES, NARROW, SHAPES


def movements_of(x):
    rank, t, zeros = len(x.shape), x.t, [0] * len(x.shape)
    yield Op("RESHAPE", x, [-1])
    yield Op("TRANSPOSE", x, list(range(rank))[::-1])
    yield Op("SLICE", x, [dim // 2 for dim in x.shape], [-1] * rank)
    yield Op("STRIDED_SLICE", x, zeros, list(x.shape), [2] * rank)
    yield Op("TILE", x, [2] * rank)
    yield Op("REVERSE_V2", x, [-1])
    yield Op("CONCATENATION", x, X(*x.shape, t=t), axis=-1)
    yield Op("CONCATENATION", x, C(*x.shape, t=t), axis=-1)
    yield Op("PACK", x, X(*x.shape, t=t), values_count=2)
    yield Op("PAD", x, [[1, 2]] * rank)
    yield Op("PADV2", x, [[1, 2]] * rank, C(t=t))
    yield Op("GATHER", x, [2, 0], axis=-1)
    yield Op("DYNAMIC_UPDATE_SLICE", x, X(*[1] * rank, t=t), X(rank, t="int32", within=(1, 2)))
    if rank:
        yield Op("MIRROR_PAD", x, [[0, 0]] * (rank - 1) + [[1, 2]])
        yield Op("SPLIT_V", x, [2, 3], rank - 1, t=(t, t), num_splits=2)
        yield Op("SPLIT", rank - 1, x, t=(t,) * 5, num_splits=5)
        yield Op("UNPACK", x, t=(t,) * 5, num=5, axis=-1)


def movements():
    for x in [*(X(*shape) for shape in SHAPES), *(X(1, 2, 3, 5, t=t) for t in DTYPES[1:] + NARROW)]:
        yield from movements_of(x)
    for shape in [(3, 5), (2, 3, 5), (2, 3, 4, 5)]:
        x, rank = X(*shape), len(shape)
        yield from (Op("TRANSPOSE", x, list(perm)) for perm in permutations(range(rank)))
        yield Op("TRANSPOSE", x, [-1, *range(rank - 1)])
        for axis, dim in enumerate(shape):
            yield from (
                Op("CONCATENATION", x, y, axis=axis)
                for y in (x, X(*shape), C(*shape), half(*shape))
            )
            yield from (
                Op("PACK", x, y, values_count=2, axis=axis) for y in (x, X(*shape), C(*shape))
            )
            yield Op("REVERSE_V2", x, [axis])
            yield Op("SPLIT_V", x, [1, -1], axis, t=("float32",) * 2, num_splits=2)
            yield Op("UNPACK", x, t=("float32",) * dim, num=dim, axis=axis)
            yield Op("TILE", x, [1 + (i == axis) for i in range(rank)])
            pads = [[1, 1] if i == axis else [0, 0] for i in range(rank)]
            yield Op("PAD", x, pads)
            yield from (Op("MIRROR_PAD", x, pads, mode=mode) for mode in (0, 1))
    x = X(2, 3, 5)
    yield from (
        Op("RESHAPE", X(*a), list(b))
        for a, b in permutations([(24,), (3, 8), (2, 3, 4), (1, 4, 2, 3), (2, 1, 3, 4)], 2)
    )
    yield Op("RESHAPE", X(1), [])
    yield Op("RESHAPE", x, X(1, t="int32", within=(30, 31)))
    yield from (
        Op("SQUEEZE", X(1, 3)),
        Op("EXPAND_DIMS", x, 0),
        Op("BROADCAST_TO", x, [2, 2, 3, 5]),
        Op("SHAPE", x, t="int32", out_type=2),
    )
    yield from (
        Op("CONCATENATION", x),
        Op("PACK", x, values_count=1),
        Op("SPLIT", 0, x, num_splits=1),
        Op("SPLIT_V", x, [2], 0, num_splits=1),
        Op("UNPACK", X(1, 3), num=1),
    )
    yield Op("CONCATENATION", x, C(2, 0, 5), axis=1)
    yield Op("CONCATENATION", x, X(2, 3, 5), fused_activation_function=1)
    yield from (
        Op("CONCATENATION", *(X(1, 2, c) for _ in range(n)), axis=axis)
        for n, c, axis in product((7, 20), (3, 4), (1, 2))
    )
    yield from (
        Op("SPLIT", axis, X(1, n, n), t=("float32",) * n, num_splits=n)
        for n, axis in product((7, 20), (1, 2))
    )
    yield Op("SLICE", x, np.int64([0, 1, 1]), np.int64([1, 2, 2]))
    yield Op("PAD", X(1, 2, 3, 5), np.int64([[0, 0], [1, 1], [1, 1], [0, 0]]))
    yield Op("TILE", x, np.int64([1, 2, 1]))
    yield from (
        Op("PADV2", X(1, 2, 3, 5), [[0, 0], [1, 1], [1, 1], [0, 0]], v)
        for v in (-np.inf, -3e38, X())
    )
    for begin, end, strides in [
        ([0, -2, 1], [2, 3, -1], [1, 1, 2]),
        ([0, 0, 0], [2, 9, 5], [1, 1, 1]),
        ([0, 0, 0], [2, 4, 6], [1, 2, 2]),
        ([0, -9, 0], [2, 3, 5], [1, 1, 1]),
        ([0, 0, 4], [2, 3, 0], [1, 1, -1]),
        ([0, 1], [2, 3], [1, 1]),
        ([1], [2], [1]),
    ]:
        yield Op("STRIDED_SLICE", x, begin, end, strides)
    for mask, bits in product(["begin", "end", "shrink_axis", "new_axis", "ellipsis"], (1, 2, 4)):
        yield Op("STRIDED_SLICE", x, [1, 1, 1], [2, 2, 4], [1, 1, 1], **{f"{mask}_mask": bits})
    yield Op("STRIDED_SLICE", x, [1, 1, 1], [1, 2, 2], [1, 1, 1], offset=True)
    for batch, block, channels in product((1, 2), (1, 2, 3), (1, 3, 4)):
        yield Op("SPACE_TO_DEPTH", X(batch, 6, 6, channels), block_size=block)
        yield Op("DEPTH_TO_SPACE", X(batch, 2, 3, channels * block**2), block_size=block)


def lookups():
    for shape in SHAPES[1:]:
        for axis, dim in enumerate(shape):
            for (table, kind), count in product([(X, X), (X, C), (C, X)], (1, 6)):
                yield Op(
                    "GATHER", table(*shape), kind(count, t="int32", within=(0, dim)), axis=axis
                )
        for count in (1, 6):
            yield Op(
                "EMBEDDING_LOOKUP",
                X(count, t="int32", within=(0, shape[0])),
                C(*shape),
                t="float32",
            )
    ids = partial(X, t="int32", within=(0, 7))
    for table in [X(7, 8), half(7, 8), packed(7, 8, t="s8"), *(C(7, 8, t=t) for t in DTYPES)]:
        yield Op("GATHER", table, ids(6))
        yield Op("EMBEDDING_LOOKUP", ids(6), table, t=table.t)
    for t, width in product(("s8", "w8"), (5, 8)):
        yield Op("EMBEDDING_LOOKUP", ids(6), C(7, width, t=t), t="float32")
    yield from (Op("GATHER", C(7, 8), indices) for indices in (ids(), ids(1, 6), ids(6, t="int64")))
    yield Op("GATHER", X(6, 7), ids(6), axis=1, batch_dims=1)
    yield Op("GATHER", C(5000, 4), ids(9, within=(2049, 5000)))
    yield Op("EMBEDDING_LOOKUP", ids(9, within=(2049, 5000)), C(5000, 4), t="float32")
    yield Op("GATHER_ND", X(7, 8), ids(3, 1))
    for shape, axis in product(
        [(), (1,), (6,), (1, 1), (1, 6), (6, 1), (2, 3), (1, 1, 1), (2, 1, 1), (1, 1, 6)], (-1, 0)
    ):
        yield Op("ONE_HOT", ids(*shape), 7, 2.0, -1.0, t="float32", axis=axis)


def large_integers():
    """In float16 the GPU must keep them exact."""
    x = partial(X, t="int32", within=(30_000_001, 90_000_000))
    for a in (x(1, 2, 3, 5), x(1, 2, 3, 5, within=(2049, 9000))):
        for name in ["ADD", "SUB", "MAXIMUM", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MUL"]:
            yield from (
                Op(name, a, b)
                for b in (7, x(5, within=(3, 9)), C(1, 2, 3, 5, t="int32", within=(3, 9)))
            )
        yield from (Op(name, a, 4099) for name in ("ADD", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD"))
        yield Op("ADD", a, 40_000_001)
        yield Op("EQUAL", a, Op("ADD", a, x(5, within=(0, 2))), t="bool")
        yield from (Op(name, a, [3]) for name in ("SUM", "REDUCE_MAX"))
        yield from (Op(name, a) for name in ("ABS", "NEG"))
        yield Op("SELECT_V2", X(1, 2, 3, 5, t="bool"), a, 4099, t="int32")
        yield Op("CONCATENATION", a, C(1, 2, 3, 5, t="int32", within=a.within))
        yield from movements_of(a)
    yield Op("LESS", x(99, within=(4090, 4110)), 4099, t="bool")
    yield Op("ARG_MAX", x(20, 5001), [1], t="int32", output_type=2)
    yield Op("ONE_HOT", x(9, within=(2049, 5000)), 5000, 1.0, 0.0, t="float32", axis=-1)
    yield Op("GATHER", C(5000, 4), x(9, within=(2049, 5000)))
    yield Op("GATHER", X(1, 5000), C(9, t="int32", within=(2049, 5000)), axis=1)
    yield Op("EMBEDDING_LOOKUP", x(9, within=(2049, 5000)), C(5000, 4), t="float32")
    for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        yield from (
            Op(name, X(99, t=t, within=(-50, 50)), X(99, t=t, within=(-9, -2)))
            for t in ("int32", "float32")
        )


def sizes():
    for shape in [
        (70000,),
        (1, 70000),
        (70000, 4),
        (1, 20000, 4),
        (1, 70000, 1, 4),
        (1, 1, 70000, 4),
        (300, 1, 300, 4),
        (1, 300, 2, 1200),
        (1, 1100000),
    ]:
        yield Op("ABS", X(*shape))
        yield Op("SOFTMAX", X(*shape), beta=1)
        yield Op("MEAN", X(*shape, within=(0, 4)), [-1])
        yield Op("ADD", X(*shape), C(shape[-1]))
    yield Op("GATHER", C(70000, 4), X(9, t="int32", within=(0, 70000)))
    yield Op("EMBEDDING_LOOKUP", X(9, t="int32", within=(0, 70000)), C(70000, 4), t="float32")
    yield Op("FULLY_CONNECTED", X(1, 4), C(70000, 4), None)
    yield Op("MEAN", X(1, 224, 224, 4, within=(2, 4)), [1, 2])
