import numpy as np
import pytest

import nnkit
from benchmarks.faults import SAMPLES
from benchmarks.planting import opened
from nnkit import edits, passes
from nnkit.ops import Interpreter
from tests.support.tflite_files import load_bytes, noise, small_network, with_wrong_weight


@pytest.fixture(scope="module")
def model():
    return load_bytes(small_network())


def rows(first, second):
    table = nnkit.diff(first, second)
    return list(zip(table["change"], table["layer"].fillna(table["op"]), strict=True))


def test_layers_added_removed_and_changed_are_found_without_a_run(model, monkeypatch):
    edited = load_bytes(with_wrong_weight(small_network(), "project")).apply(
        edits.insert("mean", "Neg"),
        edits.bypass("scale"),
        edits.set_attributes("depthwise", dilations=(2, 2)),
    )
    monkeypatch.delattr(Interpreter, "run")
    assert rows(model, edited) == [
        ("changed", "depthwise"),
        ("changed", "project"),
        ("removed", "scale"),
        ("added", "Neg"),
    ]
    details = nnkit.diff(model, edited)["detail"]
    assert "dilations is [1, 1] here, but [2, 2] there" in details[0]
    assert "project/weights[" in details[1]


def test_another_op_or_size_is_a_change(model):
    table = nnkit.diff(model, model.apply(edits.replace("add", "Sub")))
    assert table[["layer", "detail"]].values.tolist() == [["add", "it has Add here, but Sub there"]]
    narrower = model.apply(edits.replace_weight("stem/weights", noise(6, 1, 1, 3)))
    assert "[6, 3, 3, 3] here, but [6, 1, 1, 3] there" in nnkit.diff(model, narrower)["detail"][0]


def test_a_change_of_layout_only_adds_transposes(model):
    assert set(rows(model, model.apply(passes.to_nchw))) == {("added", "Transpose")}


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_names_do_not_matter(suffix, tmp_path):
    path, scrambled = (SAMPLES / "digits_inception").with_suffix(suffix), tmp_path / f"m{suffix}"
    file, rng = opened(path), np.random.default_rng(0)
    site = [site for site in file.sites() if site.kind == "activation"][4]
    site.plant(rng)
    file.save_scrambled(scrambled, rng)
    [(_, layer)] = [
        row for row in rows(nnkit.load(path), nnkit.load(scrambled)) if row[0] != "added"
    ]
    assert layer == site.layer


def test_two_formats_differ_in_no_convolution():
    models = (nnkit.load(SAMPLES / f"digits_inception.{suffix}") for suffix in ("tflite", "onnx"))
    assert not nnkit.diff(*models)["op"].str.contains("conv", case=False).any()
