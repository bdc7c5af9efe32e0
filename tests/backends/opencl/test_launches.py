"""The launches that inlining and merging save a GPU, and the layers that stay visible."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit.backends.opencl import backend
from nnkit.data.feeds import seeded_feeds
from nnkit.plan import make_plan
from nnkit.plan.kernels.regions import Region
from tests.backends.float_cases import Cases
from tests.support.graphs import mixing_conv
from tests.support.opencl import LARGE_GPU, run_under_oclgrind
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_files import noise


def depthwise(b, x, **attrs):
    channels, attrs = x.shape[-1], {"pads": (1, 1, 1, 1), "channels_last": True, **attrs}
    return b.op("Conv", x, noise(channels, 3, 3, 1), noise(channels), group=channels, **attrs)


def separable(b):
    y = b.op("Relu", depthwise(b, b.fresh(1, 7, 5, 8), strides=(2, 1)), name="inner")
    mixing_conv(b, y, 12)


def gated(b):
    x = b.fresh(2, 3, 5, 8)
    y = b.op("Relu", mixing_conv(b, b.op("ReduceMean", x, [1, 2], name="inner"), 6))
    mixing_conv(b, b.op("Mul", x, b.op("Sigmoid", mixing_conv(b, y, 8))), 40)


def branches(b):
    x = b.fresh(1, 9, 9, 8)
    pooled = b.op("MaxPool", x, kernel_shape=(3, 3), pads=(1, 1, 1, 1), channels_last=True)
    deep = mixing_conv(b, b.op("Relu", mixing_conv(b, x, 40), name="inner"), 36)
    b.op("Concat", mixing_conv(b, x, 36), deep, b.op("Softmax", x), pooled, axis=3)


def shifted_windows(b):
    """As in Swin: a roll along two axes, a cut into windows, and heads that are views."""
    x = b.fresh(1, 6, 6, 8)
    for axis in 1, 2:
        x = b.op("Concat", *b.op("Split", x, [1, 5], axis=axis)[::-1], axis=axis)
    x = b.op("Transpose", b.op("Reshape", x, [2, 3, 2, 3, 8]), perm=(0, 2, 1, 3, 4), name="inner")
    x = b.op("MatMul", b.op("Reshape", x, [4, 9, 8]), noise(8, 24))
    x = b.op("Transpose", b.op("Reshape", x, [4, 9, 6, 4]), perm=(0, 2, 1, 3))
    y = b.op("Attention", *b.op("Split", x, [2, 2, 2], axis=1), noise(2, 9, 9))
    b.op("MatMul", b.op("Reshape", b.op("Transpose", y, perm=(0, 2, 1, 3)), [36, 8]), noise(8, 8))


def views(b):
    """Into each kind of kernel, with vectors that are narrower or wider than the user's."""
    x = b.op("Transpose", b.fresh(1, 8, 5, 6), perm=(0, 2, 3, 1), name="inner")
    padded = b.op("Pad", b.op("Slice", x, [-1], [-9], [1], [-1]), [0, 0, 0, 2, 0, 0, 0, 2], 0.5)
    rows = b.op("Gather", b.fresh(7, 8), [6, 0, 3, 3, 1])
    b.op("LayerNormalization", padded, noise(12), noise(12))
    b.op("Add", mixing_conv(b, x, 8), b.op("Reshape", rows, [5, 1, 8]))
    b.op("ReduceMax", b.op("Reshape", rows, [4, 10]), [1])


# With the launches that each takes, at most.
BLOCKS = {separable: 1, gated: 2, branches: 3, shifted_windows: 3, views: 2}
blocks = pytest.mark.parametrize("block", BLOCKS)


def model_of(block):
    block(b := Cases(0))
    return b.model()


@pytest.fixture
def large_gpu(monkeypatch, opencl):
    monkeypatch.setattr(backend, "tiling_for", lambda *_: LARGE_GPU)


@blocks
def test_launches(block):
    plan = make_plan(model_of(block).graph, {}, LARGE_GPU)
    assert len(plan.launches) <= BLOCKS[block]
    assert plan.host_steps == []


def check_blocks():
    backend.tiling_for = lambda *_: LARGE_GPU
    for model in map(model_of, BLOCKS):
        inputs = seeded_feeds(model.graph, 0)
        assert_all_close(model.run(inputs, "opencl"), run_onnxruntime(exported(model), inputs))
        # Inlining and merging change no bit, so they round to float16 as stored tensors do.
        runner = model.compile("opencl", storage="float16")
        hidden = runner.backend.plan.hidden & {value.name for value in model.graph.values}
        apart = runner.run(inputs, hidden)
        for name, array in runner.run(inputs).items():
            np.testing.assert_array_equal(array, apart[name], err_msg=name)


def test_results_under_oclgrind():
    assert run_under_oclgrind(check_blocks) == ""


def test_branches_with_barriers_on_this_device(large_gpu):
    inputs = seeded_feeds((model := model_of(branches)).graph, 0)
    assert_all_close(model.run(inputs, "opencl"), run_onnxruntime(exported(model), inputs))


@pytest.mark.parametrize("block", [separable, gated])
def test_a_layer_inside_a_launch_can_be_kept_compared_and_profiled(block, large_gpu):
    model = model_of(block)
    runner, inputs = model.compile("opencl"), seeded_feeds(model.graph, 0)
    assert "inner" in runner.backend.plan.hidden
    assert_all_close(runner.run(inputs, "inner"), model.run(inputs, keep="inner"))
    report = nnkit.compare(model, backends=("numpy", "opencl"), inputs=inputs)
    assert report.ok
    assert report.table["isolated"].notna().all()
    table, summary = runner.profile(runs=1), model.summary()
    assert list(table["layer"]) == list(summary["layer"])
    assert table["launches"].sum() == BLOCKS[block]
    assert table["note"][table["launches"] == 0].str.startswith("fused into").all()
    assert (table["gflops"] * table["ms"]).sum() == pytest.approx(2e-6 * summary["macs"].sum())


def test_only_the_wrong_one_of_merged_layers_is_blamed(large_gpu):
    def model(factor):
        b = nnkit.Builder()
        y = b.input("x", (1, 8))
        for index, name in enumerate("abc"):
            y = b.op("MatMul", y, noise(8, 8, seed=index) * factor ** (name == "b"), name=name)
        return b.build(y)

    assert len(model(2).compile("opencl").backend.plan.launches) == 1
    report = nnkit.compare(model(1), model(2), backends=("numpy", "opencl"))
    assert report.culprits == ["b"]


def test_what_would_be_worked_out_too_often_is_stored():
    b = Cases(0)
    mixing_conv(b, depthwise(b, b.fresh(1, 7, 7, 960), name="inner"), 320)
    plan = make_plan(b.model().graph, {}, LARGE_GPU)
    assert (len(plan.launches), plan.hidden) == (2, set())


def check_many_operands():
    b = Cases(0)
    parts = [b.fresh(2, 3) for _ in range(300)]
    b.op("Sum", *parts)
    b.op("Split", b.op("Concat", *parts, axis=1), [1, 17] * 50, axis=1)
    model = b.model()
    runner, inputs = model.compile("opencl", tiling="gpu"), seeded_feeds(model.graph, 0)
    launches = runner.backend.plan.launches
    assert len(launches) <= 15
    assert max(len(launch.arguments) for launch in launches) <= 126
    assert_all_close(runner.run(inputs), run_onnxruntime(exported(model), inputs))


def test_many_operands_take_few_launches_and_no_more_arguments_than_opencl_promises():
    assert run_under_oclgrind(check_many_operands) == ""


@pytest.mark.parametrize(("group", "local_bytes"), [(32, 8 << 10), (2, 512)])
@blocks
def test_small_devices_need_no_host_step(block, group, local_bytes):
    tiling = replace(LARGE_GPU, group=group, group_limit=0, local_bytes=local_bytes)
    plan = make_plan(model_of(block).graph, {}, tiling)
    assert plan.host_steps == []
    assert max(launch.group for launch in plan.launches) <= group


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 14)), max_size=3))
def test_a_region_finds_each_of_its_elements_and_no_other(axes):
    offsets = [0]
    for size, stride in axes:
        offsets = [offset + index * stride for offset in offsets for index in range(size)]
    if region := Region.of(0, axes):
        holds, position = (
            text.replace("/", "//").replace("&&", "and")
            for text in (region.holds("at"), region.position("at"))
        )
        found = {eval(position, {"at": at}): at for at in range(200) if eval(holds, {"at": at})}
        assert found == dict(enumerate(offsets))
