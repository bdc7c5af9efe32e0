"""What a report holds, and the files that it writes."""

import csv

import numpy as np
import onnx
import pytest

import nnkit
from nnkit import passes
from tests.support.graphs import one_op
from tests.support.oracles import LiteRT, assert_close, run_onnxruntime
from tests.support.tflite_files import load_bytes, noise, small_network, with_wrong_weight

X = np.float32([[3, 0], [0, 4]])


@pytest.fixture(scope="module")
def report():
    broken = load_bytes(with_wrong_weight(small_network(), "expand"))
    return nnkit.compare(load_bytes(small_network()), broken)


def row_for(offsets):
    second = one_op("Add", X, np.float32(offsets))
    return nnkit.compare(one_op("Add", X, 0), second, inputs=X).table.iloc[0]


def test_the_metrics():
    row = row_for([[0, 0], [0.5, 0]])
    columns = ["isolated", "max_abs", "mean_abs", "cosine", "sqnr"]
    assert row[columns].tolist() == pytest.approx([0.125, 0.5, 0.125, 5 / 25.25**0.5, 20])
    assert row["worst_index"] == (1, 0)
    row = row_for([[np.nan, np.inf], [-np.inf, 0]])
    assert row[["nan_first", "nan_second", "inf_first", "inf_second"]].tolist() == [0, 1, 0, 2]


def test_the_assertion_says_what_differs(report):
    with pytest.raises(
        AssertionError, match=r"Different at 'expand'.*\n  expand: expand/weights\["
    ):
        report.assert_ok()


def test_the_plot_marks_the_culprit(report):
    [axes] = (figure := report.plot()).axes
    marks = {line.get_label(): list(line.get_xdata()) for line in axes.lines}
    assert (marks["culprit"], len(marks["isolated"])) == ([1], 9)
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["=1+1", "-2", "@a", "a;=b", 'é,"\n$x^$'])
def test_a_name_stays_text_in_a_spreadsheet_and_a_plot(name, tmp_path):
    def model(offset):
        b = nnkit.Builder()
        return b.build(b.op("Add", b.input("x", (3,)), offset, name=name))

    report = nnkit.compare(model(0), model(1))
    report.save(tmp_path / "report.csv")
    with (tmp_path / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["layer"].replace("'", ""), row["status"]) == (name, "culprit")
    assert not any(cell.startswith(tuple("=+-@")) for cell in row["layer"].split(";"))
    report.plot()._repr_png_()


def test_another_extension_is_refused(report, tmp_path):
    with pytest.raises(nnkit.NNKitError, match=r"\.csv"):
        report.save(tmp_path / "report.txt")


def test_a_reproducer_gives_both_results_again_in_each_sides_own_runtime(tmp_path):
    broken = load_bytes(with_wrong_weight(small_network(), "depthwise"))
    broken.apply(passes.to_nchw).save(tmp_path / "broken.onnx")
    report = nnkit.compare(load_bytes(small_network()), nnkit.load(tmp_path / "broken.onnx"))
    folder = report.save_reproducer(tmp_path / "bug")

    def arrays(stem):
        return dict(np.load(folder / f"{stem}.npz"))

    first = LiteRT((folder / "first.tflite").read_bytes(), arrays("first_inputs")).outputs
    second = run_onnxruntime(onnx.load(folder / "second.onnx"), arrays("second_inputs"))
    for stem, results in (("first", first), ("second", second)):
        [(name, expected)] = arrays(f"{stem}_outputs").items()
        assert_close(results[name], expected)
    assert nnkit.load(folder / "first.tflite").summary()["layer"].tolist() == ["depthwise"]
    assert report.diagnosis["depthwise"] in (folder / "README.txt").read_text("utf-8")
    with pytest.raises(nnkit.NNKitError, match="it exists"):
        report.save_reproducer(folder)


def test_without_a_culprit_there_is_nothing_to_reproduce(tmp_path):
    model = one_op("Abs", noise(3))
    with pytest.raises(nnkit.NNKitError, match="no culprit"):
        nnkit.compare(model, model).save_reproducer(tmp_path)
