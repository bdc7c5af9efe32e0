"""Rotary embeddings as models spell them, and what only resembles them."""

import numpy as np
import pytest

from nnkit import passes
from tests.passes.drafting import OnnxSketch, ops
from tests.support.oracles import assert_all_close, exported, run_onnxruntime

HALVES, NEIGHBOURS = [(0, 4, 1), (4, 8, 1)], [(0, 8, 2), (1, 8, 2)]


@pytest.fixture(params=[{"b": 2, "s": 3}, {"b": 1, "s": 1}], ids=["many", "one"])
def d(request):
    return OnnxSketch(**request.param)


def parts(d, x, cuts):
    return [d.Slice(x, [start], [end], [-1], [step]) for start, end, step in cuts]


def joined(d, a, b, cuts):
    if cuts is not NEIGHBOURS:
        return d.Concat(a, b, axis=-1)
    return d.Reshape(d.Concat(d.Unsqueeze(a, [-1]), d.Unsqueeze(b, [-1]), axis=-1), [0, 0, 0, 8])


def by_partners(d, x, angles, cuts=HALVES, tables=None):
    """As in Llama, and with neighbours as in GPT-J."""
    if not tables and cuts is NEIGHBOURS:
        pairs = d.Expand(d.Unsqueeze(angles, [-1]), [2])
        doubled = d.Reshape(pairs, d.vector(d.Shape(angles, end=-1), 8))
    elif not tables:
        doubled = d.Concat(angles, angles, axis=-1)
    cos, sin = tables or (d.Cos(doubled), d.Sin(doubled))
    a, b = parts(d, x, cuts)
    return d.Add(d.Mul(x, cos), d.Mul(joined(d, d.Neg(b), a, cuts), sin))


def by_pairs(d, x, angles, cuts=HALVES):
    (a, b), cos, sin = parts(d, x, cuts), d.Cos(angles), d.Sin(angles)
    first, second = d.Sub(d.Mul(a, cos), d.Mul(b, sin)), d.Add(d.Mul(b, cos), d.Mul(a, sin))
    return joined(d, first, second, cuts)


def recognized(d, y):
    model = d.check(y, passes.simplify)
    expected = run_onnxruntime(d.proto(y), d.feeds)
    assert_all_close(run_onnxruntime(exported(model, opset=23), d.feeds), expected)
    [found] = (node for node in model.graph.nodes if node.op == "RotaryEmbedding")
    return found.attrs


@pytest.mark.parametrize("spell", [by_partners, by_pairs])
@pytest.mark.parametrize("cuts", [HALVES, NEIGHBOURS])
@pytest.mark.parametrize(
    ("shape", "angles"),
    [
        (("b", 2, "s", 8), ("s", 4)),
        (("b", 2, "s", 8), ("b", 1, "s", 4)),
        (("b", "s", 2, 8), ("s", 1, 4)),
    ],
)
def test_spellings_and_layouts(d, spell, cuts, shape, angles):
    y = spell(d, d.input(*shape), d.input(*angles, name="angles"), cuts)
    assert recognized(d, y)["interleaved"] == (cuts is NEIGHBOURS)


def test_constant_tables_that_are_cut_to_the_length(d):
    x = d.input("b", 2, "s", 8)
    tables = [d.Slice(np.tile(d.noise(9, 4), 2), [0], d.dim(x, 2), [0]) for _ in range(2)]
    recognized(d, by_partners(d, x, None, tables=tables))


def test_only_the_first_features_are_rotated(d):
    front, rest = parts(d, d.input("b", 2, "s", 12), [(0, 8, 1), (8, 12, 1)])
    y = d.Concat(by_partners(d, front, d.input("s", 4, name="angles")), rest, axis=3)
    assert recognized(d, y)["rotary_embedding_dim"] == 8


@pytest.mark.parametrize(
    "spell",
    [
        lambda d, x: by_partners(d, x, d.noise(3, 4), [(0, 3, 1), (3, 8, 1)]),
        lambda d, x: by_partners(d, x, d.noise(3, 4), HALVES[::-1]),
        lambda d, x: by_partners(d, x, d.noise(3, 4), [*NEIGHBOURS]),
        lambda d, x: by_partners(d, x, None, tables=list(d.noise(2, 3, 8))),
        lambda d, x: by_partners(d, x, d.noise(5, 1, 1, 3, 4)),
        lambda d, x: by_partners(d, x, d.noise(2, 2, 3, 4)),
        lambda d, x: by_pairs(d, x, d.noise(3, 4), [(0, 4, 1), (2, 6, 1)]),
        lambda d, x: by_pairs(d, x, d.noise(3, 1)),
        lambda d, x: by_pairs(d, d.Slice(x, [0], [2], [3]), d.noise(3, 4), [(0, 1, 1), (1, 2, 1)]),
        lambda d, x: by_partners(d, d.Cast(x, to=6), None, tables=list(np.full((2, 3, 8), 2, "i"))),
    ],
)
def test_near_misses_stay(spell):
    d = OnnxSketch()
    assert "Rotary" not in ops(d.check(spell(d, d.input(2, 2, 3, 8)), passes.simplify))


def test_a_scalar_is_not_rotated(d):
    x = d.input()
    partners = d.Concat(d.Neg(d.Unsqueeze(x, [0])), d.Unsqueeze(x, [0]), axis=0)
    d.check(d.Add(d.Mul(x, d.noise(2)), d.Mul(partners, d.noise(2))), passes.simplify)


@pytest.mark.parametrize("lead", [("n", 1, 1), (1, 1, "n"), ("n", 1, "s")])
def test_angles_whose_named_dim_is_1_broadcast(lead):
    d = OnnxSketch(n=1)
    d.check(by_pairs(d, d.input("b", 2, "s", 8), d.input(*lead, 4, name="a")), passes.simplify)
