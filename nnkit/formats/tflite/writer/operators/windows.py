"""What convolutions and pools share: TFLite pads as SAME or not at all, in two dimensions."""

from __future__ import annotations

from typing import Any

import tflite

from nnkit.ir import Ints, Value
from nnkit.lowering import NodePatch
from nnkit.lowering.windows import listed
from nnkit.ops.nn.window import Strided, Windowed

# Along an axis of a free size, each size up to the stride is tried.
_MAX_STRIDE = 1 << 12


def padding_of(op: Windowed, x: Value, kernel: Ints) -> int | None:
    """The mode under which the window passes over the same places, if there is one."""
    spatial = x.shape[1:-1]
    if op.auto_pad == "SAME_UPPER" and not all(isinstance(size, int) for size in spatial):
        return int(tflite.Padding.SAME)
    for auto_pad, mode in (("VALID", tflite.Padding.VALID), ("SAME_UPPER", tflite.Padding.SAME)):
        theirs = Windowed(auto_pad=auto_pad, strides=op.strides, dilations=op.dilations)
        if all(_sweeps_alike(op, theirs, axis, size, kernel) for axis, size in enumerate(spatial)):
            return int(mode)
    return None


def _sweeps_alike(
    ours: Windowed, theirs: Windowed, axis: int, size: int | str, kernel: Ints
) -> bool:
    extent = (kernel[axis] - 1) * listed(ours.dilations, kernel)[axis] + 1
    # Beyond the window's extent, what is padded depends only on the size modulo the stride.
    sizes = (
        [size]
        if isinstance(size, int)
        else range(extent, extent + listed(ours.strides, kernel)[axis])
    )
    if sizes[_MAX_STRIDE:] or (theirs.auto_pad == "VALID" and sizes[0] < extent):
        return False
    pairs = ((ours.sweep(axis, n, kernel), theirs.sweep(axis, n, kernel)) for n in sizes)
    return all((a.before, a.positions) == (b.before, b.positions) for a, b in pairs)


def window_options(op: Strided, kernel: Ints, padding: int, dilated: bool = True) -> dict[str, Any]:
    axes = "dhw"[-len(kernel) :]
    options = {"padding": padding, "fused_activation_function": 0}
    options |= {f"stride_{a}": n for a, n in zip(axes, listed(op.strides, kernel), strict=True)}
    dilations = zip(axes, listed(op.dilations, kernel), strict=True)
    return options | ({f"dilation_{a}_factor": n for a, n in dilations} if dilated else {})


def as_a_row(at: NodePatch, op: Strided, x: Value, *others: Value | None) -> Value:
    """The node's 1-D op on an image that is one pixel high."""
    attrs: dict[str, Any] = {
        name: (first, *numbers)
        for name, first in {
            "strides": 1,
            "dilations": 1,
            "kernel_shape": 1,
            "output_padding": 0,
            "output_shape": 1,
        }.items()
        if (numbers := at.node.attrs.get(name))
    }
    pads = (0, op.pads[0], 0, op.pads[1]) if op.pads else ()
    y = at.again(at.op("Unsqueeze", x, [1]), *others, pads=pads, **attrs)
    return at.op("Squeeze", y, [1])


def with_an_axis(at: NodePatch, weights: Value) -> Value:
    """The weights of a 1-D convolution for `as_a_row`."""
    quant = weights.quant
    if quant and quant.axis:
        quant = quant.transposed((0, 3, 1, 2))
    if weights.data is not None:
        return at.constant(weights.data[:, None], name=weights.name, quant=quant)
    return at.op("Unsqueeze", weights, [1], quant=quant)
