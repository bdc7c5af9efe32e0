"""Every schedule is right, tuning takes the fastest right one, and its cache can do no harm."""

import json
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import nnkit
from nnkit.backends.opencl import device, schedules, session
from nnkit.backends.opencl.session import DeviceSession
from nnkit.cli import main
from nnkit.data.feeds import seeded_feeds
from nnkit.plan import make_plan
from tests.backends.float_cases import Cases
from tests.backends.integer_cases import IntegerFile
from tests.support.opencl import LARGE_GPU, run_under_oclgrind
from tests.support.oracles import LiteRT, assert_all_close, exported, run_onnxruntime
from tests.support.tflite_files import load_bytes, noise

pytestmark = pytest.mark.usefixtures("opencl")

# The usual run tries each schedule on one of the layers, and a wide one on all.
IS_WIDE = "NNKIT_EXAMPLES" in os.environ
KEPT = Path(__file__).parents[2] / "compatibility" / "schedules_1.json"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NNKIT_CACHE", str(tmp_path / "cache"))


def choices_of(plan):
    return [choice for stage in plan.stages for choice in stage.choices]


def floats(build):
    build(b := Cases(0))
    model = b.model()
    inputs = seeded_feeds(model.graph, 0)
    return model, inputs, run_onnxruntime(exported(model), inputs)


def integers(dtype):
    f = IntegerFile(0, dtype)
    f.conv(f.fresh(1, 13, 10, 6), (34, 3, 3, 6))
    model = load_bytes(data := f.to_bytes(*f.results))
    inputs = seeded_feeds(model.graph, 0)
    return model, inputs, LiteRT(data, inputs).outputs


def stem(b):
    x, weights = b.fresh(1, 13, 11, 3), noise(37, 3, 3, 3)
    y = b.op("Conv", x, weights, noise(37), pads=(1, 0, 1, 2), strides=(2, 1), channels_last=True)
    b.op("Relu", y)


def check_every_schedule(share):
    """One in `share` of the candidates for each layer, and another one for the next."""
    halves = noise(132, 36).astype(np.float16).astype(np.float32)
    layers = [
        floats(stem),
        integers("int8"),
        floats(lambda b: b.op("MatMul", b.fresh(66, 132), halves)),
        floats(lambda b: b.op("MatMul", b.fresh(2, 5, 258), b.fresh(2, 258, 6))),
        floats(lambda b: b.op("MatMul", b.fresh(2, 1030), noise(1030, 102))),
    ]
    tiling, tried = replace(LARGE_GPU, busy_items=4 * 512), set()
    for index, (model, inputs, expected) in enumerate(layers):
        planned = partial(make_plan, model.graph, {}, float16=index == 2)
        [choice] = choices_of(planned(tiling))
        for candidate in choice.candidates[index % share :: share] or choice.candidates:
            plan = planned(replace(tiling, schedules={choice.problem: candidate}))
            assert len(plan.launches) > 1 or "parts=1" in candidate
            results = DeviceSession(device.default_context(), plan).run(inputs)
            assert_all_close(results, expected)
            assert not choice.is_exact or all(
                map(np.array_equal, results.values(), expected.values())
            )
            tried.update(candidate.split())
    assert {"parts=1", "terms=0"} <= tried
    assert tried & {"parts=2", "parts=4"}


def check_every_attention(share):
    def build(b):
        q, k, v = (b.fresh(1, 1, *shape) for shape in ((70, 8), (75, 8), (75, 12)))
        b.op("Attention", q, k, v, b.fresh(70, 75), is_causal=True)

    model, inputs, expected = floats(build)
    [choice] = choices_of(make_plan(model.graph, {}, LARGE_GPU))
    assert len(choice.candidates) == 3
    for candidate in choice.candidates[::share]:
        plan = make_plan(model.graph, {}, replace(LARGE_GPU, schedules={choice.problem: candidate}))
        assert_all_close(DeviceSession(device.default_context(), plan).run(inputs), expected)


def test_every_schedule_for_attention():
    assert run_under_oclgrind(check_every_attention, 1) == ""
    check_every_attention(1 if IS_WIDE else 3)


def test_every_schedule_under_oclgrind():
    assert run_under_oclgrind(check_every_schedule, 1 if IS_WIDE else 4) == ""


def test_schedules_on_this_device():
    check_every_schedule(1 if IS_WIDE else 8)


def test_the_rule_gives_each_compute_unit_a_work_group():
    def first(pixels, filters):
        b = nnkit.Builder()
        model = b.build(b.op("MatMul", b.input("x", (pixels, 256)), noise(256, filters)))
        [choice] = choices_of(make_plan(model.graph, {}, LARGE_GPU))
        return choice.candidates[0].split()[:2]

    assert first(3136, 256) == ["pixels=64", "filters=64"]
    assert first(784, 256) == first(12544, 16) == ["pixels=32", "filters=32"]
    assert first(49, 512) == ["pixels=16", "filters=16"]


@pytest.fixture(scope="module")
def small():
    """A layer with few schedules, since each has to be compiled."""
    return floats(lambda b: b.op("MatMul", b.fresh(12, 8), noise(8, 12)))


def launches(model, backend="opencl:tiling=gpu", **options):
    plan = model.compile(backend, **options).backend.plan
    return plan.kernels, plan.launches


def favour(monkeypatch, *in_order):
    """Make the device seem to be quickest with these in the names of its schedules."""

    def seconds(self, feeds):
        [name] = self.plan.tiling.schedules.values()
        rank = next((n for n, part in enumerate(in_order) if part in name), len(in_order))
        return [1.0 + rank] * len(self.plan.stages)

    monkeypatch.setattr(DeviceSession, "seconds", seconds)


def stored():
    [path] = schedules.folder().iterdir()
    return path, json.loads(path.read_text())


def test_the_fastest_is_kept_and_used_without_tuning_and_by_codegen(small, monkeypatch, tmp_path):
    model, inputs, expected = small
    by_rule = launches(model)
    favour(monkeypatch, "slices=8")
    tuned = launches(model, tune=True)
    [name] = stored()[1]["schedules"].values()
    assert "slices=8" in name
    monkeypatch.setattr(DeviceSession, "seconds", None)
    assert by_rule != tuned == launches(model) == launches(model, "opencl:tiling=gpu,tune=true")
    assert_all_close(model.run(inputs, "opencl", tiling="gpu"), expected)
    for tiling, is_tuned in ("gpu", True), ("small-gpu", False):
        model.codegen(tmp_path / tiling, "opencl", tiling=tiling)
        assert (tuned[0] in (tmp_path / tiling / "kernels.h").read_text()) == is_tuned


def test_a_schedule_that_the_device_gets_wrong_is_not_chosen(small, monkeypatch):
    run, wrong = DeviceSession.run, ["slices=16"]

    def faulty(self, feeds):
        is_wrong = any(part in str(self.plan.tiling.schedules) for part in wrong)
        return {name: y * (1 + 1e-3 * is_wrong) for name, y in run(self, feeds).items()}

    monkeypatch.setattr(DeviceSession, "run", faulty)
    favour(monkeypatch, "slices=16", "slices=8")
    launches(small[0], tune=True)
    path, content = stored()
    assert "slices=8" in str(content["schedules"])
    path.unlink()
    wrong.append("slices")
    with pytest.raises(nnkit.DeviceError, match=r"computes layer .* wrongly with every schedule"):
        launches(small[0], tune=True)


def test_kernels_fall_back_on_the_work_groups_that_they_are_allowed(small, monkeypatch):
    model, inputs, expected = small
    assert launches(model)[1][0].group > 100
    monkeypatch.setattr(session, "limits_of", lambda *_: (100, 0))
    for tune in False, True:
        runner = model.compile("opencl", tiling="gpu", tune=tune)
        assert [launch.group for launch in runner.backend.plan.launches] == [64]
        assert_all_close(runner.run(inputs), expected)
    monkeypatch.setattr(session, "limits_of", lambda *_: (1, 1 << 30))
    b = nnkit.Builder()
    with pytest.raises(nnkit.DeviceError, match="no room for the kernel"):
        b.build(b.op("Neg", b.input("x", (3,)))).compile("opencl", tiling="gpu")


def test_a_damaged_stale_or_edited_cache_leaves_the_rules_choice(small, monkeypatch):
    by_rule = launches(model := small[0])
    favour(monkeypatch, "slices=8")
    tuned = launches(model, tune=True)
    path, content = stored()
    [(problem, name)], text = content["schedules"].items(), path.read_text()
    edits = [
        {"version": 2},
        {"driver": "older"},
        {"schedules": None},
        {"schedules": {problem: [name]}},
        {"schedules": {problem: name.replace("rows=4", "rows=3")}},
        {"schedules": {problem: name + "*/ #error"}},
    ]
    damaged = ["", text[:-9], "[]", "\udcff", "[" * 100_000]
    for bad in [*(json.dumps(content | edit) for edit in edits), *damaged]:
        path.write_text(bad, errors="surrogateescape")
        assert launches(model) == by_rule
    assert launches(model, tune=True) == tuned
    assert stored()[1] == content


def test_a_cache_that_cannot_be_written_is_explained(small, monkeypatch, tmp_path):
    (tmp_path / "cache").touch()
    favour(monkeypatch)
    launches(small[0])
    with pytest.raises(nnkit.NNKitError, match=r"cannot keep tuned schedules.*set NNKIT_CACHE"):
        launches(small[0], tune=True)


def test_a_kept_cache_of_version_1_still_chooses(small):
    driver = SimpleNamespace(name="Example Platform")
    gpu = SimpleNamespace(name="GPU", max_compute_units=132, driver_version="1.0", platform=driver)
    schedules.folder().mkdir(parents=True)
    shutil.copy(KEPT, schedules.folder() / "722dfef6193193da.json")
    tiling = replace(LARGE_GPU, schedules=schedules.read_schedules(gpu, for_cpu=False))
    groups = [make_plan(small[0].graph, {}, x).launches[0].group for x in (LARGE_GPU, tiling)]
    assert groups == [256, 512]


def test_bench_tunes(small, tmp_path):
    small[0].save(path := tmp_path / "model.onnx")
    result = CliRunner().invoke(main, ["bench", str(path), "--tune", "--tiling", "gpu"])
    assert result.exit_code == 0, result.output
    [problem] = stored()[1]["schedules"]
    assert "pixels=12 filters=12 terms=8" in problem
