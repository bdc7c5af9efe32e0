import itertools
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit.ops.quantized.kernels import INTEGER_KERNELS
from nnkit.plan import CPU_TILING, GPU_TILING, make_plan
from nnkit.plan.arena import Lifetime, place
from nnkit.plan.kernels import GENERATORS
from tests.support.graphs import mixing_conv
from tests.support.tflite_files import load_bytes, small_network


def plan_of(model):
    return make_plan(model.graph, {}, CPU_TILING)


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(0, 8), st.integers(0, 4)), max_size=20))
def test_tensors_alive_together_never_overlap(specs):
    lives = {
        str(i): Lifetime(size, first, first + span) for i, (size, first, span) in enumerate(specs)
    }
    offsets, total = place(lives)
    assert all(offsets[name] + life.size <= total for name, life in lives.items())
    for (a, x), (b, y) in itertools.combinations(lives.items(), 2):
        if x.first <= y.last and y.first <= x.last:
            assert offsets[a] + x.size <= offsets[b] or offsets[b] + y.size <= offsets[a]


def test_a_chain_needs_two_tensors_of_memory_and_one_kernel():
    b = nnkit.Builder()
    y = b.input("x", (1, 8, 8, 16))
    for seed in range(10):
        y = mixing_conv(b, y, seed=seed)
    plan = plan_of(b.build(b.op("Reshape", y, [-1])))
    assert plan.live_size == 2 * 8 * 8 * 16 * 4
    assert plan.arena_size <= plan.header_size + plan.live_size + 64
    assert len({launch.kernel for launch in plan.launches}) == 1
    assert [len(stage.launches) for stage in plan.stages] == [1] * 10 + [0]


def test_activations_residuals_and_gates_take_no_launch_in_either_layout():
    model = load_bytes(small_network())
    for variant in model, model.apply(nnkit.passes.to_nchw):
        plan = plan_of(variant)
        assert [len(stage.launches) for stage in plan.stages] == [1] * (len(model.summary()) - 2)


@pytest.mark.parametrize("name", ["inception_v3", "mobilenet_v1", "mobilenet_v2"])
def test_the_samples_have_no_host_step(name):
    assert plan_of(getattr(nnkit.samples, name)(size=75)).host_steps == []


def test_an_op_without_a_kernel_is_reported_and_names_stay_out_of_the_source():
    b = nnkit.Builder()
    x = b.op("Relu", b.input("*/ evil", (4,)), name="evil\n#error")
    plan = plan_of(b.build(b.op("Cast", x, to=np.float64, name="wide")))
    assert plan.host_steps == ["layer 'wide' (Cast)"]
    assert "evil" not in plan.source


def test_every_exact_integer_op_has_a_kernel_unless_it_recurs_or_holds_a_graph():
    without = INTEGER_KERNELS.keys() - GENERATORS.keys() - {"If", "While", "Composite", "SVDF"}
    assert [op for op in without if not op.endswith(("RNN", "LSTM"))] == []


def test_branches_are_written_straight_into_their_concat():
    b = nnkit.Builder()
    x = b.input("x", (1, 5, 5, 8))
    joined = b.op("Concat", mixing_conv(b, x, 3), mixing_conv(b, x, 17), axis=3)
    assert [len(stage.launches) for stage in plan_of(b.build(joined)).stages] == [1, 1, 0]


@pytest.mark.parametrize(("group", "local_bytes"), [(128, 16 << 10), (16, 2 << 10), (1, 1 << 10)])
def test_gpu_kernels_keep_within_the_devices_limits(group, local_bytes):
    tiling = replace(GPU_TILING, group=group, local_bytes=local_bytes)
    plan = make_plan(nnkit.samples.mobilenet_v2(size=64, width=0.5).graph, {}, tiling)
    assert plan.host_steps == []
    assert max(launch.group for launch in plan.launches) <= group
    sizes = [0]
    for kernel in plan.kernels.split("#define LANES ")[1:]:
        arrays = re.findall(r"local (\w+)\S* \w+((?:\[\d+\])+)", kernel)
        itemsizes = {"VECTOR": 4 * int(kernel[0]), "uchar": 1, "float": 4}
        counts = [
            math.prod(map(int, re.findall(r"\d+", dims))) * itemsizes[kind] for kind, dims in arrays
        ]
        sizes.append(sum(counts))
    assert 0 < max(sizes) <= local_bytes
