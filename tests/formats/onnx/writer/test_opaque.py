"""What nnkit cannot read comes out of a save as it went in."""

import numpy as np
import onnx
import pytest

import nnkit
from nnkit import passes
from nnkit.errors import UnsupportedError
from tests.support.exports import opset_of, parsed
from tests.support.onnx_models import load
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_files import TFLiteFile, load_bytes, noise

X = noise(1, 3, 3, 3)
CONV = "c = Conv (x, mixing)"
INVERSE = "com.microsoft.Inverse"
SOURCES = {
    "a runtime's own op": f"(float[1, 3, 3, 3] y) {{ {CONV} t = {INVERSE} (c) y = Relu (t) }}",
    "with its type declared": f"""(float[1, 27] y) <float[1, 3, 3, 3] t> {{
        {CONV} t = {INVERSE} (c) u = Conv (t, mixing) y = Flatten (u) }}""",
    "a change of rank and dtype": """(int64[k] y) {
        f = Reshape (x, all) a, i, n = com.microsoft.Unique (f) y = Add (n, n) }""",
    "a sequence in a loop": f"""(float[2, 3, 3, 3] y) {{ {CONV} empty = SequenceEmpty ()
        full = Loop (two, "", empty) <body = b (int64 i, bool go, s) => (more, longer) {{
            more = Identity (go) constant = Neg (c) longer = SequenceInsert (s, constant) }}>
        y = ConcatFromSequence <axis = 0> (full) }}""",
    "within a branch": f"""(float[1, 3, 3, 3] y) {{ s = ReduceSum (x) b = Equal (s, s) y = If (b) <
        then_branch = yes () => (float[1, 3, 3, 3] t) {{ t = {INVERSE} (x) }},
        else_branch = no () => (float[1, 3, 3, 3] t) {{ t = Neg (x) }}> }}""",
    "within a function": f"""(float[1, 3, 3, 3] y) {{ y = local.Outer (x) }}
        <domain: "local", opset_import: ["": 17, "local": 1]>
        Outer (a) => (b) {{ t = Neg (a) b = local.Inner (t) }}
        <domain: "local", opset_import: ["com.microsoft": 1]>
        Inner (a) => (b) {{ b = {INVERSE} (a) }}""",
}


@pytest.mark.parametrize("case", SOURCES)
def test_it_survives_passes_and_a_save(case):
    constants = {"mixing": noise(3, 3, 1, 1), "all": [-1], "two": 2}
    source = parsed(f"(float[1, 3, 3, 3] x) => {SOURCES[case]}", 17, **constants)
    model, expected = load(source), run_onnxruntime(source, {"x": X})["y"]
    with pytest.raises(UnsupportedError):
        model.run(X)
    changed = model.apply(passes.fold_constants, passes.to_nhwc), model.apply(passes.simplify)
    for variant, opset in zip((model, *changed), (17, None, None), strict=True):
        proto = exported(variant, opset=opset)
        assert proto.graph.output[0].type.tensor_type.elem_type == (7 if "rank" in case else 1)
        np.testing.assert_allclose(run_onnxruntime(proto, {"x": X})["y"], expected, rtol=1e-4)


def test_strings_keep_their_types_and_their_places():
    source = parsed("""(string[2] a, int64[1] i) => (string[1] y) <string[1] end = {"!"}> {
        t = Gather (a, i) y = StringConcat (t, end) }""")
    proto = exported(load(source))
    assert (proto.graph.input, proto.graph.output) == (source.graph.input, source.graph.output)
    assert run_onnxruntime(proto, {"a": np.array(["a", "b"]), "i": np.array([1])})["y"] == ["b!"]


@pytest.mark.parametrize("op", ["local.Mystery", "Mystery"])
def test_an_unknown_op_keeps_its_attributes_and_gaps(op, tmp_path):
    body = f'y, "" = {op} <n = 3, s = "text", t = float[2] {{1, 2}}> (x, "", x)'
    source = parsed(f"(float[2] x) => (float[2] y) {{ {body} }}")
    load(source).save(path := tmp_path / "out.onnx")
    [node] = onnx.load(path).graph.node
    node.ClearField("name")
    assert onnx.printer.to_text(node) == onnx.printer.to_text(source.graph.node[0])


def after_a_new_axis(body, opset=17):
    """The reader cannot know that `t` has one axis more than `x`."""
    text = f"(float[3, 3, 3] x) => (y) {{ t = com.microsoft.ExpandDims (x, zero) {body} }}"
    source = parsed(text, opset, zero=np.int32(0), mixing=noise(3, 3, 2, 2), dense=noise(3, 2))
    return source, load(source)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    "body",
    [
        "y = Flatten <axis = -1> (t)",
        "y = Transpose (t)",
        "y = Squeeze (t)",
        "y = Softmax <axis = 2> (t)",
        "y = ReduceMean <axes = [-1]> (t)",
        "y = GlobalMaxPool (t)",
        'y = Conv <auto_pad = "SAME_UPPER"> (t, mixing)',
        "p = GlobalAveragePool (t) f = Flatten (p) m = MatMul (f, dense) y = Softmax (m)",
        "a = Relu (t) b = Identity (a) c = Transpose (b) y = Transpose (c)",
        "n = Identity (x) w = Neg (dense) s = Add (t, n) y = MatMul (s, w)",
        "w = Identity (mixing) m = Neg (x) n = Neg (x) s = Sum (m, t, n) y = Conv (s, w)",
        "two = Constant <value = float {2}> () m = MatMul (t, dense) y = Mul (m, two)",
    ],
)
def test_a_wrong_guess_at_a_rank_does_not_reach_the_file(body, opset, tmp_path):
    source, model = after_a_new_axis(body, opset)
    for variant in model, model.apply(passes.simplify):
        variant.save(path := tmp_path / "out.onnx")
        assert_all_close(*(run_onnxruntime(p, {"x": X[0]}) for p in (onnx.load(path), source)))


@pytest.mark.parametrize("tidy", [passes.simplify, passes.remove_identities])
def test_a_cast_from_a_guessed_dtype_stays_while_the_layers_before_are_tidied(tidy):
    source = parsed("""(float[4] x) => (float[k] y) { same = Identity (x) f = Floor (same)
        a, i, n = com.microsoft.Unique (f) c = Cast <to = 1> (n) y = Sqrt (c) }""")
    proto, inputs = exported(load(source).apply(tidy)), {"x": noise(4)}
    assert [node.op_type for node in proto.graph.node] == ["Floor", "Unique", "Cast", "Sqrt"]
    assert_all_close(*(run_onnxruntime(p, inputs) for p in (proto, source)))


def test_a_layer_that_a_pass_has_made_from_such_a_guess_is_refused():
    _, model = after_a_new_axis("y = Add (t, zeros) zeros = Constant <value_floats = [1.0]> ()")
    with pytest.raises(UnsupportedError, match="not declared"):
        exported(model.apply(passes.expand_broadcasts))


@pytest.mark.parametrize(
    "draw", ["RandomNormalLike <seed = 1.0> (x)", "RandomUniform <seed = 1.0, shape = [3]> ()"]
)
def test_a_random_op_stays_random(draw):
    source = parsed(f"(float[3] x) => (y) {{ r = {draw} t = Flatten (r) y = Add (t, x) }}")
    inputs = {"x": noise(3)}
    assert_all_close(*(run_onnxruntime(p, inputs) for p in (exported(load(source)), source)))
    with pytest.raises(UnsupportedError, match="without seed="):
        exported(load(source, seed=0))


def test_its_file_s_opset_stays_even_if_it_is_not_on_offer():
    opset = onnx.defs.onnx_opset_version()
    source = parsed("(float[2] x) => (float[2] y) { y = local.Mystery (x) }", opset)
    assert opset_of(exported(load(source))) == opset


def test_it_stays_in_the_opsets_that_define_it_alike():
    text = """(float[2, 2] x) => (float[2] y) { y = local.Most (x) }
        <domain: "local", opset_import: ["": 13, "local": 1]>
        Most (a) => (b) { t = local.Mystery (a) b = ReduceMax <axes = [0], keepdims = 0> (t) }"""
    model = load(parsed(text, 13))
    assert opset_of(exported(model)) == 13
    with pytest.raises(UnsupportedError, match=r"defines ReduceMax otherwise.*opset 13 to 17"):
        exported(model, opset=18)


def test_another_format_s_op_is_refused():
    file = TFLiteFile()
    model = load_bytes(file.to_bytes(file.op("Mystery", [file.input((2,))], file.tensor(name="y"))))
    with pytest.raises(nnkit.NNKitError, match=r"Mystery .*'y'"):
        exported(model)
