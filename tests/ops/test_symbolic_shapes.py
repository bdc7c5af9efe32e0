"""Shapes that are inferred with named dims, against those that onnxruntime computes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkit import passes
from nnkit.ir.dims import UNKNOWN, substituted
from tests.passes.drafting import OnnxSketch, ops
from tests.support.onnx_models import graph, node, onnxruntime_layers

END = 2**63 - 1


def size(d, x, pick):
    """Shape code for a number that is not negative."""
    a, b = (d.dim(y, pick([0, 1])) for y in (x, "x"))
    ways = [
        lambda: a,
        lambda: d.Add(a, b),
        lambda: d.Mul(a, [2]),
        lambda: d.Div(d.Mul(a, [pick([2, 3])]), [2]),
        lambda: d.Mod(d.Mul(a, [pick([2, 3])]), [2]),
        lambda: d.Min(a, [3]),
        lambda: d.Max(d.Sub(a, b), [0]),
        lambda: d.Where(getattr(d, pick(["Less", "Equal"]))(a, [pick([-1, 0, 1])]), b, a),
        lambda: d.Cast(d.Cast(d.ReduceProd(d.Shape("x", end=2)), to=6), to=7),
    ]
    return pick(ways)()


def sliced(d, x, pick):
    def bound():
        choice = pick([0, 1, -1, 3, -2, END, "size", "negative"])
        if isinstance(choice, int):
            return [choice]
        return size(d, x, pick) if choice == "size" else d.Neg(size(d, x, pick))

    return d.Slice(x, bound(), bound(), [pick([0, 1])], [pick([1, 1, 2])])


def ranged(d, x, pick):
    first = pick([0, 1, d.Squeeze(d.dim("x", 0))])
    steps = d.Range(first, d.Squeeze(size(d, x, pick)), pick([1, 1, 2, -1]))
    return d.Add(d.Unsqueeze(d.Cast(steps, to=1), [1, 2]), d.ReduceSum(x, [0]))


def expanded(d, x, pick):
    return d.Expand(d.ReduceSum(x, [1]), d.vector(1, size(d, x, pick), 1))


def regrouped(d, x, pick):
    b, s = d.dim(x, 0), d.dim(x, 1)
    target = pick([(s, b, 4), (d.Mul(b, s), 1, 4), (1, -1, 4)])
    return d.Reshape(d.Reshape(x, [-1, 4]), d.vector(*target), allowzero=1)


# Each keeps the rank at 3 and the last dim at 4.
STEPS = [
    sliced,
    ranged,
    expanded,
    regrouped,
    lambda d, x, pick: d.Concat(x, d.Abs(x), axis=pick([0, 1])),
    lambda d, x, pick: d.Tile(x, d.vector(1, size(d, "x", pick), 1)),
    lambda d, x, pick: d.Pad(x, d.vector(0, size(d, x, pick), 0, 1, 0, 0)),
    lambda d, x, pick: d.Transpose(x, perm=[1, 0, 2]),
]


@given(st.randoms(use_true_random=True))
def test_random_shape_code(random):
    state = random.getstate()
    for sizes in {"b": 1, "s": 5}, {"b": 3, "s": 1}, {"b": 2, "s": 0}:
        random.setstate(state)
        d = OnnxSketch(**sizes)
        y = d.input("b", "s", 4)
        for step in random.choices(STEPS, k=4):
            y = step(d, y, random.choice)
        expected = onnxruntime_layers(d.proto(y), d.feeds)
        for model in d.load(y), d.check(y, passes.simplify):
            for value in (value for value in model.graph.values if value.name in expected):
                for dim, actual in zip(value.shape, expected[value.name].shape, strict=True):
                    assert substituted(dim, sizes) in (actual, UNKNOWN), value.name


@pytest.mark.parametrize(
    ("spell", "shape"),
    [
        (lambda d, x: d.Reshape(x, [-1, 2]), ("2*b*s", 2)),
        (lambda d, x: d.Concat(x, d.input("b", "p", 4, name="p"), axis=1), ("b", "p+s", 4)),
        (lambda d, x: d.Slice(d.noise(9), [0], d.dim(x, 1)), ("min(s,9)",)),
        (lambda d, x: d.Add(x, d.Slice(d.noise(9, 4), [0], d.dim(x, 1))), ("b", "s", 4)),
        (lambda d, x: d.Range(0, d.Squeeze(d.Add(d.dim(x, 1), [1])), 1), ("s+1",)),
        (lambda d, x: d.Expand(1.0, d.vector(d.dim(x, 1), d.dim(x, 0))), ("s", "b")),
        (lambda d, x: d.Tile(x, d.vector(2, d.dim(x, 0), 1)), ("2*b", "b*s", 4)),
        (lambda d, x: d.Pad(x, [0, 1, 0, 0, 2, 0]), ("b", "s+3", 4)),
    ],
)
def test_dims_stay_known(spell, shape):
    d = OnnxSketch(b=3, s=5)
    assert d.check(spell(d, d.input("b", "s", 4)), passes.simplify).outputs[0].shape == shape


def test_a_round_trip_through_rows_is_known_and_its_shape_code_folds_away():
    d = OnnxSketch(B=3, S=5)
    x = d.Relu(d.input("B", "S", 64))
    y = d.view(d.Reshape(x, [-1, 64]), d.dim(x, 0), d.dim(x, 1), -1)
    assert d.load(y).outputs[0].shape == ("B", "S", 64)
    assert ops(d.check(y, passes.simplify)) == "Relu"


def test_a_branch_does_not_mistake_its_unknown_dims_for_those_outside():
    d = OnnxSketch()
    x = d.input(8)
    outer = d.NonZero(d.Relu(x))
    nodes = [
        node("NonZero", "x", "inner"),
        node("Shape", "inner", "a"),
        node("Shape", outer, "b"),
        node("Sub", "a b", "gap"),
    ]
    other = graph([node("Shape", outer, "whole")], [], "whole")
    is_any = d.Greater(d.ReduceMax(x, keepdims=0), 0.0)
    d.check(d.If(is_any, then_branch=graph(nodes, [], "gap"), else_branch=other), passes.simplify)


@pytest.mark.parametrize("wrap", [lambda d, x: d.Cast(x, to=6), lambda d, x: d.Add(x, [1])])
def test_a_number_beside_a_dim_may_overflow(wrap):
    d = OnnxSketch()
    d.check(d.Gather(wrap(d, d.vector(d.dim(d.input("n"), 0), END)), [1]), passes.simplify)
