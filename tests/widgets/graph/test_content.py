"""What the browser is told of a model."""

import json

import numpy as np

import nnkit
from nnkit import passes
from nnkit.ir import Quantization, TensorType
from nnkit.rewrite import GraphBuilder
from nnkit.widgets.graph.content import GraphContent, GraphDetails
from tests.render.networks import branching


def data_of(model):
    return json.loads(json.dumps(GraphContent(model).data, allow_nan=False))


def facts_of(model):
    """Each layer's node, with its details."""
    details, nodes = GraphDetails(GraphContent(model).atlas), enumerate(data_of(model)["nodes"])
    layers = [node | details.of(number) for number, node in nodes if node["kind"] == "layer"]
    return [layer | {"weights": {x[0]: x[1] for x in layer["weights"]}} for layer in layers]


def convolution():
    b = nnkit.Builder()
    weights = b.constant(np.arange(24, dtype="f4").reshape(2, 2, 2, 3), "w")
    x = b.input("x", (1, 4, 4, 3))
    return b.build(b.op("Conv", x, weights, name="y", strides=(2, 2), channels_last=True))


def test_a_convolution():
    (facts,) = facts_of(convolution())
    assert facts["ops"] == [["Conv", {"channels_last": "True", "strides": "[2, 2]"}]]
    assert facts["rows"][-1] == ["kernel", "2\N{MULTIPLICATION SIGN}2, stride 2"]
    weights = facts["weights"]["weights"]
    assert (weights["name"], weights["dtype"]) == ("w", "float32")
    assert weights["statistics"] == {"min": "0", "max": "23", "mean": "11.5", "std": "6.922"}
    assert facts["cost"] == [24, 2 * 2 * 24, 4 * 24, 4 * 8]
    assert [value["name"] for value in facts["inputs"] + facts["outputs"]] == ["x", "y"]


def test_a_layer_that_a_rule_added_names_the_rule():
    facts = facts_of(convolution().apply(passes.to_nchw))
    added = [(layer["op"], layer["added_by"]) for layer in facts]
    assert added == [("Transpose", "to_nchw"), ("Conv", ""), ("Transpose", "to_nchw")]


def test_bounds_are_shown_but_are_not_weights():
    b = nnkit.Builder()
    (facts,) = facts_of(b.build(b.op("Clip", b.input("x", (4,)), 0, 0.1)))
    assert facts["weights"] == {}
    assert [value for _, value in facts["settings"]] == ["0.0", "0.1"]


def test_statistics_count_what_is_not_finite():
    b = nnkit.Builder()
    some = b.op("Add", b.input("x", (4,)), np.float32([1, 3, np.nan, -np.inf]))
    model = b.build(b.op("Add", some, np.float32([np.nan])))
    first, second = (layer["weights"]["add"] for layer in facts_of(model))
    assert (first["statistics"]["mean"], first["not_finite"]) == ("2", 2)
    assert ("statistics" in second, second["not_finite"]) == (False, 1)


def test_an_unsupported_quantized_layer():
    quant = Quantization(np.float32(0.5), np.int8(2))
    type_ = TensorType(np.dtype("i1"), (2,), quant)
    builder = GraphBuilder("model")
    operands = builder.input("x", type_), builder.constant("w", np.int8([0, 10]), quant)
    layer = builder.layer("y", "MYSTERY")
    y = layer.op("Opaque", *operands, types=(type_,), reason="a custom op")
    model = nnkit.Model(nnkit.ir.Module.of(builder.finish(layer.commit({"y": y}))))

    (facts,) = facts_of(model)
    assert (facts["op"], facts["unsupported"]) == ("MYSTERY", "a custom op")
    assert ["unsupported", "a custom op"] in facts["rows"]
    quantization = {"scale": "0.5", "zero point": "2", "range": "-65 to 62.5"}
    assert dict(facts["outputs"][0]["quantization"]) == quantization
    (weights,) = facts["weights"].values()
    assert weights["statistics"] == {"min": "-1", "max": "4", "mean": "1.5", "std": "2.5"}
    assert data_of(model)["scenes"][0]["cost"][1] is None


def test_a_layer_that_dequantizes_weights_is_part_of_their_user():
    b = nnkit.Builder()
    stored, scales = np.int8([[1, 2], [3, 4]]), np.float32([1, 10])
    weights = b.op("DequantizeLinear", stored, scales, axis=1, name="unpack")
    model = b.build(b.op("MatMul", b.input("x", (1, 2)), weights, name="y"))
    (facts,) = facts_of(model)
    (weights,) = facts["weights"].values()
    assert (weights["dtype"], weights["statistics"]["max"]) == ("int8", "40")
    assert facts["cost"][0] == model.summary().parameters.sum()
    content = GraphContent(model)
    assert content.name_of(content.number_of("unpack")) == "y"


def test_subgraphs_are_scenes_that_their_layer_owns():
    data = data_of(branching())
    titles = [[data["nodes"][n]["title"] for n in scene["children"]] for scene in data["scenes"]]
    inner = {
        scene["title"]: ops[-2] for scene, ops in zip(data["scenes"][1:], titles[1:], strict=True)
    }
    assert inner == {"then_branch": "Exp", "else_branch": "Neg"}
    assert {data["nodes"][scene["owner"]]["op"] for scene in data["scenes"][1:]} == {"If"}


def test_totals_count_shared_weights_once():
    b = nnkit.Builder()
    weights = b.constant(np.ones((4, 4), "f4"))
    model = b.build(b.op("MatMul", b.op("MatMul", b.input("x", (1, 4)), weights), weights))
    (scene,) = data_of(model)["scenes"]
    assert (scene["layers"], scene["cost"]) == (2, [16, 32, 64, 32])
