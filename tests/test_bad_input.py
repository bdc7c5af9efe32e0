"""Files that are not what they seem, limits, and accidents."""

import gzip
import io
import os
import pickle
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import nnkit
from nnkit.cli import main
from nnkit.data.feeds import seeded_feeds
from tests.support.oracles import assert_all_close

SAMPLE = Path(__file__).parents[1] / "sample_models/digits_mobilenet"
MODELS = {
    ".tflite": "TFLite",
    ".onnx": "ONNX model",
    ".prototxt": "Caffe prototxt",
    ".caffemodel": "Caffe model's weights",
}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
formats = pytest.mark.parametrize("suffix", MODELS)


def impostors():
    photo, archive = io.BytesIO(), io.BytesIO()
    Image.new("RGB", (9, 9)).save(photo, "JPEG")
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("model", "weights")
    return {
        "Git LFS pointer": POINTER,
        "web page": b"\n\n<!DOCTYPE html>\n<html></html>",
        "an image": photo.getvalue(),
        "zip archive": archive.getvalue(),
        "gzip archive": gzip.compress(b"model"),
        "pickle": pickle.dumps([1]),
    } | {kind: SAMPLE.with_suffix(suffix).read_bytes() for suffix, kind in MODELS.items()}


def copied(folder, suffix):
    for each in (".prototxt", ".caffemodel") if "Caffe" in MODELS[suffix] else [suffix]:
        shutil.copy(SAMPLE.with_suffix(each), folder / f"модель 1{each}")
    return folder / f"модель 1{suffix}"


@formats
def test_a_file_is_told_what_it_looks_like(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    for kind, data in impostors().items():
        if kind != MODELS[suffix]:
            path.write_bytes(data)
            with pytest.raises(nnkit.NNKitError, match=f"{path.name}: it looks like .*{kind}"):
                nnkit.load(path)


@formats
def test_a_file_that_is_missing_empty_cut_off_or_a_folder(tmp_path, suffix):
    path, data = tmp_path / f"model{suffix}", SAMPLE.with_suffix(suffix).read_bytes()
    for prepare, cause in [
        (lambda: None, "No such file"),
        (lambda: path.write_bytes(b""), "empty"),
        (lambda: path.write_bytes(data[:2001]), "cut off|in line"),
        (lambda: (path.unlink(), path.mkdir()), "directory"),
    ]:
        prepare()
        with pytest.raises(nnkit.NNKitError, match=cause):
            nnkit.load(path)


def test_weights_that_are_a_pointer(tmp_path):
    prototxt, external = copied(tmp_path, ".prototxt"), tmp_path / "external.onnx"
    proto = onnx.load(SAMPLE.with_suffix(".onnx"))
    onnx.save(proto, external, save_as_external_data=True, location="weights")
    for path, weights in (prototxt, prototxt.with_suffix(".caffemodel")), (external, "weights"):
        (tmp_path / weights).write_bytes(POINTER)
        with pytest.raises(nnkit.NNKitError, match=f"{Path(weights).name}.*Git LFS pointer"):
            nnkit.load(path)


@formats
def test_a_model_outlives_its_files(tmp_path, suffix):
    model, untouched = nnkit.load(copied(tmp_path, suffix)), nnkit.load(SAMPLE.with_suffix(suffix))
    for path in tmp_path.iterdir():
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
        path.unlink()
    inputs = seeded_feeds(model.graph, 0)
    assert_all_close(model.run(inputs), untouched.run(inputs))


@pytest.mark.parametrize("how", ["overwritten", "with its old times", "relinked", "deleted"])
@pytest.mark.parametrize("age", [0, 60])
def test_a_runtime_never_gets_external_data_that_has_changed(tmp_path, how, age):
    proto, data = onnx.load(SAMPLE.with_suffix(".onnx")), tmp_path / "net.data"
    onnx.save(proto, tmp_path / "net.onnx", save_as_external_data=True, location=data.name)
    os.utime(data, (time.time() - age,) * 2)
    if how == "relinked":
        data.symlink_to(data.rename(tmp_path / "first"))
    model, status = nnkit.load(tmp_path / "net.onnx"), data.stat()
    inputs = seeded_feeds(model.graph, 0)
    expected = model.run(inputs)
    if how != "relinked":
        assert nnkit.compare(model, backends=("numpy", "onnxruntime")).ok

    if how in ("relinked", "deleted"):
        data.unlink()
    if how == "relinked":
        data.symlink_to(tmp_path / "second")
    if how != "deleted":
        data.write_bytes(bytes(status.st_size))
    if how == "with its old times":
        os.utime(data, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(nnkit.NNKitError, match=r"net\.data has changed since it was loaded"):
        nnkit.compare(model, backends=("numpy", "onnxruntime"))
    assert_all_close(model.run(inputs), expected)


@formats
def test_the_limit_on_a_graph_can_be_raised(monkeypatch, suffix):
    monkeypatch.setattr(nnkit.limits, "ops", 5)
    path = str(SAMPLE.with_suffix(suffix))
    with pytest.raises(nnkit.NNKitError, match=r"beyond the limit of 5 \(nnkit.limits.ops"):
        nnkit.load(path)
    assert CliRunner().invoke(main, ["--limit", "ops=500", "info", path]).exit_code == 0


@pytest.mark.parametrize("setting", ["opps=5", "ops=many", "ops=0", "ops"])
def test_a_limit_that_makes_no_sense(setting):
    result = CliRunner().invoke(main, ["--limit", setting, "info", f"{SAMPLE}.onnx"])
    assert result.exit_code == 2 and nnkit.limits.ops == 500_000


@pytest.mark.parametrize("rows", [100, "any"])
def test_a_tensor_beyond_the_limit_is_never_made(monkeypatch, rows):
    b = nnkit.Builder()
    model = b.build(b.op("Add", b.input("x", (rows, 1)), np.ones(100, np.float32), name="wide"))
    monkeypatch.setattr(nnkit.limits, "tensor_bytes", 39_999)
    with pytest.raises(nnkit.NNKitError, match=r"'wide'.* 40,000 bytes.*tensor_bytes"):
        model.run(np.ones((100, 1), np.float32))
    nnkit.limits.tensor_bytes += 1
    assert model.run(np.ones((100, 1), np.float32))["wide"].sum() == 20_000


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
@pytest.mark.parametrize("accident", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_accident_in_a_save_leaves_the_old_file(tmp_path, monkeypatch, suffix, accident):
    def fail(_):
        raise accident

    (path := tmp_path / f"old{suffix}").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises((KeyboardInterrupt, nnkit.NNKitError)):
        nnkit.load(SAMPLE.with_suffix(".tflite")).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_threads_do_not_disturb_each_other(backend):
    model = nnkit.load(SAMPLE.with_suffix(".tflite"))
    inputs = [seeded_feeds(model.graph, seed) for seed in range(40)]
    runners = [model.compile(backend), model.compile(backend)]
    expected = [runners[0].run(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: runners[i % 2].run(inputs[i]), range(len(inputs)))
        for result, alone in zip(results, expected, strict=True):
            assert_all_close(result, alone)


def test_an_array_file_that_holds_a_pickle_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    result = CliRunner().invoke(main, ["run", f"{SAMPLE}.onnx", "-i", str(tmp_path / "x.npy")])
    assert result.exit_code == 2 and "NumPy file of numbers" in result.stderr
