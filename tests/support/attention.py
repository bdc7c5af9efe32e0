"""Random files of one Attention, RotaryEmbedding, RMSNormalization or GroupNormalization."""

import numpy as np
from onnx.reference import ReferenceEvaluator

from tests.support.onnx_models import model, node, typed
from tests.support.oracles import run_onnxruntime

_SIZES = {"B": 2, "H": 4, "1": 1}


class OneLayer:
    """Each operand is None, a constant, or an input's array and the names of its free dims."""

    def __init__(self, op, operands, outputs="y", opset=25, free=True, **attrs):
        self.feeds, constants, names, inputs = {}, {}, [], []
        for port, operand in enumerate(operands):
            names.append(name := "-" if operand is None else f"x{port}")
            if isinstance(operand, tuple):
                self.feeds[name], letters = operand
                dims = zip(letters, operand[0].shape, strict=True)
                shape = [letter if free and letter != "." else size for letter, size in dims]
                inputs.append(typed(name, operand[0].dtype, shape))
            elif operand is not None:
                constants[name] = operand
        nodes = [node(op, " ".join(names), outputs, **attrs)]
        self.proto = model(nodes, inputs, outputs.replace("-", ""), constants, opset=opset)

    def expected(self):
        """By ONNX's definition, which onnxruntime runs for Attention from opset 25 on."""
        if self.proto.graph.node[0].op_type != "RotaryEmbedding":
            return run_onnxruntime(self.proto, self.feeds)
        return {"y": ReferenceEvaluator(self.proto).run(None, self.feeds)[0]}


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def floats(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def some(self, **options):
        return {key: value for key, value in options.items() if self.rng.random() < 0.3}

    def tokens(self, rank, heads, length, size, letter="L"):
        if rank == 3:
            return self.floats(2, length, heads * size), f"B{letter}."
        return self.floats(2, heads, length, size), f"B.{letter}."


def attention(seed):
    dice = Dice(seed)
    pick, rank, groups, length = dice.pick, dice.pick(3, 4), dice.pick(1, 2, 4), dice.pick(1, 3)
    keys, letter = pick((length, "L"), (4, "K"))
    operands = [dice.tokens(rank, 4, length, 8)]
    operands += [dice.tokens(rank, groups, keys, size, letter) for size in (8, 6)]
    cache, total = pick([], [], "past", "lengths"), keys
    if cache == "past":
        past = pick(0, 2)
        total, letter = keys + past, "T"
        cache = [dice.tokens(4, groups, past, size, "P") for size in (8, 6)]
    elif cache == "lengths":
        cache = [None, None, (dice.rng.integers(1, keys + 1, 2), "B")]
    mask = None
    if dims := pick("", "", "", "T", "LT", "HLT", "B11T", "B1LT", "1HLT", "BHLT", "LS"):
        sizes = {**_SIZES, "L": length, "T": total, "S": max(total - 1, 1)}
        mask = dice.rng.random([sizes[dim] for dim in dims]) > pick(0.2, 0.7)
        if hidden := pick(None, -np.inf, np.finfo(np.float32).min):
            mask = np.where(mask, dice.floats(*mask.shape), np.float32(hidden))
        letters = dims.replace("T", letter).replace("H", ".").replace("1", ".")
        mask = pick(mask, (mask, letters), (mask, letters))
    attrs = dice.some(scale=0.2, softcap=1.5, is_causal=1, left_window_size=pick(0, 1))
    attrs |= {} if "is_causal" in attrs else dice.some(right_window_size=1)
    attrs |= {"q_num_heads": 4, "kv_num_heads": groups} if rank == 3 else {}
    outputs = "y keys values" if len(cache) == 2 else "y"
    free = isinstance(mask, tuple | None) and pick(True, False)
    return OneLayer("Attention", [*operands, mask, *cache], outputs, free=free, **attrs)


def rotary(seed):
    dice = Dice(seed)
    rank, attrs = dice.pick(3, 4), dice.some(interleaved=1, rotary_embedding_dim=4)
    pairs, batch = attrs.get("rotary_embedding_dim", 8) // 2, dice.pick(1, 2)
    first = "B" if batch == 2 else "."
    if rows := dice.pick(0, 0, 9):
        ids = dice.rng.integers(0, rows, (batch, 3)), f"{first}L"
        angles = [dice.floats(rows, pairs), dice.floats(rows, pairs), ids]
    else:
        angles = [(dice.floats(batch, 3, pairs), f"{first}L.") for _ in range(2)]
    attrs |= {"num_heads": 3} if rank == 3 else {}
    operands = [dice.tokens(rank, 3, 3, 8), *angles]
    return OneLayer("RotaryEmbedding", operands, free=dice.pick(True, False), **attrs)


def rms_norm(seed):
    dice = Dice(seed)
    axis, shape = dice.pick(-1, 1, 2), (2, 3, 8)
    operands = [(dice.floats(*shape), "B.."), dice.floats(*shape[axis:])]
    return OneLayer("RMSNormalization", operands, axis=axis, **dice.some(epsilon=0.1))


def group_norm(seed):
    dice = Dice(seed)
    shape = (2, 6, *dice.pick((5,), (4, 3), (4, 3), (2, 3, 2)))
    operands = [(dice.floats(*shape), "B.XYZ"[: len(shape)]), dice.floats(6), dice.floats(6)]
    groups, free = dice.pick(1, 2, 3, 6), dice.pick(True, False)
    return OneLayer("GroupNormalization", operands, free=free, num_groups=groups, epsilon=0.01)
