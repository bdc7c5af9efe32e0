"""ONNX node names and module paths, wherever a layer is named or shown."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx import helper

import nnkit
from nnkit import edits, passes
from nnkit.cli import main
from nnkit.formats import provenance
from tests.support.named_models import WIDTH, transformer, transformer_proto

X = np.random.default_rng(1).standard_normal((2, 5, WIDTH), np.float32)
# In the second block: the Softmax, and the bias of the attention's last projection.
SOFTMAX, ATTENDED = "val_31", "val_35"


def on_onnxruntime(tensor):
    proto = transformer_proto("none")
    proto.graph.output.add(name=tensor)
    return onnxruntime.InferenceSession(proto.SerializeToString()).run([tensor], {"x": X})[0]


def loaded(proto, folder):
    onnx.save(proto, folder / "changed.onnx")
    return nnkit.load(folder / "changed.onnx")


@pytest.fixture
def model(tmp_path):
    return transformer(tmp_path, "dynamo")


def test_both_exporters_and_the_weights_give_the_same_modules(tmp_path):
    dynamo, legacy, weights = (
        transformer(tmp_path, style).summary() for style in ("dynamo", "legacy", "weights")
    )
    assert dynamo.set_index("layer").loc[SOFTMAX, ["op", "module", "node"]].tolist() == [
        *("Softmax", "blocks.1.attn", "node_Softmax_31")
    ]
    assert legacy.module.tolist() == dynamo.module.tolist()
    differing = weights[weights.module != dynamo.module]
    assert set(differing.op) == {"Relu", "Shape"}


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/stages/stages.0/stages.0.1/conv/Conv", "stages.0.1.conv"),
        ("/net/encoder/layer.0/layer.0/Add_1", "net.encoder.layer.0.layer.0"),
        ("/h.3/ln_1/Add", "h.3.ln_1"),
        ("If_0_then_branch__Inline_0__/stft/Pad", "stft"),
        ("/Add", ""),
        ("model/dense/MatMul", ""),
    ],
)
def test_a_legacy_nodes_name_is_a_path(tmp_path, name, module):
    proto = transformer_proto("none")
    proto.graph.node[0].name = name
    assert loaded(proto, tmp_path).summary().module[0] == module


@pytest.mark.parametrize("suffix", [None, ".onnx", ".tflite"])
def test_names_give_the_same_tensors_after_passes_and_saving(model, tmp_path, suffix):
    model = pickle.loads(pickle.dumps(model.apply(passes.simplify)))
    if suffix:
        model.save(tmp_path / f"saved{suffix}")
        model = nnkit.load(tmp_path / f"saved{suffix}")
    kept = model.run(X, keep=["blocks.1.attn", "blocks.1.attn.proj", "node_Add_35"])
    for name in ("blocks.1.attn", "blocks.1.attn.proj", "node_Add_35"):
        np.testing.assert_allclose(kept[name], on_onnxruntime(ATTENDED), atol=1e-5)
    assert {"blocks.0.attn", "blocks.1.attn", "blocks.1.mlp"} <= set(model.view().blocks.index)


def test_onnxruntime_cites_the_sources_node_names_in_an_export(model, tmp_path):
    model.save(tmp_path / "saved.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(tmp_path / "saved.onnx", options)
    session.run(None, {"x": X})
    events = {event["name"] for event in json.loads(Path(session.end_profiling()).read_text())}
    assert {f"{name}_kernel_time" for name in model.summary().node} <= events


def test_cuts_and_edits_take_nodes_and_modules(model):
    part = model.apply(passes.cut(inputs=["blocks.0"], outputs=["node_Softmax_31"]))
    [result] = part.run(on_onnxruntime("val_21")).values()
    np.testing.assert_allclose(result, on_onnxruntime(SOFTMAX), atol=1e-5)
    for edit in (
        lambda name: edits.bypass(name),
        lambda name: edits.replace(name, "Tanh"),
        lambda name: edits.insert(name, "Neg"),
    ):
        names = ("val_39", "node_Relu_39", "blocks.1.mlp.act")
        expected, *others = (model.apply(edit(name)).run(X)["val_42"] for name in names)
        assert not np.allclose(expected, model.run(X)["val_42"])
        assert all(np.array_equal(expected, other) for other in others)
    assert model.apply(edits.add_output("blocks.1.attn")).outputs[-1].name == ATTENDED


def test_an_ambiguous_name_is_refused_with_its_candidates(model, tmp_path):
    with pytest.raises(nnkit.InputError, match="several layers; name one of 'val_37', 'val_38'"):
        model.apply(edits.bypass("blocks.1.mlp"))
    proto = transformer_proto("dynamo")
    proto.graph.node[1].name = proto.graph.node[3].name = "twin"
    twins = loaded(proto, tmp_path)
    for use in (
        lambda: twins.run(X, keep="twin"),
        lambda: twins.apply(edits.bypass("twin")),
        lambda: setattr(twins.view(), "selected", "twin"),
    ):
        with pytest.raises(nnkit.InputError, match="name one of 'val_1', 'val_3'"):
            use()
    twins.save(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(tmp_path / "saved.onnx")  # which refuses equal names


def test_a_tensors_name_wins(tmp_path):
    proto = transformer_proto("dynamo")
    proto.graph.node[0].name = SOFTMAX
    kept = loaded(proto, tmp_path).run(X, keep=SOFTMAX)
    np.testing.assert_allclose(kept[SOFTMAX], on_onnxruntime(SOFTMAX), atol=1e-5)


def test_a_module_whose_output_was_folded_away_gives_no_other_tensor(tmp_path):
    ones = np.ones(2, np.float32)
    constants = {"w": np.ones((2, 2, 1, 1), np.float32), "ones": ones, "twos": 2 * ones}
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], "/conv/Conv"),
        helper.make_node("BatchNormalization", ["a", *["twos", "ones"] * 2], ["b"], "/bn/Norm"),
        helper.make_node("Relu", ["b"], ["y"], "/act/Relu"),
    ]
    ends = [[helper.make_tensor_value_info(name, 1, (1, 2, 3, 3))] for name in "xy"]
    stored = [onnx.numpy_helper.from_array(x, name) for name, x in constants.items()]
    proto = helper.make_model(helper.make_graph(nodes, "net", *ends, stored))
    model, x = loaded(proto, tmp_path), np.ones((1, 2, 3, 3), np.float32)
    folded = model.apply(passes.simplify, passes.to_nhwc)
    with pytest.raises(nnkit.InputError, match="'conv' gave 'a', which a pass has removed"):
        folded.run(x, keep="conv")
    np.testing.assert_allclose(folded.run(x, keep="bn")["bn"], model.run(x, keep="b")["b"], 1e-5)
    folded.save(tmp_path / "saved.tflite")
    table = nnkit.load(tmp_path / "saved.tflite").summary().set_index("op")
    assert table.loc["CONV_2D", ["module", "node"]].tolist() == ["conv", "/conv/Conv"]


def test_a_fault_is_reported_in_its_module(model, tmp_path):
    broken = model.apply(edits.set_attributes("node_Softmax_31", axis=1))
    report = nnkit.compare(model, broken, inputs=X)
    assert report.culprits == [SOFTMAX]
    assert report.verdict.startswith("Different at 'val_31' in 'blocks.1.attn'")
    assert report.table.query("status == 'culprit'").module.tolist() == ["blocks.1.attn"]
    for name, tensor in (("node_Softmax_31", SOFTMAX), ("blocks.1.attn", ATTENDED)):
        np.testing.assert_allclose(report.tensors(name)[0], on_onnxruntime(tensor), atol=1e-5)
    with pytest.raises(AssertionError, match=r"blocks.1.attn \(val_31\): "):
        report.assert_ok()


def test_an_error_names_the_node_and_the_module(tmp_path):
    proto = transformer_proto("dynamo")
    proto.graph.node[31].attribute.append(helper.make_attribute("axis", 7))
    with pytest.raises(nnkit.NNKitError, match=r"node 'node_Softmax_31' in 'blocks\.1\.attn'"):
        loaded(proto, tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        {"names": 3},
        {"names": {"outputs": {"a": []}, "classes": {}}},
        {"names": {"outputs": {"a": [[]]}, "classes": {}}},
        {"nodes": {"val_0": {"module": 1}}},
        {"nodes": []},
    ],
)
def test_damaged_stored_names_are_ignored(model, tmp_path, damage):
    proto = transformer_proto("none")
    document = json.loads(provenance.to_json(model.graph)) | damage
    proto.metadata_props.add(key=provenance.KEY, value=json.dumps(document))
    assert "module" not in loaded(proto, tmp_path).summary()


def test_info_shows_names_and_the_sizes_of_its_costs(model, tmp_path):
    text = CliRunner().invoke(main, ["info", str(tmp_path / "dynamo.onnx"), "--size", "length=3"])
    macs = 2 * (6 * 3 * WIDTH * WIDTH + 2 * 3 * 3 * WIDTH)
    assert f"{macs:,} MACs; costs at batch=1, length=3" in text.output
    [row] = [line.split() for line in text.output.splitlines() if line.startswith(SOFTMAX)]
    assert (row[1], row[-1]) == ("blocks.1.attn", "node_Softmax_31")
