"""Comparing the constants of two nodes that do the same job.

This finds faults that the inputs at hand do not show: trained networks have many channels that stay
at zero, and a wrong weight there changes nothing until another input wakes the channel.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnkit.comparison.align.pairs import real_numbers
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.metrics import are_masks, gaps
from nnkit.ir import Array, Ints, Node, Quantization, format_shape
from nnkit.ops import op_of
from nnkit.ops.nn.window import Spatial

SCALED = ", with the scale after it, at "
_LEAST_FLOAT16 = 2.0**-24


class Constant(NamedTuple):
    name: str
    numbers: Array
    """Real numbers. A layer's weights have their filters first and their channels last."""
    step: Array | float
    quant: Quantization | None
    axes: tuple[int, ...]
    """For each axis as the model stores it, its place in `numbers`."""

    @property
    def stored_shape(self) -> Ints:
        return tuple(self.numbers.shape[axis] for axis in self.axes)

    def element(self, index: tuple[int, ...]) -> str:
        return self.name + (str([int(index[axis]) for axis in self.axes]) if self.axes else "")


class ConstantFinding(str):
    """A finding that records the name of the constant that it is about."""

    subject: str

    @classmethod
    def on(cls, constant: Constant, text: str) -> ConstantFinding:
        finding = cls(text)
        finding.subject = constant.name.partition(SCALED)[0]
        return finding


def constant_of(side: GraphIndex, name: str | None, perm: tuple[int, ...] = ()) -> Constant | None:
    params = side.quant_params
    if name is None or (stored := params.constant(name)) is None or stored.dtype == object:
        return None
    quant = params.of(name)
    numbers = real_numbers(stored, params.stored(name))
    step: Array | float = _LEAST_FLOAT16 * params.is_float16(name)
    perm = perm or tuple(range(numbers.ndim))
    if quant:
        zeros = np.zeros_like(stored, quant.dtype)
        step = np.abs(quant.dequantize(zeros + 1) - quant.dequantize(zeros)).transpose(perm)
    source = side.lineage(name, ["conversion"])[-1]
    return Constant(source, numbers.transpose(perm), step, quant, tuple(np.argsort(perm).tolist()))


def weights_of(side: GraphIndex, node: Node) -> list[Constant | None]:
    """A convolution's or a dense layer's weights and bias, in a layout that all formats share."""
    op = op_of(node)
    names = [node.inputs[port] for port in op.weight_ports if port < len(node.inputs)]
    names = list(itertools.takewhile(lambda name: _is_real(side, node, name), names))
    if not names:
        return []
    weights = side.graph.value(str(names[0]))
    rank = weights.rank
    if isinstance(op, Spatial):
        perm = () if op.channels_last else (0, *range(2, rank), 1)
    elif rank != 2 or node.attrs.get("alpha", 1) != 1 or node.attrs.get("beta", 1) != 1:
        return []
    else:
        perm = (1, 0) if op.channel_axis(weights) else ()
    return [constant_of(side, names[0], perm), *(constant_of(side, name) for name in names[1:])]


def _is_real(side: GraphIndex, node: Node, name: str | None) -> bool:
    """Whether the operand's real numbers are known, unlike those of ConvInteger's weights."""
    if name is None:
        return False
    dtype, result = side.graph.value(name).dtype, side.graph.value(node.outputs[0])
    return dtype.kind == "f" or dtype == result.dtype or side.quant_params.of(name) is not None


def differences(
    ours: Constant, theirs: Constant, rtol: float, floor: float, reordered: bool = False
) -> Iterator[str]:
    """Nothing if they agree. Another order of the same numbers counts only with `reordered`."""
    for text in _differences(ours, theirs, rtol, floor, reordered):
        yield ConstantFinding.on(ours, text)


def _differences(
    ours: Constant, theirs: Constant, rtol: float, floor: float, reordered: bool
) -> Iterator[str]:
    x, y = ours.numbers, theirs.numbers
    if x.size != y.size or (x.shape != y.shape and np.squeeze(x).shape != np.squeeze(y).shape):
        if reordered and (x.size != y.size or x.ndim == y.ndim):
            here, there = (format_shape(constant.stored_shape) for constant in (ours, theirs))
            yield f"{ours.name} is of shape {here} here, but {there} there"
        return
    y = y.reshape(x.shape)
    if np.array_equal(x, y):
        return
    step = np.maximum(ours.step, np.reshape(theirs.step, x.shape) if theirs.quant else theirs.step)
    same_scales = ours.quant and theirs.quant and np.allclose(ours.step, step, 1e-5, 0)
    slack = (
        step / 2
        if same_scales and np.allclose(step, np.reshape(theirs.step, x.shape), 1e-5, 0)
        else step
    )
    sizes = np.abs(np.nan_to_num(x.astype(np.result_type(x, np.float32)), posinf=0, neginf=0))
    allowed = rtol * 10 * np.minimum(sizes.max() / 10, sizes) + floor + slack
    gap = gaps(x, y)
    if x.dtype.kind == "f":
        gap = np.where(are_masks(x, y), 0, gap)
    if not (wrong := gap > allowed).any():
        return
    if (gaps(np.sort(x, None), np.sort(y, None)) <= np.max(allowed)).all() and wrong.sum() > 1:
        if reordered:
            is_flipped = x.ndim == 4 and x.shape[1] == x.shape[2]
            if is_flipped and (gaps(x, y.swapaxes(1, 2)) <= np.max(allowed)).all():
                yield f"the kernel {ours.name} has its height and width swapped there"
            else:
                yield f"{ours.name} holds the same numbers in another order there"
        return
    at = np.unravel_index(np.where(wrong, gap, 0).argmax(), x.shape)
    finding = f"{ours.element(tuple(map(int, at)))} is {x[at]:.6g} here, but {y[at]:.6g} there"
    # Once some are wrong, so are all that differ by more than their own rounding.
    if (count := np.count_nonzero(wrong | (gap > rtol / 10 * sizes + slack))) > 1:
        with np.errstate(all="ignore"):
            factor = y[at] / x[at]
            is_scaled = (gaps(x * factor, y) <= allowed * max(1, abs(factor))).all()
        finding += (
            f" (all of it is {factor:.4g} times as large)"
            if is_scaled
            else f" ({count:,} of {x.size:,} differ)"
        )
    if ours.quant and theirs.quant and not same_scales and ours.quant.axis is None:
        finding += f", with {ours.quant} against {theirs.quant}"
    yield finding
