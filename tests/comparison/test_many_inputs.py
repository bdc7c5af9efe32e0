import tracemalloc

import numpy as np
import pytest
from PIL import Image

import nnkit
from benchmarks.faults import SAMPLES
from tests.support.graphs import one_op
from tests.support.oracles import LiteRT
from tests.support.tflite_files import (
    load_bytes,
    noise,
    pack,
    small_network,
    unpack,
    with_wrong_weight,
)

IMAGES = [noise(1, 12, 12, 3, seed=seed) * (1 + seed % 3) for seed in range(8)]


def test_worst_and_mean_errors_and_top1_are_those_that_litert_sees():
    files = small_network(), with_wrong_weight(small_network(), "logits", -0.2)
    report = nnkit.compare(*map(load_bytes, files), inputs=iter(IMAGES))
    good, bad = (np.array([LiteRT(f, {"image": x})["scores"][0] for x in IMAGES]) for f in files)
    errors = np.abs(good - bad).max(axis=1) / good.max(axis=1)
    row = report.table.iloc[-1]
    assert (report.culprits, report.input_count) == (["logits"], 8)
    assert [row["accumulated"], row["mean_accumulated"]] == pytest.approx(
        [errors.max(), errors.mean()], 1e-3
    )
    assert report.worst_input == str(errors.argmax())
    assert report.top1_agreement == np.mean(good.argmax(axis=1) == bad.argmax(axis=1))


def test_each_kind_of_tensors_is_of_the_input_that_its_column_is_of():
    def model(first, second):
        b = nnkit.Builder()
        x = b.op("Mul", b.input("x", (1, 2)), np.float32(first), name="a")
        return b.build(b.op("Mul", x, np.float32(second), name="b"))

    inputs = [np.float32([[1, 0]]), np.float32([[0, 1]])]
    report = nnkit.compare(model([2, 2], [3, 3]), model([10, 2], [3, 6]), inputs=inputs)
    row = report.table.set_index("layer").loc["b"]
    assert (row["worst_input"], row["isolated"], row["accumulated"]) == ("1", 1, 4)
    assert np.ravel(report.tensors("b", isolated=True)).tolist() == [0, 6, 0, 12]
    assert np.ravel(report.tensors("b")).tolist() == [6, 0, 30, 0]


def test_top1_agreement_counts_inputs():
    rows = [np.float32([[3, 2.5 - i]]) for i in range(4)]
    report = nnkit.compare(
        one_op("Add", rows[0], [0, 0]), one_op("Add", rows[0], [0, 1]), inputs=rows
    )
    assert report.top1_agreement == 0.75


def test_a_blank_input_among_others_does_no_harm():
    models = [nnkit.load(SAMPLES / f"digits_mobilenet.{x}") for x in ("tflite", "onnx")]
    assert nnkit.compare(*models, inputs=[np.zeros((1, 8, 8, 1), "f4"), noise(1, 8, 8, 1)]).ok


def test_memory_does_not_grow_with_the_inputs():
    model = one_op("Abs", noise(300, 300))

    def peak(count):
        tracemalloc.start()
        nnkit.compare(model, model, inputs=(noise(300, 300, seed=seed) for seed in range(count)))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(2)  # imports
    assert peak(40) < 1.3 * peak(4)


def test_a_folder_of_images_is_preprocessed(tmp_path):
    Image.new("RGB", (30, 20), (255, 0, 51)).save(tmp_path / "a.PNG")
    (tmp_path / "notes.txt").write_text("no image")
    (tmp_path / "._a.png").write_text("what macOS leaves")
    model = one_op("Identity", noise(1, 4, 4, 3))

    def pixel(**options):
        with pytest.warns(UserWarning, match="skipped 'notes.txt';"):
            report = nnkit.compare(model, model, inputs=tmp_path, preprocess=options)
        assert (report.input_count, report.worst_input) == (1, str(tmp_path / "a.PNG"))
        return report.tensors("y")[0][0, 0, 0]

    assert pixel() == pytest.approx([1, -1, -0.6])
    assert pixel(range=(0, 255), bgr=True, crop=True) == pytest.approx([51, 0, 255])
    assert pixel(mean=(0.5, 0, 0.1), std=0.5) == pytest.approx([1, 0, 0.2])


def test_a_bad_input_is_named(tmp_path):
    model = one_op("Abs", noise(3))
    np.save(tmp_path / "1.npy", noise(3))
    np.save(tmp_path / "2.npy", noise(4))
    with pytest.raises(nnkit.NNKitError, match=r"2\.npy: .* of shape"):
        nnkit.compare(model, model, inputs=tmp_path)
    with pytest.raises(nnkit.NNKitError, match="empty"):
        nnkit.compare(model, model, inputs=iter([]))


def test_the_ranking_starts_with_the_layer_that_quantization_damages_most():
    coarse = unpack((SAMPLES / "digits_mobilenet_int8.tflite").read_bytes())
    graph = coarse.subgraphs[0]
    weights = coarse.buffers[graph.tensors[graph.operators[2].inputs[1]].buffer].data.view(np.int8)
    weights[:] = np.round(weights / 31) * 31
    first = nnkit.load(SAMPLES / "digits_mobilenet.tflite")
    images = list(np.load(SAMPLES / "digits.npz")["images"][:30, None])
    ranking = nnkit.compare(first, load_bytes(pack(coarse)), inputs=images).ranking
    assert ranking.index[0] == 2
    assert ranking["effect"].is_monotonic_decreasing
