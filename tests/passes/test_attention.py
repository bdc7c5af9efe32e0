"""Attention as exporters spell it, and what only resembles it."""

import numpy as np
import pytest

from nnkit import passes
from tests.passes.drafting import OnnxSketch, ops
from tests.support.oracles import assert_all_close, exported, run_onnxruntime

INF, LOWEST = float("inf"), float(np.finfo("f").min)


@pytest.fixture(params=[{"b": 2, "s": 3, "t": 5}, {"b": 1, "s": 1, "t": 1}], ids=["many", "one"])
def d(request):
    return OnnxSketch(**request.param)


def heads(d, name, count=4, length="t", dtype=np.float32):
    return d.input("b", count, length, 8, name=name, dtype=dtype)


def swapped(d, x, rank=4):
    return d.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])


def attention(d, scores=None, weights=None, q=None, k=None, v=None, rank=4, axis=-1):
    q, k, v = q or heads(d, "q", length="s"), k or heads(d, "k"), v or heads(d, "v")
    y = d.MatMul(q, swapped(d, k, rank))
    y = d.Softmax(d.Identity(scores(d, y) if scores else y, name="scores"), axis=axis, name="p")
    return d.MatMul(weights(d, y) if weights else y, v)


def recognized(d, *outputs):
    """The one Attention, once it agrees with the sketch also as ONNX's own op."""
    model = d.check(outputs, passes.simplify)
    expected = run_onnxruntime(d.proto(*outputs), d.feeds)
    assert_all_close(run_onnxruntime(exported(model, opset=23), d.feeds), expected)
    assert "Softmax" not in ops(model)
    [found] = (node for node in model.graph.nodes if node.op == "Attention")
    return found, model.graph.inputs_of(found)


def visible(d, *shape):
    """It hides all keys from the first sample."""
    name = d.input(*shape or ("b", 1, 1, "t"), name="mask", dtype=bool)
    d.feeds[name] = d.rng.random(d.feeds[name].shape) < 0.7
    d.feeds[name][..., 0] = True
    d.feeds[name][0] = False
    return name


def nan_guard(d, p):
    return d.Where(d.IsNaN(p), 0.0, p)


def row_guard(d, p, reduction="ReduceMax"):
    """PyTorch's safe softmax."""
    is_seen = d.Cast(d.Not(d.Equal("scores", -INF)), to=6)
    return d.Where(d.Not(d.Cast(getattr(d, reduction)(is_seen, [-1]), to=9)), 0.0, p)


def hide(number):
    return lambda d, y: d.Where(visible(d), y, number)


def added(number):
    return lambda d, y: d.Add(y, d.Where(visible(d), 0.0, number))


@pytest.mark.parametrize(
    ("q", "k", "after"), [(1, 1, 0.3), (0.3, 1, 1), (0.5, 0.6, 1), (2, 3, 0.05)]
)
def test_the_scale_may_stand_anywhere(d, q, k, after):
    q, k = d.Mul(float(q), heads(d, "q", length="s")), d.Div(heads(d, "k"), 1 / k)
    found, operands = recognized(d, attention(d, lambda d, y: d.Mul(y, float(after)), q=q, k=k))
    assert found.attrs["scale"] == pytest.approx(0.3)
    assert [x.name for x in operands] == ["q", "k", "v"]


@pytest.mark.parametrize(
    ("scores", "weights"),
    [
        (added(LOWEST), None),
        (added(-INF), nan_guard),
        (added(-INF), row_guard),
        (added(LOWEST), nan_guard),
        (hide(LOWEST), None),
        (hide(-1e9), None),
        (hide(-INF), lambda d, p: d.Where(d.Not(d.Equal(p, p)), 0.0, p)),
        (lambda d, y: d.Where(d.Not(visible(d, "s", "t")), LOWEST, y), None),
        (lambda d, y: d.Where(visible(d, "b", 1, "s", 1), y, -INF), nan_guard),
        (lambda d, y: d.Div(hide(LOWEST)(d, y), 4.0), None),
        (lambda d, y: d.Sub(y, d.input(4, "s", "t", name="bias")), None),
        (lambda d, y: hide(LOWEST)(d, d.Add(y, d.input("t", name="bias"))), None),
        (lambda d, y: d.Max(added(-INF)(d, y), LOWEST), nan_guard),
        (lambda d, y: d.Add(added(LOWEST)(d, y), d.Where("mask", 0.0, LOWEST)), nan_guard),
        (lambda d, y: d.Mul(d.Tanh(d.Div(y, 20.0)), 5.0), None),
        (lambda d, y: d.Mul(y, d.noise(4, 1, 1)), None),
        (lambda d, y: d.Cast(y, to=11), lambda d, p: d.Cast(p, to=1)),
    ],
)
def test_masks_and_guards(d, scores, weights):
    recognized(d, attention(d, scores, weights))


def test_a_mask_as_tf2onnx_spells_it(d):
    seen = np.tri(3, 5, dtype="f")
    q, k, v = heads(d, "q", length=3), heads(d, "k", length=5), heads(d, "v", length=5)
    mask = lambda d, y: d.Add(d.Mul(y, seen), (1 - seen) * np.float32(LOWEST))  # noqa: E731
    recognized(d, attention(d, mask, q=q, k=k, v=v))


def test_a_packed_projection_is_split_once(d):
    x = d.input("b", "s", 16)
    packed = d.MatMul(x, d.noise(16, 48) / 8)
    parts = (d.Slice(packed, [i], [i + 16], [2]) for i in (0, 16, 32))
    dims = d.dim(x, 0), d.dim(x, 1), 2, -1
    q, k, v = (d.Transpose(d.view(part, *dims), perm=[0, 2, 1, 3]) for part in parts)
    y = attention(d, q=q, k=k, v=v)
    assert ops(d.check(y, passes.simplify)) == "MatMul Reshape Transpose Split Attention"


@pytest.mark.parametrize(("axis", "kept"), [(2, 2), (1, 4)], ids=["grouped", "tiled"])
@pytest.mark.parametrize("past", [0, 3])
def test_neighbouring_heads_share_keys_with_a_past(d, axis, kept, past):
    def repeated(name):
        x = d.Concat(heads(d, f"past_{name}", 2, "past"), heads(d, name, 2, "s"), axis=2)
        y = d.Expand(d.Unsqueeze(x, [axis]), [1, 2, 2, 1, 1])
        return d.view(y, d.dim(x, 0), 4, d.dim(x, 2), 8)

    d.sizes["past"] = past
    _, (_, k, *_) = recognized(d, attention(d, k=repeated("k"), v=repeated("v")))
    assert k.shape == ("b", kept, "past+s", 8)


def test_windows_that_share_the_batch_axis_have_their_own_masks(d):
    q, k, v = (d.Reshape(d.input("b", 3, 2, 5, 8, name=x), [-1, 2, 5, 8]) for x in "qkv")

    def masked(d, y):
        return d.Reshape(d.Add(d.Reshape(y, [-1, 3, 2, 5, 5]), d.noise(3, 1, 5, 5)), [-1, 2, 5, 5])

    recognized(d, attention(d, masked, q=q, k=k, v=v))


@pytest.mark.parametrize("lead", [("b",), ("b", 3, 2)])
def test_other_ranks(d, lead):
    q, k, v = (d.input(*lead, n, 8, name=x) for x, n in zip("qkv", "stt", strict=True))
    bias = d.input(*lead[:1], *[1] * len(lead[1:]), "s", "t", name="bias")
    recognized(d, attention(d, lambda d, y: d.Add(y, bias), q=q, k=k, v=v, rank=len(lead) + 2))


def test_einsums_as_in_keras(d):
    q, k, v = (d.input("b", n, 4, 8, name=x) for x, n in zip("qkv", "stt", strict=True))
    p = d.Softmax(d.Einsum(k, q, equation="aecd,abcd->acbe"))
    recognized(d, d.Einsum(p, v, equation="acbe,aecd->abcd"))


@pytest.mark.parametrize(
    "change",
    [
        {"axis": 2},
        {"scores": hide(-10.0)},
        {"scores": lambda d, y: d.Mul(y, -0.5)},
        {"scores": lambda d, y: d.Mul(y, y)},
        {"scores": lambda d, y: d.Sub(1.0, y)},
        {"scores": lambda d, y: d.Div(1.0, y)},
        {"scores": lambda d, y: d.Max(y, 0.0)},
        {"scores": lambda d, y: d.Mul(y, d.Cast(visible(d), to=1))},
        {"scores": lambda d, y: d.Tanh(added(-5.0)(d, y))},
        {"scores": lambda d, y: d.Add(y, d.noise(3, 1, 1, 1, 1))},
        {"scores": lambda d, y: d.Add(hide(-1e9)(d, y), d.Mul(d.input("t", name="bias"), 1e3))},
        {"scores": added(-INF), "weights": lambda d, p: d.Where(d.IsNaN(p), 1.0, p)},
        {"scores": added(-INF), "weights": lambda d, p: row_guard(d, p, "ReduceMin")},
        {"weights": lambda d, p: d.Where(visible(d), p, 0.0)},
    ],
)
def test_near_misses_stay(d, change):
    assert "Attention" not in ops(d.check(attention(d, **change), passes.simplify))


@pytest.mark.parametrize("name", ["p", "scores"])
def test_an_intermediate_that_is_an_output_stays(d, name):
    model = d.check([attention(d), name], passes.simplify)
    assert "Attention" not in ops(model)
    assert any("needed elsewhere" in text for text in passes.recognize_ops.why(model).values())


def test_single_matrices_get_no_reshapes(d):
    q, k, v = (d.input(n, 8, name=x) for x, n in zip("qkv", "stt", strict=True))
    y = attention(d, q=q, k=k, v=v, rank=2)
    assert ops(d.check(y, passes.simplify)) == "Transpose MatMul Softmax MatMul"


@pytest.mark.parametrize("batches", [(1, 3), (3, 1)])
def test_batches_of_different_names_may_broadcast(batches):
    d = OnnxSketch(b=batches[0], other=batches[1])
    k, v = (d.input("other", 4, "t", 8, name=x) for x in "kv")
    d.check(attention(d, k=k, v=v), passes.simplify)


def test_a_product_of_integers_is_no_attention(d):
    q, k = (heads(d, x, dtype=np.int32) for x in "qk")
    v, low = heads(d, "v", dtype=np.float64), np.array(-1e9)
    y = attention(d, lambda d, y: hide(low)(d, d.Cast(y, to=11)), q=q, k=k, v=v)
    assert "Attention" not in ops(d.check(y, passes.simplify))


@pytest.mark.parametrize("mask", [hide(LOWEST), hide(-1e9), added(LOWEST), lambda d, y: y])
def test_float16_with_a_softmax_in_float32(d, mask):
    q, k, v = (heads(d, x, dtype=np.float16) for x in "qkv")
    d.feeds.update({x: d.feeds[x] / 8 for x in "qkv"})
    y = attention(d, lambda d, y: mask(d, d.Cast(y, to=1)), lambda d, p: d.Cast(p, to=10), q, k, v)
    model, expected = d.load(y).apply(passes.simplify), run_onnxruntime(d.proto(y), d.feeds)[y]
    for result in model.run(d.feeds), run_onnxruntime(exported(model), d.feeds):
        np.testing.assert_allclose(result[y], expected, atol=2 * np.finfo(np.float16).eps)
