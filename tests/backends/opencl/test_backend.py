"""The backend around the kernels: layers, plans, devices and refusals."""

import io
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import nnkit
from nnkit.backends.opencl import backend, buffers, device, session
from nnkit.backends.opencl.cache import POCL
from nnkit.data.feeds import seeded_feeds
from tests.support.graphs import random_network
from tests.support.oracles import (
    LiteRT,
    assert_all_close,
    assert_layers_match,
    exported,
    run_onnxruntime,
)
from tests.support.tflite_files import load_bytes, noise, small_network

pytestmark = pytest.mark.usefixtures("opencl")


def check(model, host_steps=()):
    inputs = seeded_feeds(model.graph, 0)
    runner = model.compile("opencl")
    assert runner.backend.plan.host_steps == list(host_steps)
    assert_all_close(runner.run(inputs), run_onnxruntime(exported(model), inputs))


@pytest.mark.parametrize("seed", range(3))
def test_random_networks(seed):
    model = random_network(seed)
    inputs = seeded_feeds(model.graph, 0)
    assert_all_close(model.run(inputs, "opencl"), run_onnxruntime(exported(model), inputs))


def test_every_layer_under_its_source_name_in_either_layout():
    model, inputs = load_bytes(small_network()), {"image": noise(1, 12, 12, 3)}
    for variant in model, model.apply(nnkit.passes.to_nchw):
        layers = variant.run(inputs, "opencl", keep="all")
        assert list(layers) == list(model.summary()["layer"])
        assert_layers_match(layers, LiteRT(small_network(), inputs))


def test_a_tensor_inside_a_fused_kernel_can_be_kept():
    model, x = load_bytes(small_network()), noise(1, 12, 12, 3)
    keep = [model.graph.producer("stem").inputs[0], "image"]
    layers = model.run(x, "opencl", keep=keep)
    assert layers[keep[0]].min() < 0
    assert_all_close(layers, model.run(x, keep=keep))


def test_an_output_that_is_also_an_input_survives_and_host_steps_fit_in():
    b = nnkit.Builder()
    y = early = b.op("Neg", b.input("x", (4, 4)))
    y = b.op("Det", b.op("Tanh", y), name="odd")
    check(
        b.build(early, b.op("Neg", b.op("Exp", b.op("Neg", y)))),
        host_steps=["layer 'odd' (Det)"],
    )


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_second_run_copies_no_more_than_its_input_and_output(monkeypatch, is_shared):
    if not is_shared:
        monkeypatch.setattr(buffers, "_works_in_place", lambda _: False)
    runner = load_bytes(small_network()).compile("opencl")
    runner.run(noise(1, 12, 12, 3))
    copied, enqueue_copy = [], cl.enqueue_copy

    def counting(queue, to, source, **options):
        copied.append((to if isinstance(to, np.ndarray) else source).size)
        return enqueue_copy(queue, to, source, **options)

    monkeypatch.setattr(cl, "enqueue_copy", counting)
    for name in ("Buffer", "Program", "Kernel"):
        monkeypatch.setattr(cl, name, None)
    inputs = {"image": noise(1, 12, 12, 3, seed=1)}
    assert_all_close(runner.run(inputs), LiteRT(small_network(), inputs).outputs)
    assert copied == [12 * 12 * 3, 5] or (is_shared and not copied)


def test_named_dims_get_a_plan_for_each_shape():
    runner = load_bytes(small_network(), shapes={"image": ("n", 12, 12, 3)}).compile("opencl")
    for batch in (2, 1, 2):
        inputs = {"image": noise(batch, 12, 12, 3)}
        assert_all_close(runner.run(inputs), LiteRT(small_network(), inputs).outputs)


def test_threads_can_share_a_runner():
    runner = load_bytes(small_network()).compile("opencl")
    images = [noise(1, 12, 12, 3, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for image, outputs in zip(images, list(pool.map(runner.run, images)), strict=True):
            assert_all_close(outputs, runner.run(image))


def test_a_plan_is_made_once_for_each_shape(monkeypatch):
    b, planned, make_plan = nnkit.Builder(), [], backend.make_plan
    runner = b.build(b.op("Neg", b.input("x", ("n",)))).compile("opencl")
    monkeypatch.setattr(
        backend, "make_plan", lambda *given: planned.append(given[1]["x"]) or make_plan(*given)
    )
    for size in 3, 17, 3, 17:
        np.testing.assert_array_equal(*runner.run(noise(size)).values(), -noise(size))
    assert planned == [(3,), (17,)]


def test_float16_storage_halves_the_weights_and_the_diff_shows_its_error():
    model, inputs = load_bytes(small_network()), {"image": noise(1, 12, 12, 3)}
    halved, whole = model.compile("opencl", storage="float16"), model.compile("opencl")
    assert halved.backend.plan.places["stem"].dtype == np.float16
    assert halved.backend.plan.weights_size < whole.backend.plan.weights_size
    scores, expected = halved.run(inputs)["scores"], LiteRT(small_network(), inputs)["scores"]
    assert scores.dtype == np.float32
    assert 1e-6 < np.abs(scores - expected).max() < 5e-3
    report = nnkit.compare(model, backends=("numpy", "opencl:storage=float16"), inputs=inputs)
    assert 1e-5 < report.table.set_index("layer").loc["stem", "isolated"] < 5e-3


@pytest.mark.parametrize("tiling", ["cpu", "gpu"])
def test_float16_storage_widens_what_it_cannot_hold(tiling):
    b, weights = nnkit.Builder(), [noise(9, 9, seed=seed) for seed in range(2)]
    large = b.op("MatMul", b.input("x", (5, 9)), weights[0] * 1e5, name="large")
    size = b.op("ReduceMax", b.op("Abs", large), [1], name="size")
    # Dividing by an infinity would give zeros, which no output shows to be wrong.
    usual = b.op("Div", b.op("Clip", large, -6e4, 6e4), size, name="usual")
    model = b.build(b.op("MatMul", usual, weights[1] * 1e-7, name="y"))
    runner = model.compile("opencl", storage="float16", tiling=tiling)
    for scale, stored in (1e-4, np.float16), (1, np.float32):
        x = noise(5, 9) * np.float32(scale)
        expected = run_onnxruntime(exported(model), {"x": x})["y"]
        np.testing.assert_allclose(runner.run(x)["y"], expected, atol=3e-3 * abs(expected).max())
        assert runner.backend.plan.places["large"].dtype == stored
    assert nnkit.compare(model, backends=("numpy", "opencl:storage=float16"), inputs=x).ok


def test_a_bad_index_is_refused_and_the_runner_goes_on():
    b = nnkit.Builder()
    taken = b.op("Gather", np.float32([1, 2, 3]), b.input("i", (1,), "int32"), name="y")
    runner = b.build(taken).compile("opencl")
    assert runner.backend.plan.host_steps == []
    with pytest.raises(nnkit.NNKitError, match=r"'y'.*outside an axis of size 3"):
        runner.run([1 << 30])
    assert runner.run([-1])["y"] == 3


def test_a_buffer_that_cannot_be_had_is_refused_and_the_process_goes_on(monkeypatch):
    queue, model = cl.CommandQueue(device.default_context()), load_bytes(small_network())
    with pytest.raises(nnkit.NNKitError, match=r"net needs a buffer of .* allows"):
        buffers.allocate(queue, queue.device.max_mem_alloc_size + 1, "net", may_share=True)
    with monkeypatch.context() as patched:
        real = cl.Buffer
        patched.setattr(cl, "Buffer", lambda context, flags, *_, **__: real(context, flags, 0))
        with pytest.raises(nnkit.NNKitError, match="OpenCL cannot set up"):
            model.compile("opencl")
    check(model)


@pytest.mark.parametrize("option", ["tiling", "storage", "tune"])
def test_a_wrong_option(option):
    with pytest.raises(nnkit.NNKitError, match=f"{option} must be"):
        load_bytes(small_network()).compile("opencl", **{option: "fast"})


def test_pyopencl_ctx_chooses_the_device(monkeypatch):
    choose, [usual] = device.default_context.__wrapped__, device.default_context().devices
    monkeypatch.setenv("PYOPENCL_CTX", str(cl.get_platforms().index(usual.platform)))
    assert choose().devices[0].platform == usual.platform
    monkeypatch.setenv("PYOPENCL_CTX", "abacus")
    with pytest.raises(nnkit.NNKitError, match="no OpenCL device fits PYOPENCL_CTX=abacus"):
        choose()


def test_a_terminal_shows_a_bar_while_compiling(monkeypatch):
    terminal, has_shown, shown = io.StringIO(), threading.Event(), []
    terminal.isatty = lambda: True
    terminal.flush = lambda: terminal.getvalue() and has_shown.set()

    def slow_build(*arguments):
        has_shown.wait(30)
        shown.append(terminal.getvalue())
        return device.build(*arguments)

    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("nnkit.progress._DELAY", 0.001)
    monkeypatch.setattr(session, "build", slow_build)
    load_bytes(small_network()).compile("opencl")
    assert "Compiling 'model.tflite'" in shown[0]


def test_devices_are_ranked_without_comparing_the_compute_units_of_vendors():
    def fake(kind, vendor, units, gigabytes, is_built_in=False, version="1.0", driver=POCL):
        return SimpleNamespace(
            platform=SimpleNamespace(name=driver),
            type=getattr(cl.device_type, kind),
            vendor_id=vendor,
            max_compute_units=units,
            global_mem_size=gigabytes << 30,
            host_unified_memory=is_built_in,
            driver_version=version,
        )

    best_first = [
        fake("GPU", 1, 46, 8),
        fake("GPU", 1, 28, 12),
        fake("GPU", 2, 128, 6),
        fake("GPU", 2, 96, 30, is_built_in=True),
        fake("CPU", 3, 64, 20, version="10.1"),
        fake("CPU", 4, 64, 64, version="3.0-rc2"),
        fake("CPU", 5, 128, 64, version="2026.20", driver="Intel(R) OpenCL"),
    ]
    assert device.ranked(best_first[::-1]) == best_first


@pytest.mark.parametrize(
    ("source", "cause"),
    [("nonsense", "cannot compile"), ("#error unknown target CPU", "older than the CPU")],
)
def test_a_failed_build_is_explained(source, cause):
    with pytest.raises(nnkit.NNKitError, match=cause):
        device.build(device.default_context(), source)


def test_no_device_is_one_message(tmp_path):
    without_drivers = (
        "import pyopencl, nnkit.cli\n"
        "def no_driver(): raise pyopencl.LogicError('PLATFORM_NOT_FOUND_KHR')\n"
        "pyopencl.get_platforms = no_driver\n"
        "nnkit.cli.main()"
    )
    (tmp_path / "model.tflite").write_bytes(small_network())
    command = [sys.executable, "-c", without_drivers, "run", "model.tflite", "-b", "opencl"]
    env = {key: value for key, value in os.environ.items() if key != "PYOPENCL_CTX"}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 2
    [message] = result.stderr.splitlines()
    assert "no OpenCL device" in message
    assert "'pocl' extra" in message
