"""The three styles of quantized model against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import nnkit
from nnkit import passes
from tests.support.onnx_models import (
    assert_matches_onnxruntime,
    load,
    model,
    node,
    steps_from_onnxruntime,
)
from tests.support.oracles import assert_all_close, exported, run_onnxruntime

SEEDS = st.integers(0, 1 << 16).map(np.random.default_rng)
BYTES = st.sampled_from([np.uint8, np.int8])
# The pairs that onnxruntime has kernels for.
FACTORS = st.sampled_from([(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])


def stored(rng, dtype, shape=()):
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True))


def weights(rng, dtype, shape):
    """Of 7 bits, as onnxruntime's sums saturate beyond that on some processors."""
    return stored(rng, dtype, shape) // 2


def scales(rng, shape=(), around=0.05):
    return np.asarray(around * rng.uniform(0.5, 2, shape), np.float32)


def single(op, arrays, outputs="y", **attrs):
    """A model of one op whose operand "x" is its input."""
    ports = " ".join("-" if array is None else name for name, array in arrays.items())
    constants = {name: a for name, a in arrays.items() if name != "x" and a is not None}
    inputs = {"x": arrays["x"]}
    return model([node(op, ports, outputs, **attrs)], inputs, outputs, constants), inputs


def assert_exact(proto, inputs):
    """Also in the other layout, and once exported from there."""
    loaded, expected = assert_matches_onnxruntime(proto, inputs), run_onnxruntime(proto, inputs)
    changed = loaded.apply(passes.to_nhwc, passes.fold_constants)
    assert_all_close(changed.run(inputs), expected)
    assert_all_close(run_onnxruntime(exported(changed), inputs), expected)


@given(
    SEEDS,
    st.sampled_from([np.uint8, np.int8, np.uint16, np.int16]),
    st.sampled_from([np.float32, np.float16]),
    st.sampled_from(["tensor", "axis", "block"]),
    st.integers(-3, 2),
    st.booleans(),
)
def test_quantize_and_dequantize(rng, dtype, real, grain, axis, has_zero):
    blocks = [3, 4, 5]
    blocks[axis] = -(-blocks[axis] // 2)
    shape = {"tensor": (), "axis": ((3, 4, 5)[axis],), "block": blocks}[grain]
    attrs = {"axis": axis, "block_size": 2 * (grain == "block")}
    # Quarters over powers of two are often ties.
    x = (rng.integers(-600, 600, (3, 4, 5)) / 4).astype(real)
    scale = np.asarray(rng.choice([0.5, 1, 0.3, 0.002], shape), real)
    parameters = {"scale": scale, "zero": stored(rng, dtype, shape) if has_zero else None}
    code = {np.uint8: 2, np.int8: 3, np.uint16: 4, np.int16: 5}[dtype]
    assert_exact(*single("QuantizeLinear", {"x": x, **parameters}, output_dtype=code, **attrs))
    assert_exact(
        *single("DequantizeLinear", {"x": stored(rng, dtype, x.shape), **parameters}, **attrs)
    )


@pytest.mark.parametrize(
    "dtype", list(map(helper.tensor_dtype_to_np_dtype, [TensorProto.INT4, TensorProto.UINT4]))
)
def test_weights_of_four_bits_are_dequantized_but_not_quantized_to(dtype):
    rng = np.random.default_rng(0)
    w, zero = (stored(rng, np.uint8, shape).astype(dtype) for shape in [(5, 3), (3, 3)])
    constants = {"w": w, "scale": scales(rng, (3, 3)), "zero": zero}
    inputs, attrs = {"x": scales(rng, (5, 3), 10)}, {"axis": 0, "block_size": 2}
    nodes = [node("DequantizeLinear", "w scale zero", "real", **attrs), node("Mul", "x real", "y")]
    assert_exact(model(nodes, inputs, "y", constants), inputs)
    nodes = [node("QuantizeLinear", "x scale zero", "y", **attrs)]
    with pytest.raises(nnkit.NNKitError, match="int4 tensors"):
        load(model(nodes, inputs, "y", constants)).run(inputs)


@given(SEEDS, st.sampled_from([(-3, 5), (1, 2), (-2, -1), (0, 0)]))
def test_dynamic_quantization(rng, bounds):
    x = rng.uniform(*bounds, (4, 7)).astype(np.float32)
    assert_exact(*single("DynamicQuantizeLinear", {"x": x}, "y scale zero"))


@given(SEEDS, FACTORS, st.integers(1, 2), st.integers(1, 2), st.booleans(), st.booleans())
def test_convolutions(rng, dtypes, rank, group, per_channel, has_bias):
    ours, theirs = dtypes
    x, w = (
        stored(rng, ours, (2, 4, *[6] * rank)),
        weights(rng, theirs, (6, 4 // group, *[2] * rank)),
    )
    attrs = {key: rng.integers(1, 3, rank).tolist() for key in ("strides", "dilations")}
    attrs |= {"group": group, "pads": rng.integers(0, 2, 2 * rank).tolist()}
    x_zero, w_zero = stored(rng, ours), weights(rng, theirs, ()) * theirs(theirs == np.uint8)
    arrays = {"x": x, "xs": scales(rng), "xz": x_zero, "w": w}
    arrays |= {"ws": scales(rng, (6,) * per_channel), "wz": w_zero}
    arrays |= {"ys": scales(rng, around=0.5), "yz": stored(rng, ours)}
    arrays["bias"] = stored(rng, np.int16, 6).astype(np.int32) if has_bias else None
    assert_exact(*single("QLinearConv", arrays, kernel_shape=[2] * rank, **attrs))
    assert_exact(*single("ConvInteger", {k: arrays[k] for k in ("x", "w", "xz", "wz")}, **attrs))


@given(SEEDS, FACTORS, st.sampled_from([(5,), (3, 5), (2, 3, 5)]), st.booleans())
def test_matrix_products(rng, dtypes, shape, per_column):
    (ours, theirs), columns = dtypes, (4,) * per_column
    arrays = {"x": stored(rng, ours, shape), "xs": scales(rng), "xz": stored(rng, ours)}
    arrays |= {"w": weights(rng, theirs, (5, 4)), "ws": scales(rng, columns)}
    arrays |= {"wz": weights(rng, theirs, columns), "ys": scales(rng, around=0.3)}
    assert_exact(*single("QLinearMatMul", arrays | {"yz": stored(rng, ours)}))
    assert_exact(*single("MatMulInteger", {k: arrays[k] for k in ("x", "w", "xz", "wz")}))
    if ours == np.uint8:
        arrays |= {"bias": scales(rng, 4)}
        fused = {k: arrays[k] for k in ("x", "w", "xs", "ws", "xz", "wz", "bias")}
        assert_exact(*single("MatMulIntegerToFloat", fused, domain="com.microsoft"))
        fused = {"x": scales(rng, shape) - 0.04} | {k: arrays[k] for k in ("w", "ws", "wz", "bias")}
        assert_exact(*single("DynamicQuantizeMatMul", fused, domain="com.microsoft"))


@given(SEEDS, FACTORS, st.lists(st.booleans(), min_size=5, max_size=5))
def test_qgemm(rng, dtypes, flags):
    (ours, theirs), (trans_a, trans_b, per_column, has_bias, gives_integers) = dtypes, flags
    arrays = {"x": stored(rng, ours, (5, 3) if trans_a else (3, 5)), "xs": scales(rng)}
    arrays |= {"xz": stored(rng, ours), "w": weights(rng, theirs, (4, 5) if trans_b else (5, 4))}
    arrays |= {"ws": scales(rng, (4,) * per_column), "wz": weights(rng, theirs, (4,) * per_column)}
    arrays["bias"] = stored(rng, np.int8, 4).astype(np.int32) if has_bias else None
    arrays |= {"ys": scales(rng, around=0.3), "yz": stored(rng, ours)} if gives_integers else {}
    attrs = {"transA": int(trans_a), "transB": int(trans_b), "alpha": rng.choice([1.0, 0.7]).item()}
    assert_exact(*single("QGemm", arrays, domain="com.microsoft", **attrs))


WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
REQUANTIZING = [
    ("QLinearAdd", "x xs xz b bs bz ys yz", {}),
    ("QLinearMul", "x xs xz b bs bz ys yz", {}),
    ("QLinearSigmoid", "x xs xz ps yz", {}),
    ("QLinearLeakyRelu", "x xs xz ys yz", {"alpha": 0.2}),
    ("QLinearSoftmax", "x xs xz ps pz", {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", "x xs xz ps pz", {"opset": 11, "axis": 2}),
    ("QLinearSoftmax", "x xs xz ps pz", {"opset": 11}),
    ("QLinearAveragePool", "x xs xz ys yz", WINDOW),
    ("QLinearAveragePool", "x xs xz ys yz", {**WINDOW, "count_include_pad": 1}),
    ("QLinearAveragePool", "x xs xz ys yz", {**WINDOW, "ceil_mode": 1, "channels_last": 1}),
    ("QLinearGlobalAveragePool", "x xs xz ys yz", {"channels_last": 0}),
    ("QLinearGlobalAveragePool", "x xs xz ys yz", {"channels_last": 1}),
    ("QLinearConcat", "ys yz x xs xz b bs bz", {"axis": 0}),
    ("QLinearWhere", "mask x xs xz b bs bz ys yz", {}),
]


@pytest.mark.parametrize(("op", "ports", "attrs"), REQUANTIZING)
@given(rng=SEEDS, dtype=BYTES)
def test_onnxruntimes_own_ops_are_within_a_step(op, ports, attrs, rng, dtype):
    arrays = {"x": stored(rng, dtype, (2, 4, 6, 5)), "b": stored(rng, dtype, (1, 4, 6, 5))}
    arrays |= {f"{key}s": scales(rng) for key in "xby"} | {
        f"{key}z": stored(rng, dtype) for key in "xby"
    }
    arrays |= {
        "ps": np.float32(1 / 256),
        "pz": dtype(np.iinfo(dtype).min),
        "mask": rng.random(5) < 0.5,
    }
    operands = {port: arrays[port] for port in ports.split()}
    proto, inputs = single(op, operands, domain="com.microsoft", **attrs)
    assert steps_from_onnxruntime(proto, inputs)[op] <= 1


def test_folding_leaves_weights_quantized():
    rng = np.random.default_rng(0)
    nodes = [
        node("QuantizeLinear", "w scale zero", "stored", axis=0),
        node("DequantizeLinear", "stored scale zero", "real", axis=0),
        node("Conv", "x real", "y"),
    ]
    constants = {
        "w": scales(rng, (3, 3, 2, 2), 1),
        "scale": scales(rng, 3),
        "zero": np.int8([0, 1, 2]),
    }
    inputs = {"x": scales(rng, (1, 3, 3, 3))}
    proto = model(nodes, inputs, "y", constants)
    folded = load(proto).apply(passes.fold_constants)
    assert [n.op for n in folded.graph.nodes] == ["DequantizeLinear", "Conv"]
    assert folded.graph.value(folded.graph.nodes[0].inputs[0]).data.dtype == np.int8
    assert_exact(proto, inputs)
