"""Every kind of kernel as C++, at awkward sizes, under the sanitizers."""

import os

import pytest

from nnkit.data.feeds import seeded_feeds
from tests.backends.float_cases import FLOAT_CASES, wide_convolutions
from tests.backends.integer_cases import INTEGER_CASES
from tests.codegen.programs import Program
from tests.support.oracles import LiteRT, assert_all_close, exported, run_onnxruntime
from tests.support.tflite_files import load_bytes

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
