"""Inputs and outputs are not rearranged until they fit."""

import numpy as np
import pytest

import nnkit
from nnkit import edits, passes
from tests.passes.drafting import OnnxSketch
from tests.support.exports import parsed
from tests.support.onnx_models import load
from tests.support.tflite_files import noise


def model(signature, body, **constants):
    return load(parsed(f"{signature} {{ {body} }}", **constants))


def test_outputs_of_equal_names_pair_by_name():
    ends = "(float[1, 8] x) => (boxes, scores)"
    good = model(ends, "boxes = Relu (x) scores = Sigmoid (x)")
    bad = model(ends, "scores = Relu (x) boxes = Sigmoid (x)")
    report = nnkit.compare(good, bad)
    assert (report.result, report.culprits) == ("different", ["boxes", "scores"])
    assert "equal to 'scores' there" in report.verdict
    assert nnkit.compare(good, bad, pairs={"boxes": "scores", "scores": "boxes"})


def test_inputs_of_equal_names_pair_by_name():
    ends = "(float[2, 3] a, float[2, 3] b) => (y)"
    assert nnkit.compare(model(ends, "y = Sub (a, b)"), model(ends, "y = Sub (b, a)")).culprits == [
        "y"
    ]
    reordered = model("(float[2, 3] b, float[2, 3] a) => (y)", "y = Sub (a, b)")
    assert nnkit.compare(model(ends, "y = Sub (a, b)"), reordered)


def test_renamed_ends_keep_one_pairing_over_all_inputs():
    ends = "(float[1] a, float[1] b) => "
    first = model(ends + "(p, q)", "p = Neg (a) q = Neg (b)")
    second = model(ends + "(r, s)", "c = Neg (a) d = Neg (b) r = Min (c, d) s = Max (c, d)")
    inputs = [{"a": [1.0], "b": [2.0]}, {"a": [2.0], "b": [1.0]}]
    assert nnkit.compare(first, second, inputs=inputs).result == "different"


def convolution(shape, before=None, after=None):
    d = OnnxSketch()
    x = d.input(*(np.array(shape)[np.argsort(before)].tolist() if before else shape))
    x = d.Transpose(x, perm=before) if before else x
    y = d.Tanh(d.Conv(x, noise(4, 4, 3, 3) / 6, pads=[1] * 4), name=None if after else "y")
    return d.load(d.Transpose(y, perm=after, name="y") if after else y)


@pytest.mark.parametrize("shape", [(1, 4, 4, 4), (2, 4, 5, 6)])
def test_spatial_ops_prove_a_change_of_layout_and_the_verdict_says_so(shape):
    models = convolution(shape), convolution(shape, (0, 3, 1, 2), (0, 2, 3, 1))
    assert nnkit.compare(*reversed(models))
    assert (report := nnkit.compare(*models))
    assert "the input 'x' is transposed by (0, 3, 1, 2)" in report.verdict
    assert report.outputs["rearrangement"].tolist() == ["transposed by (0, 3, 1, 2)"]


@pytest.mark.parametrize(
    ("shape", "change"),
    [
        ((1, 4, 4, 4), {"before": (0, 1, 3, 2)}),
        ((1, 4, 4, 4), {"after": (0, 1, 3, 2)}),
        ((1, 4, 4, 4), {"before": (0, 3, 1, 2)}),
        ((1, 4, 4, 4), {"after": (0, 2, 3, 1)}),
        ((1, 4, 5, 6), {"after": (0, 3, 2, 1)}),
    ],
)
def test_a_stray_transpose_is_a_fault(shape, change):
    assert nnkit.compare(convolution(shape), convolution(shape, **change)).result == "different"


@pytest.mark.parametrize("dims", [("4, 4, 4",) * 2, ("3, 4, 5", "4, 5, 3")])
def test_without_spatial_ops_only_pairs_allow_a_transposition(dims):
    first = model(f"(float[1, {dims[0]}] x) => (y)", "y = Tanh (x)")
    body = "t = Transpose <perm = [0, 3, 1, 2]> (x) y = Tanh (t)"
    second = model(f"(float[1, {dims[1]}] x) => (y)", body)
    assert nnkit.compare(first, second).result == "different"
    assert nnkit.compare(first, second, pairs={"x": ("x", (0, 3, 1, 2))})


def test_provenance_proves_a_change_of_layout():
    first = model("(float[2, 3, 3, 3] x) => (y)", "y = Softmax <axis = 1> (x)")
    second = first.apply(passes.to_nhwc(io=["x", "y"]))
    assert nnkit.compare(first, second) and nnkit.compare(second, first)


@pytest.mark.parametrize(
    "edit",
    [edits.bypass("y"), edits.insert("y", "Transpose", perm=(0, 2, 1))],
    ids=["lost", "extra"],
)
@pytest.mark.parametrize("dims", ["3, 3", "3, 4"])
def test_an_edit_proves_nothing(edit, dims):
    first = model(
        f"(float[2, {dims}] x) => (y)", "t = Tanh (x) y = Transpose <perm = [0, 2, 1]> (t)"
    )
    assert nnkit.compare(first, first.apply(edit)).result == "different"


def test_a_flattened_feature_map_keeps_its_channels():
    def head(is_last):
        d = OnnxSketch()
        x = d.input(1, 5, 6, 3) if is_last else d.input(1, 3, 5, 6)
        y = d.Conv(d.Transpose(x, perm=(0, 3, 1, 2)) if is_last else x, noise(4, 3, 1, 1))
        y = (
            d.Reshape(d.Transpose(y, perm=(0, 2, 3, 1)), [1, 30, 4])
            if is_last
            else d.Reshape(y, [1, 4, 30])
        )
        return d.load(d.Sigmoid(y, name="y"))

    assert nnkit.compare(head(False), head(True))


@pytest.mark.parametrize(
    ("shape", "result"), [([3, 1, 8, 1], "equal"), ([1, -1], "different"), ([3, 2, 4], "different")]
)
def test_an_output_may_only_gain_or_lose_axes_of_size_1(shape, result):
    ends, body = "(float[3, 8] x) => (y)", "t = Tanh (x) y = Reshape (t, s)"
    assert nnkit.compare(model(ends, body, s=[-1, 8]), model(ends, body, s=shape)).result == result


@pytest.mark.parametrize(("dims", "result"), [("n, 1, 2, 4", "equal"), ("1, 8", "different")])
def test_an_input_may_only_gain_or_lose_axes_of_size_1(dims, result):
    body = "t = Reshape (x, s) y = Tanh (t)"
    first, second = (model(f"(float[{x}] x) => (y)", body, s=[-1, 8]) for x in ("n, 2, 4", dims))
    assert nnkit.compare(first, second).result == result


def test_a_further_output_is_no_fault_but_a_missing_one_is_not_equal():
    one = model("(float[4] x) => (y)", "t = Tanh (x) y = Neg (t)")
    two = model("(float[4] x) => (t, y)", "t = Tanh (x) y = Neg (t)")
    assert (report := nnkit.compare(one, two))
    assert "a further output 't'" in report.verdict
    assert nnkit.compare(two, one).result == "inconclusive"


def test_a_row_is_no_column():
    ends, body = "(float[1, 8] x) => (y)", "t = Tanh (x) y = Reshape (t, s)"
    row, column, vector = (model(ends, body, s=s) for s in ([1, 8], [8, 1], [8]))
    assert (nnkit.compare(row, column).result, nnkit.compare(row, vector).result) == (
        "different",
        "equal",
    )
