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


def contrib(op, operands, outputs, **attrs):
    return OneLayer(op, operands, outputs, opset=21, domain="com.microsoft", **attrs)


def grouped_query(seed):
    """A first prompt, a later one or a step, with no past, a growing one or a buffer."""
    dice = Dice(seed)
    pick, groups = dice.pick, dice.pick(1, 2, 4)
    cache = pick(None, "grows", "grows", "buffer")
    past, length = pick((0, 4), (3, 1), (3, 2)) if cache else (0, pick(1, 4))
    batch, total = 1 if past and length > 1 else 2, past + length
    last = np.int32([total - 1, total - pick(1, min(3, total))][:batch])
    widths = [64, 16 * groups, 16 * groups]
    widths = pick(widths, [sum(widths), 0, 0])
    operands = [(dice.floats(batch, length, width), "BL.") if width else None for width in widths]
    room = 7 if cache == "buffer" else past
    operands += [cache and (dice.floats(batch, groups, room, 16), "B.P.") for _ in range(2)]
    operands += [(last, "B"), (np.array(total, np.int32), "")]
    attrs = dice.some(scale=0.2, softcap=1.5, local_window_size=2, do_rotary=1)
    if {"softcap", "local_window_size"} <= attrs.keys():
        last[:] = total - 1  # onnxruntime's two kernels differ on what padding tokens then give
    operands += [None] * 4
    if "do_rotary" in attrs:
        attrs |= dice.some(rotary_interleaved=1)
        operands[7:9] = dice.floats(2, 9, 8)
        operands[9] = pick(None, (dice.rng.integers(0, 5, (batch, length)), "BL"))
    if pick(0, 0, 1):
        operands[10] = dice.floats(1, pick(1, 4), length, total), "..LT"
    attrs |= {"num_heads": 4, "kv_num_heads": groups}
    return contrib("GroupQueryAttention", operands, "y keys values", **attrs)


def _padding(dice, length, total):
    padded = (dice.rng.random((2, length, total)) > 0.4).astype(np.int32)
    padded[..., 0] = 1
    lengths = np.int32([total, max(total - 2, 1)]), "B"
    return dice.pick(None, lengths, (padded[:, 0], "BT"), (padded, "BLT"))


def multi_head(seed):
    dice = Dice(seed)
    pick, length, attrs = dice.pick, dice.pick(1, 3), dice.some(scale=0.2, unidirectional=1)
    keys, letter = pick((length, "L"), (length, "L"), (4, "K"))
    rank, attrs = pick(3, 3, 4), attrs if letter == "L" else {}
    past = pick(0, 2) if rank == 3 else 0
    operands = [dice.tokens(3, 4, length, 8)]
    operands += [dice.tokens(rank, 4, keys, 8, letter) for _ in range(2)]
    offsets = dice.floats(1, 4, length, keys + past), "..LT"
    operands += [pick(None, dice.floats(96)), _padding(dice, length, keys + past)]
    operands += [pick(None, offsets)] + [dice.tokens(4, 4, past, 8, "P") for _ in range(past)]
    outputs = "y keys values" if past else "y"
    return contrib("MultiHeadAttention", operands, outputs, num_heads=4, **attrs)


def projecting(seed):
    dice = Dice(seed)
    length, past = dice.pick(1, 3), dice.pick(0, 2)
    operands = [(dice.floats(2, length, 6), "BL."), dice.floats(6, 24), dice.floats(24)]
    operands += [_padding(dice, length, length + past)]
    operands += [(dice.floats(2, 2, 2, past, 4), ".B.P.") if past else None]
    attrs = dice.some(scale=0.2, unidirectional=1)
    return contrib("Attention", operands, "y present", num_heads=2, **attrs)


def contrib_rotary(seed):
    dice = Dice(seed)
    attrs = dice.some(interleaved=1) | dice.pick({}, {"num_heads": 3, "rotary_embedding_dim": 4})
    ids = dice.pick((dice.rng.integers(0, 9, (2, 3)), "BL"), (np.int64([2]), "."))
    caches = dice.floats(2, 9, attrs.get("rotary_embedding_dim", 8) // 2)
    operands = [dice.tokens(dice.pick(3, 4), 3, 3, 8), ids, *caches]
    return contrib("RotaryEmbedding", operands, "y", **attrs)
