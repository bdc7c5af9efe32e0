"""The algebra of dims, against the arithmetic of integers."""

import operator
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnkit.ir import dims
from nnkit.ir.dims import UNKNOWN, dim_min, dim_product, dim_quotient, dim_sum, substituted

NAMES = ["a", "b", "past + 1"]
OPERATIONS = {
    dim_sum: operator.add,
    dims.dim_difference: operator.sub,
    dim_product: operator.mul,
    dim_min: min,
}
TREES = st.recursive(
    st.sampled_from(NAMES) | st.integers(-2, 4),
    lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner),
    max_leaves=6,
)
SIZES = st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(0, 6)))
WIDER = settings(max_examples=8 * settings().max_examples)


def dim_of(tree):
    return tree[0](*map(dim_of, tree[1:])) if isinstance(tree, tuple) else tree


def number_of(tree, sizes):
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]](*(number_of(branch, sizes) for branch in tree[1:]))
    return sizes.get(tree, tree)


@WIDER
@given(TREES, SIZES)
def test_a_known_dim_evaluates_as_integers_do(tree, sizes):
    if (dim := dim_of(tree)) == UNKNOWN:
        assert "dim_min" in repr(tree)
    else:
        assert substituted(dim, sizes) == number_of(tree, sizes)
        assert substituted(pickle.loads(pickle.dumps(dim)), sizes) == number_of(tree, sizes)


@WIDER
@given(TREES, TREES, SIZES)
def test_what_is_said_of_two_dims_holds_at_every_size(first, second, sizes):
    (a, b), (x, y) = map(dim_of, (first, second)), (number_of(t, sizes) for t in (first, second))
    assert x >= y or not dims.is_at_least(a, b)
    assert x == y or not a == b != UNKNOWN
    if (quotient := dim_quotient(a, b)) != UNKNOWN:
        assert substituted(quotient, sizes) * y == x


@WIDER
@given(TREES, TREES, TREES)
def test_equal_dims_are_spelled_alike(first, second, third):
    a, b, c = map(dim_of, (first, second, third))
    product = dim_product(a, dim_sum(b, c))
    if UNKNOWN not in (a, b, c, product):
        assert product == dim_sum(dim_product(c, a), dim_product(b, a))
        assert a == 0 or dim_quotient(product, a) == dim_sum(c, b)


@pytest.mark.parametrize(
    ("dim", "text"),
    [
        (dim_product("s", 4, "b"), "4*b*s"),
        (dims.dim_difference("s", 1), "s-1"),
        (dim_product("a+b", "c"), "(a+b)*c"),
        (dim_min(dim_min("s", 512), 64), "min(s,64)"),
        (dim_quotient(dim_product(6, "s"), 4), UNKNOWN),
        (dim_quotient("s", 0), UNKNOWN),
        (dims.dim_difference(UNKNOWN, UNKNOWN), UNKNOWN),
        (dim_product(*[dim_sum("a", "b", "c")] * 50), UNKNOWN),
    ],
)
def test_spelling(dim, text):
    assert dim == text
