"""The result rests on the outputs of free runs, and no element of those hides behind another."""

import json

import numpy as np
import onnx
import pytest

import nnkit
from benchmarks import verdicts
from nnkit.backends.external.litert import LiteRTBackend
from nnkit.comparison.align import lockstep
from tests.passes.drafting import OnnxSketch
from tests.support.exports import parsed
from tests.support.graphs import one_op
from tests.support.onnx_models import load
from tests.support.tflite_files import load_bytes, noise, small_network

LOWEST = float(np.finfo(np.float32).min)
ROW = np.linspace(-1, 1, 8, dtype="f")[None]


def test_a_report_is_true_only_if_it_is_equal():
    tanh = one_op("Tanh", ROW)
    others = one_op("Tanh", ROW), one_op("Sigmoid", ROW), one_op("Mul", ROW, 0)
    reports = [nnkit.compare(*pair) for pair in zip((tanh, tanh, others[2]), others, strict=True)]
    assert [report.result for report in reports] == ["equal", "different", "inconclusive"]
    assert list(map(bool, reports)) == [report.ok for report in reports] == [True, False, False]
    assert all("the outputs are off by at most" in report.verdict for report in reports)


def test_the_outputs_are_a_table_and_part_of_the_json(tmp_path):
    def model(offset):
        b = nnkit.Builder()
        x = b.input("x", (1, 8))
        return b.build(b.op("Add", x, offset, name="moved"), b.op("Neg", x, name="kept"))

    report = nnkit.compare(model(2.0), model(2.25), inputs=ROW)
    table = report.outputs.set_index("output")
    assert table["result"].to_dict() == {"moved": "different", "kept": "equal"}
    assert table["error"].tolist() == pytest.approx([0.25, 0])
    assert 0 < table["allowed"]["moved"] < 4e-4
    report.save(tmp_path / "report.json")
    stored = json.loads((tmp_path / "report.json").read_text())
    assert (stored["result"], stored["outputs"][0]["counterpart"]) == ("different", "moved")
    assert stored["inputs"] == "1 given input"
    assert stored["tolerance"] == {"rtol": None, "atol": 1e-6, "steps": None}


def test_small_errors_that_add_up_are_found_and_laid_on_their_layers():
    def chain(factor):
        b = nnkit.Builder("chain")
        y = b.input("x", (1, 8))
        for _ in range(100):
            y = b.op("Mul", y, factor)
        return b.build(b.op("Neg", y, name="y"))

    report = nnkit.compare(chain(1.001), chain(1.00109), inputs=ROW)
    assert (report.table["isolated"] < report.table["tolerance"]).all()
    assert report.result == "different"
    assert report.culprits == report.table["layer"].tolist()[:-1]


@pytest.mark.parametrize("never", [-1e4, -1e9, LOWEST, -np.inf])
@pytest.mark.parametrize("ends_early", [False, True])
def test_a_mask_hides_no_score(never, ends_early):
    def attention(slope):
        d = OnnxSketch()
        x = d.input(1, 8, 4)
        scores = d.MatMul(x, d.Transpose(x, perm=(0, 2, 1)))
        mask = np.triu(np.full((8, 8), never, "f"), 1) + slope * noise(8, 8)
        scores = d.Add(scores, mask, name="masked")
        return d.load(scores if ends_early else d.MatMul(d.Softmax(scores), x))

    assert nnkit.compare(attention(1), attention(1))
    assert nnkit.compare(attention(1), attention(0.9)).culprits == ["masked"]


@pytest.mark.parametrize("never", [-1e9, LOWEST, -np.inf])
def test_masked_scores_are_not_paired_with_another_block_s(never, tmp_path):
    d = OnnxSketch()
    x, mask = d.input(1, 8, 8), d.constant(np.triu(np.full((8, 8), never, "f"), 1))
    for block in range(3):
        scores = d.Add(d.MatMul(x, d.noise(8, 8) / 3), mask, name=f"masked{block}")
        x = d.Add(x, d.MatMul(d.Softmax(scores), x))
    onnx.save(d.proto(x), tmp_path / "source.onnx")
    model = nnkit.load(tmp_path / "source.onnx")
    model.save(tmp_path / "export.tflite")
    export = nnkit.load(tmp_path / "export.tflite")
    report = nnkit.compare(model, export, backends=("onnxruntime", "litert:optimized"))
    assert report.result == "equal"
    masked = report.table[report.table["layer"].str.startswith("masked")]
    assert masked["counterpart"].tolist() == masked["layer"].tolist()


def test_masks_of_any_depth_are_equal_inside_a_model():
    def attention(never):
        d = OnnxSketch()
        return d.load(d.Softmax(d.Add(d.input(8, 8), np.triu(np.full((8, 8), never, "f"), 1))))

    assert all(nnkit.compare(attention(LOWEST), attention(x)) for x in (-np.inf, -65504, -1e4))
    assert not nnkit.compare(attention(LOWEST), attention(-5))


@pytest.mark.parametrize("boxes", [1, 50])
def test_class_scores_do_not_hide_behind_pixel_coordinates(boxes):
    def head(shift):
        d = OnnxSketch()
        y = d.Sigmoid(d.MatMul(d.input(1, boxes, 8), d.noise(8, 6)))
        return d.load(d.Add(d.Mul(y, [640.0] * 4 + [1, 1]), [0.0] * 5 + [shift], name="y"))

    assert not nnkit.compare(head(0), head(0.02), rtol=1e-3)
    report = nnkit.compare(head(0), head(0.02))
    assert (report.result, report.culprits) == ("different", ["y"])


@pytest.mark.parametrize("last", ["Log", "Mul"])
def test_a_tiny_error_that_is_magnified_is_laid_on_the_layer_that_makes_it(last):
    def network(factor):
        d = OnnxSketch()
        sizes = np.float32([1, 1, 1, 1e-8]), np.float32([1, 1, 1, 1e8])
        y = d.Mul(d.Exp(d.input(3, 4)), sizes[0] * np.float32([1, 1, 1, factor]), name="tiny")
        y = d.Abs(y)
        return d.load(d.Log(y) if last == "Log" else d.Mul(y, sizes[1]))

    report = nnkit.compare(network(1), network(2))
    assert (report.result, report.culprits) == ("different", ["tiny"])
    assert report.ranking["layer"].iloc[0] == "tiny"


def test_outputs_that_are_tiny_as_a_whole_are_judged_by_their_own_size():
    assert nnkit.compare(one_op("Mul", ROW, 1e-8), one_op("Mul", ROW, 2e-8)).result == "different"


def normalization(offset, is_spelled_out):
    d = OnnxSketch()
    x = d.Add(d.input(4, 64), offset)
    if not is_spelled_out:
        return d.load(d.LayerNormalization(x, np.ones(64, "f"), name="y"))
    centered = d.Sub(x, d.Div(d.MatMul(x, np.ones((64, 1), "f")), 64.0))
    variance = d.ReduceMean(d.Mul(centered, centered), [-1])
    return d.load(d.Div(centered, d.Sqrt(d.Add(variance, 1e-5)), name="y"))


@pytest.mark.parametrize(("offset", "result"), [(3e3, "equal"), (1e6, "inconclusive")])
def test_an_ill_conditioned_network_raises_no_alarm(offset, result):
    models = normalization(offset, False), normalization(offset, True)
    report = nnkit.compare(*models, backends=("float64", "numpy"))
    assert report.outputs["max_abs"][0] > 2e-4
    assert (report.result, report.culprits) == (result, [])


def test_a_decision_that_rounding_can_flip_is_inconclusive():
    def best(is_spelled_out):
        d = OnnxSketch()
        y = d.Div(d.input(1, 2), 3.0) if is_spelled_out else d.Mul(d.input(1, 2), 1 / 3)
        return d.load(d.Concat(*[d.Cast(d.Greater(y, 5 / 3), to=1)] * 2, axis=0, name="y"))

    x = np.float32([[5, 6]])
    assert best(True).run(x)["y"][0, 0] != best(False).run(x)["y"][0, 0]
    assert nnkit.compare(best(True), best(False), inputs=x).result != "different"


def test_a_runtime_is_judged_as_it_runs_without_keeping_its_tensors(monkeypatch):
    def tensors(self, feeds, names, is_plain, real=LiteRTBackend.tensors):
        return {
            k: x[..., ::-1] if is_plain else x
            for k, x in real(self, feeds, names, is_plain).items()
        }

    monkeypatch.setattr(LiteRTBackend, "tensors", tensors)
    report = nnkit.compare(load_bytes(small_network()), backends=("numpy", "litert"))
    assert (report.result, report.culprits) == ("different", [])
    assert "when it keeps its inner tensors" in report.verdict


@pytest.mark.parametrize("draw", ["RandomNormalLike (x)", "RandomUniform <shape = [2, 3]> ()"])
@pytest.mark.parametrize("last", ["Tanh", "Neg"])
def test_random_operators_are_never_blamed(draw, last):
    def model(op, seed):
        body = f"r = {draw} s = Add (x, r) y = Abs (s) z = {op} (x)"
        return load(parsed(f"(float[2, 3] x) => (y, z) {{ {body} }}"), seed=seed)

    assert nnkit.compare(model("Tanh", 0), model("Tanh", 0))
    report = nnkit.compare(model("Tanh", 0), model(last, 1))
    expected = ("inconclusive", []) if last == "Tanh" else ("different", ["z"])
    assert (report.result, report.culprits) == expected
    assert "depends on random numbers" in report.verdict


def test_a_shape_that_broadcasts_every_later_tensor_does_not_fill_the_memory(monkeypatch):
    def network(rows):
        d = OnnxSketch()
        return d.load(d.Tanh(d.Add(d.input(1, 8), np.ones((rows, 1), "f")), name="y"))

    monkeypatch.setattr(lockstep, "SPARE_BYTES", 0)
    report = nnkit.compare(network(1), network(100))
    assert (report.result, "far larger" in report.verdict) == ("different", True)


def test_one_score_equals_its_export(tmp_path):
    d = OnnxSketch()
    y = d.ReduceSum(d.Sigmoid(d.input("batch", 3)), [1])
    model = d.load(d.Pad(y, np.zeros(4, np.int64), mode="reflect", name="y"))
    model.apply(nnkit.passes.simplify).save(tmp_path / "score.tflite")
    x = np.float32([[0.3, -1, 2]])
    nnkit.compare(model, nnkit.load(tmp_path / "score.tflite"), inputs=x).assert_ok()


def test_layers_are_ranked_by_their_effect_on_the_outputs():
    def network(error):
        d = OnnxSketch()
        x = d.input(4, 8)
        loud = d.Mul(d.Tanh(x), 1 + error, name="loud")
        quiet = d.Mul(d.Sin(x), 1 + 10 * error, name="quiet")
        return d.load(d.Add(loud, d.Mul(quiet, 1e-3)))

    ranking = nnkit.compare(network(0.0), network(0.01)).ranking
    assert ranking["layer"].tolist()[:2] == ["loud", "quiet"]
    assert ranking["mean_sqnr"].iloc[0] > ranking["mean_sqnr"].iloc[1]


@pytest.mark.parametrize("start", [0, 100, 200])
def test_no_pair_that_the_runtimes_tell_apart_is_equal(start):
    trials = [trial for _, trial in verdicts.trials(verdicts.faulty_trial, 40, start)]
    assert [trial.title for trial in trials if trial.result == "equal"] == []
    assert sum(trial.names_the_layer for trial in trials) >= 37


@pytest.mark.parametrize("make", [verdicts.faulty_trial, verdicts.correct_trial])
def test_the_same_holds_for_pytorch_s_exports(torch_models, make, tmp_path):
    networks = sorted(torch_models.glob("*.onnx"))
    seeds = range(0, 15 * verdicts.NETWORK_EVERY, verdicts.NETWORK_EVERY)
    trials = list(filter(None, (make(seed, tmp_path, networks) for seed in seeds)))
    assert len(trials) > 5
    assert {trial.result for trial in trials} == {
        "equal" if make is verdicts.correct_trial else "different"
    }


@pytest.mark.parametrize("make", [verdicts.correct_trial, verdicts.quantized_trial])
def test_pairs_on_which_the_runtimes_agree_are_equal(make):
    trials = [trial for _, trial in verdicts.trials(make, 25, 0)]
    assert [trial.title for trial in trials if trial.result != "equal"] == []
