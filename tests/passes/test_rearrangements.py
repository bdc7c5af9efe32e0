"""Runs of Reshapes and Transposes, also around Slices and Gathers, keep their elements."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkit import passes
from tests.passes.drafting import OnnxSketch, ops

FACTORS = ["b", "s", 2, 2, 3]


def regrouped(d, x, axes, random):
    """`axes` lists the factors of each axis. Now and then, a Reshape cuts across them."""
    factors, axes = [factor for axis in axes for factor in axis], [[]]
    if random.random() < 0.2:
        random.shuffle(factors)
    for factor in factors:
        axes += [[]] * (len(axes) < 6 and random.random() < 0.6)
        axes[-1] = [*axes[-1], factor]
    target = []
    for axis in axes:
        dim = math.prod(factor for factor in axis if isinstance(factor, int))
        for name in (factor for factor in axis if isinstance(factor, str)):
            dim = d.Mul(d.dim("x", FACTORS.index(name)), dim if isinstance(dim, str) else [dim])
        target.append(dim)
    return d.Reshape(x, d.vector(*target), allowzero=1), axes


def run(d, x, axes, random, count):
    for _ in range(count):
        x, axes = regrouped(d, x, axes, random)
        perm = random.sample(range(len(axes)), len(axes))
        x, axes = d.Transpose(x, perm=perm), [axes[axis] for axis in perm]
    return x, axes


RANDOM = st.randoms(use_true_random=True)
SIZES = st.fixed_dictionaries({"b": st.integers(1, 3), "s": st.integers(0, 5)})


@given(SIZES, RANDOM, st.booleans())
def test_random_runs(sizes, random, is_tapped):
    d = OnnxSketch(**sizes)
    middle, axes = run(d, d.input("b", "s", 12), [["b"], ["s"], [2, 2, 3]], random, 2)
    y, _ = run(d, middle, axes, random, 2)
    model = d.check([y, middle] if is_tapped else y, passes.simplify)
    assert ops(model).count("Transpose") <= 4


@given(SIZES, RANDOM)
def test_random_runs_after_a_split(sizes, random):
    d = OnnxSketch(**sizes)
    x = d.input("b", "s", 36)
    starts = random.choice([(0, 12, 24), (24, 0, 12), (0, 24), (0, 6, 24)])
    seeds, outputs = random.choices([random.random(), random.random()], [4, 1], k=3), []
    for start, seed in zip(starts, seeds, strict=False):
        random.seed(seed)
        part = d.Slice(x, [start], [start + 12], [2])
        outputs.append(run(d, part, [["b"], ["s"], [2, 2, 3]], random, random.choice([0, 1, 1]))[0])
    d.check(outputs, passes.simplify)


def test_a_run_needs_one_transpose():
    d = OnnxSketch(b=3, s=5)
    y = d.Reshape(d.Transpose(d.input("b", "s", 12), perm=[0, 2, 1]), [0, 3, 4, -1])
    y = d.Transpose(y, perm=[0, 1, 3, 2])
    assert ops(d.check(y, passes.simplify)) == "Reshape Transpose"


@pytest.mark.parametrize(("steps", "gathers"), [((1, 4), False), ((1, 2), True), ((0, 4), True)])
def test_as_strided_is_a_transpose_if_it_takes_each_element_once(steps, gathers):
    d = OnnxSketch(n=3)
    x = d.input("n", 4)
    rows = d.Mul(d.Range(0, d.Squeeze(d.dim(x, 0)), 1), steps[1])
    y = d.Gather(d.Reshape(x, [-1]), d.Add(np.arange(4)[:, None] * steps[0], rows))
    left = ops(d.check(y, passes.simplify))
    assert "Gather" in left if gathers else left == "Transpose"


@pytest.mark.parametrize("transposed", [0, 1])
def test_a_gemm_between_reshapes_keeps_the_leading_axes(transposed):
    d = OnnxSketch(b=3, s=5)
    x = d.input("b", "s", 4)
    y = d.Gemm(d.Reshape(x, [-1, 4]), d.noise(4, 4), d.noise(4), transB=transposed)
    assert ops(d.check(d.view(y, d.dim(x, 0), d.dim(x, 1), 4), passes.simplify)) == "MatMul Add"


def test_an_empty_axis_leaves_no_dim_to_be_guessed():
    d = OnnxSketch(b=3, s=0)
    y = d.Squeeze(d.Unsqueeze(d.input("s", "b", 4), [1, 2]), [2])
    d.check(d.Relu(y), passes.simplify)
