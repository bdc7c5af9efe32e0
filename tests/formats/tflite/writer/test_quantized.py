"""Q/DQ and QLinear models as true integer models."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import TensorType
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

import nnkit
from nnkit import passes
from tests.formats.onnx.reader.test_quantizer import classifier, quantized  # noqa: F401
from tests.support.exports import parsed
from tests.support.onnx_models import load
from tests.support.oracles import exported, run_onnxruntime
from tests.support.single_ops import Fed, OneOp, integers
from tests.support.tflite_exports import (
    assert_crosses,
    assert_same_runs,
    operators,
    runs,
    scales_by_layer,
    steps_off,
    written,
)
from tests.support.tflite_files import noise, unpack

SAMPLES = Path(__file__).parents[4] / "sample_models"


@pytest.mark.parametrize("name", ["mobilenet", "inception"])
def test_an_int8_model_returns_from_onnx_with_its_scales_and_bits(name):
    path = SAMPLES / f"digits_{name}_int8.tflite"
    model, source = nnkit.load(path), path.read_bytes()
    data, [x] = written(load(exported(model))), model.inputs
    assert scales_by_layer(data) == scales_by_layer(source)
    assert_same_runs(data, source, [{x.name: integers(x.shape, np.int8, seed=n)} for n in range(5)])


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("dtype", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("style", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_what_onnxruntime_quantized_is_within_a_step(quantized, style, dtype, per_channel):  # noqa: F811
    proto, inputs = classifier()
    samples = SimpleNamespace(get_next=[None, inputs].pop)
    options = {"quant_format": style, "activation_type": dtype, "per_channel": per_channel}
    proto = quantized(quantize_static, proto, samples, **options)
    data = written(load(proto))
    steps = steps_off(data, proto, inputs)
    assert len(steps) > 10 and max(steps.values()) <= 1, steps

    graph = unpack(data).subgraphs[0]
    for name, operator in zip(operators(data), graph.operators, strict=True):
        if "CONV" in name or name == "FULLY_CONNECTED":
            assert TensorType.FLOAT32 not in [graph.tensors[i].type for i in operator.inputs]


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_qgemm_keeps_its_scales_through_simplify(quantized, per_channel):  # noqa: F811
    proto, inputs = classifier()
    samples = SimpleNamespace(get_next=[None, inputs].pop)
    options = {"quant_format": QuantFormat.QOperator, "per_channel": per_channel}
    model = load(quantized(quantize_static, proto, samples, **options))
    data, plain = written(model.apply(passes.simplify)), written(model)
    assert scales_by_layer(data) == scales_by_layer(plain)
    assert_same_runs(data, plain, [inputs])


def test_quantized_weights_survive_folding_and_their_scales_are_the_sources():
    body = """q = QuantizeLinear (x, s, z) d = DequantizeLinear (q, s, z)
        v = QuantizeLinear <axis = 0> (w, ws, wz) u = DequantizeLinear <axis = 0> (v, ws, wz)
        c = Conv (d, u) r = Relu (c) y = QuantizeLinear (r, t, z)"""
    constants = {"s": np.float32(0.02), "t": np.float32(0.05), "z": np.int8(-3)}
    constants |= {"w": noise(2, 3, 1, 1), "ws": np.float32([0.03, 0.04]), "wz": np.int8([0, 0])}
    proto = parsed(f"(float[1, 3, 4, 4] x) => (y) {{ {body} }}", **constants)
    data = written(load(proto).apply(passes.fold_constants))
    assert sorted(operators(data)) == ["CONV_2D", "QUANTIZE", "TRANSPOSE", "TRANSPOSE"]
    graph = unpack(data).subgraphs[0]
    conv = graph.operators[operators(data).index("CONV_2D")]
    tensors = [graph.tensors[i] for i in (*conv.inputs[:2], *conv.outputs)]
    assert [t.type for t in tensors] == [TensorType.INT8] * 3
    found = np.concatenate([t.quantization.scale for t in tensors])
    np.testing.assert_array_equal(found, np.float32([0.02, 0.03, 0.04, 0.05]))
    assert max(steps_off(data, proto, {"x": noise(1, 3, 4, 4)}).values()) <= 1


@pytest.mark.parametrize(("op", "expected"), [("CONV_2D", 12), ("FULLY_CONNECTED", 11)])
def test_a_rewritten_layer_rounds_as_often_as_its_source(op, expected):
    shape, factor = (1,) * (4 if op == "CONV_2D" else 2), 1583594044 / 2**40
    operands = [Fed(np.int8(16).reshape(shape), (1, 0))]
    operands += [Fed(np.int8(4).reshape(shape), (factor, 0)), np.int32([7984 - 64])]
    table = "Conv2DOptions" if op == "CONV_2D" else "FullyConnectedOptions"
    how = {"stride_h": 1, "stride_w": 1} if op == "CONV_2D" else {}
    case = OneOp(op, operands, table, quant=(1, 0), **how)
    data = written(case.model.apply(passes.to_nchw))
    assert runs(data, [case.feeds])[0]["y"].item() == expected


def test_int16_weights_with_a_zero_point_are_widened():
    body = "(float[2] x) => (y) { d = DequantizeLinear (w, s, z) y = Add (x, d) }"
    proto = parsed(body, w=np.int16([5, -900]), s=np.float32(0.5), z=np.int16(-1024))
    assert_crosses(load(proto), {"x": noise(2)}, run_onnxruntime(proto, {"x": noise(2)}))


def test_a_huge_result_saturates():
    body = "d = DequantizeLinear (x, s, z) e = Exp (d) y = QuantizeLinear (e, s, z)"
    proto = parsed(f"(uint8[2] x) => (y) {{ {body} }}", s=np.float32(0.25), z=np.uint8(9))
    assert_crosses(load(proto), {"x": np.uint8([9, 255])}, {"y": np.uint8([13, 255])})
