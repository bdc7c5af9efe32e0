"""The operators that onnxruntime's optimizer fuses, against onnxruntime."""

import numpy as np
import pytest

import nnkit
from tests.support.onnx_models import assert_matches_onnxruntime, load, model, node, typed
from tests.support.oracles import assert_all_close, exported, run_onnxruntime

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-2, 2, shape).astype(np.float32)


def ids(count, *shape):
    return RNG.integers(0, count, shape, np.int32)


TOKENS, PROJECTION = floats(2, 5, 6), [floats(6, 24), floats(24)]
IMAGE = [floats(2, 4, 5, 5), floats(6, 2, 3, 3), floats(6)]
WINDOW = {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]}
PADDED = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
TABLES = [floats(9, 6), floats(7, 6), floats(2, 6), floats(6), floats(6)]
CASES = [
    ("Gelu", [TOKENS], "y", {}),
    ("BiasGelu", [TOKENS, floats(6)], "y", {}),
    ("FastGelu", [TOKENS], "y", {}),
    ("FastGelu", [TOKENS, floats(6)], "y", {}),
    ("QuickGelu", [TOKENS], "y", {}),
    ("QuickGelu", [TOKENS], "y", {"alpha": 0.5}),
    ("FusedConv", [*IMAGE, floats(2, 6, 3, 3)], "y", {"group": 2, "activation": "Relu"}),
    *(
        ("FusedConv", IMAGE, "y", {**WINDOW, "activation": name, "activation_params": numbers})
        for name, numbers in [
            ("Clip", [-1.0, 6.0]),
            ("LeakyRelu", [0.2]),
            ("HardSigmoid", [0.1, 0.4]),
        ]
    ),
    (
        "FusedGemm",
        [floats(3, 4), floats(5, 4), floats(5)],
        "y",
        {"transB": 1, "activation": "Tanh"},
    ),
    (
        "FusedGemm",
        [floats(3, 4), floats(4, 5)],
        "y",
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
    ),
    ("FusedMatMul", [TOKENS, floats(6)], "y", {"alpha": 0.5, "transB": 1}),
    *(
        (
            "FusedMatMul",
            [floats(3, 3, 3, 3), floats(3, 3, 3, 3)],
            "y",
            dict.fromkeys(keys.split(), 1),
        )
        for keys in ["transA", "transB", "transBatchA", "transBatchB transB", "transBatchA transA"]
    ),
    ("SkipLayerNormalization", [TOKENS / 999, floats(5, 6) / 999, floats(6)], "y", {}),
    (
        "SkipLayerNormalization",
        [TOKENS, floats(2, 5, 6), *floats(3, 6)],
        "y - - sum",
        {"epsilon": 0.1},
    ),
    ("SkipSimplifiedLayerNormalization", [TOKENS / 999, floats(5, 6) / 999, floats(6)], "y", {}),
    (
        "SkipSimplifiedLayerNormalization",
        [TOKENS, floats(2, 5, 6), *floats(2, 6)],
        "y - - sum",
        {"epsilon": 0.1},
    ),
    ("EmbedLayerNormalization", [ids(9, 2, 5), ids(2, 2, 5), *TABLES, PADDED], "y lengths sum", {}),
    (
        "EmbedLayerNormalization",
        [ids(9, 2, 5), None, *TABLES[:2], None, *TABLES[3:], None, ids(7, 1, 5)],
        "y lengths",
        {},
    ),
    *(
        ("Attention", [TOKENS, *PROJECTION, mask], "y", {"num_heads": 2})
        for mask in [None, np.int32([3, 5]), PADDED, ids(2, 2, 5, 5) | np.eye(5, dtype=np.int32)]
    ),
    (
        "Attention",
        [TOKENS, *PROJECTION, PADDED, None, floats(1, 2, 5, 5)],
        "y",
        {"num_heads": 2, "qkv_hidden_sizes": [6, 6, 12], "scale": 0.1, "mask_filter_value": -2.0},
    ),
]


def fused(op, operands, outputs, attrs):
    """A model whose first operand is its input, with a named batch."""
    names = ["-" if operand is None else f"x{port}" for port, operand in enumerate(operands)]
    constants = {name: a for name, a in zip(names[1:], operands[1:], strict=True) if name != "-"}
    x, nodes = operands[0], [node(op, " ".join(names), outputs, domain="com.microsoft", **attrs)]
    declared = [typed("x0", x.dtype, ["batch", *x.shape[1:]])]
    return model(nodes, declared, outputs.replace("-", ""), constants), {"x0": x}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_it_runs_and_is_exported_in_onnxs_own_operators(case):
    proto, inputs = fused(*case)
    plain = exported(assert_matches_onnxruntime(proto, inputs))
    assert {n.domain for n in plain.graph.node} == {""}
    assert_all_close(run_onnxruntime(plain, inputs), run_onnxruntime(proto, inputs))


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "reason"),
    [
        ("Attention", [TOKENS, *PROJECTION], {"num_heads": 2, "do_rotary": 1}, "do_rotary"),
        ("Attention", [TOKENS, *PROJECTION], {"num_heads": 5}, "three times 5 heads"),
        ("Attention", [TOKENS, *PROJECTION, np.int32([5, 5, 1, 0])], {"num_heads": 2}, "reshape"),
        ("FusedConv", IMAGE, {"group": 2, "activation": "Twirl"}, "the activation 'Twirl'"),
        ("QuickGelu", [TOKENS], {"alpha": "much"}, "'alpha' must be of the type FLOAT"),
    ],
)
def test_refusals(op, operands, attrs, reason):
    proto, inputs = fused(op, operands, "y", attrs)
    with pytest.raises(nnkit.NNKitError, match=reason):
        load(proto).run(inputs)
