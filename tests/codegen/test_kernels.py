"""Every kind of kernel as C++, at awkward sizes, under the sanitizers."""

import os

import numpy as np
import pytest

import nnkit
from nnkit.data.feeds import seeded_feeds
from tests.backends.float_cases import FLOAT_CASES, wide_convolutions
from tests.backends.integer_cases import INTEGER_CASES, integer_products
from tests.codegen.programs import Program, require
from tests.support.oracles import LiteRT, assert_all_close, exported, run_onnxruntime
from tests.support.tflite_files import load_bytes, noise

BUILDS = [("clang++", "avx2"), ("g++", "simd128"), ("g++", "avx512"), ("clang++", "arm64")]
IS_WIDE = "NNKIT_EXAMPLES" in os.environ


def with_builds(cases):
    """Each case is built one way, or in a wider search all ways."""
    return [
        (*case, *BUILDS[(index + turn) % len(BUILDS)])
        for index, case in enumerate(cases)
        for turn in range(len(BUILDS) if IS_WIDE else 1)
    ]


def check(model, inputs, expected, folder, compiler, tiling):
    for sanitized in [True, False][: 1 + IS_WIDE]:
        program = Program(model, folder / str(sanitized), "cpp", compiler, sanitized, tiling=tiling)
        assert_all_close(program.run(inputs), expected)


@pytest.mark.parametrize(
    ("case", "compiler", "tiling"), with_builds(zip([*FLOAT_CASES, wide_convolutions]))
)
def test_floats(tmp_path, case, compiler, tiling):
    model = case(0)
    inputs = seeded_feeds(model.graph, 0)
    check(model, inputs, run_onnxruntime(exported(model), inputs), tmp_path, compiler, tiling)


@pytest.mark.parametrize(
    ("case", "dtype", "compiler", "tiling"), with_builds(INTEGER_CASES[:: 1 if IS_WIDE else 2])
)
def test_integers_bit_for_bit(tmp_path, case, dtype, compiler, tiling):
    model = load_bytes(data := case(0, dtype))
    inputs = seeded_feeds(model.graph, 0)
    check(model, inputs, LiteRT(data, inputs).outputs, tmp_path, compiler, tiling)


@pytest.mark.parametrize(
    ("dtype", "compiler", "tiling"),
    [("int8", "g++", "avx512_vnni"), ("uint8", "clang++", "avx2_vnni"), ("uint8", "g++", "avx2")],
)
def test_integer_dot_products(tmp_path, dtype, compiler, tiling):
    model = load_bytes(data := integer_products(0, dtype))
    inputs = seeded_feeds(model.graph, 0)
    check(model, inputs, LiteRT(data, inputs).outputs, tmp_path, compiler, tiling)


@pytest.mark.parametrize("dtype", ["int8", "uint8"][: 1 + IS_WIDE])
def test_arms_dot_products_in_an_emulator(tmp_path, dtype):
    require("qemu-aarch64")
    model = load_bytes(data := integer_products(0, dtype))
    inputs = seeded_feeds(model.graph, 0)
    settings = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_BUILD_TYPE=None"]
    settings += ["-DCMAKE_CXX_FLAGS=-O1 -march=armv8.2-a+dotprod"]
    compiler = "aarch64-linux-gnu-g++"
    program = Program(model, tmp_path, "cpp", compiler, settings=settings, tiling="arm64_dotprod")
    program.emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    assert "sdot" in program.call("aarch64-linux-gnu-objdump", "-d", "build/run_model").stdout
    assert_all_close(program.run(inputs), LiteRT(data, inputs).outputs)


def test_gcc_keeps_a_kernel_that_copies_one_vector_from_each_line(tmp_path):
    """GCC 12 addresses its store from a null base, and then takes the function to do nothing."""
    b = nnkit.Builder()
    inputs = {name: noise(9, 1, 8) + shift for shift, name in enumerate("ab")}
    parts = [b.input(name, array.shape) for name, array in inputs.items()]
    model = b.build(b.op("Concat", *parts, axis=1, name="y"))
    program = Program(model, tmp_path, "cpp", "g++", tiling="avx2")
    assert_all_close(program.run(inputs), {"y": np.concatenate([*inputs.values()], axis=1)})
