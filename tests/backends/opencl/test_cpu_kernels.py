"""What only a CPU's kernels have: their own functions, integer dot products, whole attention."""

import math
from dataclasses import replace

import numpy as np
import pytest

import nnkit
from nnkit.backends.opencl import backend
from nnkit.data.feeds import seeded_feeds
from nnkit.plan.cpus import CPUS, with_x86_dots
from tests.backends.float_cases import transformers
from tests.backends.integer_cases import IntegerFile, integer_products
from tests.support.oracles import LiteRT, assert_all_close, exported, run_onnxruntime
from tests.support.tflite_files import load_bytes, noise

pytestmark = pytest.mark.usefixtures("opencl")


def kernels_of(runner):
    return [launch.kernel.rpartition("_")[0] for launch in runner.backend.plan.launches]


def assert_same_integers(data, inputs, runner):
    litert = LiteRT(data, inputs)
    for name, array in runner.run(inputs).items():
        np.testing.assert_array_equal(array, litert[name], err_msg=name, strict=True)


@pytest.mark.parametrize("lanes", [16, 8])
def test_functions_are_right_to_the_last_few_bits(monkeypatch, lanes):
    monkeypatch.setattr(backend, "tiling_for", lambda *_: replace(CPUS["avx2"], lanes=lanes))
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 4000), np.linspace(0, 110, 44_001)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    wide, erfc = x.astype(np.float64), np.vectorize(math.erfc)
    with np.errstate(over="ignore"):
        exact = {  # each with the units in the last place that it may be off
            "Exp": (np.exp(wide), 2),
            "Tanh": (np.tanh(wide), 4),
            "Erf": (np.vectorize(math.erf)(wide), 4),
            "Round": (np.rint(wide), 0),
            # Rounding the argument alone moves its tail by about x * x units.
            "Gelu": (wide / 2 * erfc(-wide / math.sqrt(2)), 8 + 2 * np.minimum(wide, 0) ** 2),
        }
        b = nnkit.Builder()
        value = b.input("x", x.shape)
        results = b.build(*(b.op(name, value, name=name) for name in exact)).run(x, "opencl")
        for name, (expected, units) in exact.items():
            rounded = expected.astype(np.float32)
            is_finite = np.isfinite(rounded)
            np.testing.assert_array_equal(results[name][~is_finite], rounded[~is_finite])
            with np.errstate(invalid="ignore"):
                is_close = abs(results[name] - expected) <= units * np.spacing(abs(rounded))
            assert is_close[is_finite].all(), (name, x[is_finite & ~is_close][:5])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "tiling",
    [
        with_x86_dots(CPUS["avx512"]),
        with_x86_dots(CPUS["avx2"]),
        CPUS["avx2"],
        CPUS["arm64_dotprod"],
    ],
    ids=["16 lanes", "8 lanes", "pairs", "signed quads"],
)
def test_each_kind_of_dot_product_is_exact(monkeypatch, tiling, dtype):
    monkeypatch.setattr(backend, "tiling_for", lambda *_: tiling)
    model = load_bytes(data := integer_products(1, dtype))
    runner, inputs = model.compile("opencl"), seeded_feeds(model.graph, 1)
    assert "dense_integer" in kernels_of(runner)
    assert_same_integers(data, inputs, runner)
    for limit in np.iinfo(dtype).min, np.iinfo(dtype).max:
        assert_same_integers(data, {k: np.full_like(x, limit) for k, x in inputs.items()}, runner)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_sums_and_products_of_every_two_integers(dtype):
    f = IntegerFile(0, dtype)
    for op, scale in [("ADD", 0.08), ("SUB", 0.03), ("ADD", 0.4), ("MUL", 0.1)] * 3:
        operands = [f.fresh(256, 1), f.fresh(256, quant=f.quant(0.02))]
        f.add(op, operands, f"{op.title()}Options", f.quant(scale))
    halves = [f.fresh(256, 1, quant=(1.0, 0)), f.fresh(256, quant=(1.0, 0))]
    f.add("ADD", halves, "AddOptions", (2.0, 0))  # with ties on both sides of zero
    model = load_bytes(data := f.to_bytes(*f.results))
    every, runner = np.arange(256).astype(dtype), model.compile("opencl")
    assert_same_integers(data, {x.name: every.reshape(x.shape) for x in model.inputs}, runner)
    tables = [array for _, array in runner.backend.plan.weights if array.size == 256**2]
    assert len(tables) <= 2


@pytest.mark.parametrize("cpu", ["avx512", "avx2", "simd128"])
def test_attention_is_one_launch_at_each_width(monkeypatch, cpu):
    monkeypatch.setattr(backend, "tiling_for", lambda *_: CPUS[cpu])
    model = transformers(3)
    runner, inputs = model.compile("opencl"), seeded_feeds(model.graph, 3)
    assert sorted(kernels_of(runner)) == ["attention"] * 5 + ["line"] * 3
    assert_all_close(runner.run(inputs), run_onnxruntime(exported(model), inputs))


def test_attention_with_a_rising_peak_hidden_rows_and_a_nan():
    b, tokens = nnkit.Builder(), 600
    q, v = noise(1, 1, tokens, 8), noise(1, 1, tokens, 8)
    k = v * np.linspace(0, 30, tokens, dtype=np.float32)[:, None]
    mask = np.zeros((tokens, tokens), np.float32)
    mask[3], mask[4, :-1], mask[5], q[0, 0, 6, 0] = -np.inf, -np.inf, -3e38, np.nan
    inputs = {"q": q, "k": k, "v": v, "mask": mask}
    model = b.build(b.op("Attention", *(b.input(n, x.shape) for n, x in inputs.items()), name="y"))
    result = model.run(inputs, "opencl:tiling=cpu")
    assert_all_close(result, model.run(inputs))
    y = result["y"][0, 0]
    assert not y[3].any() and np.array_equal(y[4], v[0, 0, -1]) and np.isnan(y).sum() == 8


def test_a_spelled_out_attention_is_fused_unless_its_scores_are_kept():
    b = nnkit.Builder()
    q, k, v = (b.input(name, (1, 2, 9, 4)) for name in "qkv")
    scores = b.op("MatMul", q, b.op("Transpose", k, perm=(0, 1, 3, 2)))
    model = b.build(b.op("MatMul", b.op("Softmax", scores, axis=-1, name="weights"), v))
    runner, inputs = model.compile("opencl", tiling="cpu"), seeded_feeds(model.graph, 0)
    assert kernels_of(runner) == ["attention"]
    assert_all_close(runner.run(inputs, "weights"), model.run(inputs, keep="weights"))
