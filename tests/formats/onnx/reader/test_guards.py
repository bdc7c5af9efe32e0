"""A result that owes only its types to a guess at an If's rank is right, or is refused."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import nnkit
from nnkit import passes
from tests.support.exports import optimized, parsed
from tests.support.onnx_models import load
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import runs, written

CHOICE = """If (c) <then_branch = a () => (float[2,3] p) { p = Identity(x) },
    else_branch = b () => (float[6] q) { k = Constant <value_ints = [6]> () q = Reshape(x, k) }>"""
TRUE = "Constant <value = bool {1}> ()"
LOOP = f"""n = Constant <value_int = 2> () go = {TRUE}
    s = Loop(n, go) <body = l (int64 i, bool g) => (bool h, t)"""
# The nodes, and any functions.
CASES = {
    "shape": (f"r = {CHOICE} y = Shape(r)", ""),
    "rank": (f"r = {CHOICE} u = Relu(r) s = Shape(u) y = Size(s)", ""),
    "reshaped like it": (f"r = {CHOICE} s = Shape(r) u = Neg(x) y = Reshape(u, s)", ""),
    "a second If that the rank decides": (
        f"""r = {CHOICE} s = Shape(r) n = Size(s) two = Constant <value_int = 2> ()
        e = Equal(n, two) y = If (e) <then_branch = d () => (v) {{ v = Neg(x) }},
            else_branch = f () => (w) {{ w = Relu(x) }}>""",
        "",
    ),
    "within a loop": (f"{LOOP} {{ h = Identity(g) r = {CHOICE} t = Shape(r) }}> y = Neg(s)", ""),
    "after a loop": (f"{LOOP} {{ h = Identity(g) t = {CHOICE} }}> y = Shape(s)", ""),
    "before a loop": (f"r = {CHOICE} {LOOP} {{ h = Identity(g) t = Shape(r) }}> y = Neg(s)", ""),
    "within a resolved If": (
        f"""e = {TRUE} y = If (e) <then_branch = d () => (v) {{ r = {CHOICE} v = Shape(r) }},
            else_branch = f () => (w) {{ w = Shape(x) }}>""",
        "",
    ),
    "within a function": (
        "y = local.Sizes(c, x)",
        f'<domain: "local", opset_import: ["": 21]> Sizes (c, x) => (y) '
        f"{{ r = {CHOICE} y = Shape(r) }}",
    ),
}
WAYS = {
    "simplify": lambda model, feeds: model.apply(passes.simplify).run(feeds),
    "onnx": lambda model, feeds: {"y": optimized(exported(model)).run(None, feeds)[0]},
    "tflite": lambda model, feeds: runs(written(model), [feeds])[0],
}


def source(case):
    nodes, functions = CASES[case]
    return parsed(f"(bool c, float[2,3] x) => (y) {{ {nodes} }} {functions}")


def feeds(condition):
    return {"c": np.array(condition), "x": np.arange(6, dtype=np.float32).reshape(2, 3) - 2}


def assert_right_or_refused(proto, run):
    assert_all_close(run(feeds(True)), run_onnxruntime(proto, feeds(True)))
    refusals = (nnkit.NNKitError, Fail, InvalidArgument, RuntimeError)
    with pytest.raises(refusals, match=r"different ranks|out of bounds"):
        run(feeds(False))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_the_other_branch_still_refuses(case, way):
    model = load(source(case))
    assert_right_or_refused(source(case), lambda given: WAYS[way](model, given))


@pytest.mark.parametrize("case", CASES)
def test_on_each_backend(case, backend):
    assert_right_or_refused(source(case), load(source(case)).compile(backend).run)


def test_a_result_that_reads_the_elements_needs_no_guard():
    proto = parsed(
        f"(bool c, float[2,3] x) => (y) {{ r = {CHOICE} s = Shape(r) y = Reshape(r, s) }}"
    )
    assert [node.op for node in load(proto).graph.nodes] == ["If", "Shape", "Reshape"]


def test_a_cut_cannot_end_at_a_shape_that_holds_for_one_branch():
    body = """r = If (c) <then_branch = a () => (float[2, 3] p) { p = Identity (x) },
        else_branch = b () => (float[6] q) { q = Reshape (x, k) }>
        s = Shape (r) n = ReduceSum (s) f = Cast <to = 1> (n) y = Mul (r, f)"""
    model = load(parsed(f"(bool c, float[2, 3] x) => (y) {{ {body} }}", k=[6]))
    with pytest.raises(nnkit.NNKitError, match="only the shape of layer 'r'"):
        model.apply(passes.cut(outputs=["n"]))
    assert model.apply(passes.cut(outputs=["r"])).outputs[0].name == "r"
