"""Models that share no names, layout or fusions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from benchmarks import faults
from benchmarks.faults import SAMPLES, Pair
from nnkit import passes
from tests.passes.drafting import OnnxSketch
from tests.support.tflite_files import load_bytes, noise, small_network

FORMATS = (".tflite", ".onnx", ".prototxt", "_int8.tflite")


def assert_quiet(first, second):
    """No culprit either way round, and the first's convolutions have counterparts."""
    report = nnkit.compare(first, second)
    assert report.diagnosis == nnkit.compare(second, first).diagnosis == {}
    convolutions = report.table[report.table["op"].str.contains("conv", case=False)]
    is_lined_up = (convolutions["status"] == "ok") | convolutions["note"].str.startswith("fused")
    assert is_lined_up.all()
    return report


@pytest.mark.parametrize("name", ["digits_mobilenet", "digits_inception"])
@pytest.mark.parametrize("pair", [(0, 1), (2, 0), (2, 1), (0, 3), (1, 3), (2, 3)], ids=str)
def test_the_samples_agree_in_all_their_formats(name, pair):
    assert assert_quiet(*(nnkit.load(SAMPLES / f"{name}{FORMATS[i]}") for i in pair)).ok


@pytest.mark.parametrize(
    "name", ["mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "inception_v3"]
)
def test_full_size_models_agree_with_tf2onnx(keras_models, name):
    models = (nnkit.load(keras_models / f"{name}.{suffix}") for suffix in ("tflite", "onnx"))
    report = nnkit.compare(*models)
    assert report.ok
    assert set(report.table["status"]) == {"ok"}


@pytest.mark.parametrize(
    "files",
    [
        ("tflite/basic_pitch_nmp.tflite", "onnx/basic_pitch.onnx"),
        ("tflite/pretrainedResnet.tflite", "tflite/pretrainedResnet_quant.tflite"),
        ("onnx/hyperlpr_cls.onnx", "onnx/derived_cls_qdq.onnx"),
        ("onnx/derived_cls_qoperator.onnx", "onnx/derived_cls_qdq.onnx"),
        ("onnx/cifar_pytorch.onnx", "onnx/derived_cifar_dynquant.onnx"),
    ],
    ids=lambda files: files[1],
)
def test_published_pairs_agree(corpus, files):
    assert assert_quiet(*(nnkit.load(corpus / file) for file in files)).ok


def test_extra_box_decoding_is_unmatched(corpus):
    files = "caffe/ultraface_rfb_caffe.prototxt", "onnx/ultraface_rfb_320.onnx"
    raw, decoded = (nnkit.load(corpus / file) for file in files)
    assert nnkit.compare(raw, decoded).culprits == ["boxes"]  # one name for two things
    report = assert_quiet(raw.apply(nnkit.edits.rename("boxes", "offsets")), decoded)
    assert set(report.table["status"]) == {"ok"}
    assert (report.unmatched.first, report.unmatched.second[-1]) == ([], "boxes")
    assert (report.result, "which goes on from it" in report.verdict) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("sound", "broken"),
    [
        ("mobilenet.tflite", "mobilenet.onnx"),
        ("inception.onnx", "inception.tflite"),
        ("inception.prototxt", "inception.onnx"),
        ("mobilenet_int8.tflite", "mobilenet_int8.tflite"),
    ],
)
def test_planted_faults_are_named_exactly_under_shuffled_names(sound, broken, tmp_path):
    pair = Pair(SAMPLES / f"digits_{sound}", SAMPLES / f"digits_{broken}")
    assert [seed for seed in range(10) if not faults.trial(pair, seed, tmp_path).is_exact] == []


@given(st.sets(st.integers(0, 5), max_size=4), st.booleans(), st.integers(0, 99))
def test_any_wrong_layers_are_named_even_in_a_row(wrong, in_other_layout, seed):
    def chain(prefix, wrong):
        d = OnnxSketch()
        y = d.input(1, 4, 4, 4)
        for i in range(6):
            weights = noise(4, 4, 3, 3, seed=seed + 100 * i) / 4
            weights = weights.swapaxes(2, 3) if i in wrong else weights
            y = d.Tanh(d.Conv(y, weights, pads=[1] * 4, name=f"{prefix}{i}"), name=f"{prefix}{i}t")
        return d.load(y)

    second = chain("b", wrong)
    second = second.apply(passes.to_nhwc(io=True)) if in_other_layout else second
    assert nnkit.compare(chain("a", ()), second).culprits == [f"a{i}" for i in sorted(wrong)]


def test_a_lost_activation_is_told_from_the_wrong_layer_after_it():
    def network(prefix, is_broken):
        d = OnnxSketch()
        y = d.Conv(d.input(1, 3, 6, 6), noise(4, 3, 1, 1), name=f"{prefix}1")
        y = y if is_broken else d.Relu(y, name=f"{prefix}2")
        y = d.Conv(y, noise(4, 4, 3, 3, seed=is_broken), name=f"{prefix}3")
        return d.load(d.Conv(d.Tanh(y), noise(2, 4, 1, 1), name=f"{prefix}4"))

    sound, broken = network("a", False), network("b", True)
    assert nnkit.compare(sound, broken).culprits == ["a2", "a3"]
    assert nnkit.compare(broken, sound).culprits == ["b1", "b3"]


def test_unrelated_models_get_no_table_of_noise():
    first, second = (
        nnkit.load(SAMPLES / f"digits_{x}") for x in ("mobilenet.tflite", "inception.onnx")
    )
    report = nnkit.compare(first, second)
    assert (report.result, report.culprits) == ("different", [])
    assert "nothing lines up" in report.verdict
    assert report.table["isolated"].isna().all()


def test_models_that_only_start_alike_are_unrelated(keras_models):
    first, second = (nnkit.load(keras_models / f"mobilenet_{x}") for x in ("v1.tflite", "v2.onnx"))
    assert "nothing lines up" in nnkit.compare(first, second).verdict


def two_ways(names, swapped):
    """Two inputs and two outputs of one shape, which only their numbers tell apart."""
    b = nnkit.Builder(names)
    x, y = [b.input(name, (2, 3)) for name in names[:2]][:: -1 if swapped else 1]
    outputs = b.op("Sub", x, b.op("Abs", y), name=names[2]), b.op("Exp", x, name=names[3])
    return b.build(*outputs[:: -1 if swapped else 1])


def test_inputs_and_outputs_pair_up_in_any_order():
    report = nnkit.compare(two_ways("abcd", False), two_ways("efgh", True))
    assert report.ok
    assert report.table.set_index("layer")["counterpart"][["c", "d"]].tolist() == ["g", "h"]


def test_any_pairing_can_be_overridden():
    first, second = two_ways("abcd", False), two_ways("efgh", True)
    assert not nnkit.compare(first, second, pairs={"a": "e"}).ok
    assert nnkit.compare(first, second, pairs={"c": "h", "d": "g"}).culprits == ["c", "d"]
    table = nnkit.compare(first, second, pairs={"d": None}).table.set_index("layer")
    assert table["status"]["d"] == "not compared"
    with pytest.raises(nnkit.NNKitError, match="cannot pair 'z'"):
        nnkit.compare(first, second, pairs={"z": "g"})


def test_an_override_can_transpose():
    def negation(name, axes=None):
        b = nnkit.Builder(name)
        y = b.op("Neg", b.input("x", (3, 3)))
        return b.build(b.op("Transpose", y, perm=axes or (0, 1), name=name))

    first, second = negation("a"), negation("b", (1, 0))
    assert nnkit.compare(first, second).culprits == ["a"]
    assert nnkit.compare(first, second, pairs={"a": ("b", (1, 0))}).ok


def test_a_folded_layer_says_where_it_went():
    d = OnnxSketch()
    y = d.Conv(d.input(1, 3, 4, 4), noise(2, 3, 1, 1), name="conv")
    model = d.load(d.Relu(d.Mul(y, np.float32(3), name="scaled"), name="y"))
    report = nnkit.compare(model, model.apply(passes.fold_scales))
    assert report.ok
    assert report.table["note"].tolist() == ["fused into scaled", "", ""]


def test_a_layer_that_gives_only_zeros_is_not_taken_for_the_next():
    d = OnnxSketch()
    y = d.Gemm(d.Relu(d.Neg(d.Abs(d.input(2, 3), name="size"))), noise(3, 3))
    model = d.load(d.Mul(y, noise(3)), "size")
    assert nnkit.compare(model, model.apply(passes.fold_scales)).ok


def test_a_variance_of_zero_is_not_taken_for_the_deviations(corpus, tmp_path):
    model = nnkit.load(corpus / "onnx/magika_v1.onnx")
    model.save(tmp_path / "export.tflite")
    export = nnkit.load(tmp_path / "export.tflite")
    nnkit.compare(model, export, backends=("onnxruntime", "litert:optimized")).assert_ok()


def test_a_part_is_fed_from_where_it_was_cut():
    model = load_bytes(small_network())
    report = nnkit.compare(model, model.apply(passes.cut(inputs=["add"])))
    assert report.ok
    assert report.unmatched.first == ["stem", "expand", "depthwise", "project", "add"]


def test_noise_fits_the_side_whose_batch_is_fixed():
    model = load_bytes(small_network(), shapes={"image": ("n", 12, 12, 3)})
    assert nnkit.compare(model, model.apply(passes.fix_input_shapes(batch=3))).ok
