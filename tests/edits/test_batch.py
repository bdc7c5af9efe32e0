"""`set_batch`, judged by running each sample alone in onnxruntime or LiteRT."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import edits
from nnkit.data.feeds import seeded_feeds
from tests.support.oracles import assert_close
from tests.support.saved import SAMPLES, SUFFIXES, run_file, run_saved

COUNT = 3
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def assert_each_as_alone(model, size, suffix=".onnx", path=None, free=None):
    samples = [seeded_feeds(model.graph, seed) for seed in range(COUNT)]
    samples = [{k: floats(*free) if free else x[:1] for k, x in each.items()} for each in samples]
    alone = [run_file(path, each) if path else run_saved(model, each) for each in samples]
    feeds = {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}
    batched = model.apply(edits.set_batch(size))
    for value, y, *ys in zip(
        batched.outputs, run_saved(batched, feeds, suffix), *alone, strict=True
    ):
        axis = value.shape.index(size) if y.ndim == ys[0].ndim and ys[0].shape[0] != 1 else 0
        if size == COUNT and y.ndim == ys[0].ndim:
            axis = [a == b for a, b in zip(y.shape, ys[0].shape, strict=True)].index(False)
        assert_close(y, np.concatenate(ys, axis) if y.ndim == ys[0].ndim else np.stack(ys))


def built(function, shape=(1, 4, 6)):
    b = nnkit.Builder()
    return b.build(function(b, b.input("x", shape)))


def random_step(b, x, draw):
    """An op that may cross, merge or drop the axis that held the batch."""
    if not x.rank:
        return b.op("Add", x, floats(2))
    axis, size = draw(st.integers(0, x.rank - 1)), math.prod(x.shape)
    dim = x.shape[axis]
    factor = draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0]))
    indices = rng.integers(0, dim, (2,))
    steps = [
        lambda: b.op("Reshape", x, [factor, -1]),
        lambda: b.op("Reshape", x, [factor, 1, -1]),
        lambda: b.op("Reshape", x, [-1]),
        lambda: b.op("Transpose", x, perm=draw(st.permutations(range(x.rank)))),
        lambda: b.op("Softmax", x, axis=axis),
        lambda: b.op("ReduceMax", x, [axis], keepdims=draw(st.booleans())),
        lambda: b.op("Sub", x, b.op("ReduceMean", x)),
        lambda: b.op("Add", x, b.op("Transpose", b.op("ReduceMax", x, [axis]), perm=range(x.rank))),
        lambda: b.op("Mul", x, floats(*x.shape[axis:])),
        lambda: b.op("Concat", floats(*x.shape), x, axis=axis),
        lambda: b.op("Gather", x, indices, axis=axis),
        lambda: b.op("Gather", x, np.int64(0), axis=axis),
        lambda: b.op(
            "Slice", x, [0] * x.rank, [*x.shape[:axis], (dim + 1) // 2, *x.shape[axis + 1 :]]
        ),
        lambda: b.op("Pad", x, [int(each == axis) for each in range(x.rank)] * 2),
        lambda: b.op("Tile", x, [1 + (each == axis) for each in range(x.rank)]),
        lambda: b.op("Expand", x, [2, *x.shape]) if x.rank < 4 else x,
        lambda: b.op("CumSum", x, np.int64(axis)),
        lambda: b.op("MatMul", x, floats(x.shape[-1], 2)),
        lambda: b.op("MatMul", floats(2, x.shape[-2]), x) if x.rank > 1 else x,
        lambda: b.op("LayerNormalization", x, floats(*x.shape[axis:]), axis=axis, epsilon=1.0),
        lambda: b.op("GatherElements", x, rng.integers(0, dim, x.shape), axis=axis),
        lambda: b.op(
            "Add",
            x,
            b.op("Cast", b.op("ReduceSum", b.op("Shape", x), keepdims=False), to="float32"),
        ),
    ]
    return steps[draw(st.integers(0, len(steps) - 1))]()


@given(st.data(), st.sampled_from([COUNT, "batch"]))
def test_any_chain_of_ops_keeps_samples_apart(data, size):
    def chain(b, x):
        for _ in range(6):
            x = random_step(b, x, data.draw)
        return b.op("Neg", x)

    assert_each_as_alone(built(chain, (1, 2, 3)), size)


CASES = {
    "resize to sizes": lambda b, x: b.op(
        "Resize", b.op("Reshape", x, [1, 1, 4, 6]), None, None, [1, 1, 8, 9], mode="linear"
    ),
    "class token": lambda b, x: b.op("Concat", floats(1, 1, 6), x, axis=1),
    "time first": lambda b, x: b.op(
        "Gemm", b.op("Reshape", b.op("Transpose", x, perm=[1, 0, 2]), [4, 6]), floats(6, 3)
    ),
    "own product": lambda b, x: b.op("Einsum", x, x, equation="bij,bkj->ik"),
    "lookup": lambda b, x: b.op("Gather", floats(6, 2), b.op("ArgMax", x, axis=2, keepdims=False)),
    "recurrent": lambda b, x: b.op(
        "GRU",
        b.op("Transpose", x, perm=[1, 0, 2]),
        floats(1, 6, 6),
        floats(1, 6, 2),
        None,
        None,
        floats(1, 1, 2),
        hidden_size=2,
    )[0],
    "scatter": lambda b, x: b.op("ScatterND", x, np.array([[0, 1]]), floats(1, 6)),
    "constant output": lambda b, x: b.op("Shape", x),
}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("size", [COUNT, "batch"])
@pytest.mark.parametrize("case", CASES)
def test_constants_that_hold_the_one(case, size, suffix):
    assert_each_as_alone(built(CASES[case]), size, suffix)


def test_other_free_dims_and_a_batch_that_is_only_declared_free():
    def flatten(b, x):
        length = b.op("Shape", x, start=1, end=2)
        return b.op("Softmax", b.op("Reshape", x, b.op("Concat", [1, 2], length, [-1], axis=0)))

    assert_each_as_alone(built(flatten, ("n", "length", 6)), "batch", free=(1, 5, 6))


def test_a_layer_that_mixes_samples_is_repeated_or_refused():
    def dynamic(b, x):
        stored, scale, _ = b.op("DynamicQuantizeLinear", x)
        return b.op("Mul", b.op("Cast", stored, to="float32"), scale)

    assert_each_as_alone(model := built(dynamic), COUNT)
    with pytest.raises(
        nnkit.UnsupportedError, match=r"DynamicQuantizeLinear.*one sample at a time"
    ):
        model.apply(edits.set_batch("batch"))


def test_inputs_with_their_batch_elsewhere_and_shared_ones():
    b = nnkit.Builder()
    x, state, gain = b.input("x", (1, 4)), b.input("state", (2, 1, 4)), b.input("gain", (4,))
    model = b.build(b.op("Mul", b.op("Add", state, x), gain))
    with pytest.raises(nnkit.InputError, match="inputs="):
        model.apply(edits.set_batch(3))
    feeds = {"x": floats(3, 4), "state": floats(2, 3, 4), "gain": floats(4)}
    [y] = run_saved(model.apply(edits.set_batch(3, inputs={"x": 0, "state": 1})), feeds)
    assert_close(y, (feeds["state"] + feeds["x"]) * feeds["gain"])


@pytest.mark.parametrize(
    ("function", "shape", "size", "message"),
    [
        (lambda b, x: b.op("NonZero", x), (1, 4), 2, "may differ from sample to sample"),
        (lambda b, x: b.op("RandomNormalLike", x, seed=0), (1, 4), 2, "add_input"),
        (lambda b, x: b.op("Relu", x), ("length", 1, 4), 2, "may be time"),
        (lambda b, x: b.op("Relu", x), (1, "n"), "n", "another dim named"),
        (lambda b, x: b.op("Relu", x), (1, 4), 0, "positive number"),
    ],
)
def test_refusals(function, shape, size, message):
    with pytest.raises(nnkit.NNKitError, match=message):
        built(function, shape).apply(edits.set_batch(size))


@pytest.mark.parametrize("name", ["digits_vit.onnx", "digits_inception_int8.tflite"])
def test_sample_models(name):
    assert_each_as_alone(nnkit.load(path := SAMPLES / name), "batch", path.suffix, path)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("onnx/ultraface_rfb_320.onnx", "batch"),
        ("onnx/derived_cifar_dynquant.onnx", COUNT),
        ("tflite/face_detection_front.tflite", "batch"),
        ("tflite/ssd_mobilenet_v1_quant.tflite", COUNT),
    ],
)
def test_published_models(corpus, name, size):
    assert_each_as_alone(nnkit.load(path := corpus / name), size, path.suffix, path)


@pytest.mark.parametrize("name", ["bert_legacy", "llama_dynamo", "vit_dynamo"])
def test_transformers(torch_models, name):
    assert_each_as_alone(nnkit.load(path := torch_models / f"{name}.onnx"), "batch", path=path)
