"""Each opset gets its own spelling of an op, or a refusal that names the opsets which have one."""

import numpy as np
import onnxruntime
import pytest

import nnkit
from nnkit import passes
from nnkit.errors import InputError, UnsupportedError
from nnkit.formats.onnx.writer.opsets import NO_KERNEL_SINCE, OPSETS
from tests.passes.test_random_graphs import random_draft
from tests.support.exports import assert_exports_give, opset_of, optimized, parsed
from tests.support.graphs import one_op, random_network
from tests.support.onnx_models import load
from tests.support.oracles import assert_close, exported, onnx_op, run_onnxruntime
from tests.support.tflite_files import noise

X = noise(2, 3, 5, 4)
CONSTANTS = {
    "one": [1],
    "last": [-1],
    "none": np.zeros(0, np.int64),
    "inner": [3, 2],
    "amounts": [1, 0, 2, 1],
    "doubled": np.float32([2, 1.5]),
    "row": noise(4),
    "plane": noise(5, 4),
    "filters": noise(3, 2, 3, 3),
    "pair": noise(2),
    "grid": noise(2, 3, 3, 2),
    "boxes": np.float32([[0, 0, 3, 3]]),
    "first": [0],
    "places": np.int64([[1], [1]]),
}
WINDOW = "kernel_shape = [3, 2], strides = [3, 3], ceil_mode = 1"
# Each with the first opset that can say it.
BODIES = {
    "y = HardSwish (x)": 13,
    "y = Gelu (x)": 13,
    'y = Gelu <approximate = "tanh"> (x)': 13,
    "y = LayerNormalization <axis = 2> (x, plane, plane)": 13,
    "y = Shape <start = 1, end = -1> (x)": 13,
    "y = Trilu <upper = 0> (x, last)": 13,
    "y = Trilu (x)": 13,
    "y = ReduceMean <keepdims = 0> (x, inner)": 13,
    "y = ReduceSum (x, inner)": 13,
    "y = ReduceMax (x)": 13,
    "y = ReduceL1 <noop_with_empty_axes = 1> (x, none)": 13,
    "z, y = Split <axis = 2, num_outputs = 2> (x)": 13,
    "z, y = Split <axis = 3, num_outputs = 2> (x)": 13,
    'y = Pad <mode = "edge"> (x, amounts, "", inner)': 13,
    'y = Resize <mode = "linear", axes = [3, 2]> (x, "", doubled)': 13,
    'y = Resize <axes = [3, 2]> (x, "", "", inner)': 13,
    "s = Shape (x) t = Reshape (x, last) y = Reshape <allowzero = 1> (t, s)": 13,
    "e = Slice (x, one, one, one) t = Transpose (e) s = Shape (t) y = Reshape <allowzero = 1> (e, s)": 13,  # noqa: E501
    f"y = MaxPool <{WINDOW}, pads = [1, 1, 1, 1]> (x)": 13,
    f"z, y = MaxPool <{WINDOW}> (x)": 13,
    f"y = AveragePool <{WINDOW}, pads = [1, 0, 1, 0], count_include_pad = 1> (x)": 13,
    "y = AveragePool <kernel_shape = [1, 3], strides = [3, 2], ceil_mode = 1> (x)": 13,
    "y = AveragePool <kernel_shape = [2, 2], dilations = [1, 1]> (x)": 13,
    'y = ConvTranspose <strides = [2, 2], auto_pad = "SAME_LOWER"> (x, filters, pair)': 13,
    'y = RoiAlign <coordinate_transformation_mode = "output_half_pixel"> (x, boxes, first)': 13,
    "y = RoiAlign (x, boxes, first)": 13,
    'y = GridSample <mode = "cubic"> (x, grid)': 13,
    'y = ScatterND <reduction = "add"> (x, places, x)': 16,
    "t = Unsqueeze (x, last) y = DFT (t)": 13,
    'y = ScatterND <reduction = "max"> (x, places, x)': 18,
    'y = Resize <mode = "linear", antialias = 1, axes = [2, 3]> (x, "", "", inner)': 13,
    'y = Pad <mode = "wrap"> (x, amounts, "", inner)': 19,
    "y = AveragePool <kernel_shape = [2, 2], dilations = [2, 2]> (x)": 19,
}


@pytest.mark.parametrize("dims", ["2, 3, 5, 4", "n, 3, h, w"])
@pytest.mark.parametrize("body", BODIES)
def test_an_op_keeps_its_meaning(body, dims):
    constants = {name: data for name, data in CONSTANTS.items() if name in body}
    source = parsed(f"(float[{dims}] x) => (y) {{ {body} }}", 22 - ("Roi" in body), **constants)
    model, first = load(source), BODIES[body]
    expected = run_onnxruntime(source, {"x": X})
    assert_exports_give(model, {"x": X}, expected, {first, max(first, 17), 19, None})
    if first > 13:
        with pytest.raises(UnsupportedError, match=rf"choose opset {first} to \d+\): 'y'"):
            exported(model, opset=first - 1)


@pytest.mark.parametrize("seed", range(8))
def test_random_networks(seed):
    model = random_network(seed)
    inputs = {"x": noise(*model.inputs[0].shape)}
    assert_exports_give(model, inputs, model.run(inputs), OPSETS[seed::8])


@pytest.mark.parametrize("opset", OPSETS)
def test_random_graphs_give_onnxruntime_s_results(opset):
    draft, outputs = random_draft(seed=opset)
    expected = run_onnxruntime(draft.proto(*outputs), draft.feeds)
    assert_exports_give(draft.load(*outputs).apply(passes.to_nhwc), draft.feeds, expected, [opset])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_narrow_integers_compute_in_wider_ones(dtype):
    x = np.random.default_rng(0).integers(0, 2**32, (1, 4, 2, 2)).astype(dtype)
    x[0, 0] = 0
    b = nnkit.Builder()
    given, other = b.input("x", x.shape, dtype), x[:, ::-1].copy()
    results = {
        b.op("Equal", given, other): x == other,
        b.op("Where", x > other, given, other): np.maximum(x, other),
        b.op("ReduceMax", given, [1]): x.max(1, keepdims=True),
        b.op("NonZero", given): np.argwhere(x).T,
        b.op("Trilu", given): np.triu(x),
        b.op("Pad", given, [0, 0, 0, 1] * 2): np.pad(x, [(0, 0)] * 3 + [(1, 1)]),
        b.op("SpaceToDepth", given, blocksize=2): x.transpose(0, 2, 3, 1).reshape(1, 16, 1, 1),
    }
    if dtype != "bool":
        results |= {
            b.op("Add", given, other): x + other,
            b.op("Neg", given): -x,
            b.op("Relu", given): np.maximum(x, 0),
            b.op("Min", given, other): np.minimum(x, other),
            b.op("ArgMax", given, axis=1): x.argmax(1, keepdims=True),
            b.op("CumSum", given, 1): x.cumsum(1, dtype),
        }
    expected = {value.name: array for value, array in results.items()}
    assert_exports_give(b.build(*results), {"x": x}, expected, (13, 14, None))


def test_none_of_no_truth_values_is_true():
    x = np.zeros((2, 0), bool)
    assert_exports_give(one_op("ReduceMax", x, [1]), {"x": x}, {"y": np.zeros((2, 1), bool)}, [13])


EDGES = np.float32([0, -0.0, 1e-20, -1e-7, 0.3, -0.9, 5, 80, np.inf])


@pytest.mark.parametrize(("op", "function"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_functions_near_zero_keep_their_digits(op, function):
    [y] = run_onnxruntime(exported(one_op(op, EDGES)), {"x": EDGES}).values()
    np.testing.assert_allclose(y, function(EDGES), rtol=1e-5)


def test_atan2_in_every_quadrant_and_on_their_borders():
    x, other = np.meshgrid(*[np.concatenate([EDGES, -EDGES])] * 2)
    assert_exports_give(one_op("Atan2", x, other), {"x": x}, {"y": np.arctan2(x, other)})


def test_an_lrn_of_even_size():
    squares = np.pad(X * X, [(0, 0), (0, 1), (0, 0), (0, 0)])
    expected = X / (2 + 0.25 * (squares[:, :-1] + squares[:, 1:])) ** 0.75
    assert_exports_give(one_op("LRN", X, size=2, alpha=0.5, bias=2), {"x": X}, {"y": expected})


def test_output_padding_beyond_the_stride_holds_only_the_bias():
    operands = X, CONSTANTS["filters"], CONSTANTS["pair"]
    plain = onnx_op("ConvTranspose", *operands[:2], pads=(1, 0, 0, 0))
    expected = np.pad(plain, [(0, 0), (0, 0), (0, 2), (0, 1)]) + operands[2][:, None, None]
    model = one_op("ConvTranspose", *operands, pads=(1, 0, 0, 0), output_padding=(2, 1))
    assert_exports_give(model, {"x": X}, {"y": expected})


def test_the_default_is_20_or_the_nearest_that_will_do():
    assert opset_of(exported(one_op("Relu", X))) == 20
    assert opset_of(exported(one_op("QuantizeLinear", X, np.float32(1), np.int16(0)))) == 21
    proto = exported(one_op("CumProd", X, 1))
    assert opset_of(proto) == 26
    np.testing.assert_allclose(run_onnxruntime(proto, {"x": X})["y"], X.cumprod(1), rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("QuantizeLinear", (X, np.float32(1))),
        ("DequantizeLinear", (X.astype(np.int8), np.float32(1))),
    ],
)
def test_a_definition_is_refused_while_onnxruntime_cannot_run_it(op, operands):
    model, opset = one_op(op, *operands), NO_KERNEL_SINCE[op]
    with pytest.raises(UnsupportedError, match=f"choose opset 1. to {opset - 1}"):
        exported(model, opset=opset)
    proto = exported(model, opset=opset - 1)
    proto.opset_import[0].version = opset
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented):
        run_onnxruntime(proto, {"x": operands[0]})


def test_roi_align_is_decomposed_in_an_opset_in_which_onnxruntime_cannot_run_it():
    model = one_op("RoiAlign", X, CONSTANTS["boxes"], [0])
    expected = run_onnxruntime(exported(model, opset=21), {"x": X})
    assert_exports_give(model, {"x": X}, expected, [NO_KERNEL_SINCE["RoiAlign"]])


def test_all_layers_that_cannot_be_written_are_listed():
    b = nnkit.Builder()
    x = b.input("x", (4, 4))
    spectrum = b.op("ComplexAbs", b.op("Rfft2d", x, [4, 4], name="fft"), name="size")
    model = b.build(b.op("Pad", spectrum, [1] * 4, mode="wrap", name="pad"))
    with pytest.raises(UnsupportedError, match=r"(?s)'fft'.*'size'.*opset 19.*'pad'"):
        exported(model, opset=13)


@pytest.mark.parametrize("opset", [12, 99, "17", 17.0, True])
def test_an_opset_that_is_none(opset):
    with pytest.raises(InputError, match="from 13 to"):
        exported(one_op("Relu", X), opset=opset)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("given", ['"", factors', '"", "", sizes', '"", fed'])
@pytest.mark.parametrize("perm", [[0, 3, 1, 2], [0, 2, 3, 1], [3, 2, 1, 0]])
def test_a_resize_that_simplify_has_turned_is_one_that_onnxruntime_takes(perm, given, mode):
    body = f'r = Resize <mode = "{mode}"> (x, {given}) y = Transpose <perm = {perm}> (r)'
    factors = np.float32([1, 1, 2, 2])
    proto = parsed(
        f"(float[1,3,4,5] x, float[4] fed) => (y) {{ {body} }}", factors=factors, sizes=[1, 3, 8, 9]
    )
    feeds = {"x": noise(1, 3, 4, 5), "fed": factors}
    model = load(proto).apply(nnkit.passes.simplify)
    assert_exports_give(model, feeds, expected := run_onnxruntime(proto, feeds))
    assert_close(optimized(exported(model)).run(None, feeds)[0], expected["y"])


@pytest.mark.parametrize("axes", [[1, 2], [0, 3, 1, 2]])
def test_onnxruntime_can_move_transposes_through_a_resize(axes):
    body = f"""t = Transpose <perm = [0, 2, 3, 1]> (x) r = Resize <axes = {axes}> (t, "", "", sizes)
        y = Transpose <perm = [0, 3, 1, 2]> (r)"""
    proto = parsed(f"(float[1,3,4,5] x) => (y) {{ {body} }}", sizes=[1, 3, 8, 9][-len(axes) :])
    feeds = {"x": noise(1, 3, 4, 5)}
    [y] = optimized(exported(load(proto))).run(None, feeds)
    assert_close(y, run_onnxruntime(proto, feeds)["y"])
