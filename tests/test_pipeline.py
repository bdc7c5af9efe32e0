import functools

import numpy as np
import pytest

import nnkit
from nnkit import edits, passes
from tests.passes.drafting import OnnxSketch, ops


@pytest.fixture
def model():
    d = OnnxSketch()
    y = d.Mul(d.Conv(d.input("n", 2, 3, 3), d.noise(2, 2, 1, 1), name="conv"), 2.0, name="mul")
    return d.load(d.Div(d.Relu(y, name="relu"), 4.0, name="y"))


@nnkit.rule("Div")
def divide_by_multiplying(patch, node):
    x, divisor = patch.operands(node)
    if divisor.data is None:
        return nnkit.NoMatch("its divisor is computed")
    return patch.op("Mul", x, 1 / divisor.data)


@nnkit.rule("Relu")
def forget_relu(patch, node):
    return patch.operands(node)[0]


def test_each_stage_is_kept_and_says_what_changed(model):
    steps = [passes.fold_scales, passes.fuse_pads, divide_by_multiplying, passes.to_nhwc(io=False)]
    history = nnkit.run_pipeline(model, steps, verify=True)
    assert (history.ok, history.culprit, history.source) == (True, None, model)
    assert list(history.table["pass"]) == [
        "fold_scales",
        "fuse_pads",
        "divide_by_multiplying",
        "to_nhwc(io=False)",
    ]
    assert [ops(stage.model) for stage in history[:3]] == ["Conv Relu Div"] * 2 + ["Conv Relu Mul"]
    assert [stage.changes for stage in history[:3]] == [
        ([], ["conv"], ["mul"]),
        ([], [], []),
        ([], [], ["y"]),
    ]
    assert (history[0].summary, history[1].summary) == ("-1 Mul, 1 changed", "nothing changed")
    assert ops(nnkit.run_pipeline(model, steps[::-1]).model).count("Mul") == 1


@pytest.mark.parametrize("transform", [passes.to_nchw, passes.fold_constants, passes.dequantize])
def test_the_summary_counts_the_layers_that_the_model_lists(transform, corpus):
    model = nnkit.load(corpus / "tflite/face_detection_front.tflite")
    [stage] = nnkit.run_pipeline(model, [transform])
    gains = (
        stage.model.summary().op.value_counts().sub(model.summary().op.value_counts(), fill_value=0)
    )
    counts = [part for part in stage.summary.split(", ") if part[0] in "+-"]
    assert counts == [f"{gain:+.0f} {op}" for op, gain in gains.items() if gain]
    if transform is passes.to_nchw:
        assert (counts, stage.ops) == (["+5 Transpose"], {"Transpose": 5})


def test_verify_names_the_first_pass_that_changes_the_numbers(model):
    steps = [passes.simplify, forget_relu, passes.to_nhwc, edits.insert("y", "Neg")]
    history = nnkit.run_pipeline(model, steps, verify=True)
    assert (history.ok, history.culprit) == (False, history[1])
    assert history.culprit.report.culprits == ["relu"]
    assert "changes the numbers is forget_relu" in repr(history)
    assert not nnkit.run_pipeline(model, steps[:1]).ok


def test_what_cannot_be_checked_is_not_called_right():
    d = OnnxSketch()
    history = nnkit.run_pipeline(
        d.load(d.Mystery(d.input(2), domain="local")), [passes.simplify], verify=True
    )
    assert (history.ok, history.culprit) == (False, None)
    assert history[0].verdict.startswith("Not")


def test_a_refusal_names_the_pass(model):
    with pytest.raises(nnkit.NNKitError, match=r"pass 1, cut\(outputs=\['z'\]\): .*no tensor 'z'"):
        nnkit.run_pipeline(model, [passes.simplify, functools.partial(passes.cut, outputs=["z"])])


def test_passes_list_their_options():
    assert passes.to_nchw.options == {"io": False}
    assert passes.to_nchw(io=True).options == {"io": True}
    assert all(getattr(passes, name).name == name for name in passes.__all__)
    with pytest.raises(nnkit.NNKitError, match="no option 'oi'; it has io"):
        passes.to_nchw(oi=True)


def test_a_users_rule_says_why_it_does_not_match():
    d = OnnxSketch()
    x = d.input(2)
    model = d.load(d.Div(x, 2.0, name="half"), d.Div(2.0, x, name="inverse"))
    assert divide_by_multiplying.why(model) == {
        "half": "it matches",
        "inverse": "its divisor is computed",
    }
    wrong = nnkit.rule("Div")(lambda patch, node: patch.op("Shape", patch.operands(node)[0]))
    assert "its replacement is int64" in wrong.why(model)["half"]


def test_given_inputs_follow_each_change_of_the_interface():
    d = OnnxSketch()
    y = d.Conv(d.input(1, 2, "h", "w"), np.ones((2, 2, 1, 1), "f"), name="conv")
    model = d.load(d.Relu(y, name="y"))
    steps = [edits.rename("x", "in"), passes.cut(inputs=["conv"]), forget_relu]
    for number, is_shown in (1, False), (-1, True):
        inputs = iter([number * np.abs(d.noise(1, 2, 3, 4))])
        history = nnkit.run_pipeline(model, steps, verify=True, inputs=inputs)
        assert history[1].report.culprits == []
        assert (history[2].report.outputs["max_abs"][0] > 0) == is_shown
    steps, x = [passes.to_nhwc(io=True), passes.to_nchw], d.noise(1, 2, 3, 4)
    assert nnkit.run_pipeline(model, steps, verify=True, inputs=x).ok
