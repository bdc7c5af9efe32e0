"""onnxruntime's operators for transformers, and narrow weights, against onnxruntime."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import nnkit
from tests.support import attention as files
from tests.support.attention import Dice, OneLayer, contrib
from tests.support.graphs import op_counts
from tests.support.onnx_models import assert_matches_onnxruntime, load, model, node, typed
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import assert_crosses

MAKERS = [files.grouped_query, files.multi_head, files.projecting, files.contrib_rotary]
DICE = Dice(0)


@pytest.mark.parametrize("maker", MAKERS)
@given(st.integers(0, 2**32))
def test_it_runs_as_a_whole_op_and_is_exported(maker, seed):
    case = maker(seed)
    loaded, expected = load(case.proto), run_onnxruntime(case.proto, case.feeds)
    assert op_counts(loaded)["RotaryEmbedding" if maker is MAKERS[-1] else "Attention"] == 1
    assert_all_close(loaded.run(case.feeds), expected)
    proto = exported(loaded, opset=(20, 24)[seed % 2])
    assert_all_close(run_onnxruntime(proto, case.feeds), expected)


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("seed", range(4))
def test_it_runs_in_litert(maker, seed):
    case = maker(seed)
    assert_crosses(load(case.proto), case.feeds, run_onnxruntime(case.proto, case.feeds))


def test_packed_heads_are_the_separate_ones():
    packed = DICE.floats(2, 3, 4, 3, 8)
    q, k, v = ((packed[:, :, :, n].reshape(2, 3, 32), "BL.") for n in range(3))
    plain = contrib("MultiHeadAttention", [q, k, v], "y", num_heads=4)
    for operands in ([(packed, "BL...")], [q, (packed[:, :, :, 1:], "BL...")]):
        case = contrib("MultiHeadAttention", operands, "y", num_heads=4)
        assert_all_close(load(case.proto).run(case.feeds), plain.expected())


def test_simplified_layer_normalization():
    case = OneLayer(
        "SimplifiedLayerNormalization",
        [DICE.tokens(3, 1, 3, 8), DICE.floats(8)],
        opset=14,
        axis=-1,
        epsilon=0.1,
    )
    assert op_counts(assert_matches_onnxruntime(case.proto, case.feeds)) == {"RMSNormalization": 1}


TOKENS, PAST = DICE.tokens(3, 1, 1, 16), DICE.tokens(4, 1, 2, 16, "P")
LENGTHS = [(np.int32([5, 5]), "B"), (np.array(6, np.int32), "")]
HEADS = {"num_heads": 1, "kv_num_heads": 1}


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "reason"),
    [
        ("GroupQueryAttention", [*[TOKENS] * 3, PAST, PAST, *LENGTHS], HEADS, "outside an axis"),
        ("GroupQueryAttention", [*[TOKENS] * 3, None, None, *LENGTHS], HEADS, "outside an axis"),
        (
            "GroupQueryAttention",
            [*[TOKENS] * 3, None, None, *LENGTHS],
            HEADS | {"smooth_softmax": 1},
            "sinks",
        ),
        (
            "MultiHeadAttention",
            [TOKENS, PAST, PAST],
            {"num_heads": 1, "unidirectional": 1},
            "reshape",
        ),
    ],
)
def test_refusals(op, operands, attrs, reason):
    case = contrib(op, operands, "y", **attrs)
    with pytest.raises(nnkit.NNKitError, match=reason):
        load(case.proto).run(case.feeds)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [("uint8", 4), ("uint8", 8), ("uint4", 4), ("int4", 4)])
def test_rows_of_a_table_in_blocks(dtype, bits, has_zeros):
    def stored(columns):
        shape = (7, columns * bits // 8 if dtype == "uint8" else columns)
        return DICE.rng.integers(0, 256, shape).astype(getattr(ml_dtypes, dtype, np.uint8))

    feeds = {"ids": np.int64([[6, 0, -2]])}
    constants = {"table": stored(32), "scales": DICE.floats(7, 2), "zeros": stored(2)}
    ports = "table ids scales" + " zeros" * has_zeros
    nodes = [
        node("GatherBlockQuantized", ports, "y", domain="com.microsoft", bits=bits, block_size=16)
    ]
    constants = {name: constants[name] for name in ports.split() if name != "ids"}
    proto = model(nodes, feeds, "y", constants)
    assert_crosses(assert_matches_onnxruntime(proto, feeds), feeds, run_onnxruntime(proto, feeds))


NARROW = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_weights_that_are_cast(dtype):
    feeds, weights = {"x": DICE.floats(2, 4)}, DICE.floats(3, 4).astype(getattr(ml_dtypes, dtype))
    nodes = [
        node("Transpose", "w", "turned"),
        node("Cast", "turned", "wide", to=1),
        node("MatMul", "x wide", "y"),
    ]
    loaded = load(model(nodes, feeds, "y", {"w": weights}))
    expected = {"y": feeds["x"] @ weights.astype(np.float32).T}
    assert_all_close(loaded.run(feeds), expected)
    assert_all_close(run_onnxruntime(exported(loaded), feeds), expected)
    assert_crosses(loaded, feeds, expected)


@pytest.mark.parametrize(
    ("shape", "attrs"), [((), {}), ((4,), {"axis": 0}), ((2, 3), {"axis": 0, "block_size": 2})]
)
def test_float8_weights_with_scales(shape, attrs):
    feeds = {"x": DICE.floats(2, 4)}
    constants = {"w": DICE.floats(4, 3).astype(ml_dtypes.float8_e4m3fn), "s": DICE.floats(*shape)}
    nodes = [node("DequantizeLinear", "w s", "wide", **attrs), node("MatMul", "x wide", "y")]
    proto = model(nodes, feeds, "y", constants)
    expected = {"y": ReferenceEvaluator(proto).run(None, feeds)[0]}
    assert_all_close(load(proto).run(feeds), expected)
    assert_crosses(load(proto), feeds, expected)


@pytest.mark.parametrize("first", [node("Add", "w w", "a"), node("Cast", "x", "a", to=16)])
def test_arithmetic_in_bfloat16_is_refused(first):
    feeds, constants = {"x": DICE.floats(2)}, {"w": DICE.floats(2).astype(ml_dtypes.bfloat16)}
    proto = model([first, node("Cast", "a", "y", to=1)], feeds, "y", constants)
    with pytest.raises(nnkit.UnsupportedError, match="bfloat16"):
        load(proto).run(feeds)


def decoder():
    """Two layers as onnxruntime-genai writes them, with lengths from the attention mask."""
    dice, contrib_node = Dice(2), partial(node, domain="com.microsoft")
    nodes = [
        node("Gather", "table ids", "x0"),
        node("ReduceSum", "mask axes", "count"),
        node("Sub", "count one", "last64"),
        node("Cast", "last64", "last", to=6),
        node("Shape", "mask", "dims"),
        node("Gather", "dims one", "total64"),
        node("Cast", "total64", "total", to=6),
        node("SimplifiedLayerNormalization", "x0 gamma", "n0", axis=-1, epsilon=1e-5),
    ]
    inputs = [
        typed("ids", np.int64, ["batch", "length"]),
        typed("mask", np.int64, ["batch", "all"]),
    ]
    for n in range(2):
        nodes += [
            contrib_node("MatMulNBits", f"n{n} w scales", f"qkv{n}", K=64, N=128, block_size=32),
            contrib_node("GroupQueryAttention", f"qkv{n} - - k{n} v{n} last total cos sin",
                         f"a{n} new_k{n} new_v{n}", num_heads=4, kv_num_heads=2, do_rotary=1),
            contrib_node("SkipSimplifiedLayerNormalization", f"x{n} a{n} gamma",
                         f"n{n + 1} - - x{n + 1}"),
        ]  # fmt: skip
        inputs += [typed(f"{name}{n}", shape=["batch", 2, "past", 16]) for name in "kv"]
    constants = {
        "table": dice.floats(9, 64),
        "gamma": dice.floats(64),
        "w": dice.rng.integers(0, 256, (128, 2, 16), np.uint8),
        "scales": dice.floats(128, 2) / 40,
        "cos": np.cos(angles := dice.floats(12, 8)),
        "sin": np.sin(angles),
        "axes": np.int64([1]),
        "one": np.int64(1),
    }
    return model(nodes, inputs, "n2 new_k0 new_v0 new_k1 new_v1", constants)


def test_a_decoder_takes_a_padded_prompt_and_then_steps(backend):
    proto = decoder()
    loaded = load(proto)
    runner, caches = loaded.compile(backend), ["k0", "v0", "k1", "v1"]
    feeds = {"ids": np.int64([[1, 2, 3], [4, 5, 0]]), "mask": np.int64([[1, 1, 1], [1, 1, 0]])}
    feeds |= dict.fromkeys(caches, np.zeros((2, 2, 0, 16), np.float32))
    for _ in range(2):
        outputs, expected = runner.run(feeds), run_onnxruntime(proto, feeds)
        assert_all_close(outputs, expected)
        if backend == "opencl":
            assert runner.backend.plan.host_steps == []
        else:
            assert_all_close(run_onnxruntime(exported(loaded), feeds), expected)
            assert_crosses(loaded, feeds, expected)
        feeds = {"ids": np.int64([[6], [7]]), "mask": np.insert(feeds["mask"], 0, 1, axis=1)}
        feeds |= {name: outputs[f"new_{name}"] for name in caches}
