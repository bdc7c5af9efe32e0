"""Quantized models as Q/DQ, and dynamic range, against LiteRT."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

import nnkit
from nnkit.data.feeds import seeded_feeds
from nnkit.errors import UnsupportedError
from tests.support.exports import assert_exports_give, opset_of, optimized, steps_from_litert
from tests.support.onnx_models import load
from tests.support.oracles import LiteRT, assert_close, exported, run_onnxruntime
from tests.support.single_ops import Fed, OneOp, every_value, integers
from tests.support.tflite_exports import operators, written
from tests.support.tflite_files import RELU, TFLiteFile, load_bytes, noise

SAMPLE = Path(__file__).parents[4] / "sample_models/digits_mobilenet_int8.tflite"


@pytest.mark.parametrize("opset", [13, None])
def test_an_int8_network_keeps_its_integers(opset):
    model = nnkit.load(SAMPLE)
    [given] = model.inputs
    inputs = {
        given.name: given.quant.quantize(np.load(SAMPLE.with_name("digits.npz"))["images"][:1])
    }
    proto, litert = exported(model, opset=opset), LiteRT(SAMPLE.read_bytes(), inputs)
    assert opset_of(proto) == (opset or 20)
    assert all(t.data_type != t.FLOAT for t in proto.graph.initializer if len(t.dims) > 1)
    steps = steps_from_litert(proto, inputs, litert)
    assert steps.keys() == set(model.summary()["layer"]) and max(steps.values()) <= 1
    [scores], [expected] = optimized(proto).run(None, inputs), litert.outputs.values()
    assert scores.argmax() == expected.argmax()


@pytest.mark.parametrize(
    ("op", "dtype", "is_fed"),
    [
        ("CONV_2D", "int8", False),
        ("FULLY_CONNECTED", "int8", False),
        ("BATCH_MATMUL", "int8", False),
        ("BATCH_MATMUL", "int8", True),
        ("BATCH_MATMUL", "int16", False),
    ],
)
@pytest.mark.parametrize("leading", [(), (2, 3)])
def test_onnxruntime_s_default_session_is_within_a_step(op, dtype, is_fed, leading):
    """It fuses a layer only between others, and saturates only on x86 without VNNI."""
    file, fine = TFLiteFile(), 1 if dtype == "int8" else 256
    shape = (2, 3, 8, 64) if op == "CONV_2D" else (*leading, 8, 64)
    inputs = {"x": integers(shape, dtype)}

    def quantized(name, scale):
        return file.tensor((), dtype, name, (scale / fine, 0))

    x = file.op("RELU", [file.input(shape, dtype, "x", (0.2 / fine, 0))], quantized("a", 0.1))
    if op == "CONV_2D":
        bias = file.constant(np.zeros(5, np.int32), quant=(0.001, 0))
        y = conv(file, x, (5, 1, 1, 64), quantized("b", 2), (0.01, 0), bias=bias)
    else:
        weights = file.constant(data := integers((64, 64), "int8", -127), quant=(0.01, 0))
        if is_fed:
            weights, inputs["w"] = file.input(data.shape, "int8", "w", (0.01, 0)), data
        table = "BatchMatMulOptions" if op == "BATCH_MATMUL" else "FullyConnectedOptions"
        y = file.op(op, [x, weights], quantized("b", 2), table)
    data = file.to_bytes(file.op("LEAKY_RELU", [y], quantized("y", 2), "LeakyReluOptions", alpha=1))
    proto, expected = exported(load_bytes(data)), LiteRT(data, inputs)["y"].astype(int)
    assert np.abs(optimized(proto).run(None, inputs)[0] - expected).max() <= 1
    assert "DEQUANTIZE" not in operators(written(load(proto)))


@pytest.mark.parametrize("shape", [(8, 64), (-1, 8, 64)])
def test_onnxruntime_s_default_session_keeps_floats_beside_8_bit_weights(shape):
    file, inputs = TFLiteFile(), {"x": noise(*np.abs(shape))}
    stored = file.constant(integers((64, 64), "int8", -127), quant=(0.01, 0))
    operands = [file.input(shape, name="x"), file.op("DEQUANTIZE", [stored], file.tensor((64, 64)))]
    data = file.to_bytes(file.op("BATCH_MATMUL", operands, None, "BatchMatMulOptions"))
    [y], [expected] = (
        optimized(exported(load_bytes(data))).run(None, inputs),
        LiteRT(data, inputs).outputs.values(),
    )
    assert_close(y, expected)


def test_weights_that_a_pass_has_spelled_out_stay_signed():
    def dtypes(model):
        return {t.data_type for t in exported(model).graph.initializer if len(t.dims) == 4}

    model = nnkit.load(SAMPLE)
    assert dtypes(model) == {TensorProto.UINT8}
    assert dtypes(model.apply(nnkit.passes.quantized_to_qdq)) == {TensorProto.INT8}


def conv(file, x, filters, output, quant, **options):
    weights = file.constant(integers(filters, "int8", -127), quant=quant)
    return file.op(
        "CONV_2D",
        [x, weights, options.pop("bias")],
        output,
        "Conv2DOptions",
        stride_h=1,
        stride_w=1,
        **options,
    )


@pytest.mark.parametrize("opset", [13, 22])
def test_onnxruntime_can_optimize_a_fused_activation_after_a_change_of_layout(opset):
    file = TFLiteFile()
    x, y = file.input((1, 3, 1, 4), "int8", "x", (0.1, 3)), file.tensor((), "int8", "y", (2, -128))
    bias = file.constant(np.zeros(5, np.int32), quant=(0.001, 0))
    how = {"bias": bias, "padding": 1, "fused_activation_function": RELU}
    data = file.to_bytes(conv(file, x, (5, 3, 1, 4), y, (0.01, 0), **how))
    inputs = seeded_feeds((model := load_bytes(data)).graph, 0)
    proto = exported(model, opset=opset)
    assert optimized(proto).run(None, inputs)[0].shape == (1, 1, 1, 5)
    assert (
        np.abs(run_onnxruntime(proto, inputs)["y"] - LiteRT(data, inputs)["y"].astype(int)).max()
        <= 1
    )


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED"])
def test_dynamic_range_quantizes_each_sample_at_run_time(op, asymmetric):
    file, x = TFLiteFile(), noise(4, 3, 3, 16) * np.float32([1, 100, 0, 1]).reshape(4, 1, 1, 1)
    x[3] = np.abs(x[3])
    given, y = file.input(x.shape, name="x"), file.tensor(name="y")
    if op == "CONV_2D":
        scales = np.linspace(0.01, 0.02, 5) if asymmetric else 0.01
        conv(file, given, (5, 3, 3, 16), y, (scales, 0), bias=noise(5))
    else:
        weights = file.constant(integers((5, 16), "int8", -127), quant=(0.01, 0))
        how = {"asymmetric_quantize_inputs": asymmetric}
        file.op(op, [given, weights, noise(5)], y, "FullyConnectedOptions", **how)
    data = file.to_bytes(y)
    assert_exports_give(load_bytes(data), {"x": x}, LiteRT(data, {"x": x}).outputs)


def test_int16_needs_opset_21():
    case = OneOp("RELU", [Fed(every_value("int16"), (0.5, 0))], quant=(0.25, 0))
    assert_exports_give(case.model, case.feeds, {"y": case.litert()}, (21, None))
    with pytest.raises(UnsupportedError, match="int16; choose opset 21"):
        exported(case.model, opset=20)


def test_what_would_be_many_steps_off_is_refused():
    case = OneOp("LOG", [Fed(every_value("int16"), (0.001, 0))], quant=(0.0002, 0))
    with pytest.raises(UnsupportedError, match=r"LOG .*table.*'y'"):
        exported(case.model)


@pytest.mark.parametrize("grid", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("sizes", [(3, 7), (5, 150), (1, 2)])
def test_a_bilinear_resize_drifts_as_in_litert(dtype, sizes, grid):
    operands = [Fed(integers((1, 3, 7, 4), dtype), (0.1, 0)), np.int32(sizes)]
    case = OneOp("RESIZE_BILINEAR", operands, "ResizeBilinearOptions", quant=(0.1, 0), **grid)
    proto = exported(case.model)
    assert np.abs(run_onnxruntime(proto, case.feeds)["y"] - case.litert().astype(int)).max() <= 1
    free = exported(
        load_bytes(written(case.model), shapes=dict.fromkeys(case.feeds, (1, "h", "w", 4)))
    )
    assert np.abs(run_onnxruntime(free, case.feeds)["y"] - case.litert().astype(int)).max() <= 1
    if sizes == (3, 7):
        assert "Resize" in {node.op_type for node in proto.graph.node}


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_a_cast_saturates_as_in_litert(dtype):
    case = OneOp("CAST", [Fed(np.float32([-1e20, -300.5, -0.9, 1.9, 300, 4e4, 3e9]))], dtype=dtype)
    assert_exports_give(case.model, case.feeds, {"y": case.litert()})
