"""Each kernel against onnxruntime or LiteRT. The arena starts out full of NaNs."""

import os
import subprocess
import sys

import numpy as np
import pytest

import nnkit
from nnkit.backends.opencl import backend
from nnkit.data.feeds import seeded_feeds
from nnkit.plan import Tiling
from tests.backends.float_cases import FLOAT_CASES, blocks, wide_convolutions
from tests.backends.integer_cases import INTEGER_CASES, integer_layers
from tests.support.opencl import run_under_oclgrind
from tests.support.oracles import LiteRT, assert_all_close, exported, run_onnxruntime
from tests.support.tflite_files import load_bytes

pytestmark = pytest.mark.usefixtures("opencl")

IS_WIDE = "NNKIT_EXAMPLES" in os.environ
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("NNKIT_EXAMPLES", 0)) // 25 or 1))
# PoCL compiles each of a GPU tiling's kernels by itself, so Oclgrind runs most of those.
tilings = pytest.mark.parametrize("tiling", ["cpu", "gpu"][: 1 + IS_WIDE])


def compiled(model, tiling):
    runner = model.compile("opencl", tiling=tiling)
    assert runner.backend.plan.host_steps == []
    return runner


def check_floats(case, seed, tiling):
    model = case(seed)
    inputs = seeded_feeds(model.graph, seed)
    assert_all_close(compiled(model, tiling).run(inputs), run_onnxruntime(exported(model), inputs))


def check_integers(case, dtype, seed, tiling):
    model = load_bytes(data := case(seed, dtype))
    inputs = seeded_feeds(model.graph, seed)
    litert = LiteRT(data, inputs)
    for name, array in compiled(model, tiling).run(inputs).items():
        np.testing.assert_array_equal(array, litert[name], err_msg=name, strict=True)


@seeds
@tilings
@pytest.mark.parametrize("case", FLOAT_CASES)
def test_floats(case, seed, tiling):
    check_floats(case, seed, tiling)


@seeds
@tilings
@pytest.mark.parametrize(("case", "dtype"), INTEGER_CASES)
def test_integers_bit_for_bit(case, dtype, seed, tiling):
    check_integers(case, dtype, seed, tiling)


@seeds
def test_winograd_and_blocks_of_weights(seed):
    check_floats(wide_convolutions, seed, "cpu")
    launches = compiled(wide_convolutions(seed), "cpu").backend.plan.launches
    assert any(launch.kernel.startswith("winograd") for launch in launches)


def test_winograd_keeps_infinities_and_nans_to_the_pixels_that_read_them():
    model = wide_convolutions(0)
    inputs, rng = seeded_feeds(model.graph, 0), np.random.default_rng(0)
    for array in inputs.values():
        array.flat[rng.choice(array.size, 3)] = np.inf, -np.inf, np.nan
    results = compiled(model, "cpu").run(inputs)
    for name, expected in run_onnxruntime(exported(model), inputs).items():
        is_finite = np.isfinite(expected)
        np.testing.assert_array_equal(results[name][~is_finite], expected[~is_finite])
        assert_all_close({name: results[name][is_finite]}, {name: expected[is_finite]})


def test_the_gpu_tiling_on_this_device():
    check_floats(blocks, 1, "gpu")
    check_integers(integer_layers, "int8", 1, "gpu")


@pytest.mark.parametrize(
    ("case", "tiling"),
    [
        (wide_convolutions, Tiling(for_cpu=True, lanes=16, registers=32, cores=3)),
        (blocks, Tiling(for_cpu=True, lanes=4, registers=32)),
        (blocks, Tiling(for_cpu=False, lanes=4, group=8, local_bytes=1024, busy_items=4)),
    ],
    ids=["AVX-512", "NEON", "small GPU"],
)
def test_the_tilings_of_other_devices(monkeypatch, case, tiling):
    monkeypatch.setattr(backend, "tiling_for", lambda *_: tiling)
    check_floats(case, 2, None)


def test_halves_at_addresses_that_no_vector_is_aligned_to():
    """In a process of its own, since the failure is a crash."""
    script = f"from {__name__} import check_unaligned_halves; check_unaligned_halves()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def check_unaligned_halves():
    b, rng, inputs, outputs = nnkit.Builder(), np.random.default_rng(0), {}, []
    for channels in (1, 3, 5, 12, 17):  # for each width of vector, a size that it does not divide
        name, shape = f"x{channels}", (1, 8, 8, channels)
        inputs[name] = rng.normal(size=shape).astype(np.float32)
        value = b.input(name, shape)
        for _ in range(3):
            value = b.op("MaxPool", value, kernel_shape=(2, 2), channels_last=True)
        outputs.append(value)
    model = b.build(*outputs)
    results = model.compile("opencl", tiling="cpu", storage="float16").run(inputs)
    # Rounding keeps the order of numbers, so the greatest is the same one.
    for name, expected in model.run(inputs).items():
        np.testing.assert_array_equal(results[name], expected.astype(np.float16), err_msg=name)


@seeds
def test_no_gpu_kernel_races_or_leaves_its_buffers(seed):
    assert run_under_oclgrind(check_all_on_oclgrind, seed) == ""


def check_all_on_oclgrind(seed):
    assert "Oclgrind" in compiled(blocks(0), None).backend.description
    for case in FLOAT_CASES:
        check_floats(case, seed, "gpu")
    for case, dtype in INTEGER_CASES:
        check_integers(case, dtype, seed, "gpu")


def test_activations_agree_with_the_reference_on_nan_and_infinity():
    x = np.array([np.nan, -np.inf, -100, -2, 0, 0.5, 100, np.inf], np.float32).reshape(1, 1, 2, 4)
    b = nnkit.Builder()
    value = b.input("x", x.shape)
    names = "Abs Exp Log Sqrt Reciprocal Relu Sigmoid Tanh Erf HardSigmoid HardSwish LeakyRelu"
    model = b.build(
        *(b.op(name, value) for name in [*names.split(), "Sign", "Softmax", "ArgMin"]),
        b.op("Clip", value, None, 6),
        b.op("Min", 1, value),
        b.op("Cast", value, to=np.int32),
        b.op("MaxPool", value, kernel_shape=(1, 2), channels_last=True),
    )
    assert_all_close(model.run(x, "opencl"), model.run(x))
