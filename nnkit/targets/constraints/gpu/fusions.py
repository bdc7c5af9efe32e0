"""Operators that the GPU takes one by one, but merges wrongly with their neighbours."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from tflite import ActivationFunctionType, Padding

from nnkit.ir import Value
from nnkit.lowering import need
from nnkit.targets.constraints.common import activation, operand, stored_ints
from nnkit.targets.constraints.gpu.layers import is_integer_dense
from nnkit.targets.constraints.gpu.tensors import (
    bhwc,
    computed_ports,
    need_no_abort,
    need_right,
    sizes,
    stored,
)
from nnkit.targets.operators import Operator

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_LAYERS = (*_CONVOLUTIONS, "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
_SPLITS = ("SPLIT", "SPLIT_V")
_BINARY = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE")
_UNARY = ("GELU", "TANH", "ELU", "HARD_SWISH", "LEAKY_RELU", "NEG", "LOG", "RSQRT", "SIN", "COS")
_NEVER_NEGATIVE = ("ABS", "EXP", "LOGISTIC", "RELU", "RELU6", "SQRT", "SQUARE")
# It removes these where they change nothing.
_DROPPED = ("CONCATENATION", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "STRIDED_SLICE")


class Fusions:
    """Tensors are those of the drafts, which are the same objects for writer and reader."""

    def __init__(self, operators: Sequence[Operator], outputs: Sequence[Value]) -> None:
        self._outputs = {*outputs}
        self._makers: dict[object, Operator] = {y: op for op in operators for y in op.draft.outputs}
        self._readers: dict[object, list[Operator]] = defaultdict(list)
        for op in operators:
            for x in set(op.draft.inputs):
                self._readers[x].append(op)

    def check(self, op: Operator) -> None:
        """Raise an UnsupportedError if `op` goes wrong because of its neighbours."""
        if _is_affine(op):
            self._check_after_layer(op)
        elif op.name == "ADD":
            self._check_padded_channels(op)
        elif op.name in (*_LAYERS, *_POOLS) and not is_integer_dense(op):
            self._check_before_layer(op)
        elif op.name == "RSQRT":
            self._check_normalization(op)
        elif op.name == "TANH":
            self._need_hidden(*self._chain(op, "LOG", "ADD", "EXP"))  # Mish is one kernel
        elif op.name == "CONCATENATION":
            self._check_parts(op)
        if len(computed_ports(op)) == 2 and op.name in _BINARY:
            self._check_gate(op)
        if _is_dropped(op):
            self._check_dropped(op)
        unread = (y for y in op.draft.outputs if not (self._readers[y] or y in self._outputs))
        need_no_abort(not any(y.quant for y in unread), "on a quantized result that is not used")

    def pads_a_max_pool(self, op: Operator) -> bool:
        """Whether the pool does the padding, so that the value is never used."""
        readers = self._readers[op.draft.outputs[0]] if _pads_an_image(op) else []
        return [reader.name for reader in readers] == ["MAX_POOL_2D"]

    def _maker(self, op: Operator, port: int = 0) -> Operator | None:
        return self._makers.get(op.draft.inputs[port])

    def _only_for(self, op: Operator, port: int) -> Operator | None:
        """The maker of that input, if no other operator, activation or rounding follows it.

        Copies, and Reshapes that undo each other, are gone by then.
        """
        wanted = bhwc(sizes(operand(op, port)))
        while maker := self._maker(op, port):
            x = op.draft.inputs[port]
            if activation(maker) or operand(op, port).quant or len(self._readers[x]) > 1:
                return None
            if x in self._outputs or not (maker.name == "RESHAPE" or _is_dropped(maker)):
                return maker if bhwc(sizes(operand(op, port))) == wanted else None
            op, port = maker, 0
        return None

    def _chain(self, last: Operator, *kinds: str) -> list[Operator]:
        """`last` and the operators before it, going back, if each has one of its kind's names."""
        steps = [last]
        for names in kinds:
            makers = (self._maker(steps[-1], port) for port in computed_ports(steps[-1]))
            if not (step := next((op for op in makers if op and op.name in names.split()), None)):
                return []
            steps.append(step)
        return steps

    def _need_hidden(self, *merged: Operator) -> None:
        is_hidden = all(op.draft.outputs[0] not in self._outputs for op in merged)
        need_right(is_hidden, "for an output of the model that it merges with its neighbours")

    def _layer_before(self, affine: Operator) -> Operator | None:
        """The layer that takes it into its weights, or the last scale or shift that it took in."""
        if not (op := self._only_for(affine, computed_ports(affine)[0])):
            return None
        merges = self._layer_before(op) if _is_affine(op) else _has_float_weights(op)
        return op if merges else None

    def _check_after_layer(self, affine: Operator) -> None:
        if layer := self._layer_before(affine):
            self._need_hidden(layer)
            _need_same_channels(affine)

    def _check_before_layer(self, layer: Operator) -> None:
        op = self._only_for(layer, 2 if layer.name == "TRANSPOSE_CONV" else 0)
        is_padded = False
        if op and _pads_an_image(op) and layer.name in (*_CONVOLUTIONS, *_POOLS):
            self._need_hidden(op)
            self._check_padding(op, layer)
            op, is_padded = self._only_for(op, 0), True
        while op and _is_affine(op) and _has_float_weights(layer) and not self._layer_before(op):
            if not (_takes_scale(layer) if op.name == "MUL" else _takes_shift(layer, is_padded)):
                return
            self._need_hidden(op)
            _need_same_channels(op)
            fits = _is_by_scalar(op) or _groups(layer) == 1
            need_right(fits, "for groups after a MUL by a vector")
            op = self._only_for(op, computed_ports(op)[0])

    def _check_padded_channels(self, add: Operator) -> None:
        """It adds the tensor as it was before its padding."""
        for port in computed_ports(add) if len(computed_ports(add)) == 2 else ():
            if (pad := self._only_for(add, port)) and _appends_channels(pad):
                self._need_hidden(pad)
                fits = not _value(pad) and operand(add, 0).shape == operand(add, 1).shape
                need_right(fits, "after padded channels that are not zeros, or with a broadcast")

    def _check_dropped(self, copy: Operator) -> None:
        """Its readers get its input instead."""
        x, y = copy.draft.inputs[0], copy.draft.outputs[0]
        if not copy.outputs[0].quant:
            need_right(not {x, y} <= self._outputs, "for an output that only repeats another")
            if "RESIZE" not in copy.name:
                is_twice = any(x in reader.draft.inputs for reader in self._readers[y])
                need(not is_twice, "it changes nothing, and an operator reads its input and output")

    def _check_normalization(self, root: Operator) -> None:
        """The steps of a LayerNorm become one kernel."""
        if steps := self._chain(root, "ADD", "MEAN", "MUL SQUARE", "SUB", "MEAN"):
            _, add, variance, _, centred, mean = steps
            rank = operand(mean, 0).rank
            axes = {int(i) % rank for op in (mean, variance) for i in stored_ints(op, 1, "axes")}
            if axes == {rank - 1} and _is_by_scalar(add):
                self._need_hidden(*steps)
                is_own = mean.draft.inputs[0] in centred.draft.inputs
                need_right(is_own, "for a LayerNorm that subtracts another tensor's mean")

    def _check_padding(self, pad: Operator, op: Operator) -> None:
        """It becomes the layer's own, which a convolution takes as zeros and a pool skips."""
        pads, value = stored_ints(pad, 1, "paddings").reshape(4, 2)[1:3].max(axis=1), _value(pad)
        if not pads.any():
            return
        need_right(op.name != "AVERAGE_POOL_2D", "after a PAD, whose elements it does not count")
        if op.name in _CONVOLUTIONS:
            need_right(not value, "after a PADV2, whose value it takes to be 0")
            return
        is_least = value <= -1e4 or (value <= 0 and self._is_never_negative(self._maker(pad)))
        is_narrow = all(pads + _own_padding(op) < _window(op))
        need_right(is_least and is_narrow, "after a PAD, whose elements it skips")

    def _is_never_negative(self, op: Operator | None) -> bool:
        if op and op.name in _POOLS and self._is_never_negative(self._maker(op)):
            return True
        clamps = ActivationFunctionType.RELU, ActivationFunctionType.RELU6
        return bool(op and (op.name in _NEVER_NEGATIVE or activation(op) in clamps))

    def _check_gate(self, op: Operator) -> None:
        """Elementwise ops join a split's first part, and read another before it is written."""
        for port in (0, 1):
            split, step = self._maker(op, 1 - port), self._maker(op, port)
            while split and split.name in _SPLITS and step and _is_pointwise(step):
                x = step.draft.inputs[computed_ports(step)[0]]
                is_apart = x is op.draft.inputs[1 - port] or x is not split.draft.outputs[0]
                need_right(is_apart, "for a gate between the parts of a SPLIT")
                step = self._makers.get(x)

    def _check_parts(self, op: Operator) -> None:
        """It drops a split with the CONCATENATION of its parts, whatever their order."""
        split, parts = self._maker(op), op.draft.inputs
        if split and split.name in _SPLITS and {*parts} == {*split.draft.outputs}:
            whole = operand(split, int(split.name == "SPLIT"))
            if whole.shape == op.outputs[0].shape and not whole.quant:
                need_right(parts == split.draft.outputs, "for a SPLIT's parts in another order")


def _is_dropped(op: Operator) -> bool:
    return op.name in _DROPPED and operand(op, 0).shape == op.outputs[0].shape


def _is_pointwise(op: Operator) -> bool:
    return op.name in (*_BINARY, *_UNARY, *_NEVER_NEGATIVE) and len(computed_ports(op)) == 1


def _is_affine(op: Operator) -> bool:
    """An ADD or a MUL with a real constant that is a scalar or has one number a channel."""
    constant = op.name in ("ADD", "MUL") and (stored(op, 0) or stored(op, 1))
    if not constant or constant.type.real.dtype.kind != "f":
        return False
    return set(constant.shape[:-1]) <= {1}


def _is_by_scalar(op: Operator) -> bool:
    return any(x and x.type.size == 1 for x in (stored(op, 0), stored(op, 1)))


def _need_same_channels(affine: Operator) -> None:
    x, y = sizes(operand(affine, computed_ports(affine)[0])), sizes(affine.outputs[0])
    need_right(x[-1:] == y[-1:], "where a constant broadcasts the channels beside a layer")


def _has_float_weights(op: Operator) -> bool:
    """Constant ones, or integers that it dequantizes when it loads them."""
    weights = stored(op, 1) if op.name in _LAYERS and not is_integer_dense(op) else None
    return bool(weights and (weights.rank == 2 or op.name != "BATCH_MATMUL"))


def _groups(layer: Operator) -> int:
    """A CONV_2D with one channel in each runs as a depthwise one."""
    if layer.name != "CONV_2D":
        return 1
    channels, (count, _, _, depth) = sizes(operand(layer, 0))[3], sizes(operand(layer, 1))
    return 1 if (depth, count) == (1, channels) else channels // depth


def _takes_scale(layer: Operator) -> bool:
    """Groups that are no multiples of four channels are split into layers of their own."""
    weights, groups = sizes(operand(layer, 1)), _groups(layer)
    return groups == 1 or weights[3] % 4 == weights[0] // groups % 4 == 0


def _takes_shift(layer: Operator, is_padded: bool) -> bool:
    x = bhwc(sizes(operand(layer, 0)))
    if layer.name == "FULLY_CONNECTED":
        return x[1:3] != (1, 1)  # it then runs as a convolution
    is_plain = layer.name == "CONV_2D" and x[3] == sizes(operand(layer, 1))[3]
    return is_plain and not is_padded and not any(_own_padding(layer))


def _paddings(op: Operator) -> list[int]:
    """Before and after each of four axes; none for other operators."""
    pads = stored(op, 1) if op.name in ("PAD", "PADV2") and operand(op, 0).rank == 4 else None
    return np.ravel(np.asarray(pads.data)).tolist() if pads else []


def _pads_an_image(op: Operator) -> bool:
    pads = _paddings(op)
    return bool(pads) and not any(pads[:2] + pads[6:])


def _appends_channels(op: Operator) -> bool:
    pads = _paddings(op)
    return any(pads) and not any(pads[:7]) and sizes(operand(op, 0))[3] % 4 == 0


def _value(pad: Operator) -> float:
    value = stored(pad, 2)
    return float(np.asarray(value.data).item()) if value else 0.0


def _window(op: Operator) -> list[int]:
    if op.name in _POOLS:
        return [op.options["filter_height"], op.options["filter_width"]]
    return list(sizes(operand(op, 1))[1:3])


def _own_padding(op: Operator) -> list[int]:
    """On the wider side of each axis, without dilation."""
    if op.options.get("padding", Padding.SAME) != Padding.SAME:
        return [0, 0]
    strides = op.options["stride_h"], op.options["stride_w"]
    dims = zip(sizes(operand(op, 0))[1:3], _window(op), strides, strict=True)
    return [max(0, window - (size - 1) % stride) // 2 for size, window, stride in dims]
