"""Attention, RotaryEmbedding and the normalizations, from a file to every backend and writer."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit.ops import op_of
from tests.codegen.programs import Program
from tests.support import attention as files
from tests.support.attention import Dice, OneLayer
from tests.support.graphs import op_counts
from tests.support.onnx_models import load, model, node, typed
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import KERNELS, assert_crosses, operators, runs, written

MAKERS = {
    "Attention": files.attention,
    "RotaryEmbedding": files.rotary,
    "RMSNormalization": files.rms_norm,
    "GroupNormalization": files.group_norm,
}
seeds = st.integers(0, 2**32)
DICE = Dice(0)


def op_types(proto):
    return [entry.op_type for entry in proto.graph.node]


@pytest.mark.parametrize("op", MAKERS)
@given(seeds)
def test_it_is_one_node_and_crosses_both_writers(op, seed):
    case = MAKERS[op](seed)
    loaded, expected = load(case.proto), case.expected()
    assert op_counts(loaded) == {op: 1}
    assert_all_close(loaded.run(case.feeds), expected)
    for opset in (None, (13, 23, 24)[seed % 3], 25):
        proto = exported(loaded, opset=opset)
        assert_all_close(run_onnxruntime(proto, case.feeds), expected)
        if opset in (None, 25):
            assert (op in op_types(proto)) == (opset == 25)
    # Where all of a row is the lowest float, LiteRT's reference Softmax is not uniform.
    assert_all_close(runs(written(loaded), [case.feeds], KERNELS[1])[0], expected)


def block(dtype=np.float32, causal=1, epsilon=1e-5, interleaved=0, groups=2, layers=1):
    """Each of the four ops, with a free batch and length."""
    dice, nodes = Dice(1), [node("Identity", "x", "x0")]
    for n in range(layers):
        nodes += [
            node("RMSNormalization", f"x{n} scale", f"norm{n}", epsilon=epsilon),
            *(node("MatMul", f"norm{n} w{name}", f"{name}{n}") for name in "qkv"),
            node("RotaryEmbedding", f"q{n} cos sin ids", f"turned{n}", num_heads=4,
                 interleaved=interleaved),
            node("Attention", f"turned{n} k{n} v{n}", f"x{n + 1}", q_num_heads=4, kv_num_heads=2,
                 is_causal=causal),
        ]  # fmt: skip
    nodes += [
        node("Transpose", f"x{layers}", "lines", perm=[0, 2, 1]),
        node("GroupNormalization", "lines scale bias", "y", num_groups=groups),
    ]
    shapes = {"scale": [16], "bias": [16], "wq": [16, 16], "wk": [16, 8], "wv": [16, 8]}
    constants = {name: dice.floats(*shape) / 2 for name, shape in shapes.items()}
    constants |= {"cos": np.cos(angles := dice.floats(512, 2)), "sin": np.sin(angles)}
    inputs = [
        typed("x", dtype, ["batch", "length", 16]),
        typed("ids", np.int64, ["batch", "length"]),
    ]
    constants = {name: array.astype(dtype) for name, array in constants.items()}
    feeds = {"x": dice.floats(2, 5, 16).astype(dtype), "ids": dice.rng.integers(0, 9, (2, 5))}
    return model(nodes, inputs, "y", constants, opset=23), feeds


@pytest.mark.parametrize(
    ("maker", "seed"),
    [(files.attention, seed) for seed in range(4)]
    + [(maker, 1) for maker in (files.rotary, files.rms_norm, files.group_norm)],
)
def test_opencl_needs_no_host_step(maker, seed, opencl):
    case = maker(seed)
    runner = load(case.proto).compile("opencl")
    assert_all_close(runner.run(case.feeds), case.expected())
    assert runner.backend.plan.host_steps == []


def test_generated_code(tmp_path):
    proto, feeds = block()
    fixed = load(proto, shapes={name: array.shape for name, array in feeds.items()})
    assert_all_close(Program(fixed, tmp_path, "cpp").run(feeds), run_onnxruntime(proto, feeds))


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "onnxruntime"])
def test_it_compares_equal(name, tmp_path):
    proto, feeds = block()
    onnx.save(proto, source := tmp_path / "source.onnx")
    loaded = nnkit.load(source)
    if name == "onnxruntime":
        report = nnkit.compare(loaded, backends=("numpy", name), inputs=feeds)
    else:
        loaded.save(tmp_path / name)
        report = nnkit.compare(loaded, nnkit.load(tmp_path / name), inputs=feeds)
    assert report.result == "equal", str(report)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
@pytest.mark.parametrize(
    ("fault", "layer"),
    [
        ({"causal": 0}, "x1"),
        ({"epsilon": 0.1}, "norm0"),
        ({"interleaved": 1}, "turned0"),
        ({"groups": 4}, "y"),
    ],
)
def test_a_fault_is_blamed_on_its_op(fault, layer, suffix, tmp_path):
    proto, feeds = block()
    load(block(**fault)[0]).save(path := tmp_path / f"faulty{suffix}")
    report = nnkit.compare(load(proto), nnkit.load(path), inputs=feeds)
    assert report.result == "different"
    assert list(report.culprits) == [layer], str(report)


def test_layers_share_their_masks_and_angles():
    types = op_types(exported(load(block(layers=3)[0])))
    assert [types.count(op) for op in ("Softmax", "LessOrEqual", "Where", "Neg")] == [3, 1, 1, 1]


def test_a_causal_attention_of_fixed_size_is_five_operators():
    case = OneLayer("Attention", [DICE.tokens(4, 2, 5, 8)] * 3, free=False, is_causal=1)
    expected = ["MUL", "BATCH_MATMUL", "ADD", "SOFTMAX", "BATCH_MATMUL"]
    assert operators(written(load(case.proto))) == expected


def test_a_mask_that_arithmetic_makes_infinite_still_empties_its_row():
    feeds = {"q": DICE.floats(1, 1, 2, 4), "m": np.float32([[0, 0], [-np.inf, -np.inf]])}
    nodes = [node("Add", "m m", "mask"), node("Attention", "q q q mask", "y")]
    data = written(load(proto := model(nodes, feeds, "y", opset=25)))
    for kernels in KERNELS:
        assert_all_close(runs(data, [feeds], kernels)[0], run_onnxruntime(proto, feeds))


def test_float16_does_not_overflow():
    x = (DICE.floats(2, 2, 3, 64) * 50).astype(np.float16)
    x[0, 0, 0, 0] = 300
    for op, operands in {"Attention": [x, x], "RMSNormalization": [x[0, 0, 0] / 50]}.items():
        case = OneLayer(op, [(x, "B.L."), *operands], opset=23, free=False)
        wide = OneLayer(op, [(np.float32(x), "B.L."), *map(np.float32, operands)], free=False)
        loaded = load(case.proto)
        results = [run_onnxruntime(exported(loaded, opset=n), case.feeds) for n in (20, 23)]
        for result in (loaded.run(case.feeds), *results, *runs(written(loaded), [case.feeds])):
            np.testing.assert_allclose(result["y"], wide.expected()["y"], 2e-3, 1e-3)


def test_between_quantizers_it_is_within_a_step():
    nodes = [
        node("QuantizeLinear", "x step zero", "a"),
        node("DequantizeLinear", "a step zero", "q"),
        node("Attention", "q q q", "mixed", is_causal=1),
        node("QuantizeLinear", "mixed step zero", "b"),
        node("DequantizeLinear", "b step zero", "y"),
    ]
    feeds, constants = (
        {"x": DICE.floats(1, 2, 5, 8)},
        {"step": np.float32(0.03), "zero": np.int8(3)},
    )
    loaded = load(proto := model(nodes, feeds, "y", constants, opset=23))
    typed_model = loaded.apply(nnkit.passes.qdq_to_quantized)
    results = [typed_model.run(feeds), *runs(written(loaded), [feeds])]
    results += [run_onnxruntime(exported(typed_model, opset=n), feeds) for n in (20, 23)]
    for result in results:
        np.testing.assert_allclose(result["y"], run_onnxruntime(proto, feeds)["y"], atol=0.031)


def test_the_cost_of_attention_counts_the_past():
    tokens = [DICE.tokens(3, 4, 3, 8), DICE.tokens(3, 2, 3, 8), DICE.tokens(3, 2, 3, 6)]
    past = [DICE.tokens(4, 2, 7, size, "P") for size in (8, 6)]
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    graph = load(OneLayer("Attention", [*tokens, None, *past], free=False, **heads).proto).graph
    [one] = graph.nodes
    macs = op_of(one).macs(graph.outputs_of(one)[0], *graph.inputs_of(one))
    assert macs == 2 * 4 * 3 * 10 * (8 + 6)


def test_a_position_beyond_the_caches_is_refused(backend):
    proto, feeds = block()
    with pytest.raises(nnkit.InputError, match="512"):
        load(proto).run(feeds | {"ids": np.full((2, 5), 512)}, backend)


def test_generated_inputs_suit_it(tmp_path):
    onnx.save(block(layers=2)[0], path := tmp_path / "model.onnx")
    report = nnkit.compare(nnkit.load(path), backends=("numpy", "onnxruntime"))
    assert report.result == "equal", str(report)


def test_a_fault_in_a_later_layer_is_not_blamed_on_the_one_whose_mask_it_shares(tmp_path):
    proto, feeds = block(layers=2)
    faulty, _ = block(layers=2)
    second = next(entry for entry in faulty.graph.node if entry.output == ["x2"])
    second.attribute.append(onnx.helper.make_attribute("scale", 0.9))
    load(faulty).save(path := tmp_path / "faulty.tflite")
    assert nnkit.compare(load(proto), nnkit.load(path), inputs=feeds).culprits == ["x2"]


def test_group_normalization_follows_the_layout_of_its_neighbours():
    nodes = [
        node("Conv", "x w", "a"),
        node("GroupNormalization", "a scale bias", "b", num_groups=2),
        node("Conv", "b w", "y"),
    ]
    constants = {"w": DICE.floats(4, 4, 1, 1), "scale": DICE.floats(4), "bias": DICE.floats(4)}
    proto = model(nodes, feeds := {"x": DICE.floats(1, 4, 3, 5)}, "y", constants)
    data = assert_crosses(load(proto), feeds, run_onnxruntime(proto, feeds))
    assert operators(data).count("TRANSPOSE") == 2
