"""Seeded graphs full of what the passes look for, with shared tensors and outputs in between."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nnkit import passes
from tests.passes.drafting import OnnxSketch, ops
from tests.support.onnx_models import graph, load, model, node, typed
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import assert_crosses

SIZE = 4  # on every axis, so that no type gives a wrong axis away
PERMS = [(0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2), (0, 2, 1, 3)]
SPECIAL = ("cut", "fix_input_shapes", "weights_to_float16")
EXACT = [getattr(passes, name) for name in passes.__all__ if name not in SPECIAL]


def random_draft(seed, steps=10):
    d = OnnxSketch(seed)

    def pick(*items):
        return items[d.rng.integers(len(items))]

    def constant():
        return d.noise(
            *pick((), (1,), (SIZE,), (SIZE, 1, 1), (1, SIZE, 1, 1), (SIZE, 1), (SIZE,) * 3)
        )

    shared = d.constant(d.noise(SIZE, SIZE, 1, 1) / 2)

    def conv(x):
        group, bias = pick(1, 2, SIZE), pick((), (d.noise(SIZE),))
        weights = d.noise(SIZE, SIZE // group, 3, 3) / 6
        return pick(d.Conv, d.ConvTranspose)(x, weights, *bias, group=group, pads=[1] * 4)

    def padded(x):
        x = pick(d.Relu, d.Identity)(x)
        x = d.Pad(x, pick([0, 0, 1, 1] * 2, [0, 0, 2, 0, 0, 0, 0, 2]), pick(0.0, 0.0, 0.5))
        if (op := pick("Conv", "MaxPool", "AveragePool")) == "Conv":
            return d.Conv(x, d.noise(SIZE, SIZE, 3, 3) / 6)
        return getattr(d, op)(x, kernel_shape=[3, 3])

    def layer_norm(x):
        axes = pick([-1], [2, 3], [1])
        centered = d.Sub(x, d.ReduceMean(x, axes))
        return d.Div(centered, d.Sqrt(d.Add(d.ReduceMean(d.Pow(centered, 2.0), axes), 0.1)))

    def dynamic_reshape(x):
        flat = d.Reshape(x, d.Concat(d.Shape(x, end=1), [-1], axis=0))
        return d.Reshape(flat, d.Shape(x))

    def shuffle(x):
        split = pick([-1, 2, 2, SIZE, SIZE], [-1, SIZE, SIZE, 2, 2], [-1, 2, 8, 2, 2])
        moved = d.Transpose(d.Reshape(x, split), perm=[0, *1 + d.rng.permutation(4)])
        return d.Reshape(moved, [-1, SIZE, SIZE, SIZE])

    def flat_scale(x):
        shape, along = pick(
            ((SIZE, 16), (SIZE, 1)), ((16, SIZE), (SIZE,)), ((2, SIZE, 8), (SIZE, 1))
        )
        return d.Reshape(d.Mul(d.Reshape(x, [0, *shape]), d.noise(*along)), [0, SIZE, SIZE, SIZE])

    makers = [
        *(conv, conv, padded, layer_norm, dynamic_reshape, shuffle, flat_scale),
        lambda x: d.Conv(x, shared),
        lambda x: d.MatMul(x, d.noise(SIZE, SIZE) / 2),
        lambda x: d.BatchNormalization(x, *d.noise(3, SIZE), np.abs(d.noise(SIZE)) + 0.5),
        *[lambda x: pick(d.Add, d.Sub, d.Mul)(*(x, constant())[:: pick(1, -1)])] * 3,
        lambda x: d.Div(x, np.asarray(np.abs(constant()) + 0.5)),
        lambda x: pick(d.Add, d.Sub, d.Max)(x, pick(*tensors)),
        *[lambda x: d.Transpose(x, perm=pick(*PERMS))] * 3,
        lambda x: pick(d.Relu, d.Tanh, d.Identity)(x),
        lambda x: pick(d.Min, d.Max, d.Add, d.Mul)(x, pick(0.0, 1.0, 6.0)),
        lambda x: d.Mul(x, d.Div(d.Clip(d.Add(x, pick(3.0, 2.0)), 0.0, 6.0), 6.0)),
        lambda x: d.Softmax(x, axis=pick(1, 2, -1)),
        lambda x: d.Mul(x, d.Sigmoid(d.ReduceMean(x, pick([2, 3], [1, 2])))),
        lambda x: d.Slice(d.Concat(x, d.Neg(x), axis=1), [2], [6], [1]),
        lambda x: d.Slice(x, *pick(([0], [9], [2], [1]), ([-1], [-9], [1], [-1]))),
        lambda x: d.Sub(d.Exp(d.Tanh(x)), d.Tanh(x)),
        lambda x: d.Squeeze(d.Neg(d.Unsqueeze(x, [axis := pick(1, 2, 4)])), [axis]),
    ]
    tensors = [d.input(pick(1, SIZE, "n"), SIZE, SIZE, SIZE)]
    for _ in range(steps):
        tensors.append(pick(*makers)(pick(tensors[-1], *tensors[-2:])))
    dense = d.Gemm(d.Flatten(tensors[-1]), d.noise(3, SIZE**3) / 8, transB=1)
    others = [name for name in dict.fromkeys(tensors) if name != "x" and pick(0, 0, 0, 0, 1)]
    return d, [d.Mul(dense, d.noise(3)), *others]


@given(st.integers(0, 10**6), st.lists(st.sampled_from(EXACT), min_size=2, max_size=6))
def test_any_passes_keep_every_result(seed, chosen):
    draft, outputs = random_draft(seed)
    draft.check(outputs, *chosen)


@given(st.integers(0, 10**6), st.sampled_from([(), (passes.to_nhwc,)]))
def test_simplify_keeps_every_result_and_reaches_a_fixed_point(seed, before):
    draft, outputs = random_draft(seed)
    simple = draft.check(outputs, *before, passes.simplify)
    assert simple.apply(passes.simplify).graph.log == simple.graph.log


@given(st.integers(0, 10**6), st.lists(st.sampled_from(EXACT), min_size=1, max_size=3))
def test_litert_agrees_too(seed, chosen):
    draft, outputs = random_draft(seed, steps=6)
    expected = run_onnxruntime(draft.proto(*outputs), draft.feeds)
    assert_crosses(draft.load(*outputs).apply(*chosen, passes.simplify), draft.feeds, expected)


@given(st.integers(0, 10**6), st.sampled_from(EXACT), st.booleans())
def test_passes_keep_the_result_of_a_branch(seed, chosen, is_known):
    draft, [y, *_] = random_draft(seed, steps=5)
    branches = {
        "then_branch": graph(draft.nodes, [], y),
        "else_branch": graph([node("Identity", "nothing", "other")], [], "other"),
    }
    constants = draft.constants | {"nothing": np.zeros((1, 3), "f")}
    condition = {"chosen": np.array(True)}
    declared = draft.declared + ([] if is_known else [typed("chosen", bool, ())])
    constants, feeds = (
        (constants | condition, draft.feeds) if is_known else (constants, draft.feeds | condition)
    )
    proto = model([node("If", "chosen", "y", **branches)], declared, "y", constants)
    changed = load(proto).apply(chosen, passes.simplify)
    assert ("If" in ops(changed)) != is_known
    assert_all_close(run_onnxruntime(exported(changed), feeds), run_onnxruntime(proto, feeds))
