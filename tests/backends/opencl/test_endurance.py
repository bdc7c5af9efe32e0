"""Runners over time: interrupts, threads, many runs and compiles, and a damaged cache."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import nnkit
from nnkit.backends.opencl import session
from tests.support.oracles import LiteRT, assert_all_close
from tests.support.tflite_files import load_bytes, noise, small_network

IMAGES = [{"image": noise(1, 12, 12, 3, seed=seed)} for seed in range(8)]


@pytest.fixture(scope="module")
def answers():
    return [LiteRT(small_network(), image).outputs for image in IMAGES]


@pytest.fixture
def interruptible():
    """A process that was started in the background ignores SIGINT."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_a_runner_is_right_after_an_interrupt_at_any_moment(backend, interruptible, tmp_path):
    model = nnkit.samples.mobilenet_v1(size=64, width=0.25)
    model.save(tmp_path / "model.tflite")
    [source], runner = model.inputs, model.compile(backend)
    first, second = ({source.name: noise(*source.shape, seed=seed)} for seed in range(2))
    expected = LiteRT((tmp_path / "model.tflite").read_bytes(), second).outputs
    for delay in np.random.default_rng(0).uniform(0, 0.004, 30):
        timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            for _ in range(10_000):
                runner.run(first)
        assert_all_close(runner.run(second), expected)


def test_an_interrupt_right_after_a_launch(opencl, monkeypatch):
    b = nnkit.Builder()
    weights, x = noise(512, 512) / 16, b.input("x", (512, 512))
    runner = b.build(b.op("Add", b.op("MatMul", x, weights), x, name="y")).compile("opencl")
    enqueue, events = cl.enqueue_nd_range_kernel, []

    def interrupted(*arguments):
        events.append(enqueue(*arguments))
        raise KeyboardInterrupt

    def write(self, *arguments):
        assert events[0].command_execution_status == cl.command_execution_status.COMPLETE
        put(self, *arguments)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(cl, "enqueue_nd_range_kernel", interrupted)
        runner.run(noise(512, 512, seed=1))
    put, x = session.DeviceSession._put, noise(512, 512, seed=2)
    monkeypatch.setattr(session.DeviceSession, "_put", write)
    assert_all_close(runner.run(x), {"y": x @ weights + x})


def test_runners_in_threads_do_not_disturb_each_other(backend, answers):
    def work(index):
        runner = load_bytes(small_network()).compile(backend)
        return [runner.run(IMAGES[index]) for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        for results, expected in zip(pool.map(work, range(4)), answers[:4], strict=True):
            for outputs in results:
                assert_all_close(outputs, expected)


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_runs_and_compiles_leak_nothing(backend):
    """A leak of one tensor in each run, or of one arena or set of weights, would be 100 MB."""
    b = nnkit.Builder()
    y = b.op("MatMul", b.input("x", (512, 64)), noise(64, 4096))
    model, x = b.build(b.op("ReduceMax", y, [1])), noise(512, 64)
    negation = nnkit.Builder()
    runner = negation.build(negation.op("Neg", negation.input("x", x.shape))).compile(backend)

    def work(rounds):
        for _ in range(rounds):
            model.compile(backend).run(x)
            for _ in range(10):
                runner.run(x)

    work(10)
    before = resident_megabytes()
    work(100)
    assert resident_megabytes() - before < 50


def test_device_memory_goes_with_its_runner(opencl, monkeypatch):
    buffers, allocate = weakref.WeakSet(), session.allocate

    def watched(*arguments, **options):
        buffers.add(buffer := allocate(*arguments, **options))
        return buffer

    monkeypatch.setattr(session, "allocate", watched)
    runner = load_bytes(small_network()).compile("opencl")
    runner.run(IMAGES[0])
    assert len(buffers) == 2
    del runner
    assert not buffers


DAMAGES = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: data[:200] + bytes(len(data) - 400) + data[-200:],
}


def test_a_damaged_kernel_cache_is_rebuilt(opencl, tmp_path):
    b, cache = nnkit.Builder(), tmp_path / "cache"
    b.build(b.op("Neg", b.input("x", (3,)))).save(tmp_path / "model.onnx")
    script = (
        "import nnkit; print(*nnkit.load('model.onnx').run([1, 2, 3], backend='opencl').values())"
    )
    env = os.environ | dict.fromkeys(("POCL_CACHE_DIR", "XDG_CACHE_HOME"), str(cache))

    def check():
        result = subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert result.stdout == "[-1. -2. -3.]\n", result.stderr

    check()
    compiled = set(cache.rglob("*.so"))
    check()
    assert set(cache.rglob("*.so")) == compiled
    for pattern, damage in ("*.bc", "emptied"), ("*.so", "zeroed"), ("*", "cut"):
        for path in filter(Path.is_file, list(cache.rglob(pattern))):
            path.write_bytes(DAMAGES[damage](path.read_bytes()))
        check()


FORKING = """
import multiprocessing
import nnkit

b = nnkit.Builder()
model = b.build(b.op("Neg", b.input("x", (1,)), name="y"))

def work(*attempts):
    for attempt in attempts:
        try:
            print(attempt([2.0])["y"], flush=True)
        except nnkit.NNKitError as error:
            print("refused" if "spawn" in str(error) else error, flush=True)

def in_child(*attempts):
    child = multiprocessing.get_context("fork").Process(target=work, args=attempts, daemon=True)
    child.start()
    child.join(60)

def fresh(x):
    return model.run(x, "opencl")

import nnkit.backends.opencl
in_child(fresh)
runner = model.compile("opencl")
in_child(fresh, runner.run, runner.profile, model.run)
work(runner.run)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_opencl_is_refused_only_in_a_child_that_was_forked_after_its_use(opencl):
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert done.stdout.split() == ["[-2.]", *["refused"] * 3, "[-2.]", "[-2.]"], done.stderr
