"""Work grows in step with a model's depth and inputs, by calls, which no machine changes."""

import cProfile
import pstats
from pathlib import Path

import numpy as np
import pytest

import nnkit
from nnkit import passes
from tests.passes.drafting import OnnxSketch, ops
from tests.passes.test_norms import rms_norm
from tests.passes.test_rotary import by_partners
from tests.support.tflite_files import noise

SHORT, LONG = 20, 160
BLOCKS = {
    "bare": lambda b, x, y: b.op("Tanh", b.op("Add", x, y)),
    "activated": lambda b, x, y: b.op("Tanh", b.op("Add", x, b.op("Relu", y))),
}
STEPS = {
    "load": lambda a, b, folder: [nnkit.load(path) for path in folder.glob("model.*")],
    "passes": lambda a, b, folder: a.apply(passes.simplify, passes.to_nchw),
    "view": lambda a, b, folder: a.view(),
    "compare": lambda a, b, folder: nnkit.compare(a, b),
    "save": lambda a, b, folder: [a.save(folder / x) for x in ("saved.tflite", "saved.onnx")],
}


def chain(block, length, folder):
    b, rng = nnkit.Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 4, 4, 8))
    for _ in range(length):
        weights = rng.standard_normal((8, 1, 1, 8), np.float32) / 3
        x = block(b, x, b.op("Conv", x, weights, channels_last=True))
    paths = folder / "model.tflite", folder / "model.onnx"
    for path in paths:
        b.build(x).save(path)
    return *map(nnkit.load, paths), folder


@pytest.fixture(scope="module", params=BLOCKS)
def chains(request, tmp_path_factory):
    block = BLOCKS[request.param]
    return [chain(block, length, tmp_path_factory.mktemp("chain")) for length in (SHORT, LONG)]


def calls(step, arguments):
    with cProfile.Profile() as profile:
        step(*arguments)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("step", STEPS)
def test_calls_grow_no_faster_than_the_depth(chains, step):
    short, long = chains
    STEPS[step](*short)  # imports what the step needs
    assert calls(STEPS[step], long) / calls(STEPS[step], short) < 1.15 * LONG / SHORT


def classifier(length, folder):
    b, rng = nnkit.Builder(), np.random.default_rng(0)
    x = b.input("x", (1, 2, 2, 4))
    for _ in range(length):
        y = b.op("Conv", x, noise(4, 1, 1, 4, seed=rng.integers(99)) / length, channels_last=True)
        x = b.op("Add", x, b.op("Log", b.op("Add", b.op("Relu", y), np.float32(1))))
    b.build(b.op("Reshape", x, (1, -1))).save(folder / "model.onnx")
    return nnkit.load(folder / "model.onnx")


def nnkit_calls(step, *arguments):
    """By nnkit's function, so that one which is quadratic shows while it is still a small part."""
    with cProfile.Profile() as profile:
        step(*arguments)
    return {
        key: entry[1]
        for key, entry in pstats.Stats(profile).stats.items()
        if key[0] == "~" or Path(nnkit.__file__).parent in Path(key[0]).parents
    }


def on_a_target(model, _, folder):
    for target in "litert:xnnpack", "litert:gpu", "litert:micro":
        model.check(target)
        model.save(folder / "saved.tflite", target=target)


FOR_DEVICES = {
    "quantize": lambda model, x, folder: nnkit.quantize(model, x).save(
        folder / "saved.tflite", target="litert:xnnpack", cpu_fallback=True
    ),
    "evaluate": lambda model, x, _: nnkit.evaluate(model, x, [0] * len(x)),
    "targets": on_a_target,
}


@pytest.mark.parametrize(
    ("step", "blocks", "inputs"),
    [*((step, 10, 1) for step in FOR_DEVICES), ("quantize", 1, 10), ("evaluate", 1, 10)],
)
def test_no_function_is_called_much_more_than_ten_times_as_often(step, blocks, inputs, tmp_path):
    usual = classifier(2, tmp_path), noise(10, 2, 2, 4), tmp_path
    large = classifier(2 * blocks, tmp_path), noise(10 * inputs, 2, 2, 4), tmp_path
    FOR_DEVICES[step](classifier(1, tmp_path), *usual[1:])  # imports what the step needs
    few, many = (nnkit_calls(FOR_DEVICES[step], *case) for case in (usual, large))
    assert sum(many.values()) < 11.5 * sum(few.values())
    assert not [key for key, count in few.items() if many.get(key, 0) > 20 * count + 200]


def transformer(depth):
    d = OnnxSketch()
    x, mask = d.input("batch", "length", 8), d.input("batch", 1, 1, "length", name="mask")
    angles = d.input("length", 4, name="angles")
    for _ in range(depth):
        y, lead = rms_norm(d, x, width=8), (d.dim(x, 0), d.dim(x, 1))
        rows = (d.view(d.MatMul(y, d.noise(8, 16)), *lead, 2, -1) for _ in "qkv")
        q, k, v = (d.Transpose(each, perm=[0, 2, 1, 3]) for each in rows)
        q, k = (by_partners(d, each, angles) for each in (q, k))
        weights = d.Softmax(d.Add(d.MatMul(q, d.Transpose(k, perm=[0, 1, 3, 2])), mask))
        y = d.view(d.Transpose(d.MatMul(weights, v), perm=[0, 2, 1, 3]), *lead, -1)
        x = d.Add(x, d.MatMul(y, d.noise(16, 8)))
    return d.load(x)


def test_simplifying_a_transformer_with_free_dims_is_linear():
    short, long = transformer(4), transformer(32)
    assert ops(short.apply(passes.simplify)).count("Attention") == 4
    few, many = (calls(model.apply, [passes.simplify]) for model in (short, long))
    assert many / few < 1.15 * 32 / 4


def test_comparing_layers_with_computed_shapes_is_linear():
    def model(length):
        b = nnkit.Builder()
        x = b.input("x", ("batch", 2))
        for _ in range(length):
            sizes = b.op("Cast", b.op("Shape", x), to=np.float32)
            x = b.op("Tanh", b.op("Mul", x, sizes))
        return b.build(x)

    def compare(length):
        return nnkit.compare(model(length), model(length), inputs=noise(3, 2))

    assert compare(SHORT)
    assert calls(compare, [LONG]) / calls(compare, [SHORT]) < 1.15 * LONG / SHORT
