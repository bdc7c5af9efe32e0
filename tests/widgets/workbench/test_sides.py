"""What the two graphs mark, and which layer an edit by hand reaches."""

import numpy as np
import pytest

import nnkit
from nnkit import edits, passes
from tests.edits.test_subgraphs import branch_results, branching
from tests.support.oracles import exported, run_onnxruntime
from tests.support.saved import SAMPLES
from tests.widgets.planted import network


def marked(bench):
    """For each side, the title, name and mark of its marked boxes."""
    sides = zip(bench._sides.sides, bench._selection["marks"], strict=True)
    boxes = [[(x.content.atlas.boxes[int(n)], mark) for n, mark in m.items()] for x, m in sides]
    return [[f"{b.layer.op if b.layer else b.kind} {b.name} {m}" for b, m in x] for x in boxes]


def edit(bench, op, name, kind, nth=0, **request):
    side = bench._sides.sides[-1]
    boxes = enumerate(side.content.atlas.boxes)
    box = [n for n, x in boxes if (x.title, x.name) == (op, name)][nth]
    if kind == "attributes":
        request["node"] = bench._sides.editor(box).form()["nodes"][-1]["id"]
    bench._answer({"action": "edit", "edit": kind, "graph": side.key, "box": box, **request})


CONVS = ["Conv start changed", "Conv middle changed"]
STRIDED = ["Conv middle changed", "Conv end changed", "output end changed"]


@pytest.mark.parametrize(
    ("transform", "before", "after", "summary"),
    [
        (passes.fuse_pads, [], [], "nothing changed"),
        (edits.bypass("middle"), ["Conv middle removed"], [], "-1 Conv"),
        (edits.rename("middle", "m"), ["Conv middle changed"], ["Conv m changed"], "1 changed"),
        (edits.rename("x", "y"), ["input x changed"], ["input y changed"], "other inputs"),
        (edits.insert("middle", "Abs"), [], ["Abs middle added"], "+1 Abs"),
        (
            edits.replace("middle", "Abs", "start"),
            ["Conv middle removed"],
            ["Abs middle added"],
            "+1 Abs, -1 Conv",
        ),
        (edits.set_attributes("middle", strides=(2, 2)), STRIDED, STRIDED, "2 changed"),
        (
            passes.cut(inputs=["middle"]),
            ["input x removed", "Conv start removed", "Conv middle removed"],
            ["input middle added"],
            "-2 Conv",
        ),
        (
            passes.to_nchw,
            [*CONVS, "Conv end changed"],
            [
                "Transpose start/Transpose added",
                *CONVS,
                "Conv end/Conv changed",
                "Transpose end added",
            ],
            "+2 Transpose, 3 changed",
        ),
    ],
    ids=repr,
)
def test_marks(transform, before, after, summary):
    bench = nnkit.explore(network(), [transform])
    assert marked(bench) == [before, after]
    assert bench._state["steps"][0]["summary"].startswith(summary)


@pytest.mark.parametrize(
    ("transform", "lone"),
    [(passes.to_nchw, {"Transpose added"}), (passes.dequantize, set())],
    ids=repr,
)
def test_no_convolution_of_a_real_model_is_added_or_removed(transform, lone, corpus):
    bench = nnkit.explore(nnkit.load(corpus / "tflite/face_detection_front.tflite"), [transform])
    words = [each.split() for side in marked(bench) for each in side]
    assert len(words) > 70
    assert {f"{op} {mark}" for op, _, mark in words if mark != "changed"} == lone


def test_an_activation_that_a_rule_splits_off_is_not_another_convolution():
    @nnkit.rule("Conv")
    def spell_out(patch, node):
        if node.attrs["auto_pad"] != "SAME_UPPER":
            return nnkit.NoMatch("it is spelled out")
        x, weights, bias = patch.operands(node)
        pads = [size // 2 for size in weights.shape[1:3]] * 2
        return patch.op(
            "Conv", x, weights, bias, **node.attrs | {"auto_pad": "NOTSET", "pads": pads}
        )

    bench = nnkit.explore(nnkit.load(SAMPLES / "digits_mobilenet.tflite"), [spell_out])
    assert bench._state["steps"][0]["summary"] == "+8 Clip, 11 changed"
    assert {x.split()[0] for x in marked(bench)[1] if x.endswith(" added")} == {"Clip"}


def test_a_layer_that_takes_in_the_next_one_is_changed():
    b = nnkit.Builder()
    y = b.op("Conv", b.input("x", (1, 1, 2, 2)), np.ones((1, 1, 1, 1), "f4"), name="conv")
    bench = nnkit.explore(b.build(b.op("Mul", y, 2.0, name="y")), [passes.fold_scales])
    assert marked(bench) == [["Conv conv changed", "Mul y removed"], ["Conv + Mul y changed"]]


def test_an_edit_reaches_the_transpose_that_has_taken_a_convolutions_name():
    bench = nnkit.explore(network(), [passes.to_nchw])
    edit(bench, "Transpose", "end", "attributes", fields={"perm": "0, 3, 2, 1"})
    assert bench.model.outputs[0].shape == (1, 8, 6, 5)
    edit(bench, "Transpose", "end", "bypass")
    x = np.arange(240, dtype="f4").reshape(1, 6, 8, 5)
    y = run_onnxruntime(exported(bench.model), {"x": x})["end"]
    np.testing.assert_array_equal(y, x.transpose(0, 3, 1, 2))
    assert list(bench.model.summary().op).count("Conv") == 3


def test_an_attribute_is_set_on_the_node_whose_form_it_is_in():
    model = nnkit.load(SAMPLES / "digits_mobilenet.tflite")
    bench, name = nnkit.explore(model), model.summary().layer[0]
    editor = bench._sides.editor(bench._sides.sides[0].content.number_of(name))
    [conv] = [node for node in editor.form()["nodes"] if node["op"] == "Conv"]
    typed = {field["name"]: field["value"] for field in conv["fields"]} | {"dilations": "2 2"}
    made = editor.edit({"edit": "attributes", "node": conv["id"], "fields": typed})
    assert (made.args, made.kwargs) == ((name,), {"dilations": (2, 2)})


def test_a_subgraphs_layer_is_edited_and_not_its_namesake(tmp_path):
    bench = nnkit.explore(model := branching(tmp_path))
    edit(bench, "Add", "y", "bypass", nth=1)
    assert marked(bench) == [
        ["If z changed", "Add y removed"],
        ["If z changed"],
    ]
    assert 'edits.inside("z", "else_branch", edits.bypass("y"))' in bench.code
    exec(bench.code, names := {"model": model})
    assert branch_results(bench.model) == branch_results(names["changed"]) == [[2, 1], [0, 0]]
