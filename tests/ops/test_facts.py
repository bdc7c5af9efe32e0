"""Every built-in op states its facts, and its NumPy reference bears them out."""

import inspect

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit.ops import OPS, Op
from nnkit.ops.base import OTHER, make_op, ports_of
from nnkit.ops.evaluation import evaluate

FACTS = (
    *("elementwise", "moves_data", "selects", "exact", "rearranges", "converts", "affine"),
    *("rectifies", "quantizable", "quantizes_dynamically", "takes_sizes", "scalar_ports"),
    *("weight_ports", "index_port", "length_port", "input_scale_ports", "output_scale_port"),
)
MOVES = "moves_data selects exact"
# With default attributes. A new op fails until it is here, after a look at each fact of `Op`.
STATED = {
    "": """ArgMax ArgMin Attention GroupNormalization RMSNormalization RotaryEmbedding
        BasicLSTM BidirectionalLSTM BidirectionalRNN ByteView Composite CumProd
        CumSum DFT DeformConv Det DetectionOutput DetectionPostProcess Einsum GridSample Hardmax If
        InstanceNormalization LRN LayerNormalization Loop LpPool MaxPoolIndices NonMaxSuppression
        NonZero Opaque PaddedNonMaxSuppression RandomNormalLike RandomUniformLike Range ReduceL1
        ReduceL2 ReduceLogSum ReduceLogSumExp ReduceProd ReduceSumSquare Refuse Rfft2d RoiAlign
        STFT SVDF SequenceLSTM SequenceRNN Shape SqueezeAll Trilu Unique While""",
    "elementwise": """Acos Acosh And Asin Asinh Atan Atan2 Atanh BitCast BitShift BitwiseAnd
        BitwiseNot BitwiseOr BitwiseXor ComplexAbs Cos Cosh Equal Erf Expm1 Greater GreaterOrEqual
        HardSigmoid Imag IsInf IsNaN Less LessOrEqual Log1p Mod Not Or Pow Real Reciprocal Sin
        Sinh Softplus Tan Xor""",
    "elementwise quantizable": """Exp Gelu HardSwish Log PRelu Rsqrt Sigmoid Sqrt
        SquaredDifference Tanh""",
    "elementwise exact": "Ceil Floor Round Sign",
    "elementwise exact quantizable": "Abs",
    "elementwise exact affine quantizable": "Neg",
    "elementwise affine quantizable": "Add Div Mul Sub",
    "elementwise affine": "Sum",
    "elementwise rectifies quantizable": "Elu LeakyRelu",
    "elementwise selects exact rectifies quantizable": "Max Min Relu",
    "elementwise selects exact rectifies quantizable scalar_ports": "Clip",
    "elementwise converts": "Cast Dequantize Quantize Reinterpret",
    "affine": "BatchNormalization",
    "selects exact": "MaxPool ReduceMax ReduceMin TopK",
    "selects exact quantizable takes_sizes": "Resize",
    "quantizable": """AveragePool LogSoftmax LpNormalization ReduceMean ReduceSum ScaledSoftmax
        Softmax""",
    "quantizable weight_ports": "Conv ConvTranspose Gemm MatMul",
    "quantizes_dynamically weight_ports": "ConvInteger MatMulInteger",
    "quantizes_dynamically converts": "DynamicQuantizeLinear",
    "quantizes_dynamically length_port": "DynamicRangeLSTM",
    "converts output_scale_port": "QuantizeLinear",
    "converts input_scale_ports": "DequantizeLinear",
    "weight_ports input_scale_ports output_scale_port": "QLinearConv QLinearMatMul",
    "length_port": "GRU LSTM RNN",
    "takes_sizes": "Col2Im",
    "takes_sizes index_port": "ScatterElements ScatterND",
    MOVES: "DepthToSpace SpaceToDepth",
    f"{MOVES} quantizable": "Concat",
    f"{MOVES} quantizable scalar_ports": "Pad",
    f"{MOVES} quantizable elementwise": "Where",
    f"{MOVES} rearranges": "Squeeze Transpose Unsqueeze",
    f"{MOVES} rearranges elementwise": "Identity",
    f"{MOVES} rearranges takes_sizes": "Reshape",
    f"{MOVES} takes_sizes": "Expand Slice Split Tile",
    f"{MOVES} takes_sizes index_port": "Gather GatherElements GatherND",
    f"{MOVES} length_port": "ReverseSequence",
}
BUILT_IN = sorted(name for name, cls in OPS.items() if cls.__module__.startswith("nnkit."))

X = (2, 4, 2, 6)
LOW, HIGH = np.float32(-0.5), np.float32(0.75)
WINDOW = {"kernel_shape": (2, 2)}
# Operands and attributes. A tuple is the shape of random data, and anything else a constant.
EXAMPLES = {
    "BatchNormalization": ([X, *[np.float32([1, 2, 3, 4])] * 4], {}),
    "BitCast": ([X], {"to": "int32"}),
    "BitShift": ([X, X], {"direction": "LEFT"}),
    "Cast": ([X], {"to": "float64"}),
    "Clip": ([X, LOW, HIGH], {}),
    "Concat": ([X, X], {"axis": 1}),
    "Conv": ([X, (3, 4, 1, 2)], {}),
    "ConvTranspose": ([X, (4, 3, 1, 2)], {}),
    "DepthToSpace": ([X], {"blocksize": 2}),
    "Expand": ([X, [3, 1, 1, 1, 1]], {}),
    "Gather": ([X, [2, 0]], {"axis": -3}),
    "GatherElements": ([X, [[[[1]]]]], {"axis": 3}),
    "GatherND": ([X, [[[3, 1]], [[0, 1]]]], {"batch_dims": 1}),
    "Gemm": ([(2, 4), (3, 4)], {"transB": True}),
    "MatMul": ([X, (4, 6, 3)], {}),
    "Max": ([X, X], {}),
    "MaxPool": ([X], WINDOW),
    "Min": ([X, X], {}),
    "Mod": ([X, X], {"fmod": True}),
    "Pad": ([X, [0, 1, 0, 0, 0, 0, 2, 0], HIGH], {}),
    "ReduceMax": ([X, [1]], {}),
    "ReduceMin": ([X, [1]], {}),
    "Reinterpret": ([X], {"stored": "float32"}),
    "Reshape": ([X, [4, -1]], {}),
    "Resize": ([X, None, None, [2, 4, 5, 4]], {}),
    "ReverseSequence": ([X, [3, 2]], {"batch_axis": 0, "time_axis": 1}),
    "ScatterElements": ([X, [[[[1]]]], (1, 1, 1, 1)], {"axis": 1}),
    "ScatterND": ([X, [[1, 2]], (1, 2, 6)], {}),
    "Slice": ([X, [1], [3], [1]], {}),
    "SpaceToDepth": ([X], {"blocksize": 2}),
    "Split": ([X, [1, 3]], {"axis": 1}),
    "Squeeze": ([(2, 1, 3), [1]], {}),
    "Sum": ([X, X], {}),
    "Tile": ([X, [1, 2, 1, 1]], {}),
    "TopK": ([X, [2]], {}),
    "Unsqueeze": ([X, [0]], {}),
    "Where": ([np.arange(6) % 2 == 0, X, X], {}),
}
DTYPES = {"f": np.float32, "i": np.int32, "u": np.uint32, "b": np.bool_, "c": np.complex64}
seeds = st.integers(0, 2**32)


def stated(name):
    """A fact that depends on attributes is read from an instance that has only the defaults."""
    instance, default = object.__new__(OPS[name]), Op()
    return {fact for fact in FACTS if getattr(instance, fact) != getattr(default, fact)}


def each_op_that(fact):
    return pytest.mark.parametrize("name", [name for name in BUILT_IN if fact in stated(name)])


def example(name, seed):
    """The op and its operands. Those of an op that is not listed are all random data."""
    count = sum(port.default is port.empty for port in ports_of(name))
    given_operands, attrs = EXAMPLES.get(name, ([X] * count, {}))
    op, rng = make_op(name, attrs), np.random.default_rng(seed)
    dtype = DTYPES[(op.kinds or "f")[0]]

    def operand(x):
        if not isinstance(x, tuple):
            return None if x is None else np.asarray(x)
        numbers = rng.standard_normal(x) if np.dtype(dtype).kind in "fc" else rng.integers(0, 9, x)
        return numbers.astype(dtype)

    return op, list(map(operand, given_operands))


def on_data(function, op, operands):
    return [
        x if x is None or port in op.control_ports else function(x)
        for port, x in enumerate(operands)
    ]


def run(op, operands):
    return evaluate(op, operands)[0]


def test_every_fact_is_checked_here():
    others = {"family", "kinds", "port_names", "widens_float16", "in_onnx", "folds"}
    others |= {"control_ports"}
    members = inspect.getmembers(Op, lambda member: not callable(member))
    assert {name for name, _ in members if not name.startswith("_")} - others == set(FACTS)


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_op_states_its_facts(name):
    expected = [set(facts.split()) for facts, names in STATED.items() if name in names.split()]
    assert [stated(name)] == expected
    assert OPS[name].family != OTHER


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_ports_that_an_op_names_are_what_it_says(name):
    op, ports = OPS[name], [port.name.lower() for port in ports_of(name)]
    assert all(port < len(ports) for port in (*op.control_ports, *op.scalar_ports))
    assert all(ports[port] in ("weights", "w", "b") for port in op.weight_ports[:1])
    assert all(ports[port] in ("bias", "c") for port in op.weight_ports[1:])
    assert op.index_port is None or ports[op.index_port] == "indices"
    assert op.length_port is None or ports[op.length_port] in ("lengths", "sequence_lens")
    for port in filter(None, (*op.input_scale_ports.values(), op.output_scale_port)):
        assert "scale" in ports[port] and "zero" in ports[port + 1]
    assert not op.takes_sizes or op.control_ports


@each_op_that("elementwise")
@given(seeds)
def test_an_elementwise_op_commutes_with_any_order_of_elements(name, seed):
    op, operands = example(name, seed)
    order = np.random.default_rng(seed).permutation(np.prod(X))

    def shuffled(x):
        return np.broadcast_to(x, X).ravel()[order].reshape(X) if x.ndim else x

    expected = shuffled(run(op, operands))
    np.testing.assert_allclose(run(op, list(map(shuffled, operands))), expected, 1e-6)


@each_op_that("selects")
@given(seeds)
def test_an_op_that_selects_commutes_with_rounding(name, seed):
    op, operands = example(name, seed)
    data = [x.ravel() for port, x in enumerate(operands) if port not in op.control_ports]
    assert np.isin(run(op, operands), np.concatenate([*data, [0]])).all()
    np.testing.assert_array_equal(
        run(op, on_data(np.rint, op, operands)), np.rint(run(op, operands))
    )


@each_op_that("moves_data")
@given(seeds)
def test_an_op_that_moves_data_commutes_with_any_function(name, seed):
    op, operands = example(name, seed)
    np.testing.assert_array_equal(
        run(op, on_data(np.square, op, operands)), np.square(run(op, operands))
    )


@each_op_that("exact")
def test_an_exact_op_gives_the_same_in_float64(name):
    op, operands = example(name, 0)
    np.testing.assert_array_equal(run(op, on_data(np.float64, op, operands)), run(op, operands))


@each_op_that("rearranges")
def test_an_op_that_rearranges_gives_each_element_once(name):
    op, operands = example(name, 0)
    np.testing.assert_array_equal(np.sort(run(op, operands), None), np.sort(operands[0], None))


@each_op_that("affine")
def test_an_affine_op_keeps_midpoints(name):
    op, [a, *others] = example(name, 0)
    b = example(name, 1)[1][0]
    ya, yb, middle = (run(op, [np.float64(x), *others]) for x in (a, b, (a + np.float64(b)) / 2))
    np.testing.assert_allclose(middle, (ya + yb) / 2, 1e-6, 1e-6)


@each_op_that("rectifies")
def test_a_rectifier_keeps_some_numbers_and_changes_others(name):
    op, operands = example(name, 0)
    assert 0.2 < np.mean(run(op, operands) == operands[0]) < 0.8


@pytest.mark.parametrize("name", ["Conv", "ConvTranspose", "Gemm", "MatMul"])
def test_a_slice_of_the_weights_along_their_channel_axis_makes_one_channel(name):
    op, [x, weights] = example(name, 0)
    axis = op.channel_axis(nnkit.Builder().constant(weights))
    y, one = run(op, [x, weights]), run(op, [x, weights.take([1], axis)])
    np.testing.assert_allclose(one, y.take([1], 1 if "Conv" in name else -1), 1e-5, 1e-6)


@each_op_that("index_port")
def test_indices_may_reach_the_end_of_the_indexed_axes_and_no_further(name):
    op, operands = example(name, 0)
    axes = op.indexed_axes(*map(nnkit.Builder().constant, operands))
    sizes = np.broadcast_to(np.take(X, axes), operands[op.index_port].shape)
    operands[op.index_port] = sizes - 1
    assert run(op, operands).size
    operands[op.index_port] = sizes
    with pytest.raises(nnkit.NNKitError, match="is outside an axis"):
        run(op, operands)


def test_facts_follow_attributes():
    assert not make_op("Resize", {"mode": "linear"}).selects
    assert not make_op("Resize", {"coordinate_transformation_mode": "tf_crop_and_resize"}).exact
    for name in ("Gemm", "SequenceRNN"):
        assert make_op(name, {"dynamic_range": "symmetric"}).quantizes_dynamically
