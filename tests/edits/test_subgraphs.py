"""Edits inside subgraphs, judged by onnxruntime and LiteRT."""

import pickle

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnkit
from nnkit import edits, passes
from tests.support.oracles import exported, run_onnxruntime

X = np.float32([-1, 2])


def branching(folder):
    """y = Relu(-Abs(x) + 3) in both branches, whose last tensor is called y too."""
    node, info = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    y, three = [info("y", 1, [2])], onnx.numpy_helper.from_array(np.float32([3, 3]), "three")
    nodes = [
        node("Abs", ["x"], ["a"]),
        node("Neg", ["a"], ["n"]),
        node("Add", ["n", "three"], ["y"]),
    ]
    branch = onnx.helper.make_graph(nodes, "branch", [], y, [three])
    nodes = [node("If", ["c"], ["z"], then_branch=branch, else_branch=branch)]
    nodes.append(node("Relu", ["z"], ["y"]))
    graph = onnx.helper.make_graph(nodes, "g", [info("x", 1, [2]), info("c", 9, [])], y)
    opsets = [onnx.helper.make_opsetid("", 18)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets), path := folder / "if.onnx")
    return nnkit.load(path)


def branch_results(model):
    runs = (run_onnxruntime(exported(model), {"x": X, "c": np.array(c)}) for c in (True, False))
    return [run["y"].tolist() for run in runs]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (edits.bypass("n"), [4, 5]),
        (edits.bypass("y"), [0, 0]),
        (edits.insert("y", "Mul", 2), [4, 2]),
        (edits.replace_weight("three", [5, 7]), [4, 5]),
        (edits.rename("y", "sum"), [2, 1]),
    ],
    ids=repr,
)
def test_only_the_named_branch_changes(change, expected, tmp_path):
    step = pickle.loads(pickle.dumps(edits.inside("z", "then_branch", change)))
    [stage] = nnkit.run_pipeline(branching(tmp_path), [step])
    assert branch_results(stage.model) == [expected, [2, 1]]
    assert stage.changes.changed == ["z"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (edits.bypass("n"), r"edits.inside\('z', 'then_branch', ...\)"),
        (edits.inside("z", "body", edits.bypass("n")), "it has 'then_branch', 'else_branch'"),
        (edits.inside("y", "body", edits.bypass("n")), "it has none"),
        (edits.inside("z", "else_branch", edits.add_output("n")), "makes 2 outputs of 1"),
        (edits.inside("z", "else_branch", passes.cut(inputs=["n"])), "puts 'n' in the place"),
        (edits.inside("z", "else_branch", edits.insert("y", "Tile", [2])), "into float32.4"),
    ],
    ids=range(6),
)
def test_refusals(step, message, tmp_path):
    with pytest.raises(nnkit.InputError, match=message):
        branching(tmp_path).apply(step)


def test_an_edit_in_a_real_models_branch_counts_only_what_it_changes(corpus):
    model = nnkit.load(corpus / "onnx/silero_vad.onnx")
    relu = "If_0_then_branch__Inline_0__/encoder/0/activation/Relu_output_0"
    step = edits.inside("If_0_outputs_0", "then_branch", edits.bypass(relu))
    assert nnkit.run_pipeline(model, [step])[0].summary == "-1 Relu, 1 changed"


def test_litert_runs_an_edited_loop(corpus, tmp_path):
    model = nnkit.load(corpus / "tflite/multi_subgraphs_while.tflite")
    tripling = edits.inside("while", "body", edits.replace_weight("while/scalar_mul/scalar", 3))
    model.apply(tripling).save(path := tmp_path / "loop.tflite")
    results = Interpreter(str(path)).get_signature_runner()(inp=np.ones((), "f4"))
    assert sorted(y.item() for y in results.values()) == [2, 9]  # the rounds, and 3 to that power


def test_an_edited_composite_loses_the_name_that_runtimes_know(corpus, tmp_path):
    model = nnkit.load(corpus / "tflite/sdpa_composite.tflite")
    [node] = [node for node in model.graph.nodes if node.op == "Composite"]
    zeroing = edits.insert(node.attrs["body"].outputs[0], "Mul", 0)
    model.apply(edits.inside(node.id, "body", zeroing)).save(path := tmp_path / "edited.tflite")
    [edited] = [node for node in nnkit.load(path).graph.nodes if node.op == "Composite"]
    assert edited.attrs["name"] == "nnkit.edited." + node.attrs["name"]
    assert len(edited.attrs["body"].nodes) > len(node.attrs["body"].nodes)
