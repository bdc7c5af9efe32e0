"""The constraints of TFLite Micro, held to its Python runtime."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import nnkit
from tests.support import recurrent_files
from tests.support.agreement import assert_verdict, plain_export, runs_on_micro
from tests.support.corpus import EDGE_CASES, ENTRIES, each
from tests.support.operator_files import (
    Case,
    T,
    constant,
    given,
    layer,
    pool,
    scaled,
    stored,
    weights,
)
from tests.support.recurrent_files import Cell, RecurrentFile
from tests.support.tflite_files import RELU, RELU6, TANH, TFLiteFile, load_bytes, pack, unpack

MICRO = "litert:micro"
X, Q, WIDE = (T((2, 4, 6, 4), kind) for kind in ("float32", "qint8", "qint16"))
INTS, LONGS, BOOLS = (T((3, 5), kind) for kind in ("int32", "int64", "bool"))
RANK_5, RANK_6 = T((2, 3, 2, 3, 2)), T((2, 3, 2, 3, 2, 3))
POSITIVE, OTHER, BOOL = T((3, 5), data="positive"), scaled("qint8", 0.1, 10), T((), "bool")
PADS, ONES = [[0, 0], [1, 2], [2, 0], [0, 0]], [1, 1, 1, 1]
INDEX = {"y": T((), "int32"), "output_type": 2}
UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH L2_NORMALIZATION LOG LOG_SOFTMAX LOGISTIC NEG RELU"
BINARY = "ADD ADD_N DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL SQUARED_DIFFERENCE SUB"
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")

TAKEN = [
    *(Case(name, POSITIVE) for name in f"{UNARY} RELU6 ROUND RSQRT SIN SQRT SQUARE TANH".split()),
    *(Case(name, RANK_6, RANK_6) for name in BINARY.split()),
    *(Case(name, RANK_6, T((2, 1))) for name in ("ADD", "MAXIMUM", "SQUARED_DIFFERENCE")),
    *(Case(name, X, T((4,)), y=BOOL) for name in ("GREATER", "LESS_EQUAL", "NOT_EQUAL")),
    *(layer(name, kind) for name in LAYERS for kind in ("float32", "qint8", "qint16")),
    *(Case(name, Q, [-1, 1]) for name in ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM")),
    Case("ADD", Q, Q, y=OTHER, fused_activation_function=RELU6),
    Case("SUB", INTS, INTS, fused_activation_function=RELU),
    Case("EQUAL", LONGS, LONGS, y=BOOL),
    Case("LESS", Q, scaled("qint8", 0.9, shape=(4,)), y=BOOL),
    Case("LOGICAL_AND", BOOLS, BOOLS),
    Case("REDUCE_ALL", BOOLS, [0]),
    Case("SELECT_V2", BOOLS, POSITIVE, T(), like=1),
    Case("CAST", INTS, y=BOOL),
    Case("RELU", Q, y=OTHER),
    Case("RELU6", Q),
    Case("TANH", Q, y=scaled("qint8", 1 / 128)),
    Case("SOFTMAX", X, beta=0.5),
    Case("SOFTMAX", Q, y=scaled("qint16", 2**-16, -32768), beta=1),
    Case("PRELU", X, constant((4,))),
    Case("QUANTIZE", Q, y=T((), "quint8")),
    Case("DEQUANTIZE", WIDE, y=T()),
    layer("CONV_2D", "qint8", {"axis": 0, "kind": "qint4"}, dilation_h_factor=2),
    layer("FULLY_CONNECTED", "qint8", {"zero_point": 9}),
    layer("FULLY_CONNECTED", w={"role": "input"}, b=[None]),
    layer("DEPTHWISE_CONV_2D", b=[]),
    Case("CONV_2D", X, constant((6, 3, 3, 2)), constant((6,)), stride_h=1, stride_w=2),
    Case("BATCH_MATMUL", T((2, 3, 4, 5)), T((2, 1, 4, 2)), adj_x=True),
    pool("AVERAGE_POOL_2D", Q, 2, 3),
    pool("MAX_POOL_2D", WIDE, 3),
    pool("L2_POOL_2D", X, 2),
    Case("ARG_MAX", X, -1, **INDEX),
    Case("CUMSUM", X, -2, exclusive=True, reverse=True),
    Case("GATHER", X, given([[1, 0], [0, 3]]), axis=-2, batch_dims=1),
    Case("GATHER_ND", RANK_5, [[1, 0, 1, 0, 1]]),
    Case("EMBEDDING_LOOKUP", given([2, 0]), weights((3, 4)), y=T()),
    Case("CONCATENATION", *[LONGS] * 10, axis=-1),
    Case("CONCATENATION", T((2, 3)), constant((2, 0)), axis=1),
    Case("PACK", X, X, values_count=2, axis=-1),
    Case("UNPACK", X, num=2, count=2),
    Case("SPLIT", -1, X, like=1, num_splits=2, count=2),
    Case("SPLIT_V", X, [1, -1], -1, num_splits=2, count=2),
    Case("PADV2", X, PADS, T()),
    Case("MIRROR_PAD", Q, PADS),
    Case("RESHAPE", RANK_6, [1, 2, 3, 2, 3, 2, 3]),
    Case("EXPAND_DIMS", X, -1),
    Case("BROADCAST_TO", BOOLS, [2, 3, 5]),
    Case("TRANSPOSE", RANK_5, [4, 2, 0, 1, 3]),
    Case("SLICE", X, ONES, [1, -1, 2, -1]),
    Case("STRIDED_SLICE", X, ONES, [2, 4, 0, 4], [1, 2, -1, 1], shrink_axis_mask=1),
    Case("REVERSE_V2", X, [2, 1]),
    Case("RESIZE_BILINEAR", Q, [5, 7], half_pixel_centers=True),
    Case("RESIZE_NEAREST_NEIGHBOR", X, [5, 7], align_corners=True),
    Case("DEPTH_TO_SPACE", Q, block_size=2),
    Case("SPACE_TO_BATCH_ND", X, [2, 2], [[1, 1], [0, 2]]),
]

REFUSED = {
    "no such operator": [
        *(Case(name, X) for name in ("GELU", "RELU_0_TO_1", "RELU_N1_TO_1", "SIGN")),
        Case("POW", POSITIVE, POSITIVE),
        Case("TILE", X, ONES),
        Case("SELECT", BOOLS, POSITIVE, POSITIVE, like=1),
        Case("REDUCE_ANY", BOOLS, [0]),
    ],
    "no int32": [
        Case("NEG", INTS),
        Case("SUM", INTS, [0]),
        Case("GATHER", INTS, [0]),
        Case("TRANSPOSE", INTS, [1, 0]),
        Case("EXPAND_DIMS", INTS, 0),
        Case("SELECT_V2", BOOLS, INTS, INTS, like=1),
    ],
    "no int64": [
        Case("ADD", LONGS, LONGS),
        Case("CAST", LONGS, y=T()),
        Case("CAST", INTS, y=LONGS),
        Case("GATHER", X, given([1], "int64")),
        Case("ARG_MAX", X, 1, y=T((), "int64"), output_type=4),
    ],
    "no quantized": [
        Case("EXP", Q),
        Case("GREATER", WIDE, WIDE, y=BOOL),
        Case("QUANTIZE", X, y=T((), "quint8")),
        layer("CONV_2D", "quint8"),
        layer("CONV_2D", w={"kind": "qint8", "axis": 0}),
        layer("FULLY_CONNECTED", "qint8", {"kind": "qint4", "axis": 0}),
    ],
    "no float16": [layer("CONV_2D", w={"kind": "float16", "role": "packed"})],
    "no rank above": [
        Case("TRANSPOSE", RANK_6, [5, 4, 3, 2, 1, 0]),
        Case("STRIDED_SLICE", RANK_5, [0] * 5, [1] * 5, [1] * 5),
        Case("BROADCAST_TO", T((3,)), RANK_6.shape),
        Case("PRELU", RANK_5, constant((2,))),
    ],
    "for each channel": [layer("CONV_2D", w={"kind": "qint8", "axis": 0, "role": "packed"})],
    "ignore its output's scale": [Case("RELU6", Q, y=OTHER)],
    "always gives a scale": [Case("TANH", Q, y=OTHER)],
    "fused activation of int32": [Case("ADD", INTS, INTS, fused_activation_function=RELU)],
    "abort on a scale of 1": [Case("LESS", Q, scaled("qint8", 1.5, shape=(4,)), y=BOOL)],
    "abort on so small a scale": [Case("SUB", Q, Q, y=scaled("qint8", 5e-9))],
    "depth multiplier": [
        Case("DEPTHWISE_CONV_2D", X, constant((1, 3, 3, 8)), constant((8,)), stride_h=1, stride_w=1)
    ],
    "bias for int16": [layer("TRANSPOSE_CONV", "qint16", b=[stored([100, 200, 300, 400])])],
    "stray value": [Case("SPACE_TO_BATCH_ND", Q, [2, 2], [[1, 1], [0, 2]])],
    "no negative axis": [Case("TRANSPOSE", X, [0, -2, 1, -1])],
    "more than 5 axes": [Case("GATHER_ND", RANK_6, [[1, 0, 1, 0, 1, 0]])],
    "more than 10 inputs": [Case("CONCATENATION", *[INTS] * 11)],
    "no empty tensor": [Case("RELU", T((0, 3)))],
    "no scalar": [Case("FILL", np.zeros(0, int), T(), like=1)],
    "nor skips axes": [Case("STRIDED_SLICE", INTS, [0, 1], [2, 3], [1, 1], new_axis_mask=1)],
    "not fixed": [Case("PAD", X, given(PADS))],
    "no computed axis": [Case("SPLIT", given(1), X, like=1, num_splits=2, count=2)],
}


@pytest.mark.parametrize("case", TAKEN, ids=lambda case: case.name)
def test_an_operator_that_runs_rightly_is_taken(case):
    assert_verdict(MICRO, case, None)


@pytest.mark.parametrize(
    ("reason", "case"),
    [pytest.param(why, case, id=case.name) for why, cases in REFUSED.items() for case in cases],
)
def test_an_operator_that_fails_or_is_wrong_is_refused(reason, case):
    assert_verdict(MICRO, case, reason)


def with_shapes(data):
    """Micro infers no shapes, so the file must declare those of its outputs."""
    model, graph = unpack(data), load_bytes(data).graph
    for index, y in zip(model.subgraphs[0].outputs, graph.own_outputs, strict=True):
        model.subgraphs[0].tensors[index].shape = list(y.shape)
    return pack(model)


def assert_agrees(data, is_taken):
    assert load_bytes(data).check(MICRO).empty == is_taken
    assert runs_on_micro(data) == is_taken


@pytest.mark.parametrize(
    ("make", "cell", "options", "is_taken"),
    [
        (recurrent_files.lstm, Cell(), {"time_major": True, "cell_clip": 0.3}, True),
        (recurrent_files.integer_lstm, Cell(), {}, True),
        (recurrent_files.lstm, Cell(), {"fused_activation_function": RELU}, False),
        (recurrent_files.lstm, Cell(coupled=True), {}, False),
        (recurrent_files.lstm, Cell(peepholes=True), {}, False),
        (recurrent_files.lstm, Cell(projected=3), {}, False),
        (recurrent_files.lstm, Cell(normalized=True), {}, False),
    ],
)
def test_only_the_plain_lstm_is_taken(make, cell, options, is_taken):
    options = {"fused_activation_function": TANH} | options
    file = RecurrentFile(weights="float32" if make is recurrent_files.lstm else "int8")
    model = unpack(make(file, (2, 3, 5), cell, **options))
    [operator] = model.subgraphs[0].operators
    operator.inputs = [*operator.inputs, *[-1] * 4][:24]
    assert_agrees(with_shapes(pack(model)), is_taken)


@pytest.mark.parametrize(("name", "is_taken"), [("NEG", True), ("SIGN", False)])
def test_the_branches_of_an_if_are_checked(name, is_taken):
    file = TFLiteFile()
    branches = {}
    for key, op in (("then_subgraph_index", "EXP"), ("else_subgraph_index", name)):
        branch = file.subgraph()
        branches[key] = branch.returns(branch.op(op, [branch.input((3,))], branch.tensor((3,))))
    inputs = [file.input((1,), "bool"), file.input((3,))]
    y = file.op("IF", inputs, file.tensor((3,)), "IfOptions", **branches)
    assert_agrees(file.to_bytes(y), is_taken)


@pytest.mark.parametrize("is_regular", [False, True])
def test_the_detection_layer_is_taken(is_regular):
    file = TFLiteFile()
    anchors = np.random.default_rng(0).uniform(0.1, 1, (30, 4)).astype(np.float32)
    options = {
        **dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 5.0),
        "max_detections": 4,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "nms_score_threshold": 0.1,
        "nms_iou_threshold": 0.5,
        "use_regular_nms": is_regular,
    }
    outputs = file.op(
        "TFLite_Detection_PostProcess",
        [file.input((1, 30, 4)), file.input((1, 30, 4)), anchors],
        [file.tensor() for _ in range(4)],
        custom_options=flexbuffers.Dumps(options),
    )
    assert_agrees(with_shapes(file.to_bytes(*outputs)), True)


# LiteRT, the judge, cannot run these.
UNJUDGED = ("edgetpu", "person_detect", "selfie_segmentation")
# Micro's reference kernels take seconds for each of these.
SLOW = ("deeplabv3", "basic_pitch", "mobilenet_v2")


@each(
    name
    for name in (*ENTRIES, *EDGE_CASES)
    if name.endswith(".tflite") and not any(word in name for word in UNJUDGED + SLOW)
)
def test_check_agrees_on_a_published_file(name, corpus):
    data = (corpus / name).read_bytes()
    assert load_bytes(data).check(MICRO).empty == runs_on_micro(data)


@each(name for name in EDGE_CASES if name.endswith(".onnx"))
def test_check_agrees_on_an_export(name, corpus, tmp_path):
    data = plain_export(nnkit.load(corpus / name), tmp_path)
    assert load_bytes(data).check(MICRO).empty == runs_on_micro(data)


def test_a_sample_model_is_taken(tmp_path):
    assert_agrees(plain_export(nnkit.samples.mobilenet_v2(size=32, width=0.35), tmp_path), True)
