"""Patterns, as a user's own rules use them."""

import pickle

import numpy as np
import pytest

import nnkit
from nnkit.patterns import constant, formula, number, op, skipping, tensor
from tests.passes.drafting import OnnxSketch, ops

X, Y = tensor("x"), tensor("y")


@pytest.fixture
def d():
    return OnnxSketch()


def bindings(pattern, model):
    """What each match binds, with tensors by their names."""
    found = []

    @nnkit.rule(pattern)
    def note(patch, node, **bound):
        found.append({key: getattr(item, "name", item) for key, item in bound.items()})

    note.why(model)
    return found


def as_silu(patch, node, x):
    return patch.op("Mul", x, patch.op("Sigmoid", x))


SILU = X / formula(1 + op("Exp", -X))


@nnkit.rule(SILU)
def silu(patch, node, x):
    return as_silu(patch, node, x)


@pytest.mark.parametrize("rule", [silu, nnkit.rule(SILU)(as_silu)])
def test_a_rule_rewrites_its_matches_also_after_pickling(d, rule):
    x = d.input("n", 3)
    y = d.Div(x, d.Add(d.Exp(d.Neg(x)), 1.0))
    for each in rule, pickle.loads(pickle.dumps(rule)):
        assert ops(d.check(y, each)) == "Sigmoid Mul"


@pytest.mark.parametrize(
    ("pattern", "spell", "found"),
    [
        (X * number("k"), lambda d: d.Mul(2.0, "a"), [{"x": "a", "k": 2}]),
        (X - number("k"), lambda d: d.Sub(2.0, "a"), []),
        (X + Y, lambda d: d.Add("a", "b"), [{"x": "a", "y": "b"}, {"x": "b", "y": "a"}]),
        (X + X, lambda d: d.Add("a", "b"), []),
        (X * 2**0.5, lambda d: d.Mul("a", 1.41421), [{"x": "a"}]),
        (X * 2**0.5, lambda d: d.Mul("a", 1.414), []),
        (X * constant("c"), lambda d: d.Mul(d.noise(3), "a"), [{"x": "a", "c": "c0"}]),
        (-X | op("Abs", Y), lambda d: d.Abs("a"), [{"y": "a"}]),
        (op("Elu", X), lambda d: d.Elu("a", alpha=0.5), []),
        (op("Elu", X, ...), lambda d: d.Elu("a", alpha=0.5), [{"x": "a"}]),
        (op("Elu", X, alpha=number("k")), lambda d: d.Elu("a", alpha=0.5), [{"x": "a", "k": 0.5}]),
        (op("Clip", X, None, 6), lambda d: d.Clip("a", "-", 6.0), [{"x": "a"}]),
        (op("Clip", X, None, 6), lambda d: d.Clip("a", 0.0, 6.0), []),
        (op("Clip", X, 0), lambda d: d.Clip("a", 0.0, 6.0), []),
        (X - (-Y).named("x"), lambda d: d.Sub("a", "a"), []),
        (X - (-Y).named("x"), lambda d: d.Sub(d.Neg("a", name="n"), "n"), [{"x": "n", "y": "a"}]),
        (formula(X * (1 + X)), lambda d: d.Add(d.Pow("a", 2.0), "a"), [{"x": "a"}]),
        (formula(X * (1 + X)), lambda d: d.Sub(d.Pow("a", 2.0), "a"), []),
        (formula(tensor() * tensor() / 2), lambda d: d.Mul(d.Mul("a", 0.5), "b"), [{}, {}]),
        (
            formula(number("k") * X + number("c")),
            lambda d: d.Div("a", 4.0),
            [{"x": "a", "k": 0.25, "c": 0}],
        ),
    ],
)
def test_what_a_pattern_binds(d, pattern, spell, found):
    d.input(3, name="a"), d.input(3, name="b")
    assert bindings(pattern, d.load(spell(d))) == found


def test_skipping_gives_the_nodes_that_it_passed(d):
    y = d.Exp(d.Neg(d.Reshape(d.Abs(d.input(2, 3)), [6])))
    pattern = op("Exp", skipping(op("Abs", X), "Reshape", "Neg", name="path"))
    [found] = bindings(pattern, d.load(y))
    assert [(n.op, x.rank, y.rank) for n, x, y in found["path"]] == [
        ("Reshape", 2, 1),
        ("Neg", 1, 1),
    ]


@pytest.mark.parametrize(
    ("spell", "reason"),
    [
        (lambda d: [d.Add(d.Abs("x"), 1.0)], "it matches"),
        (lambda d: [d.Add(d.Exp("x", name="e"), 1.0)], "'e' is the result of Exp, not of Abs"),
        (lambda d: [d.Add(d.Abs("x"), 2.0)], "is 2, not 1"),
        (lambda d: [d.Add(d.Abs(d.Neg("x", name="n")), 1.0)], "'n' is not 'x', its x"),
        (lambda d: [d.Add(d.Abs("x", name="a"), 1.0), "a"], "'a' is needed elsewhere too"),
        (lambda d: [d.Add(d.Abs("x"), np.ones((1, 1), "f"))], "is no vector"),
    ],
)
def test_why_names_the_furthest_that_a_match_came(d, spell, reason):
    below = (op("Abs", X) + 1).where(lambda value: value.rank == 1, "is no vector")
    x, (divisor, *others) = d.input(3), spell(d)
    model = d.load(d.Div(x, divisor, name="y"), *others)
    assert reason in nnkit.rule(X / below)(as_silu).why(model)["y"]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: op("Rleu", X), "no op named 'Rleu'"),
        (lambda: op("Relu", X, alpha=1), "no attribute 'alpha'"),
        (lambda: op("Relu", "x"), "neither a pattern nor a number"),
        (lambda: skipping(X, "Rehsape"), "no op named 'Rehsape'"),
        (lambda: formula(number("a") * number("b") * X), "only one number"),
    ],
)
def test_a_faulty_pattern_is_refused(make, complaint):
    with pytest.raises(nnkit.NNKitError, match=complaint):
        make()
