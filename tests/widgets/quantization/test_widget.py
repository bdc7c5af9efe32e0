"""The quantization widget without a browser."""

import json

import numpy as np
import pytest

import nnkit
from tests.widgets.digits import difference, digits, saved


@pytest.mark.parametrize("options", [{}, {"io": True, "preprocess": {"range": (0, 1)}}])
def test_the_code_and_the_recipe_give_the_same_bytes(options, tmp_path):
    model, inputs = digits()
    widget = nnkit.explore_quantization(model, inputs, held_out=inputs[:6], **options)
    plain = saved(widget.model, tmp_path)
    first, second = widget.sensitivity["layer"][:2]
    widget.keep(first)
    widget.keep(second, "int16")
    assert widget.recipe["layers"] == {first: "float32", second: "int16"}
    exec(widget.code, names := {"model": model, "inputs": inputs, "held_out": inputs[:6]})
    again = nnkit.quantize(model, inputs, held_out=inputs[:6], recipe=widget.recipe)
    assert saved(names["small"], tmp_path) == saved(widget.model, tmp_path) != plain
    assert saved(again, tmp_path) == saved(widget.model, tmp_path)
    assert names["small"].report == widget.model.report
    widget.keep(first, "int8")
    widget.keep(second, "int8")
    assert (widget.recipe["layers"], saved(widget.model, tmp_path)) == ({}, plain)


@pytest.mark.parametrize("name", ["mobilenet.tflite", "inception.prototxt", "vit.onnx"])
@pytest.mark.parametrize("passes", [(), (nnkit.passes.simplify,)])
def test_every_layer_can_be_selected_and_each_product_has_charts(name, passes):
    model, inputs = digits(name)
    widget = nnkit.explore_quantization(model := model.apply(*passes), inputs)
    for box in widget._content.atlas.boxes:
        widget.selected = box.name
        json.dumps(widget.get_state(), allow_nan=False)
    for layer in widget.sensitivity.query("weights > 0")["layer"]:
        widget.selected = layer
        assert widget._layer["cost"]["layer"] == layer
        assert widget._layer["tensors"]["output"]["channels"]
    assert model.view(widget.sensitivity).color == "error"


def test_the_charts_hold_the_tensor_and_the_range_in_the_model():
    b, rng = nnkit.Builder(), np.random.default_rng(0)
    y = b.op("Conv", b.input("x", (1, 64, 64, 1)), np.ones((2, 1, 1, 1), "f4"), channels_last=True)
    inputs = rng.laplace(size=(20, 64, 64, 1)).astype("f4")
    widget = nnkit.explore_quantization(b.build(y), inputs, held_out=inputs[:1], io=True)
    tensor, quant = widget._layer["tensors"]["input"], widget.model.inputs[0].quant
    low, high = (np.array([-128, 127]) - int(quant.zero_point)) * quant.scale
    assert tensor["range"] == pytest.approx([low, high])
    clipped = np.mean((inputs < low - quant.scale / 2) | (inputs > high + quant.scale / 2))
    assert clipped > 0
    assert tensor["histogram"]["clipped"] == pytest.approx(clipped, abs=1 / inputs.size)
    assert tensor["channels"]["greatest"] == [inputs.max()]
    assert not tensor["is_equalized"]


def test_an_equalized_tensor_is_named_as_one():
    b, rng = nnkit.Builder(), np.random.default_rng(0)
    sizes = np.array([100, 1, 1, 1], "f4").reshape(4, 1, 1, 1)
    weights = rng.normal(size=(2, 4, 4, 1, 1)).astype("f4")
    y = b.op("Conv", b.input("x", (1, 4, 16, 16)), weights[0] * sizes, name="first")
    y = b.op("Conv", b.op("Relu", y), weights[1] / sizes.reshape(1, 4, 1, 1))
    widget = nnkit.explore_quantization(b.build(y), rng.normal(size=(10, 4, 16, 16)).astype("f4"))
    widget.selected = "first"
    tensor = widget._layer["tensors"]["output"]
    assert tensor["is_equalized"]
    assert tensor["is_activated"]


def test_a_layer_leaves_a_module_that_a_recipe_keeps_wider():
    model, inputs = digits("vit.onnx")
    sources = (x for node in model.graph.nodes if node.op == "Gemm" for x in node.sources)
    source = next(x for x in sources if x.name == "logits")
    recipe = {"layers": {source.module: "float32"}}
    widget = nnkit.explore_quantization(model, inputs, recipe=recipe)
    assert "logits" in set(widget.model.report.wider["layer"])
    widget.keep("logits", "int8")
    assert "logits" not in set(widget.model.report.wider["layer"])


def test_a_product_and_its_bias_are_one_layer():
    model, inputs = digits("vit.onnx")
    widget = nnkit.explore_quantization(model, inputs)
    product = model.graph.producer("linear_4").inputs[0]
    cells = [widget._overlay.cells[widget._box_of(name)] for name in (product, "linear_4")]
    assert cells[0] == cells[1]
    widget.keep(product)
    assert widget.recipe["layers"] == {"linear_4": "float32"}


def test_a_refusal_changes_nothing():
    model, inputs = difference()
    widget = nnkit.explore_quantization(model, inputs)
    before = widget.model
    for layer, precision, cause in ("z", "int16", "no layer"), ("y", "int7", "no precision"):
        with pytest.raises(nnkit.InputError, match=cause):
            widget.keep(layer, precision)
    for state, cause in ({"z": "int16"}, "no layer"), ({"y": []}, "no precision"), ([], "must map"):
        with pytest.raises(nnkit.InputError, match=cause):
            widget._restore(state)
    with pytest.raises(AssertionError, match="model is another model"):
        exec(widget.code, {"model": difference("other")[0], "inputs": inputs})
    assert (widget.model, widget.recipe["layers"]) == (before, {})
    with pytest.raises(nnkit.InputError, match="need inputs"):
        nnkit.explore_quantization(model, None)
    with pytest.raises(nnkit.InputError, match="int8 or int16"):
        nnkit.explore_quantization(model, inputs, precision="dynamic")
