"""The constraints of XNNPACK, held to the default delegate of LiteRT's Interpreter."""

from collections import Counter

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnkit
from nnkit.formats.tflite.writer.subgraph import SubgraphWriter
from nnkit.targets.constraints import xnnpack
from nnkit.targets.operators import operators_of
from nnkit.targets.runtimes import TARGETS
from tests.support.agreement import assert_verdict, feeds_for, is_right, plain_export
from tests.support.corpus import EDGE_CASES, ENTRIES, each
from tests.support.devices import run_on
from tests.support.operator_files import (
    Case,
    T,
    constant,
    given,
    layer,
    pool,
    reference,
    scaled,
    stored,
    weights,
)
from tests.support.tflite_files import RELU6, TANH, VALID, TFLiteFile, load_bytes, noise

XNNPACK = "litert:xnnpack"
X, Q, UNSIGNED = (T((2, 4, 6, 4), kind) for kind in ("float32", "qint8", "quint8"))
INTS, RANK_6, RANK_7 = T((3, 5), "int32"), T((2, 3, 2, 3, 2, 3)), T((2, 1, 3, 2, 3, 2, 3))
POSITIVE, OTHER = T((3, 5), data="positive"), scaled("qint8", 0.1, 10)
PADS, ONES = [[1, 0], [1, 2], [2, 0], [0, 1]], [1, 1, 1, 1]
HALF, PER_CHANNEL = {"kind": "float16", "role": "packed"}, {"kind": "qint8", "axis": 0}
HALF_BIAS = [T((4,), **HALF)]
UNARY = "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGISTIC NEG RELU RELU6 RELU_N1_TO_1"
BINARY = ("ADD", "DIV", "MAXIMUM", "MINIMUM", "MUL", "SQUARED_DIFFERENCE", "SUB")
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
REDUCTIONS = ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM")

TAKEN = [
    *(Case(name, POSITIVE) for name in f"{UNARY} ROUND RSQRT SIN SQRT SQUARE TANH".split()),
    *(Case(name, RANK_6, T((2, 1))) for name in BINARY),
    *(Case(name, x, [-1, 1]) for name in REDUCTIONS for x in (RANK_6, Q)),
    *(layer(name, kind) for name in LAYERS for kind in ("float32", "qint8", "quint8")),
    *(layer(name, w=HALF, b=HALF_BIAS) for name in LAYERS),
    *(layer(name, w=PER_CHANNEL) for name in ("CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")),
    Case("ADD", Q, Q, y=scaled("qint8", 0.05 / 255), fused_activation_function=RELU6),
    Case("SUB", Q, Q, y=scaled("qint8", 0.05 * 1000)),
    Case("MUL", UNSIGNED, UNSIGNED),
    Case("NEG", T((3, 5), "float16")),
    Case("TANH", Q, y=OTHER),
    Case("LEAKY_RELU", Q, alpha=-0.01),
    Case("PRELU", X, constant((6, 1))),
    Case("SOFTMAX", RANK_6, beta=1),
    Case("QUANTIZE", X, y=UNSIGNED),
    Case("QUANTIZE", Q, y=scaled("qint8", 0.05 * 250)),
    Case("DEQUANTIZE", UNSIGNED, y=T()),
    layer("CONV_2D", w=PER_CHANNEL | {"role": "packed"}),
    layer("CONV_2D", "qint8", PER_CHANNEL, stride_h=2, dilation_w_factor=2),
    layer("FULLY_CONNECTED", "qint8", {"kind": "qint4", "axis": 0}, b=[None]),
    layer("TRANSPOSE_CONV", b=[], shape=(2, 15, 6, 4), stride_h=3),
    layer("TRANSPOSE_CONV", shape=(2, 19, 8, 4), stride_h=4, padding=VALID),
    Case("CONV_2D", X, constant((6, 3, 3, 2)), constant((6,)), stride_h=1, stride_w=2),
    Case("BATCH_MATMUL", T((2, 1, 4, 5)), T((3, 4, 2)), adj_x=True),
    Case("BATCH_MATMUL", Q, weights((4, 3), role="input")),
    Case("BATCH_MATMUL", T((2, 3, 4)), weights((4, 3), axis=1)),
    pool("AVERAGE_POOL_2D", T((1, 7, 7, 3)), 7, 2),
    pool("AVERAGE_POOL_2D", T((1, 5, 5, 3)), 11, 2),
    pool("MAX_POOL_2D", Q, 2, 2),
    Case("RESIZE_BILINEAR", Q, [5, 7], half_pixel_centers=True),
    Case("CONCATENATION", *[Q] * 5, axis=-1),
    Case("SPLIT", -1, X, like=1, num_splits=4, count=4),
    Case("PAD", X, PADS),
    Case("RESHAPE", X, [8, -1]),
    Case("TRANSPOSE", RANK_6, [5, 4, -3, 2, 1, 0]),
    Case("SLICE", X, ONES, [1, -1, 2, -1]),
    Case("STRIDED_SLICE", X, [0, -3, 1, 1], [9, -1, 0, 3], ONES, end_mask=4),
    Case("DEPTH_TO_SPACE", X, block_size=2),
    Case("SPACE_TO_DEPTH", Q, block_size=2),
]

REFUSED = {
    "no such operator": [
        *(Case(name, X) for name in ("RELU_0_TO_1", "LOG_SOFTMAX", "L2_NORMALIZATION", "SIGN")),
        Case("POW", POSITIVE, POSITIVE),
        Case("EXPAND_DIMS", X, 0),
        Case("GATHER", X, [0]),
        Case("PADV2", X, PADS, constant(())),
        Case("BROADCAST_TO", X, [2, 2, 4, 6, 4]),
        Case("RESIZE_NEAREST_NEIGHBOR", X, [8, 12]),
    ],
    "no int32": [Case("ADD", INTS, INTS), Case("RESHAPE", INTS, [5, 3])],
    "no int64 paddings": [Case("PAD", X, stored(PADS, "int64"))],
    "no quantized": [
        Case("RELU", Q),
        Case("HARD_SWISH", Q),
        Case("MAXIMUM", Q, Q),
        Case("SOFTMAX", Q, y=scaled("qint8", 1 / 256, -128), beta=1),
        pool("AVERAGE_POOL_2D", Q, 2),
        layer("CONV_2D", "qint16"),
        layer("DEPTHWISE_CONV_2D", w={"kind": "qint8", "axis": 3}),
    ],
    "no rank above 6": [Case("RELU", RANK_7), Case("MEAN", RANK_7, [0])],
    "no empty tensor": [Case("RELU", T((0, 3))), Case("REDUCE_MAX", T((0, 3)), [0])],
    "no computed": [
        layer("CONV_2D", w={"role": "input"}),
        layer("CONV_2D", w={"kind": "quint8", "zero_point": 120, "role": "packed"}),
        layer("FULLY_CONNECTED", w={"role": "input"}),
        layer("FULLY_CONNECTED", b=[T((4,))]),
        Case("PRELU", X, T((4,))),
        Case("RESHAPE", X, given([8, 24])),
        Case("SLICE", X, given(ONES), ONES),
    ],
    "ratio of its scales": [
        Case("ADD", Q, Q, y=scaled("qint8", 0.05 / 257)),
        Case("SUB", Q, Q, y=scaled("qint8", 0.05 * 1030)),
        Case("MUL", Q, Q, y=scaled("qint8", 170)),
        Case("LEAKY_RELU", Q, alpha=0.003),
        Case("QUANTIZE", Q, y=scaled("qint8", 0.05 * 260)),
        layer("CONV_2D", "qint8", y=scaled("qint8", 5e-7)),
    ],
    "scales differ": [Case("TRANSPOSE", Q, [3, 2, 1, 0], y=OTHER), Case("PAD", Q, PADS, y=OTHER)],
    "zero point": [
        layer("FULLY_CONNECTED", "qint8", {"zero_point": 9}),
        Case("BATCH_MATMUL", Q, weights((4, 3), zero_point=9, role="input")),
    ],
    "for each channel": [layer("CONV_2D", "qint8", PER_CHANNEL, [stored(ONES, "qint32", (1, 0))])],
    "float16 bias": [layer("CONV_2D", b=HALF_BIAS), layer("CONV_2D", w=PER_CHANNEL, b=HALF_BIAS)],
    "depth multiplier": [layer("DEPTHWISE_CONV_2D", depth_multiplier=2)],
    "beyond its kernel": [layer("TRANSPOSE_CONV", shape=(2, 20, 6, 4), stride_h=4)],
    "beyond its window": [pool("MAX_POOL_2D", X, 1, 2), pool("AVERAGE_POOL_2D", X, 2, 3)],
    "miss rows": [pool("AVERAGE_POOL_2D", T((1, 5, 5, 3)), 7, 2)],
    "fused activation": [Case("ADD", X, X, fused_activation_function=TANH)],
    "does not convert": [Case("QUANTIZE", Q, y=UNSIGNED)],
    "no slope of 0": [Case("LEAKY_RELU", X, alpha=0)],
    "no beta": [Case("SOFTMAX", X, beta=0.5)],
    "reduces no axis": [Case("SUM", X, np.zeros(0, int))],
    "2 to": [
        Case("CONCATENATION", *[X] * 6),
        Case("SPLIT", 2, X, like=1, num_splits=6, count=6),
    ],
    "no shape of [-1]": [Case("RESHAPE", X, [-1])],
    "no stride but 1": [Case("STRIDED_SLICE", X, ONES, [2, 4, 6, 4], [1, 2, 1, 1])],
    "drops": [Case("STRIDED_SLICE", X, ONES, [2, 4, 6, 4], ONES, shrink_axis_mask=1)],
    "an end of 0": [Case("STRIDED_SLICE", X, ONES, [2, 4, 0, 4], ONES)],
    "blocks of 1": [Case("DEPTH_TO_SPACE", X, block_size=1)],
}


@pytest.mark.parametrize("case", TAKEN, ids=lambda case: case.name)
def test_an_operator_that_is_delegated_and_right_is_taken(case):
    assert_verdict(XNNPACK, case, None)


@pytest.mark.parametrize(
    ("reason", "case"),
    [pytest.param(why, case, id=case.name) for why, cases in REFUSED.items() for case in cases],
)
def test_an_operator_that_is_left_or_wrong_is_refused(reason, case):
    assert_verdict(XNNPACK, case, reason)


def operators_in(graph):
    return list(operators_of(graph, SubgraphWriter(graph).drafts))


def chain(*steps):
    """Each step is an operator and its operands, in which "x" is the result before it."""
    file, shape = TFLiteFile(), (1, 2, 3, 4)
    x = file.input(shape)
    for name, *operands in steps:
        sizes = dict.fromkeys(("stride_h", "stride_w", "filter_height", "filter_width"), 1)
        options = {"options": "Pool2DOptions", **sizes} if "POOL" in name else {}
        inputs = [x if isinstance(each, str) else each for each in operands]
        x = file.op(name, inputs, file.tensor(shape), **options)
    return file.to_bytes(x), [4 * noise(*shape)]


ONE = np.ones(ONES, np.float32)


@pytest.mark.parametrize(
    ("steps", "culprits"),
    [
        ([("MUL", "x", 0.0), ("EXP", "x"), ("MAXIMUM", ONE, "x")], ["MAXIMUM"]),
        ([("MUL", "x", 0.0), ("EXP", "x"), ("MAXIMUM", "x", ONE)], []),
        ([("MUL", "x", 2.0), ("EXP", "x"), ("MAXIMUM", ONE, "x")], []),
        ([("MAXIMUM", "x", -1.0), ("RELU", "x"), ("MAX_POOL_2D", "x")], ["MAX_POOL_2D"]),
        ([("RELU", "x"), ("MINIMUM", "x", 3.0), ("MAX_POOL_2D", "x")], []),
        ([("RELU", "x"), ("MAX_POOL_2D", "x")], []),
        ([("DEQUANTIZE", np.ones((1, 2, 3, 4), np.float16))], ["DEQUANTIZE"]),
    ],
)
def test_what_goes_wrong_only_among_neighbours_is_found(steps, culprits):
    data, feeds = chain(*steps)
    graph = load_bytes(data).graph
    found = xnnpack.check_file(operators_in(graph), graph.own_inputs, graph.own_outputs)
    assert [op.name for op, _ in found] == culprits
    assert is_right(run_on(XNNPACK, data, feeds), reference(data, feeds)) == (not culprits)


def left_to_the_cpu(data):
    """An operator is in a partition if the partition's outputs depend on it, past its inputs."""
    interpreter = Interpreter(model_content=data)
    interpreter.allocate_tensors()
    details = interpreter._get_ops_details()
    left = {op["index"]: op for op in details if op["op_name"] != "DELEGATE"}
    makers = {y: index for index, op in left.items() for y in op["outputs"]}
    for partition in (op for op in details if op["op_name"] == "DELEGATE"):
        pending = list(partition["outputs"])
        while pending:
            if (y := pending.pop()) not in partition["inputs"] and makers.get(y) in left:
                pending += left.pop(makers[y])["inputs"].tolist()
    return Counter(op["op_name"] for op in left.values())


def assert_each_verdict_agrees(data):
    operators = operators_in(load_bytes(data).graph)
    refused = Counter(op.name for op in operators if TARGETS[XNNPACK].refusal(op))
    assert refused == left_to_the_cpu(data)


# LiteRT cannot load the first two. An assignment has no output by which to find its partition.
UNJUDGED = ("edgetpu", "person_detect", "okay_nabu")


@each(
    name
    for name in (*ENTRIES, *EDGE_CASES)
    if name.endswith(".tflite") and not any(word in name for word in UNJUDGED)
)
def test_each_verdict_agrees_on_a_published_file(name, corpus):
    assert_each_verdict_agrees((corpus / name).read_bytes())


# These begin with float operators on the CPU, which `check` lists although one partition follows.
LATE_STARTERS = ("lyra_quantizer", "trained_lstm")


@each(
    name
    for name in ENTRIES
    if name.endswith(".tflite") and not any(word in name for word in UNJUDGED + LATE_STARTERS)
)
def test_check_is_empty_for_a_file_that_is_one_partition(name, corpus):
    data = (corpus / name).read_bytes()
    assert load_bytes(data).check(XNNPACK).empty == run_on(XNNPACK, data, feeds_for(data)).is_whole


@each(name for name in EDGE_CASES if name.endswith(".onnx"))
def test_each_verdict_agrees_on_an_export(name, corpus, tmp_path):
    assert_each_verdict_agrees(plain_export(nnkit.load(corpus / name), tmp_path))


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_each_verdict_agrees_on_a_transformer(name, torch_models, tmp_path):
    model = nnkit.load(torch_models / f"{name}_dynamo.onnx", shapes={"input": (1, 8)})
    assert_each_verdict_agrees(plain_export(model, tmp_path))


def test_a_sample_model_is_taken(tmp_path):
    data = plain_export(nnkit.samples.mobilenet_v2(size=32, width=0.35), tmp_path)
    assert load_bytes(data).check(XNNPACK).empty
    assert not left_to_the_cpu(data)
