"""Outside runtimes, float64 and dumps as sides of a comparison."""

import json

import numpy as np
import pytest

import nnkit
from benchmarks.faults import SAMPLES
from nnkit import passes
from nnkit.ops import OPS
from tests.support.graphs import one_op
from tests.support.oracles import LiteRT, assert_layers_match
from tests.support.tflite_files import load_bytes, noise, small_network, with_wrong_weight

INPUTS = {"image": noise(1, 12, 12, 3)}
LAYERS = ["stem", "expand", "depthwise", "project", "add", "scale", "mean", "logits", "scores"]


@pytest.fixture(scope="module")
def model():
    return load_bytes(small_network())


@pytest.mark.parametrize(
    ("file", "side"),
    [
        ("digits_inception.tflite", "litert"),
        ("digits_inception.tflite", "litert:xnnpack"),
        ("digits_mobilenet_int8.tflite", "litert:optimized"),
        ("digits_inception.onnx", "onnxruntime"),
        ("digits_inception.onnx", "float64"),
    ],
)
def test_a_side_shows_every_layer(file, side):
    model = nnkit.load(SAMPLES / file)
    for backends in ("numpy", side), (side, "numpy"):
        report = nnkit.compare(model, backends=backends)
        assert report.ok
        assert set(report.table["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("file", "side"),
    [
        ("tflite/mobilenet_v1_0.25_128_quant.tflite", "litert"),
        ("tflite/selfie_segmentation.tflite", "litert"),
        ("tflite/okay_nabu.tflite", "litert:optimized"),
        ("onnx/derived_cls_qdq.onnx", "onnxruntime"),
        ("onnx/derived_fastestdet_op21_external.onnx", "onnxruntime"),
    ],
)
def test_published_models_agree_with_their_runtimes(corpus, file, side):
    nnkit.compare(nnkit.load(corpus / file), backends=("numpy", side)).assert_ok()


def test_a_runtime_is_a_backend_like_any_other(model):
    assert_layers_match(model.run(INPUTS, "litert", keep="all"), LiteRT(small_network(), INPUTS))


def test_a_runtime_of_another_format_runs_an_export(model):
    report = nnkit.compare(model.apply(passes.to_nchw), backends=("numpy", "onnxruntime"))
    assert report.ok
    assert report.sides[1].endswith("onnxruntime, as exported")


def test_two_runtimes_on_two_files_blame_only_the_wrong_layer(model, tmp_path):
    load_bytes(with_wrong_weight(small_network(), "expand")).save(tmp_path / "broken.onnx")
    broken = nnkit.load(tmp_path / "broken.onnx")
    assert nnkit.compare(model, broken, backends=("litert", "onnxruntime")).culprits == ["expand"]


def test_float16_storage_gets_the_tolerance_of_float16(model, opencl):
    report = nnkit.compare(model, backends=("numpy", "opencl:storage=float16"))
    assert report.ok
    assert report.table["isolated"].max() > 1e-4


def test_the_runtime_is_not_nnkit_in_disguise(model, monkeypatch):
    monkeypatch.setattr(OPS["Mul"], "run", lambda self, a, b: a * b * np.float32(1.01))
    assert nnkit.compare(model, backends=("numpy", "litert")).culprits == ["scale"]


def dumped(layer=None):
    """LiteRT's tensors, on a device that has a wrong weight in `layer`."""
    run = LiteRT(with_wrong_weight(small_network(), layer) if layer else small_network(), INPUTS)
    return {name: run[name] for name in ("image", *LAYERS)}


def as_npz(tensors, folder):
    np.savez(folder / "dump.npz", **tensors)
    return folder / "dump.npz"


def as_files(tensors, folder):
    for name, array in tensors.items():
        np.save(folder / f"{name}.npy", array)
    return folder


def as_raw_files(tensors, folder):
    for name, array in tensors.items():
        array.tofile(folder / f"{name}.bin")
    return str(folder)


def as_listed_files(tensors, folder):
    names = {f"{i}.npy": name for i, name in enumerate(tensors) if name != "project"}
    for file, name in names.items():
        np.save(folder / file, tensors[name])
    np.save(folder / "stale.npy", noise(1, 6, 6, 6))
    (folder / "names.json").write_text(json.dumps(names))
    return folder


def as_numbered_nchw(tensors, folder):
    turned = (x.transpose(0, 3, 1, 2) if x.ndim == 4 else x for x in tensors.values())
    return as_files({f"t{i}" if i else "image": x for i, x in enumerate(turned)}, folder)


@pytest.mark.parametrize(
    "form", [as_npz, as_files, as_raw_files, as_listed_files, as_numbered_nchw]
)
@pytest.mark.parametrize("layer", [None, "expand"])
def test_a_dump_is_a_side_and_brings_its_inputs(model, form, layer, tmp_path):
    report = nnkit.compare(model, form(dumped(layer), tmp_path))
    assert (report.ok, report.culprits) == (not layer, [layer] if layer else [])
    assert (report.table["status"] == "not compared").sum() == (form is as_listed_files)


def test_float64_says_which_side_is_nearer_the_truth(model):
    for backends, nearer in (
        (("numpy", dumped("stem")), "first"),
        ((dumped("stem"), "litert"), "second"),
    ):
        why = nnkit.compare(model, backends=backends).diagnosis["stem"]
        assert f"the {nearer} side is nearer to float64" in why


def test_a_dump_without_the_output_is_not_ok(model):
    report = nnkit.compare(model, {k: x for k, x in dumped().items() if k != "scores"})
    assert (report.ok, report.culprits) == (False, [])
    assert "'scores' was not recorded" in report.verdict


@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        ("{", "cannot read"),
        ('["a.npy"]', "must give"),
        ('{"absent.npy": "stem"}', "absent.npy"),
        ('{"a.npy": "stem", "b.npy": "stem"}', "twice"),
        ('{"a.npy": "stem"}', "lacks the input 'image'"),
    ],
)
def test_a_bad_dump_is_refused(model, listing, cause, tmp_path):
    as_files({"a": noise(3), "b": noise(3)}, tmp_path)
    (tmp_path / "names.json").write_text(listing)
    with pytest.raises(nnkit.NNKitError, match=cause):
        nnkit.compare(model, tmp_path)


@pytest.mark.parametrize(
    ("change", "result"),
    [
        (np.ravel, "equal"),
        (np.float16, "equal"),
        (np.transpose, "different"),
        (lambda y: y.reshape(4, 4), "different"),
    ],
)
def test_a_dumped_output_may_be_flat_or_narrow_but_not_rearranged(change, result):
    x = noise(2, 8)
    assert nnkit.compare(one_op("Tanh", x), {"x": x, "y": change(np.tanh(x))}).result == result
