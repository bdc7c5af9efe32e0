"""Metadata, labels and aliases stay only while they are true."""

import warnings
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnkit
from nnkit import edits, passes
from nnkit.ir import Aliases
from tests.support.tflite_files import noise, unpack

LABELS = ["cat", "dog", "eel"]


def described(model, **descriptions):
    return nnkit.Model(replace(model.module, **descriptions))


def classifier():
    """Its equal sizes hide a change from the types."""
    b = nnkit.Builder()
    x = b.op("Sub", b.input("x", (1, 3, 3, 3)), b.constant(noise(3), "mean"), name="centred")
    x = b.op("Conv", x, b.constant(noise(3, 3, 3, 3), "filters"), channels_last=True, name="conv")
    x = b.op("Gemm", b.op("Reshape", x, [1, 3], name="features"), noise(3, 3), name="hidden")
    x = b.op("Gemm", b.op("Relu", x, name="relu"), noise(3, 3, seed=1), name="logits")
    return described(
        b.build(b.op("Softmax", x, axis=1, name="y")),
        metadata={"TFLITE_METADATA": b"\0", "ours": b"\1"},
        attachments={"labels.txt": "\n".join(LABELS).encode()},
        labels=tuple(LABELS),
    )


@pytest.mark.parametrize(
    ("change", "keeps_metadata", "keeps_labels"),
    [
        (passes.simplify, True, True),
        (passes.to_nchw, True, True),
        (passes.weights_to_float16, True, True),
        (passes.fix_input_shapes, True, True),
        (passes.cut(outputs=["y"]), True, True),
        (edits.rename("y", "scores"), True, True),
        (edits.rename("x", "image"), True, True),
        (edits.replace_weight("filters", noise(3, 3, 3, 3, seed=2)), True, True),
        (edits.replace("relu", "Tanh"), True, True),
        (lambda graph: graph.copy(), True, True),
        (passes.to_nchw(io=True), False, True),
        (passes.cut(inputs=["centred"]), False, True),
        (passes.cut(outputs=["logits"]), False, True),
        (edits.bypass("y"), False, True),
        (edits.bypass("centred"), False, True),
        (edits.replace_weight("mean", [0, 0, 0]), False, True),
        (edits.insert("x", "Mul", 2.0), False, True),
        (edits.add_output("conv"), False, True),
        (passes.cut(outputs=["features"]), False, False),
        (passes.cut(outputs=["hidden"]), False, False),
        (edits.bypass("logits"), False, False),
        (edits.insert("y", "Gather", [2, 1, 0], axis=1), False, False),
        (edits.insert("logits", "Gather", [2, 1, 0], axis=1), False, False),
        (lambda graph: passes.cut(graph, outputs=["hidden"]), False, False),
    ],
    ids=lambda x: getattr(x, "__name__", None),
)
def test_what_describes_the_old_inputs_or_outputs_is_dropped(
    tmp_path, change, keeps_metadata, keeps_labels
):
    with warnings.catch_warnings(record=True, action="always") as said:
        changed = classifier().apply(change)
    changed.save(path := tmp_path / "changed.tflite")
    entries = [entry.name for entry in unpack(path.read_bytes()).metadata]
    assert b"ours" in entries
    assert (b"TFLITE_METADATA" in entries, not said) == (keeps_metadata,) * 2
    assert (changed.labels == LABELS, zipfile.is_zipfile(path)) == (keeps_labels,) * 2


def test_an_alias_does_not_follow_its_old_name_to_another_tensor(tmp_path):
    b = nnkit.Builder()
    x = b.input("x", (1,))
    model = b.build(b.op("Neg", x, name="a"), b.op("Abs", x, name="b"))
    model = described(model, aliases={"main": Aliases({}, {"negated": "a"})})
    model.apply(edits.rename("a", "c"), edits.rename("b", "a")).save(tmp_path / "net.tflite")
    run = Interpreter(str(tmp_path / "net.tflite")).get_signature_runner()
    assert run(x=np.float32([2])) == {"a": 2, "c": -2}
