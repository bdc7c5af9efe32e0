"""The constraints of LiteRT's GPU accelerator, held to the real one."""

import os
import random
import re
from functools import partial

import numpy as np
import pytest

import nnkit
from tests.support.agreement import feeds_for, is_right, plain_export
from tests.support.corpus import EDGE_CASES, ENTRIES, each
from tests.support.devices import run_on
from tests.support.expressions import (
    C,
    Expression,
    Op,
    X,
    conv,
    deconv,
    depthwise,
    half,
    packed,
    pool,
)
from tests.support.operator_files import reference
from tests.support.sweeps import elementwise, layers, movement
from tests.support.tflite_files import VALID, load_bytes

GPU = "litert:gpu"
IS_WIDE = "NNKIT_EXAMPLES" in os.environ
ROWS, CUBE, IMAGE, IDS = X(3, 5), X(2, 3, 5), X(1, 4, 4, 8), X(6, t="int32", within=(0, 7))
BORDER, CHANNELS = [[0, 0], [1, 1], [1, 1], [0, 0]], [[0, 0], [0, 0], [0, 0], [0, 4]]
ints, bools = partial(X, t="int32"), partial(X, t="bool")
dense, matmul = partial(Op, "FULLY_CONNECTED"), partial(Op, "BATCH_MATMUL")
select = partial(Op, "SELECT_V2", t="float32")
lookup = partial(Op, "EMBEDDING_LOOKUP", IDS, t="float32")
top_k = partial(Op, "TOPK_V2", t=("float32", "int32"))
ABS, CONV, SCALED = Op("ABS", IMAGE), conv(IMAGE, C(8, 1, 1, 8), C(8)), Op("MUL", IMAGE, C(8))
CENTRED = Op("SUB", IMAGE, MEAN := Op("MEAN", IMAGE, [3], keep_dims=True))
VARIANCE = Op("MEAN", Op("SQUARE", CENTRED), [3], keep_dims=True)
NORM = Op("MUL", CENTRED, Op("RSQRT", Op("ADD", VARIANCE, 0.1)))

# A part of the reason, what is refused for it, and the nearest form that works.
PAIRS = [
    ("no such operator", Op("SQUEEZE", X(1, 3)), Op("RESHAPE", X(1, 3), [3])),
    ("no such operator", Op("RELU_0_TO_1", ROWS), Op("RELU6", ROWS)),
    ("rank 5", Op("ABS", X(1, 1, 2, 3, 4)), Op("ABS", X())),
    ("no int64", Op("ADD", X(3, t="int64"), X(3, t="int64")), Op("ADD", ints(3), ints(3))),
    ("no quantized int16", Op("ABS", X(3, t="q16")), Op("ABS", X(3, t="q8"))),
    ("empty", Op("RESHAPE", X(1), []), Op("SUM", X(1), [0])),
    ("twice", Op("SUB", ROWS, ROWS), Op("MUL", ROWS, ROWS)),
    ("rank 0", Op("SUB", ROWS, X()), Op("SUB", X(3, 1), X(2, 1, 5))),
    ("varies along the first", Op("ADD", ROWS, C(3, 5)), Op("ADD", X(1, 3, 5), C(3, 5))),
    ("varies along the first", Op("MUL", X(5), C(5)), Op("MUL", CUBE, half(5))),
    ("higher rank", Op("MUL", X(5), C(1, 3, 5)), Op("MUL", X(1, 1, 5), C(1, 3, 5))),
    (
        "broadcasts the first",
        Op("MUL", X(1, 1, 3, 5), C(2, 1, 3, 5)),
        Op("MUL", X(2, 1, 1, 5), C(2, 1, 3, 5)),
    ),
    ("comes first", Op("SUB", C(3, 5, t="int32"), ints(3, 5)), Op("SUB", 7, ints(3, 5))),
    (
        "lower rank",
        Op("ADD", ints(3, 5), C(5, t="int32")),
        Op("ADD", ints(3, 5), C(1, 5, t="int32")),
    ),
    ("no float32 holds", Op("ADD", ints(3), 40_000_001), Op("ADD", ints(3), [40_000_001] * 3)),
    (
        "one bool",
        Op("LOGICAL_OR", bools(4), C(t="bool")),
        Op("LOGICAL_OR", bools(4), C(4, t="bool")),
    ),
    ("negative base", Op("POW", ROWS, 4.0), Op("POW", ROWS, 3.0)),
    ("slope", Op("LEAKY_RELU", ROWS, alpha=1.5), Op("PRELU", ROWS, [1.5] * 5)),
    ("one a channel", Op("PRELU", ROWS, C(1)), Op("PRELU", IMAGE, C(4, 4, 8))),
    ("rank 1", Op("SOFTMAX", X(5), beta=1), Op("SOFTMAX", X(1, 5), beta=1)),
    ("beta", Op("SOFTMAX", CUBE, beta=2), Op("SOFTMAX", CUBE, beta=1)),
    ("condition", select(bools(5), ROWS, 0.0), select(bools(1, 5), ROWS, 0.0)),
    ("branches", select(bools(3, 5), ROWS, C(5)), select(bools(3, 5), ROWS, C(3, 5))),
    ("negative axis", Op("CUMSUM", ROWS, -1), Op("CUMSUM", ROWS, 1)),
    ("first axis", Op("CUMSUM", ROWS, 0), Op("CUMSUM", X(3, 1, 1, 5), 0)),
    ("exclusive", Op("CUMSUM", CUBE, 1, exclusive=True), Op("CUMSUM", CUBE, 1)),
    ("multiple of 4", top_k(X(3, 6), 2), top_k(X(3, 8), 2)),
    ("multiple of 4", Op("REVERSE_V2", ROWS, [1]), Op("GATHER", ROWS, [4, 3, 2, 1, 0], axis=1)),
    ("negative axis", Op("TRANSPOSE", ROWS, [-1, 0]), Op("TRANSPOSE", ROWS, [1, 0])),
    ("rank 3", Op("PAD", CUBE, BORDER[:3]), Op("PAD", X(1, 3, 5), BORDER[:3])),
    ("first dim of 1", Op("PAD", IMAGE, [[1, 0]] * 4), Op("PAD", X(2, 1, 1, 3), [[1, 0]] * 4)),
    (
        "not finite",
        Op("PADV2", IMAGE, BORDER, -np.inf),
        pool("MAX", Op("PADV2", IMAGE, BORDER, -np.inf), padding=VALID),
    ),
    ("symmetrically", Op("MIRROR_PAD", IMAGE, BORDER, mode=1), Op("MIRROR_PAD", IMAGE, BORDER)),
    ("beyond", Op("STRIDED_SLICE", X(5), [0], [9], [2]), Op("STRIDED_SLICE", X(5), [0], [6], [2])),
    ("negative stride", Op("STRIDED_SLICE", X(5), [4], [0], [-1]), Op("REVERSE_V2", X(5), [0])),
    ("twice", Op("PACK", ROWS, ROWS, values_count=2, axis=1), Op("CONCATENATION", ROWS, ROWS)),
    ("not of rank 1", Op("GATHER", C(7, 8), ints(1, 6, within=(0, 7))), Op("GATHER", C(7, 8), IDS)),
    (
        "batch_dims",
        Op("GATHER", X(6, 7), IDS, axis=1, batch_dims=1),
        Op("GATHER", X(6, 7), IDS, axis=1),
    ),
    ("float16", Op("GATHER", half(7, 8), IDS), Op("GATHER", C(7, 8, t="q8"), IDS)),
    ("scale of its own", lookup(C(7, 8, t="s8")), lookup(C(7, 8, t="w8"))),
    ("rank 4", dense(X(3, 6), packed(5, 6, t="s8"), None), dense(X(3, 6), C(5, 6, t="w8"), None)),
    ("has rows", dense(X(1, 2, 3), C(5, 6), None), dense(X(2, 3, 6), C(5, 6), None)),
    (
        "merges leading",
        dense(CUBE, C(4, 5, t="s8"), None),
        dense(CUBE, C(4, 5, t="s8"), None, keep_num_dims=True),
    ),
    ("bias with computed", dense(ROWS, X(4, 5), C(4)), dense(ROWS, X(4, 5), None)),
    (
        "uint8 weights",
        dense(X(3, 5, t="qu8"), C(4, 5, t="wu8"), None),
        dense(X(3, 5, t="q8"), C(4, 5, t="s8"), None),
    ),
    (
        "a stride",
        conv(IMAGE, C(4, 1, 1, 8, t="w8"), C(4), 2),
        conv(IMAGE, packed(4, 1, 1, 8, t="w8"), C(4), 2),
    ),
    (
        "groups with 1 by 1",
        conv(IMAGE, C(8, 1, 1, 4, t="w8"), C(8)),
        conv(IMAGE, C(8, 3, 3, 4, t="w8"), C(8)),
    ),
    ("groups with computed", conv(IMAGE, X(8, 3, 3, 4), C(8)), conv(IMAGE, X(8, 3, 3, 8), C(8))),
    (
        "multiplier with 1 by 1",
        *(depthwise(IMAGE, C(1, n, n, 16), C(16), depth_multiplier=2) for n in (1, 3)),
    ),
    ("SAME padding", *(deconv(X(1, n, n, 4), C(5, 3, 3, 4), C(5), 2 * n, 2) for n in (3, 4))),
    ("broadcasts", matmul(CUBE, X(1, 5, 4)), matmul(CUBE, C(4, 5), adj_y=True)),
    ("first input is a constant", matmul(C(4, 3), ROWS), matmul(X(3, 4), ROWS, adj_x=True)),
    ("twice", matmul(square := X(1, 3, 3), square), matmul(squares := X(2, 3, 3), squares)),
    # What depends on the neighbours. A tuple lists the file's outputs.
    (
        "does not count",
        *(pool("AVERAGE", Op("PAD", x, BORDER)) for x in (IMAGE, X(1, 4, 4, 8, t="q8"))),
    ),
    ("skips", *(pool("MAX", Op("PAD", x, BORDER), padding=VALID) for x in (IMAGE, ABS))),
    (
        "takes to be 0",
        *(conv(Op("PADV2", IMAGE, BORDER, v), C(4, 3, 3, 8), C(4)) for v in (2.0, 0.0)),
    ),
    ("padded channels", *(Op("ADD", Op("PAD", IMAGE, CHANNELS), X(1, n, n, 12)) for n in (1, 4))),
    ("after a MUL", *(conv(SCALED, C(8, 1, 1, n), C(8)) for n in (4, 2))),
    (
        "broadcasts the channels",
        *(Op(name, conv(IMAGE, C(1, 1, 1, 8), C(1)), C(8)) for name in ("ADD", "SUB")),
    ),
    ("merges", *((CONV, Op(name, CONV, C(8))) for name in ("ADD", "SUB"))),
    ("merges", (SCALED, conv(SCALED, C(4, 1, 1, 8), C(4))), (SCALED, pool("MAX", SCALED))),
    (
        "after a MUL",
        *(
            conv(
                Op("RESHAPE", Op("MUL", X(1, n, 4 // n, 8), C(8)), [1, 1, 4, 8]),
                C(8, 1, 1, 4),
                C(8),
            )
            for n in (1, 2)
        ),
    ),
    ("merges", (MEAN, NORM), NORM),
    (
        "repeats another",
        (ABS, Op("SLICE", ABS, [0] * 4, [-1] * 4)),
        (ABS, Op("RESHAPE", ABS, [1, 4, 4, 8])),
    ),
    (
        "not used",
        *(
            Op("ABS", Op("SPLIT", 1, X(3, 4, t=t), t=(t, t), num_splits=2))
            for t in ("q8", "float32")
        ),
    ),
    ("input is also", (IMAGE, ABS), (Op("RESHAPE", IMAGE, [1, 4, 4, 8]), ABS)),
    ("two outputs", (ABS, ABS), (ABS, Op("NEG", ABS))),
]
FAMILIES = [
    *(elementwise.unary, elementwise.binary_dtypes, elementwise.broadcasts, elementwise.reductions),
    *(
        elementwise.crossed_and_integer_broadcasts,
        elementwise.selections,
        elementwise.special_values,
    ),
    *(movement.movements, movement.lookups, movement.large_integers),
    *(layers.convolutions, layers.transposed_convolutions, layers.images, layers.dense_layers),
    *(layers.matrix_products, layers.neighbours),
    *([movement.sizes] if IS_WIDE else []),
]


@pytest.fixture
def judge(tmp_path):
    """Gives the reasons of `check`, and whether the GPU takes the file and computes it rightly."""

    def judged(outputs, runtime=GPU):
        written = Expression(*outputs if isinstance(outputs, tuple) else [outputs])
        model, path = load_bytes(written.data), tmp_path / "model.tflite"
        model.save(path)  # with the shapes and versions that a converter declares
        reasons = " ".join(model.check(GPU).reason)
        outcome = run_on(runtime, data := path.read_bytes(), written.feeds)
        if reasons and not outcome.is_whole:
            return reasons, False
        # With int8 weights, LiteRT's own kernels round their inputs too.
        is_coarse = re.search("'(float16|[sw]8)'", repr(outputs))
        steps = 2 if re.search("'qu?8'", repr(outputs)) else 0
        expected = reference(data, written.feeds)
        return reasons, is_right(outcome, expected, 0.03 if is_coarse else 1e-4, steps)

    return judged


@pytest.mark.parametrize(("reason", "refused", "taken"), PAIRS, ids=[pair[0] for pair in PAIRS])
def test_each_side_of_a_constraint(reason, refused, taken, judge):
    reasons, works = judge(refused)
    assert reason in reasons
    assert not works
    assert judge(taken) == ("", True)


def disagreements(cases, judge, runtime=GPU):
    for case in cases:
        try:
            reasons, works = judge(case, runtime)
        except (nnkit.NNKitError, RuntimeError):  # LiteRT has no kernel for it on the CPU either
            continue
        if works == bool(reasons):
            yield case, reasons


def sampled(family, count):
    cases = list(family())
    return cases if IS_WIDE else random.Random(0).sample(cases, count)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_check_agrees_across_a_family(family, judge):
    assert not list(disagreements(sampled(family, 4), judge))


def test_integers_stay_exact_in_float16(judge):
    cases = [case for case in sampled(movement.large_integers, 12) if case.t != "float32"]
    assert not list(disagreements(cases, judge, "gpu16"))


def test_tokens_beyond_2048_find_their_rows_in_float16(judge):
    table = np.arange(20000, dtype=np.float32).reshape(-1, 4) % 1999
    tokens = ints(9, within=(2049, 5000))
    assert judge(Op("GATHER", table, tokens, t="float32"), "gpu16") == ("", True)
    assert judge(Op("EMBEDDING_LOOKUP", tokens, table, t="float32"), "gpu16") == ("", True)


def assert_agrees(data, is_judged=True, steps=3):
    """`check` is empty just if the GPU takes the file whole, with the right result."""
    feeds = feeds_for(data)
    works = (outcome := run_on(GPU, data, feeds)).is_whole
    if works and is_judged:
        # It computes a quantized network in floats, and so rounds in its own way.
        works = is_right(outcome, reference(data, feeds), 0.02, steps)
    assert load_bytes(data).check(GPU).empty == works, outcome.note


# LiteRT cannot load the first, and its CPU kernels lack an operator of the second.
UNLOADABLE, UNJUDGED = "person_detect", "selfie_segmentation"
USUAL = ("micro_speech", "pretrainedResnet", "face_detection_front", "trained_lstm", UNJUDGED)


@each(
    name
    for name in (*ENTRIES, *EDGE_CASES)
    if name.endswith(".tflite") and UNLOADABLE not in name
    if IS_WIDE or name in EDGE_CASES or any(word in name for word in USUAL)
)
def test_check_agrees_on_a_published_file(name, corpus):
    # Its softmax magnifies the roundings of 50 layers: XNNPACK is as far from the reference.
    steps = 17 if "mobilenet_v2" in name else 3
    assert_agrees((corpus / name).read_bytes(), UNJUDGED not in name, steps)


@each(name for name in EDGE_CASES if name.endswith(".onnx"))
def test_check_agrees_on_an_export(name, corpus, tmp_path):
    assert_agrees(plain_export(nnkit.load(corpus / name), tmp_path))


def test_a_sample_model_is_taken(tmp_path):
    data = plain_export(nnkit.samples.mobilenet_v2(size=32, width=0.35), tmp_path)
    assert load_bytes(data).check(GPU).empty
    assert_agrees(data)
