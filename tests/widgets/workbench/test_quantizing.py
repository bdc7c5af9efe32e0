"""Quantizing as a step of the workbench."""

import pickle
from functools import partial

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import nnkit
from nnkit import edits, passes
from tests.widgets.digits import difference, digits, saved
from tests.widgets.workbench.test_view import open_bench, tick, type_in  # noqa: F401


@pytest.mark.parametrize("kind", ["array", "list", "generator", "folder"])
def test_the_code_and_the_passes_give_the_same_bytes(kind, tmp_path):
    model, images = digits("mobilenet.tflite")
    inputs = {"array": images, "folder": tmp_path / "photos"}.get(kind, [x[None] for x in images])
    (tmp_path / "photos").mkdir()
    for number, x in enumerate(images):
        Image.fromarray((255 * x[..., 0]).astype("u1")).save(tmp_path / f"photos/{number}.png")
    steps = [
        passes.simplify,
        partial(nnkit.quantize, io=True),
        edits.rename(model.outputs[0].name, "digit"),
    ]
    given = iter(inputs) if kind == "generator" else inputs
    bench = nnkit.explore(model, steps, inputs=given, preprocess={"range": (0, 1)})
    assert bench.model.inputs[0].quant.scale == pytest.approx(1 / 255, rel=0.05)
    assert bench._session.check(0).status == "same"
    exec(bench.code, names := {"model": model, "inputs": inputs})
    for other in names["changed"], model.apply(*pickle.loads(pickle.dumps(bench.passes))):
        assert saved(other, tmp_path) == saved(bench.model, tmp_path)


def test_the_step_takes_a_graph_like_any_pass():
    model, inputs = digits()
    [step] = nnkit.explore(model, [partial(nnkit.quantize, io=True)], inputs=inputs).passes
    assert step(model.graph).own_inputs[0].dtype == np.int8


def test_without_inputs_only_weights_are_quantized(open_bench):  # noqa: F811
    model, _ = digits()
    bench, page = open_bench(model)
    tick(page, "quantize")
    expect(page.locator(".nn-verdict")).to_contain_text("not measured")
    assert 'nnkit.quantize(model, precision="int8_weights")' in bench.code
    type_in(page, "precision", "int8")
    expect(page.get_by_role("alert")).to_contain_text("need inputs to calibrate")
    assert bench.model.report.recipe["precision"] == "int8_weights"


def test_ruin_is_shown_without_the_check_and_a_goal_mends_it(open_bench):  # noqa: F811
    model, inputs = difference()
    with pytest.warns(UserWarning, match="ruined"):
        bench, page = open_bench(model, [nnkit.quantize], inputs=inputs, verify=False)
    expect(page.locator(".nn-check")).to_have_text("≠")
    type_in(page, "max_error", "0.01")
    expect(page.locator(".nn-check")).to_have_text("≈")
    assert bench.model.report.error <= 0.01
    assert "max_error=0.01" in bench.code
    with pytest.warns(UserWarning, match="ruined"):
        type_in(page, "max_error", "")
    assert "max_error" not in bench.code


def test_inputs_that_do_not_fit_are_refused_at_once():
    model, inputs = digits()
    for bad in inputs[..., :5], [], {"one": inputs, "other": inputs}:
        with pytest.raises(nnkit.InputError):
            nnkit.explore(model, inputs=bad)
