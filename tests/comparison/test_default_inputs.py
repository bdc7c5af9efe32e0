"""Without inputs, a comparison must still reach the faults, or look at what it cannot reach."""

import numpy as np
import pytest
from click.testing import CliRunner

import nnkit
from nnkit.cli import main
from nnkit.data.feeds import seeded_feeds
from tests.comparison.align.test_interface import model
from tests.support.exports import parsed
from tests.support.tflite_files import TFLiteFile, load_bytes, noise

TABLE = noise(1000, 8)


@pytest.mark.parametrize(
    ("dtype", "body", "high"),
    [
        ("int64", "y = Gather (table, x)", 999),
        ("int32", "i = Cast <to = 7> (x) j = Add (i, two) y = Gather (table, j)", 997),
        ("float", "i = Cast <to = 7> (x) y = Gather (table, i)", 999),
        ("uint8", "i = Cast <to = 7> (x) y = Gather <axis = 1> (table, i)", 7),
        ("int64", "y = OneHot (x, count, ends)", 29),
        ("float", "m = Sub (one, x) y = Mul (m, never)", 1),
        ("uint8", "m = Cast <to = 9> (x) y = Where (m, one, never)", 1),
    ],
)
def test_indices_span_their_table_and_masks_hide_something(dtype, body, high):
    constants = {"table": TABLE, "two": 2, "count": 30, "ends": np.float32([0, 1])}
    constants |= {"one": np.float32(1), "never": np.float32(-1e4)}
    graph = model(f"({dtype}[3, 40] x) => (y)", body, **constants).graph
    x = seeded_feeds(graph, 0)["x"]
    assert (x == np.round(x)).all() and len(np.unique(x)) > min(high, 20) // 2
    assert (x.min(axis=1).tolist(), x.max(axis=1).tolist()) == ([0] * 3, [high] * 3)


@pytest.mark.parametrize(
    ("ends", "body"),
    [
        ("(int64[1, 4] x) => (y)", "rows = Gather (table, x) y = Tanh (rows)"),
        (
            "(float[n, 8] x) => (y)",
            "n = Shape <end = 1> (x) rows = Slice (table, zero, n) y = Add (x, rows)",
        ),
    ],
)
def test_a_row_that_no_input_reads_is_compared_directly(ends, body):
    other = TABLE.copy()
    other[613, 2] += 1
    report = nnkit.compare(*(model(ends, body, table=x, zero=[0]) for x in (TABLE, other)))
    assert report.outputs["max_abs"][0] == 0
    assert "table[613, 2]" in report.diagnosis["rows"]


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("a = Abs (x) y = PRelu (a, k)", (0.1, 0.2)),
        ("m = Greater (x, ten) y = Where (m, k, x)", (1, 2)),
        ("m = Greater (x, k) y = Where (m, ten, x)", (5, 6)),
        ("a = Exp (x) y = Add (a, k)", (1e-9, 1e-7)),
        ("a = Sin (x) s = Add (a, x) y = Min (s, k)", (6, 8)),
        ("y = Clip (x, , k)", (20, 30)),
    ],
)
def test_a_constant_that_noise_does_not_reach_is_compared_directly(body, values):
    first, second = (
        model("(float[2, 8] x) => (y)", body, k=np.float32(k), ten=np.float32(10)) for k in values
    )
    assert nnkit.compare(first, first.apply(nnkit.passes.simplify))
    assert nnkit.compare(first, second).result == "different"


def activated(before, activation):
    constants = {"w": noise(8, 8) / 9, "zero": np.float32(0), "six": np.float32(6)}
    return model(
        "(float[1, 8] x) => (y)", f"m = MatMul (x, w) {before} y = {activation}", **constants
    )


@pytest.mark.parametrize(
    "before", ["s = Add (m, x)", "s = Concat <axis = 0> (m, x)", "s = Mul (m, x)"]
)
def test_relu_is_told_from_relu6_after_any_op(before):
    report = nnkit.compare(activated(before, "Relu (s)"), activated(before, "Clip (s, zero, six)"))
    assert report.diagnosis == {"y": "its activation turns 10 into 10 here, but 6 there"}


@pytest.mark.parametrize("before", ["a = Relu (m) b = Relu (x) s = Add (a, b)", "s = Softmax (m)"])
def test_an_activation_that_nothing_can_reach_may_be_dropped(before):
    assert nnkit.compare(activated(before, "Relu (s)"), activated(before, "Identity (s)"))


def test_an_activation_after_another_is_found_if_it_can_change_anything():
    before = "s = Cos (m)"
    assert not nnkit.compare(activated(before, "Relu (s)"), activated(before, "Identity (s)"))
    assert nnkit.compare(activated(before, "Min (s, six)"), activated(before, "Identity (s)"))


@pytest.mark.parametrize(
    ("whole", "spelled_out"),
    [("Relu (m)", "Where (c, m, zero)"), ("LeakyRelu <alpha = 0.0> (m)", "Max (m, n)")],
)
def test_an_activation_may_be_spelled_out(whole, spelled_out):
    parts = "c = Greater (m, zero) n = Mul (m, zero)"
    assert nnkit.compare(activated("", whole), activated(parts, spelled_out))


def branching(op, is_nested=False):
    def choice(name, then, otherwise):
        return f"""If (is_loud) <
            then_branch = {name}t () => (float[1, 8] {name}u) {{ {name}u = {then} }},
            else_branch = {name}e () => (float[1, 8] {name}v) {{ {name}v = {otherwise} }}>"""

    body = choice("a", f"{op} (x)", "Tanh (x)")
    body = choice("b", "Sin (x)", body) if is_nested else body
    head = "peak = ReduceMax <keepdims = 0> (x) is_loud = Greater (peak, limit)"
    return model("(float[1, 8] x) => (float[1, 8] y)", f"{head} y = {body}", limit=np.float32(2))


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_branch_that_is_never_taken_is_compared_directly(is_nested):
    report = nnkit.compare(branching("Abs", is_nested), branching("Abs", is_nested))
    assert report.ok and "the then branch of 'y' was never taken" in report.verdict
    assert nnkit.compare(branching("Abs", is_nested), branching("Neg", is_nested)).culprits == ["y"]


def test_a_flag_is_tried_both_ways():
    ends = "(float[4] x, bool flag) => (y)"
    for body in "t = Tanh (x) y = Where (flag, x, t)", "t = Tanh (x) y = Where (flag, t, x)":
        report = nnkit.compare(model(ends, body), model(ends, body.replace("Tanh", "Sin")))
        assert report.outputs["result"].tolist() == ["different"]


@pytest.mark.parametrize(
    "wrong",
    [
        "y = ReduceMean (x, both)",
        "m = Slice (x, zero, length, last) y = ReduceMean (m, last)",
        "m = Reshape (x, one_row) y = ReduceMean (m, last)",
        "m = Reshape (x, fixed) y = ReduceMean (m, last)",
    ],
    ids=["mixes the batch", "holds the length", "holds the batch", "runs at one size"],
)
def test_free_dims_get_a_batch_and_a_second_size(wrong):
    constants = {"both": [0, 1], "last": [1], "zero": [0], "length": [64]}
    constants |= {"one_row": [1, -1], "fixed": [1, 64]}
    first, second = (
        model("(float[batch, length] x) => (y)", body, **constants)
        for body in ("y = ReduceMean (x, last)", wrong)
    )
    assert nnkit.compare(first, second, inputs=noise(1, 64))
    assert nnkit.compare(first, second).result == "different"


def test_run_chooses_sizes_for_named_dims(tmp_path):
    proto = parsed("(float[n, 2, h, w] x) => (y) { y = Conv (x, k) }", k=noise(1, 2, 99, 1))
    (tmp_path / "net.onnx").write_bytes(proto.SerializeToString())
    result = CliRunner().invoke(main, ["run", str(tmp_path / "net.onnx")])
    assert "y: float32[1, 1, 126, 224]" in result.output


def test_noise_that_gives_nans_is_followed_by_positive_noise():
    ends = "(float[2, 8] x) => (y)"
    first, second = (
        model(ends, f"s = Sqrt (x) m = ReduceSum (s, last) y = {op} (m)", last=[1])
        for op in ("Sin", "Cos")
    )
    assert nnkit.compare(first, second).culprits == ["y"]


def streaming(keeps):
    """y = x + state, and the state becomes y or x."""
    file = TFLiteFile()
    x = file.input((1, 4), name="x")
    start = file.subgraph()

    def handle(graph):
        output = graph.tensor((), "resource")
        return graph.op("VAR_HANDLE", [], output, "VarHandleOptions", sharedName="v")

    start.op("ASSIGN_VARIABLE", [handle(start), start.constant(np.zeros((1, 4), "f"))], [])
    file.op("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=1)
    state = file.op("READ_VARIABLE", [variable := handle(file)], file.tensor((1, 4), name="state"))
    y = file.op("ADD", [state, x], file.tensor((1, 4), name="y"))
    file.op("ASSIGN_VARIABLE", [variable, y if keeps == "y" else x], [])
    return load_bytes(file.to_bytes(y))


@pytest.mark.parametrize("backend", ["numpy", "litert"])
@pytest.mark.parametrize("frames", [None, list(noise(3, 1, 4))], ids=["noise", "given"])
def test_inputs_are_a_stream_where_there_is_state(backend, frames):
    options = {"backends": ("numpy", backend), "inputs": frames}
    assert nnkit.compare(streaming("y"), streaming("y"), **options)
    assert nnkit.compare(streaming("y"), streaming("x"), **options).result == "different"


def test_one_frame_is_said_to_leave_the_state_untried():
    report = nnkit.compare(streaming("y"), streaming("x"), inputs=noise(1, 4))
    assert "state was never carried to a second step" in report.verdict


def test_state_that_an_export_exposes_is_handed_on(tmp_path):
    for keeps in "yx":
        streaming(keeps).save(tmp_path / f"{keeps}.onnx", expose_state=True)
    good, bad = (nnkit.load(tmp_path / f"{keeps}.onnx") for keeps in "yx")
    for backend in "numpy", "onnxruntime":
        assert nnkit.compare(streaming("y"), good, backends=("numpy", backend))
        assert not nnkit.compare(streaming("y"), bad, backends=("numpy", backend))
    assert nnkit.compare(good, streaming("y"))


@pytest.mark.parametrize("dtype", ["int64", "int16"])
def test_integers_of_no_known_use_go_beyond_0_and_1(dtype):
    ends, cast = f"({dtype}[2, 8] x) => (y)", "f = Cast <to = 1> (x)"
    assert not nnkit.compare(
        *(model(ends, f"{cast} y = {y}") for y in ("Mul (f, f)", "Identity (f)"))
    )


def test_a_selection_that_noise_leaves_empty_is_compared_directly():
    def selection(overlap):
        limits = {"most": [5], "overlap": np.float32([overlap]), "least": np.float32([2])}
        body = "y = NonMaxSuppression (boxes, scores, most, overlap, least)"
        return model("(float[1, 9, 4] boxes, float[1, 1, 9] scores) => (y)", body, **limits)

    assert nnkit.compare(selection(0.5), selection(0.3)).culprits == ["y"]


def test_an_output_that_is_always_nan_shows_nothing():
    body = "t = Tanh (x) n = Sub (t, two) s = Sqrt (n) y = {} (s)"
    models = (
        model("(float[8] x) => (y)", body.format(op), two=np.float32(2)) for op in ("Sin", "Cos")
    )
    assert nnkit.compare(*models).result == "inconclusive"


def test_data_that_is_also_tested_for_zero_is_no_mask():
    body = "m = Equal (x, zero) t = Tanh (x) y = Where (m, zero, t)"
    x = seeded_feeds(model("(float[4, 8] x) => (y)", body, zero=np.float32(0)).graph, 0)["x"]
    assert len(np.unique(x)) == x.size


def test_louder_noise_crosses_a_threshold():
    body = "m = {} (x, two) y = Where (m, two, x)"
    first, second = (
        model("(float[2, 8] x) => (y)", body.format(op), two=np.float32(2))
        for op in ("Greater", "Equal")
    )
    assert nnkit.compare(first, second, inputs=noise(2, 8))
    assert nnkit.compare(first, second).culprits == ["m"]
