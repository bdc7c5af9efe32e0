import numpy as np
import pytest

import nnkit
from nnkit import passes
from nnkit.plan.kernels import functions
from nnkit.rewrite import rule
from tests.support.graphs import one_op
from tests.support.oracles import LiteRT, assert_close
from tests.support.tflite_files import (
    TFLiteFile,
    load_bytes,
    noise,
    pack,
    small_network,
    unpack,
    with_wrong_weight,
)

INPUTS = {"image": noise(1, 12, 12, 3)}
ALL_PASSES = (passes.fold_constants, passes.expand_broadcasts, passes.to_nchw)


@pytest.fixture(scope="module")
def model():
    return load_bytes(small_network())


def test_two_backends_agree_on_every_layer(model, opencl):
    report = nnkit.compare(model, backends=("numpy", "opencl"), inputs=INPUTS)
    assert (report.ok, report.culprits) == (True, [])
    assert list(report.table["layer"]) == list(model.summary()["layer"])
    assert (report.table[["accumulated", "isolated"]] < 1e-5).all(axis=None)


def test_a_layer_that_the_device_did_not_run_is_marked(opencl):
    report = nnkit.compare(one_op("Neg", np.zeros(9, np.float64)))
    assert "host step" in report.table["note"][0]
    assert "NumPy ran 1 in place of the device" in report.verdict


def test_passes_change_no_layer(model):
    report = nnkit.compare(model, model.apply(*ALL_PASSES))
    assert report.ok is True
    assert set(report.table["status"]) == {"ok"}


@pytest.mark.parametrize("layer", ["stem", "expand", "depthwise", "project", "logits"])
@pytest.mark.parametrize("transforms", [(), ALL_PASSES], ids=["as loaded", "after passes"])
def test_a_wrong_weight_blames_exactly_its_layer(model, layer, transforms, backend):
    broken = load_bytes(with_wrong_weight(small_network(), layer, 1.05)).apply(*transforms)
    for pair, backends in (
        ((model, broken), ("numpy", backend)),
        ((broken, model), (backend, "numpy")),
    ):
        report = nnkit.compare(*pair, backends=backends)
        assert (report.ok, report.culprits) == (False, [layer])


def test_two_faults_are_both_named_and_the_errors_are_those_that_litert_sees(model):
    broken = with_wrong_weight(with_wrong_weight(small_network(), "expand"), "logits")
    report = nnkit.compare(model, load_bytes(broken).apply(passes.to_nchw), inputs=INPUTS)
    assert report.culprits == ["expand", "logits"]
    assert "'expand', 'logits'" in report.verdict

    good, bad = LiteRT(small_network(), INPUTS), LiteRT(broken, INPUTS)
    row = report.table.set_index("layer").loc["project"]
    gap = np.abs(good["project"] - bad["project"]).max() / np.abs(good["project"]).max()
    assert row["accumulated"] == pytest.approx(gap, rel=1e-3)
    assert row["isolated"] < 1e-6 < 1e-2 < row["accumulated"]
    assert_close(report.tensors("project")[1], bad["project"])
    assert_close(report.tensors("project", isolated=True)[1], good["project"])


def test_a_wrong_weight_on_a_dead_channel_is_found_although_no_number_shows_it(model):
    broken = load_bytes(with_wrong_weight(small_network(), "project"))
    for other in broken, broken.apply(passes.to_nchw):
        report = nnkit.compare(model, other)
        assert report.culprits == ["project"]
        assert report.table["accumulated"].max() < 1e-5
        weights = model.graph.value("project/weights").data
        at = np.unravel_index(np.abs(weights).argmax(), weights.shape)
        assert f"project/weights{list(map(int, at))}" in "".join(report.table["note"])


def test_weights_that_a_correct_rule_has_changed_are_no_fault():
    def network(factor, weights):
        b = nnkit.Builder()
        x = b.input("x", (2, 3))
        return b.build(b.op("Gemm", b.op("Mul", x, factor) if factor else x, weights, name="y"))

    assert nnkit.compare(network(2, noise(3, 3)), network(None, 2 * noise(3, 3))).ok


def test_a_faulty_kernel_is_blamed_in_the_layers_that_use_it(model, opencl, monkeypatch):
    monkeypatch.setitem(functions.FLOAT_FUNCTIONS, "Add", "{0} - {1}")
    assert nnkit.compare(model).culprits == ["add"]


def test_a_faulty_rule_is_blamed_where_it_struck(model):
    @rule("Mul")
    def careless(patch, node):
        return patch.op("Div", *reversed(patch.graph.inputs_of(node)))

    assert nnkit.compare(model, model.apply(careless, passes.to_nchw)).culprits == ["scale"]


def test_a_nan_is_blamed_where_it_starts(model):
    broken = load_bytes(with_wrong_weight(small_network(), "depthwise", np.nan))
    assert nnkit.compare(model, broken).culprits == ["depthwise"]
    assert nnkit.compare(broken, model).culprits == ["depthwise"]


def test_a_changed_shape_is_blamed_where_it_starts(model):
    other = unpack(small_network())
    other.subgraphs[0].operators[0].builtinOptions.strideH = 1
    report = nnkit.compare(model, load_bytes(pack(other)))
    assert report.culprits == ["stem"]
    assert "[1, 12, 6, 6]" in report.table["note"][0]
    assert report.table["status"].iloc[-1] == "ok"


def test_with_other_names_every_layer_is_still_compared(model):
    def renamed(data):
        other = unpack(data)
        for index, tensor in enumerate(other.subgraphs[0].tensors):
            tensor.name = f"other{index}"
        return load_bytes(pack(other))

    report = nnkit.compare(model, renamed(small_network()))
    assert report.ok
    assert "9 of 9 layers" in report.verdict
    assert not nnkit.compare(model, renamed(with_wrong_weight(small_network(), "stem"))).ok


def test_outputs_are_judged_as_outputs_whatever_else_bears_their_names():
    b = nnkit.Builder()
    longer = b.build(b.op("Neg", b.op("Abs", b.input("x", (3,)), name="y"), name="z"))
    assert not nnkit.compare(one_op("Abs", noise(3)), longer).ok


@pytest.mark.parametrize("factor", [0, np.nan])
def test_a_comparison_of_nothing_is_not_ok(factor):
    model = one_op("Mul", noise(3), factor)
    report = nnkit.compare(model, model)
    assert (report.ok, report.culprits) == (False, [])
    assert "nothing was compared but zeros and NaNs" in report.verdict


def test_integers_must_be_equal_however_large():
    x = np.array([2**60, -(2**63)])
    assert nnkit.compare(one_op("Add", x, 0), one_op("Add", x, [1, 0]), inputs=x).culprits == ["y"]


def test_quantized_tensors_are_compared_in_steps_whatever_the_other_side_stores():
    def reshape(dtype, quant=None):
        file = TFLiteFile()
        y = file.op("RESHAPE", [file.input((4,), dtype, "x", quant), [2, 2]])
        return load_bytes(file.to_bytes(y))

    x, first = np.array([-20, 0, 10, 100], np.int8), reshape("int8", (0.5, 0))
    for other in reshape("uint8", (0.5, 128)), reshape("float32"):
        assert nnkit.compare(first, other, inputs=x).table["isolated"].tolist() == [0]
    saturating = nnkit.compare(first, reshape("int8", (0.5, 30)), inputs=x)
    assert saturating.table["isolated"].tolist() == [3]


def test_the_tolerance_is_relative_and_can_be_set():
    x = np.array([1000, 950], np.float32)
    first = one_op("Add", x, 0)
    assert nnkit.compare(first, one_op("Add", x, 0.09), inputs=x).ok
    assert not nnkit.compare(first, one_op("Add", x, 0.11), inputs=x).ok
    assert not nnkit.compare(first, one_op("Add", x, 0.09), inputs=x, rtol=1e-5).ok


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"second": "model.onnx"}, "nnkit.load"),
        ({"backends": "opencl"}, "must name two"),
        ({"second": one_op("Neg", noise(3))}, "must be of shape"),
        ({"seed": -1}, "seed"),
        ({"backends": 3}, "must name two"),
        ({"rtol": float("nan")}, "tolerance"),
    ],
)
def test_wrong_arguments(model, arguments, cause):
    with pytest.raises(nnkit.NNKitError, match=cause):
        nnkit.compare(model, **arguments)
