"""Float models against onnxruntime's dynamic quantization of them: blame, work and progress."""

import io
import sys
import threading

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import nnkit
from nnkit.comparison.align import layouts
from nnkit.comparison.layerwise import LayerComparer
from nnkit.ops import Kernel
from tests.passes.drafting import OnnxSketch

TOKENS, WIDTH = 24, 64


def encoder(blocks, seed=0, faulty=None):
    """Like a trained one, it has keys whose bias is far below the error of rounding."""
    d = OnnxSketch(seed)
    x = d.input(1, TOKENS, WIDTH)

    def dense(x, name, bias=0.3):
        weights = d.noise(WIDTH, WIDTH) / 8 * (2 if name == faulty else 1)
        y = d.MatMul(x, weights, name=name)
        return d.Add(y, d.noise(WIDTH) * bias) if bias else y

    def heads(x, *perm):
        return d.Transpose(d.Reshape(x, [1, TOKENS, 4, -1]), perm=perm)

    for block in range(blocks):
        normal = d.LayerNormalization(x, np.ones(WIDTH, "f"))
        query = heads(dense(normal, f"query{block}"), 0, 2, 1, 3)
        key = heads(dense(normal, f"key{block}", bias=1e-3), 0, 2, 3, 1)
        value = heads(dense(normal, f"value{block}", bias=0), 0, 2, 1, 3)
        mixed = d.MatMul(d.Softmax(d.Div(d.MatMul(query, key), 4.0)), value)
        mixed = d.Reshape(d.Transpose(mixed, perm=[0, 2, 1, 3]), [1, TOKENS, WIDTH])
        x = d.Add(x, dense(d.Tanh(dense(mixed, f"hidden{block}")), f"out{block}"))
    return d.proto(x), d.feeds


@pytest.fixture
def twins(tmp_path):
    def made(blocks, seed=0, faulty=None):
        proto, feeds = encoder(blocks, seed)
        onnx.save(proto, tmp_path / "float.onnx")
        twin = encoder(blocks, seed, faulty)[0]
        quantize_dynamic(twin, tmp_path / "int.onnx", weight_type=QuantType.QUInt8)
        return [nnkit.load(tmp_path / x) for x in ("float.onnx", "int.onnx")], feeds

    return made


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or function(*given))
    return calls


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("seed", range(3))
def test_no_layer_of_a_sound_twin_is_blamed(twins, seed, order):
    models, feeds = twins(3, seed)
    report = nnkit.compare(*models[::order], inputs=feeds)
    assert (report.result, report.culprits) == ("equal", [])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("layer", ["value1", "hidden0", "out1"])
def test_a_wrong_layer_is_blamed_and_its_scales_are_not(twins, layer, order):
    models, feeds = twins(2, faulty=layer)
    report = nnkit.compare(*models[::order], inputs=feeds)
    assert report.culprits == [layer]
    assert "Mul only" not in report.diagnosis[layer]


def test_unscaled_sums_are_not_tried_against_real_numbers(twins, monkeypatch):
    models, feeds = twins(4)
    runs, samples = (
        counted(monkeypatch, Kernel, "__call__"),
        counted(monkeypatch, layouts, "sample"),
    )
    nnkit.compare(*models, inputs=feeds)
    nodes = sum(len(model.graph.nodes) for model in models)
    assert len(runs) < 3 * nodes
    assert len(samples) < 5 * nodes


def test_a_refuted_trial_does_not_run_the_layers_after_it(monkeypatch):
    """Each block has a product that only the Div after it makes equal to the other model's."""

    def chain(factor):
        d = OnnxSketch()
        x = d.input(8, 16)
        for _ in range(30):
            x = d.Sin(d.Div(d.MatMul(x, d.noise(16, 16) / 4 * factor), factor))
        return d.load(x), d.feeds

    (first, feeds), (second, _) = chain(8.0), chain(64.0)
    runs = counted(monkeypatch, Kernel, "__call__")
    assert nnkit.compare(first, second, inputs=feeds).ok
    assert len(runs) < 5 * len(second.graph.nodes)


@pytest.mark.parametrize("place", ["terminal", "notebook"])
@pytest.mark.parametrize("is_given", [True, False])
def test_one_slow_input_shows_a_bar(twins, monkeypatch, place, is_given):
    models, feeds = twins(1)
    screen, has_shown, blame = io.StringIO(), threading.Event(), LayerComparer.blame
    screen.isatty = lambda: place == "terminal"
    screen.flush = lambda: "Comparing" in screen.getvalue() and has_shown.set()
    monkeypatch.setattr(sys, "stderr" if place == "terminal" else "stdout", screen)
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    if place == "terminal":
        monkeypatch.delitem(sys.modules, "ipykernel")
    monkeypatch.setattr("nnkit.progress._DELAY", 0.001)
    monkeypatch.setattr(LayerComparer, "blame", lambda *x: has_shown.wait(30) and blame(*x))
    assert nnkit.compare(*models, inputs=feeds if is_given else None).ok
    assert has_shown.is_set()


@pytest.mark.parametrize(("is_terminal", "delay"), [(True, 1000), (False, 0.001)])
def test_a_quick_comparison_and_a_log_get_no_bar(twins, monkeypatch, is_terminal, delay):
    (models, feeds), screen = twins(1), io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr("nnkit.progress._DELAY", delay)
    nnkit.compare(*models, inputs=feeds)
    assert screen.getvalue() == ""
