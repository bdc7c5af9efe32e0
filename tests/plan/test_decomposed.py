"""Ops without a kernel of their own, on OpenCL and as C++, against onnxruntime and LiteRT."""

import numpy as np
import pytest

import nnkit
from nnkit.data.feeds import seeded_feeds
from nnkit.plan import CPU_TILING, make_plan
from tests.codegen.programs import Program
from tests.support.exports import parsed
from tests.support.onnx_models import load
from tests.support.oracles import assert_all_close, assert_matches_litert, run_onnxruntime
from tests.support.recurrent_files import RecurrentFile, rnn
from tests.support.tflite_files import noise

SOURCE = parsed(
    """(float[2,3,6,5] x, float[2,4,7,2] grid, float[9,2,5] steps) => (a, b, c, d, e, f) {
        a = Einsum <equation = "nchw,nchv->nwv"> (x, x)
        b = GridSample <mode = "cubic", padding_mode = "reflection"> (x, grid)
        c = Trilu <upper = 0> (x)
        d = ScatterND(x, places, updates)
        e = LSTM <hidden_size = 4, direction = "bidirectional"> (steps, W, R)
        t = IsInf(x)
        f = Where(t, c, x)
    }""",
    places=np.array([[1, 2], [0, -1]]),
    updates=noise(2, 6, 5),
    W=noise(2, 16, 5),
    R=noise(2, 16, 4),
)


@pytest.fixture
def case():
    model = load(SOURCE)
    inputs = seeded_feeds(model.graph, 0)
    return model, inputs, run_onnxruntime(SOURCE, inputs)


def test_they_run_on_opencl_without_host_steps(case, opencl):
    model, inputs, expected = case
    runner = model.compile("opencl")
    assert runner.backend.plan.host_steps == []
    assert_all_close(runner.run(inputs), expected)
    assert nnkit.compare(model, inputs=inputs, backends=("numpy", "opencl")).ok


def test_they_become_cpp(case, tmp_path):
    model, inputs, expected = case
    assert_all_close(Program(model, tmp_path, "cpp", "g++").run(inputs), expected)


def test_a_fused_recurrent_layer_runs_on_opencl(opencl):
    model = assert_matches_litert(
        rnn(RecurrentFile(), (2, 5, 3), 4, fusedActivationFunction=4), backend="opencl"
    )
    assert model.compile("opencl").backend.plan.host_steps == []


def test_a_layer_is_one_host_step_unless_all_its_parts_get_kernels():
    source = parsed("""(float[4,3] x, int64[2,1] places, float[2,3] updates) => (y, z) {
        y = ScatterND(x, places, updates)
        z = Trilu(x)
    }""")
    plan = make_plan(load(source).graph, {}, CPU_TILING)
    assert plan.host_steps == ["layer 'y' (ScatterND)"]


def test_the_steps_of_an_unrolled_layer_share_its_weights(monkeypatch):
    weights = {"W": noise(1, 1024, 8), "R": noise(1, 1024, 256)}
    model = load(
        parsed("(float[12,1,8] x) => (y) { y = LSTM <hidden_size = 256> (x, W, R) }", **weights)
    )
    plan = make_plan(model.graph, {}, CPU_TILING)
    assert plan.host_steps == []
    assert plan.weights_size < 1.2 * sum(array.nbytes for array in weights.values())
    monkeypatch.setattr(nnkit.limits, "unrolled_nodes", 50)
    assert make_plan(model.graph, {}, CPU_TILING).host_steps == ["layer 'y' (LSTM)"]


def test_float16_storage_leaves_the_inside_of_a_layer_in_float32(opencl):
    """In float16, positions in so wide an image would be off by whole pixels."""
    source = parsed(
        "(float[1,1,2,9000] x, float[1,3,50,2] grid) => (y) { y = GridSample(x, grid) }"
    )
    inputs = seeded_feeds(load(source).graph, 0)
    outputs = load(source).run(inputs, "opencl", storage="float16")
    np.testing.assert_allclose(outputs["y"], run_onnxruntime(source, inputs)["y"], atol=5e-3)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding", "corner"), [("zeros", -np.inf), ("border", 1)])
def test_grid_sample_far_outside_the_image(mode, padding, corner, opencl):
    x = np.float32([[[[corner, 2], [3, 4]]]])
    grid = np.float32([[[[-9, -9], [-np.inf, -np.inf], [1e30, np.inf]]]])
    b = nnkit.Builder()
    operands = b.input("x", x.shape), b.input("grid", grid.shape)
    model = b.build(b.op("GridSample", *operands, mode=mode, padding_mode=padding, name="y"))
    y = model.run({"x": x, "grid": grid}, "opencl")["y"]
    np.testing.assert_allclose(y.ravel(), [0, 0, 0] if padding == "zeros" else [1, 1, 4], 1e-6)


@pytest.mark.parametrize("length", [-1, 4])
def test_a_sequence_length_out_of_range_is_refused(length, opencl):
    source = parsed(
        '(float[3,1,1] x, int32[1] n) => (y) { y = RNN <hidden_size = 1> (x, W, W, "", n) }',
        W=noise(1, 1, 1),
    )
    with pytest.raises(nnkit.InputError, match="'y'"):
        load(source).run({"x": noise(3, 1, 1), "n": np.int32([length])}, "opencl")


def test_a_decomposition_does_not_take_far_more_memory_than_the_layer(monkeypatch):
    product = load(parsed("(int32[300,300] x) => (y) { y = MatMul(x, x) }"))
    assert make_plan(product.graph, {}, CPU_TILING).host_steps == ["layer 'y' (MatMul)"]
    graph = load(
        parsed("(float[1,8,9,9] x, float[1,9,9,2] g) => (y) { y = GridSample(x, g) }")
    ).graph
    size = make_plan(graph, {}, CPU_TILING).arena_size
    monkeypatch.setattr("nnkit.plan.planner.MAX_BYTES", size - 1)
    assert make_plan(graph, {}, CPU_TILING).host_steps == ["layer 'y' (GridSample)"]


def test_max_pool_indices_with_nans(opencl):
    source = parsed("""(float[2,3,7,6] x) => (y, i) {
        y, i = MaxPool <kernel_shape = [3, 2], pads = [1, 1, 1, 0], dilations = [2, 1]> (x)
    }""")
    x = noise(2, 3, 7, 6)
    x[x > 0.8] = np.nan
    runner = load(source).compile("opencl")
    assert runner.backend.plan.host_steps == []
    np.testing.assert_array_equal(runner.run(x)["i"], run_onnxruntime(source, {"x": x})["i"])
