"""A user's op through the whole toolkit, judged by onnxruntime on the same network spelled out."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import nnkit
from nnkit import edits, passes
from nnkit.ops import OPS
from tests.codegen.programs import Program
from tests.support.exports import assert_exports_give, parsed
from tests.support.graphs import one_op, op_counts
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import assert_crosses, operators
from tests.support.tflite_files import noise

X, FIRST, SECOND = noise(1, 3, 8, 8), noise(4, 3, 3, 3), noise(2, 4, 3, 3)
EXPECTED = run_onnxruntime(
    parsed(
        """(float[1,3,8,8] x) => (y) {
            a = Conv(x, first)  b = Relu(a)  c = Mul(b, b)  d = Mul(c, scale)  e = Add(d, shift)
            y = Conv(e, second)
        }""",
        first=FIRST,
        second=SECOND,
        scale=np.float32(0.5),
        shift=np.float32(-0.4472),
    ),
    {"x": X},
)


@pytest.fixture(autouse=True)
def _own_ops():
    before = dict(OPS)
    runpy.run_path(str(Path(__file__).with_name("starrelu.py")))
    yield
    OPS.clear()
    OPS.update(before)


@pytest.fixture
def model():
    b = nnkit.Builder()
    x = b.op("StarRelu", b.op("Conv", b.input("x", X.shape), FIRST), scale=0.5, name="star")
    return b.build(b.op("Conv", x, SECOND, name="y"))


def test_it_runs_on_both_backends(model, opencl):
    assert_all_close(model.run(X), EXPECTED)
    runner = model.compile("opencl")
    assert runner.backend.plan.host_steps == []
    assert_all_close(runner.run(X), EXPECTED)


def test_it_follows_a_change_of_layout(model):
    changed = model.apply(passes.to_nhwc)
    assert op_counts(changed) == {"Conv": 2, "StarRelu": 1, "Transpose": 2}
    assert_all_close(changed.run(X), EXPECTED)


@pytest.mark.parametrize("backend", ["opencl", "onnxruntime", "litert"])
def test_it_is_compared_across_backends(model, backend, opencl):
    assert nnkit.compare(model, backends=("numpy", backend)).result == "equal"


def test_a_change_to_it_is_found(model):
    report = nnkit.compare(model, model.apply(edits.set_attributes("star", scale=0.51)))
    assert (report.result, report.culprits) == ("different", ["star"])


def test_it_is_saved_in_both_formats(model, tmp_path):
    assert_exports_give(model, {"x": X}, EXPECTED)
    assert operators(assert_crosses(model, {"x": X}, EXPECTED)).count("TRANSPOSE") == 2
    for name in ("m.onnx", "m.tflite"):
        model.save(tmp_path / name)
        assert nnkit.compare(model, nnkit.load(tmp_path / name)).result == "equal"


def test_it_becomes_cpp(model, tmp_path):
    assert_all_close(Program(model, tmp_path, "cpp", "g++").run({"x": X}), EXPECTED)


def test_a_wrong_decomposition_is_blamed(model, monkeypatch):
    monkeypatch.setattr(OPS["StarRelu"], "decompose", lambda self, patch, x: patch.op("Relu", x))
    assert nnkit.compare(model, backends=("numpy", "litert")).culprits == ["star"]


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite"])
def test_an_ill_typed_decomposition_is_an_error(model, name, monkeypatch, tmp_path):
    monkeypatch.setattr(OPS["StarRelu"], "decompose", lambda self, patch, x: patch.op("Shape", x))
    with pytest.raises(nnkit.GraphError, match=r"decompose rewrote layer 'star'"):
        model.save(tmp_path / name)


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite"])
def test_without_a_decomposition_it_is_refused_though_onnx_has_its_name(name, tmp_path):
    @nnkit.op
    class Selu(nnkit.Op):
        def infer(self, x):
            return x.type

        def run(self, x):
            return -x

    with pytest.raises(nnkit.UnsupportedError, match="Selu"):
        one_op("Selu", X).save(tmp_path / name)


def test_float16_is_decomposed_in_float32():
    x = X.astype(np.float16)
    expected = (0.8944 * np.maximum(x.astype(np.float32), 0) ** 2 - 0.4472).astype(np.float16)
    assert_exports_give(one_op("StarRelu", x), {"x": x}, {"y": expected})


@pytest.mark.parametrize("step", [0, 1])
def test_a_decomposition_may_use_its_own_op_if_that_ends(step):
    @nnkit.op
    class Count(nnkit.Op):
        times: int

        def infer(self, x):
            return x.type

        def decompose(self, patch, x):
            if not self.times:
                return x
            copies = [patch.op("Count", x, times=self.times - step) for _ in range(3 - 2 * step)]
            return patch.op("Add", patch.op("Max", *copies), 1)

    model = one_op("Count", X, times=30)
    if step:
        assert_exports_give(model, {"x": X}, {"y": X + 30})
    else:
        with pytest.raises(nnkit.UnsupportedError, match="Count"):
            exported(model)
