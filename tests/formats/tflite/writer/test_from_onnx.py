"""ONNX's operators as builtins: what LiteRT gives for the file, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from tests.passes.test_random_graphs import random_draft
from tests.support.exports import parsed
from tests.support.onnx_models import load
from tests.support.oracles import assert_all_close, run_onnxruntime
from tests.support.tflite_exports import assert_crosses, operators, runs, written
from tests.support.tflite_files import load_bytes, noise

TYPES = {"float32": "float", "int32": "int32", "int64": "int64", "bool": "bool"}


def source(body, inputs, outputs="y", named=(), opset=21, **constants):
    """The axes in `named` have no fixed size in the first input."""
    declared = []
    for name, x in inputs.items():
        dims = [f"d{a}" if a in named and not declared else str(n) for a, n in enumerate(x.shape)]
        shape = f"[{', '.join(dims)}]" if dims else ""
        declared.append(f"{TYPES[x.dtype.name]}{shape} {name}")
    return parsed(f"({', '.join(declared)}) => ({outputs}) {{ {body} }}", opset, **constants)


def check(body, inputs, *arguments, **details):
    """Returns the names of the written operators."""
    proto = source(body, inputs, *arguments, **details)
    return operators(assert_crosses(load(proto), inputs, run_onnxruntime(proto, inputs)))


@given(st.integers(0, 10**6))
def test_random_graphs(seed):
    draft, outputs = random_draft(seed)
    proto = draft.proto(*outputs)
    assert_crosses(load(proto), draft.feeds, run_onnxruntime(proto, draft.feeds))


@st.composite
def windows(draw):
    """One op with a window, over one to three axes."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    op = rng.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
    rank, group = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2, 4])
    kernel, strides = rng.integers(1, 4, (2, rank))
    attrs = {"kernel_shape": kernel, "strides": strides, "pads": rng.integers(np.tile(kernel, 2))}
    constants = {}
    if rng.random() < 0.3:
        attrs["dilations"] = rng.integers(1, 3, rank)
    if "Conv" in op:
        attrs["group"], constants = group, {"w": noise(4, 4 // group, *kernel), "b": noise(4)}
    else:
        attrs["ceil_mode"] = rng.integers(2)
    if op == "ConvTranspose":
        attrs["output_padding"] = rng.integers(strides)
    if op == "AveragePool" and not (attrs["ceil_mode"] and "dilations" in attrs):  # not read
        attrs["count_include_pad"] = rng.integers(2)
    listed = ", ".join(f"{key} = {value.tolist()}" for key, value in attrs.items())
    body = f"y = {op} <{listed}> ({', '.join(['x', *constants])})"
    named = range(2, 2 + rank) if rng.random() < 0.3 else [0] * rng.integers(2)
    return body, {"x": noise(2, 4, *rng.integers(5, 9, rank))}, named, constants


@given(windows())
def test_any_window(case):
    body, inputs, named, constants = case
    check(body, inputs, named=named, opset=22, **constants)


def test_batch_normalization_bias_and_activation_join_their_layer():
    body = "a = Conv (x, w) b = BatchNormalization (a, v, v, v, p) c = Relu (b) d = Flatten (c)"
    body += " e = MatMul (d, m) f = Add (e, v) y = Clip (f, low, high)"
    constants = {"w": noise(4, 3, 1, 1), "v": noise(4), "p": noise(4) ** 2, "m": noise(16, 4)}
    found = check(
        body, {"x": noise(1, 3, 2, 2)}, low=np.float32(0), high=np.float32(6), **constants
    )
    assert found == ["TRANSPOSE", "CONV_2D", "FULLY_CONNECTED"]


def test_an_activation_stays_apart_if_its_input_is_needed_too():
    body = "a = Gemm (x, w) y = Relu (a)"
    assert check(body, {"x": noise(2, 3)}, "y, a", w=noise(3, 4)) == ["FULLY_CONNECTED", "RELU"]


@pytest.mark.parametrize("order", [0, 1])
def test_the_places_of_maxima_also_among_equals_and_beside_padding(order):
    how = f"kernel_shape = [3, 2], strides = [2, 2], pads = [1, 1, 1, 0], storage_order = {order}"
    x = np.round(noise(2, 3, 5, 6)) - 2
    check(f"y, i = MaxPool <{how}, ceil_mode = 1> (x)", {"x": x}, "y, i", named=[0])


@pytest.mark.parametrize(
    "op",
    [
        "Erf",
        "Softplus",
        "Tan",
        "Asin",
        "Acos",
        "Atan",
        "Sinh",
        "Cosh",
        "Asinh",
        "Acosh",
        "Atanh",
        "Selu",
        "Softsign",
    ],
)
def test_a_function_without_a_builtin_is_as_precise_as_float32(op):
    x = np.linspace(-0.99, 0.99, 500) * (1 if op in ("Asin", "Acos", "Atanh", "Tan") else 9)
    inputs = {"x": (1 + np.abs(x) if op == "Acosh" else x).astype(np.float32)}
    proto = source(f"y = {op} (x)", inputs)

    def compare(found, expected):
        np.testing.assert_allclose(found["y"], expected["y"], rtol=1e-5, atol=1e-6)

    assert_crosses(load(proto), inputs, run_onnxruntime(proto, inputs), compare)


@pytest.mark.parametrize(
    ("op", "how", "steps", "ports"),
    [
        ("LSTM", "", 1, "b, , h, h"),
        ("LSTM", ', direction = "bidirectional", clip = 0.7', 4, "b, lengths, h, h, p"),
        ("LSTM", ", input_forget = 1", "d", ""),
        ("GRU", ', direction = "reverse", linear_before_reset = 1', 4, "b, , h"),
        ("GRU", ', activations = ["HardSigmoid", "Softsign"]', "d", "b, lengths"),
        ("RNN", ', activations = ["LeakyRelu"], activation_alpha = [0.3]', 4, "b"),
    ],
)
def test_a_recurrent_layer_starts_afresh_in_each_run(op, how, steps, ports):
    sides, rows = 1 + ("bidi" in how), 3 * {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    constants = {
        "w": noise(sides, rows, 5),
        "r": noise(sides, rows, 3),
        "b": noise(sides, 2 * rows),
    }
    inputs = {"x": noise(4 if steps == "d" else steps, 3, 5), "h": noise(sides, 3, 3)}
    inputs["lengths"], outputs = np.int32([4, 0, 2]), "y, last" + ", cell" * (op == "LSTM")
    operands = f"x, w, r, {ports}".replace(", ,", ', "",').strip(", ")
    body, named = f"{outputs} = {op} <hidden_size = 3{how}> ({operands})", [0, 1] * (steps == "d")
    found = check(body, inputs, outputs, named, p=noise(sides, 9), **constants)
    assert found.count("WHILE") == sides * (steps != 1)


@pytest.mark.parametrize("limit", [1, 2, 9])
def test_a_loop_that_grows_stacks_and_may_end_itself(limit):
    body = """y, sums, rounds = Loop (n, on, x) <body = step
        (int64 i, bool c, float[?] a) => (bool more, float[?] b, float[1] s, int64 j) {
            more = Less (i, three) t = Mul (x, w) b = Concat <axis = 0> (a, t)
            s = ReduceSum (b) j = Identity (i) }>"""
    inputs = {"x": noise(2), "n": np.array(limit)}
    check(body, inputs, "y, sums, rounds", on=True, three=3, w=noise(2, seed=1))


@pytest.mark.parametrize("taken", [True, False])
def test_a_convolution_within_a_branch(taken):
    body = """y = If (c) <then_branch = then () => (float[1, 2, 3, 3] a) { a = Conv (x, w) },
        else_branch = else () => (float[1, 2, 3, 3] b) { b = Softmax <axis = 1> (x) }>"""
    check(body, {"x": noise(1, 2, 3, 3), "c": np.array(taken)}, w=noise(2, 2, 1, 1))


def test_a_branch_that_does_not_fit_fails_only_when_it_is_taken():
    body = """y = If (c) <then_branch = then () => (float[3] a) { a = Neg (x) },
        else_branch = else () => (b) { b = Add (x, pair) }>"""
    inputs = {"x": noise(3), "c": np.array(True)}
    data = assert_crosses(load(source(body, inputs, pair=noise(2))), inputs, {"y": -noise(3)})
    with pytest.raises(RuntimeError, match="out of bounds"):
        runs(data, [inputs | {"c": np.array(False)}])
    assert_all_close(load_bytes(data).run(inputs), {"y": -noise(3)})


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 2, 3, 4), (2, 2, 5, 4)]),
        ("...ij,...jk", [(2, 3, 4), (5, 1, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("abc,bd->da", [(2, 3, 4), (1, 5)]),
        ("i,j->ji", [(2,), (3,)]),
        ("i,j,ij->", [(2,), (3,), (2, 3)]),
        ("ijk->ki", [(2, 3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = {f"x{n}": noise(*shape, seed=n) for n, shape in enumerate(shapes)}
    body = f'y = Einsum <equation = "{equation}"> ({", ".join(inputs)})'
    expected = {"y": np.asarray(np.einsum(equation, *inputs.values()))}
    assert_crosses(load(source(body, inputs, named=[0])), inputs, expected)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0)])
def test_grid_sample(mode, padding, corners):
    how = f'mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}'
    grid = noise(2, 3, 6, 2)
    # onnxruntime clamps the position, and not each tap, of a cubic filter at the border.
    grid = np.clip(grid, -1, 1) if (mode, padding) == ("cubic", "border") else grid
    check(f"y = GridSample <{how}> (x, grid)", {"x": noise(2, 3, 4, 5), "grid": grid})


def test_a_deformable_convolution():
    how = "group = 2, offset_group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 1, 2]"
    inputs = {"x": noise(2, 4, 5, 5), "moves": noise(2, 24, 3, 5), "mask": noise(2, 12, 3, 5)}
    body = f"y = DeformConv <{how}> (x, w, moves, b, mask)"
    check(body, inputs, opset=22, w=noise(6, 2, 3, 2), b=noise(6))


@pytest.mark.parametrize(
    "ending",
    [
        "p = Softmax (s) n = IsNaN (p) y = Where (n, zero, p)",
        "m = ReduceMax (s, last) n = Equal (m, never) p = Softmax (s) y = Where (n, zero, p)",
        "y = Mul (s, never)",
    ],
)
def test_a_fully_masked_row_stays_infinite(ending):
    inputs = {"x": noise(2, 3), "seen": np.array([[True, False, True], [False] * 3])}
    constants = {"zero": np.float32(0), "never": np.float32(-np.inf), "last": [-1]}
    check(f"mask = Where (seen, zero, never) s = Add (x, mask) {ending}", inputs, **constants)


@pytest.mark.parametrize(
    "body",
    [
        "y = Gather <axis = 1> (x, i)",
        "y = GatherElements <axis = 1> (x, i)",
        "u = Cast <to = 1> (i) y = ScatterElements <axis = 1> (x, i, u)",
        "u = Cast <to = 1> (i) r = Mod (i, two) y = ScatterElements (x, r, u)",
        "u = Slice (x, zero, two) y = ScatterND (x, twice, u)",
        "y = Pow (x, three)",
        "y = Mod <fmod = 1> (i, three)",
        "y = Mod <fmod = 1> (x, half)",
        "v, k = TopK <axis = 0, largest = 0> (x, two) y = Div (k, two)",
        "y = ArgMax <axis = 1, select_last_index = 1> (x)",
        "s = Shape (x) f = Flatten <axis = 0> (x) y = Reshape (f, s)",
        'y = Pad <mode = "edge"> (x, border)',
        'y = Pad <mode = "wrap"> (x, border)',
        "y = Pad (x, crop, half)",
        "y = Trilu (x)",
        "y = Mish (x)",
        "y = CumSum <reverse = 1> (x, one)",
        "y = LayerNormalization (x, half)",
        "y = LpNormalization <axis = 0> (x)",
    ],
)
@pytest.mark.parametrize("named", [(), (0,)])
def test_indices_integers_and_shapes(body, named):
    inputs = {"x": noise(3, 4), "i": np.array([[-1, 0], [2, -4], [1, 3]])}
    constants = {"one": 1, "two": [2], "three": 3, "half": np.float32(0.5)}
    constants |= {"border": [2, 0, 1, 3], "crop": [-1, 2, 1, -1], "zero": [0], "twice": [[2], [-1]]}
    check(body, inputs, named=named, **constants)


@pytest.mark.parametrize(("dtype", "least"), [(bool, False), (np.float32, -np.inf)])
def test_the_largest_of_nothing(dtype, least):
    inputs = {"x": np.zeros((2, 0), dtype)}
    model = load(source("y = ReduceMax (x, last)", inputs, last=[1]))
    assert_crosses(model, inputs, {"y": np.full((2, 1), least, dtype)})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("d = Cast <to = 11> (x) y = Exp (d)", "EXP takes no float64"),
        ("d = Cast <to = 7> (x) y = Pow (d, x)", "different types"),
        ("i = ArgMax (x) k = ReduceMin (i) y = DFT (x, , k)", "its axis is computed at run time"),
        ("d = Cast <to = 11> (x) y = Softplus (d)", "float64"),
        ("e = Slice (x, zero, zero) y = Gemm <transA = 1> (e, e)", "empty"),
    ],
)
def test_what_has_no_exact_form_is_refused(body, cause):
    with pytest.raises(nnkit.NNKitError, match=f"{cause}.*'y'"):
        written(load(source(body, {"x": noise(2, 2)}, zero=[0])))
