"""Of many inputs, only some are compared in full. No fault may slip through for that."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from benchmarks import verdicts
from benchmarks.faults import SAMPLES
from nnkit.comparison import blame, comparer, layerwise
from tests.support.tflite_files import noise

DIGITS = [image[None] for image in np.load(SAMPLES / "digits.npz")["images"][:40]]


def digits(suffix):
    return nnkit.load(SAMPLES / f"digits_mobilenet{suffix}")


@pytest.mark.parametrize("suffixes", [(".tflite", ".onnx"), ("_int8.tflite", ".onnx")])
def test_the_table_is_that_of_a_full_comparison_of_each_input(monkeypatch, suffixes):
    table = nnkit.compare(*map(digits, suffixes), inputs=DIGITS[:8]).table
    monkeypatch.setattr(comparer, "_MAX_SCREENS", 0)
    full = nnkit.compare(*map(digits, suffixes), inputs=DIGITS[:8]).table
    pd.testing.assert_frame_equal(table, full, rtol=1e-4, atol=0)


class Board:
    """Shows all layers, and gets one element of one of them wrong on one call."""

    def __init__(self, model, layer, call, error):
        self.runner, self.fault, self.calls = model.compile(), (layer, call, error), 0

    def __call__(self, inputs):
        tensors, (layer, call, error) = self.runner.run(inputs, keep="all"), self.fault
        if self.calls == call:
            tensors[layer].flat[0] += error * np.abs(tensors[layer]).max()
        self.calls += 1
        return tensors


@pytest.mark.parametrize("other", [".onnx", "_int8.tflite"])
def test_equal_models_are_aligned_once_and_diagnosed_seldom(monkeypatch, other):
    monkeypatch.setattr(layerwise, "align", align := Mock(wraps=layerwise.align))
    monkeypatch.setattr(blame, "measure", measure := Mock(wraps=blame.measure))
    report = nnkit.compare(digits(".tflite"), digits(other), inputs=DIGITS)
    assert report.ok and align.call_count <= 2
    assert measure.call_count < 2 * len(report.table) * len(DIGITS) / 4
    assert report.ranking["effect"].notna().all()


@pytest.mark.parametrize("other", [".onnx", "_int8.tflite"])
def test_accumulated_errors_are_those_of_all_inputs(other):
    models, inputs = (digits(".tflite"), digits(other)), DIGITS[:8]
    table = nnkit.compare(*models, inputs=inputs).table
    each = np.array([nnkit.compare(*models, inputs=x).table["accumulated"] for x in inputs])
    np.testing.assert_allclose(table["accumulated"], each.max(0), 1e-5)
    np.testing.assert_allclose(table["mean_accumulated"], each.mean(0), 1e-5)


@given(st.integers(1, 7), st.integers(0, 100), st.sampled_from([3e-4, 1, np.nan]))
def test_a_fault_on_one_call_that_no_output_shows_is_found(call, row, error):
    model = digits(".tflite")
    inner = list(model.run(DIGITS[0], keep="all"))[:-1]
    board = Board(model, layer := inner[row % len(inner)], call, error)
    report = nnkit.compare(model, board, inputs=DIGITS[:8])
    assert report.culprits[0] == layer
    assert report.table.set_index("layer").loc[layer, "worst_input"] == str(call)
    assert board.calls == 8


def clipped(limit):
    b = nnkit.Builder()
    y = b.op("Mul", b.input("x", (1, 64)), np.float32(2), name="doubled")
    y = b.op("Clip", y, np.float32(-100), np.float32(limit), name="clipped")
    return b.build(b.op("Sin", y, name="y"))


def test_tensors_that_are_equal_only_on_the_first_input_are_no_fault():
    inputs = [noise(1, 64, seed=seed) * (0.1 if seed < 2 else 10) for seed in range(6)]
    assert nnkit.compare(clipped(6), clipped(6), inputs=inputs).ok


def test_weights_behind_a_blank_first_input_are_still_compared():
    def model(unseen):
        b, weights = nnkit.Builder(), noise(4, 4)
        weights[3, 0] = unseen
        y = b.op("Relu", b.input("x", (1, 4)))
        y = b.op("MatMul", y, weights, name="dense")
        return b.build(b.op("Add", y, noise(4)))

    inputs = np.float32([[[-1, -2, -3, -4]], [[1, 2, 3, -4]]])
    assert nnkit.compare(model(1), model(2), inputs=list(inputs)).culprits == ["dense"]


def test_a_fault_below_the_noise_of_quantizing_is_found_on_its_one_input():
    def model(rounds):
        b = nnkit.Builder()
        y = b.op("Mul", x := b.input("x", (1, 256)), np.float32(2), name="doubled")
        if rounds:
            grid = np.float32(0.05), np.int8(0)
            y = b.op("DequantizeLinear", b.op("QuantizeLinear", y, *grid), *grid)
        y = b.op("Add", b.op("Sin", y, name="sine"), x, name="sum")
        return b.build(b.op("Cos", y, name="y"))

    inputs = [noise(1, 256, seed=seed) for seed in range(6)]
    assert nnkit.compare(model(False), model(True), inputs=inputs).ok
    for call in range(1, 6):
        board = Board(model(True), "sum", call, 1e-3)
        report = nnkit.compare(model(False), model(True), backends=("numpy", board), inputs=inputs)
        assert report.culprits[0] == "sum"


def test_a_known_culprit_does_not_have_each_input_aligned(monkeypatch):
    monkeypatch.setattr(layerwise, "align", align := Mock(wraps=layerwise.align))
    inputs = [noise(1, 64, seed=seed) * 10 for seed in range(20)]
    assert nnkit.compare(clipped(6), clipped(5), inputs=inputs).culprits == ["clipped"]
    assert align.call_count == 1


def test_a_planted_fault_is_found_among_inputs_that_are_too_small_to_show_it(monkeypatch):
    def compared(first, second, feeds, _):
        inputs = [
            {name: x * np.asarray(size, x.dtype) for name, x in feeds.items()}
            for size in (0.01, 0.02, 1, 0.03)
        ]
        return nnkit.compare(nnkit.load(first), nnkit.load(second), inputs=inputs)

    monkeypatch.setattr(verdicts, "_compared", compared)
    trials = verdicts.trials(verdicts.faulty_trial, 16, seed=500)
    assert {trial.result for _, trial in trials} == {"different"}
