"""Layers that a CPU runs row by row, and attention that reads its heads in place."""

import numpy as np
import pytest

import nnkit
from nnkit.data.feeds import seeded_feeds
from nnkit.plan import make_plan, strips
from nnkit.plan.cpus import CPUS
from tests.support.oracles import assert_all_close, exported, run_onnxruntime

pytestmark = pytest.mark.usefixtures("opencl")


def kernels_of(plan):
    return [launch.kernel.rpartition("_")[0] for launch in plan.launches]


def block(b, rng, name):
    """An inverted residual block of odd sizes, with some of its parts."""

    def conv(x, filters, kernel=1, group=1, **attrs):
        weights = rng.normal(0, 0.3, (filters, x.shape[1] // group, kernel, kernel))
        bias = rng.normal(0, 0.3, filters)
        return b.op("Conv", x, weights.astype("f4"), bias.astype("f4"), group=group, **attrs)

    batch, channels, wide = rng.integers(1, 3), rng.choice([3, 8, 11]), int(rng.choice([8, 13, 40]))
    x = b.input(
        name, tuple(map(int, (batch, channels, rng.integers(40, 60), rng.integers(17, 25))))
    )
    first = rng.choice([1, 3])
    y = b.op("Relu", conv(x, wide, first, pads=[int(first) // 2] * 4))
    kernel, stride, dilation = (int(rng.choice(x)) for x in ([2, 3, 5], [1, 1, 2, 3], [1, 1, 2]))
    pads = rng.integers(0, kernel, 4).tolist()
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": pads}
    if rng.random() < 0.25:
        y = b.op("MaxPool", y, kernel_shape=[kernel] * 2, **window)
    else:
        y = b.op("Tanh", conv(y, wide, kernel, wide, **window))
    if rng.random() < 0.8:
        y = conv(y, int(rng.choice([5, 16])))
    if rng.random() < 0.5:
        y = b.op("Add", y, b.input(f"{name} added", y.shape))
    return b.op("Concat", y, b.op("Neg", y), axis=1) if rng.random() < 0.2 else y


@pytest.mark.parametrize(("seed", "storage"), [(0, "float32"), (1, "float32"), (2, "float16")])
def test_strips_give_the_bits_of_separate_layers(monkeypatch, seed, storage):
    b, rng = nnkit.Builder(), np.random.default_rng(seed)
    model = b.build(*(block(b, rng, f"x{index}") for index in range(5)))
    model = model.apply(nnkit.passes.to_nhwc(io=True))
    inputs = seeded_feeds(model.graph, seed)
    apart = model.run(inputs, "opencl", tiling="cpu", storage=storage)
    monkeypatch.setattr(strips, "_LEAST_BYTES", 0)
    monkeypatch.setattr(strips, "_MOST_REPEATED", 10)
    runner = model.compile("opencl", tiling="cpu", storage=storage)
    assert kernels_of(runner.backend.plan).count("strips") >= 3
    results = runner.run(inputs)
    for name, expected in apart.items():
        np.testing.assert_array_equal(results[name], expected)
    if storage == "float32":
        assert_all_close(results, run_onnxruntime(exported(model), inputs))


def test_mobilenets_large_tensors_are_never_stored():
    graph = nnkit.samples.mobilenet_v2().graph
    plan = make_plan(graph, {}, CPUS["avx2"])
    assert kernels_of(plan)[:3] == ["strips"] * 3
    assert plan.arena_size < 112 * 112 * 96 * 4


def heads(b, x, count):
    return b.op("Transpose", b.op("Reshape", x, [2, 9, count, -1]), perm=[0, 2, 1, 3])


def merged(b, y):
    return b.op("Reshape", b.op("Transpose", y, perm=[0, 2, 1, 3]), [2, 9, -1])


def test_attention_needs_no_launch_for_its_heads():
    b = nnkit.Builder()
    x = b.op("Tanh", b.input("x", (2, 9, 72)))
    packed = b.op("Split", heads(b, x, 6), [2, 2, 2], axis=1)
    apart = [heads(b, b.op(name, x), 4) for name in ("Neg", "Abs", "Sin")]
    flat = b.op("Split", b.op("Cos", x), [36, 18, 18], axis=2)
    model = b.build(
        merged(b, b.op("Attention", *packed)),
        merged(b, b.op("Attention", *apart, is_causal=True)),
        b.op("Attention", *flat, q_num_heads=4, kv_num_heads=2),
    )
    inputs, runner = seeded_feeds(model.graph, 0), model.compile("opencl", tiling="cpu")
    assert_all_close(runner.run(inputs), run_onnxruntime(exported(model), inputs))
    launched = {x.nodes[0].op for x in runner.backend.plan.stages if x.launches and not x.part_of}
    assert launched.isdisjoint({"Split", "Transpose"})
    report = nnkit.compare(model, backends=("numpy", "opencl:tiling=cpu"))
    assert report.ok


def test_heads_that_something_else_reads_are_still_stored():
    b = nnkit.Builder()
    q, k, v = b.op("Split", heads(b, b.op("Tanh", b.input("x", (2, 9, 72))), 6), [2, 2, 2], axis=1)
    y = b.op("Attention", q, k, v)
    model = b.build(merged(b, y), b.op("Neg", k), b.op("Abs", y))
    inputs = seeded_feeds(model.graph, 0)
    results = model.run(inputs, "opencl", tiling="cpu")
    assert_all_close(results, run_onnxruntime(exported(model), inputs))
