"""The passes that change the numbers on purpose: dequantize and weights_to_float16."""

from pathlib import Path

import numpy as np
import pytest

import nnkit
from nnkit import passes
from tests.passes.drafting import OnnxSketch, interface, ops
from tests.support.oracles import LiteRT, assert_all_close, exported, run_onnxruntime

INT8 = "sample_models/digits_mobilenet_int8.tflite"


def test_dequantizing_rounds_nothing_but_still_saturates():
    d, expected = OnnxSketch(), OnnxSketch()
    x, _ = d.input(1, 2, 3, 3), expected.input(1, 2, 3, 3)
    stored, scales = np.int8([[3, -7], [100, 20]]).reshape(2, 2, 1, 1), np.float32([0.1, 0.01])

    def rounded(x, scale, zero_point):
        parameters = scale, np.int8(zero_point)
        return d.DequantizeLinear(d.QuantizeLinear(x, *parameters), *parameters)

    y = d.Conv(rounded(x, 0.5, 0), d.DequantizeLinear(stored, scales, axis=0))
    d.Identity(rounded(y, 1 / 255, -128), name="y")
    weights = stored * scales.reshape(2, 1, 1, 1)
    expected.Clip(expected.Conv(x, weights), 0.0, 1.0, name="y")
    changed = d.load("y").apply(passes.dequantize)
    assert all(value.dtype == np.float32 for value in changed.graph.values)
    assert_all_close(
        run_onnxruntime(exported(changed), d.feeds), run_onnxruntime(expected.proto("y"), d.feeds)
    )


@pytest.mark.parametrize("io", [False, True])
def test_a_dequantized_classifier_agrees_with_litert(io):
    source = nnkit.load(INT8)
    changed, [x], [y] = source.apply(passes.dequantize(io=io)), source.inputs, source.outputs
    assert io or interface(changed) == interface(source)
    proto = exported(changed)
    for image in np.load("sample_models/digits.npz")["images"][:5]:
        stored = x.quant.quantize(image[None])
        expected = LiteRT(Path(INT8).read_bytes(), {x.name: stored})[y.name]
        result = run_onnxruntime(proto, {x.name: x.quant.dequantize(stored) if io else stored})
        assert result[y.name].dtype == (np.float32 if io else np.int8)
        assert result[y.name].argmax() == expected.argmax()


def test_float16_weights_are_rounded_and_nothing_else():
    def draft(rounded):
        d = OnnxSketch()
        y = d.Conv(d.input(1, 2, 3, 3), rounded(d.noise(2, 2, 1, 1)), d.noise(2))
        d.MatMul(d.MatMul(y, d.noise(3, 3) * 1e6), d.noise(3, 3) * 1e-7, name="y")
        return d

    source, expected = draft(lambda w: w), draft(lambda w: w.astype("f2").astype("f"))
    changed = source.load("y").apply(passes.weights_to_float16, passes.simplify)
    assert ops(changed) == "Cast Conv MatMul MatMul"
    np.testing.assert_allclose(
        run_onnxruntime(exported(changed), source.feeds)["y"],
        run_onnxruntime(expected.proto("y"), source.feeds)["y"],
        rtol=1e-6,
    )
