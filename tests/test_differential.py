"""A slice of `benchmarks/differential.py`: random networks, judged by onnxruntime and LiteRT."""

import random
from functools import cache

import pytest

from tests.support.differential.routes import ROUTES
from tests.support.differential.subjects import KINDS

QUICK = ["numpy", "passes", "rounding", "onnx", "tflite"]


@cache
def subject(kind, seed):
    return KINDS[kind](seed, 6)


def check(kind, seed, route):
    ROUTES[route](subject(kind, seed), random.Random(f"{seed} {route}"))


@pytest.mark.parametrize("route", QUICK)
@pytest.mark.parametrize(
    ("kind", "count"), [("float", 15), ("mixed", 10), ("int8", 10), ("quantized", 3)]
)
def test_passes_and_writers(kind, count, route):
    for seed in range(count):
        check(kind, seed, route)


@pytest.mark.parametrize("route", ["xnnpack", "micro", "gpu"])
@pytest.mark.parametrize("kind", KINDS)
def test_targets(kind, route):
    check(kind, 1, route)


@pytest.mark.parametrize(
    ("kind", "seed", "route"),
    [
        *((kind, 2, "opencl-cpu") for kind in KINDS),
        *(("float", 3, "opencl-gpu"), ("int8", 3, "opencl-gpu"), ("float", 5, "cpp")),
    ],
)
def test_generated_kernels(opencl, kind, seed, route):
    check(kind, seed, route)


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_with_one_wrong_channel_fails(kind):
    def run(feeds):
        *others, last = subject(kind, 1).reference(feeds)
        last[..., 0] += 3
        return [*others, last]

    with pytest.raises(AssertionError, match="is off by"):
        subject(kind, 1).check(run)
