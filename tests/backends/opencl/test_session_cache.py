"""A runner that is given many input sizes in turn."""

import gc
import tracemalloc

import numpy as np
import pytest

import nnkit
from nnkit.backends.opencl import backend, session, session_cache
from tests.support.tflite_files import noise

WEIGHTS, POSITIONS = noise(512, 1024) / 16, noise(64, 512, seed=1)


@pytest.fixture
def runner(opencl, monkeypatch):
    monkeypatch.setattr(session_cache, "SESSION_BYTES", 0)
    monkeypatch.setattr(session_cache, "MIN_SESSIONS", 1)
    b = nnkit.Builder()
    x = b.input("x", ("length", 1024))
    y = b.op("MatMul", x, b.op("Transpose", WEIGHTS))
    positions = b.op("Slice", POSITIONS, [0], b.op("Shape", x, end=1), [0])
    return b.build(b.op("Add", y, positions, name="y")).compile("opencl")


def check(runner, lengths):
    for length in lengths:
        x = noise(length, 1024, seed=length)
        expected = x @ WEIGHTS.T + POSITIONS[:length]
        np.testing.assert_allclose(runner.run(x)["y"], expected, atol=1e-4)


def test_a_size_is_planned_and_compiled_once(runner, monkeypatch):
    check(runner, range(1, 6))
    monkeypatch.delattr(backend, "make_plan")
    monkeypatch.delattr(session, "build")
    check(runner, [*range(1, 6), 3, 1, 4, 1, 5])


def test_plans_share_their_weights(runner):
    check(runner, [16, 17])
    tracemalloc.start()
    check(runner, range(18, 24))
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 6 * WEIGHTS.nbytes  # the last session alone holds about four times that


def test_the_oldest_plan_goes_first(runner, monkeypatch):
    monkeypatch.setattr(session_cache, "MAX_PLANS", 2)
    planned, make_plan = [], backend.make_plan

    def counted(graph, shapes, *others, **options):
        planned.append(shapes["x"][0])
        return make_plan(graph, shapes, *others, **options)

    monkeypatch.setattr(backend, "make_plan", counted)
    check(runner, [1, 2, 1, 3, 1, 2])
    assert planned == [1, 2, 3, 2]
