"""The geometry that convolutions and pools share: layout, strides, dilations and padding."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnkit.ir import UNKNOWN, Array, Dim, Ints, Shape, Value, dim_sum
from nnkit.ops.base import Op, require, require_choice

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class Sweep(NamedTuple):
    """How a window moves along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int

    @property
    def overhang(self) -> int:
        """How far the last window of ceil mode reaches beyond the declared padding."""
        reach = (self.positions - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return max(0, reach - self.before - self.size - self.after)

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == self.stride == 1 and self.positions == self.size

    def under(self, tap: int) -> slice:
        """The elements of the padded axis that one tap of the window passes over."""
        start = tap * self.dilation
        return slice(start, start + (self.positions - 1) * self.stride + 1, self.stride)


class Spatial(Op):
    """An op that tells channels from spatial axes."""

    channels_last: bool = False
    """NHWC in place of ONNX's NCHW. Weights follow: OHWI in place of OIHW."""

    @property
    def layout_ports(self) -> Ints:
        """The operands whose axes follow the layout."""
        return (0, *self.weight_ports[:1])

    def split(self, shape: Sequence[Any]) -> tuple[Any, tuple[Any, ...], Any]:
        """A shape's batch, spatial dims and channels."""
        require(len(shape) >= 3, f"it needs a rank of 3 or more, not {len(shape)}")
        if self.channels_last:
            return shape[0], tuple(shape[1:-1]), shape[-1]
        return shape[0], tuple(shape[2:]), shape[1]

    def join(self, batch: Dim, spatial: Sequence[Dim], channels: Dim) -> Shape:
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def to_channels_last(self, x: Array) -> Array:
        return x if self.channels_last else np.moveaxis(x, 1, -1)

    def from_channels_last(self, x: Array) -> Array:
        return x if self.channels_last else np.moveaxis(x, -1, 1)


class Strided(Spatial):
    """An op with a window, whether that moves over its input or its output."""

    strides: Ints = ()
    dilations: Ints = ()
    pads: Ints = ()
    """Every axis's start, then every axis's end."""
    auto_pad: str = "NOTSET"

    def check_window(self, x: Value, kernel: Ints) -> None:
        rank = len(self.split(x.shape)[1])
        require_choice("auto_pad", self.auto_pad, AUTO_PADS)
        require(len(kernel) == rank, f"a {len(kernel)}-D window does not fit {x.type}")
        require(min(kernel) > 0, f"the window {list(kernel)} is empty")
        self.check_lists(strides=(rank, 1), dilations=(rank, 1), pads=(2 * rank, 0))
        require(self.auto_pad == "NOTSET" or not any(self.pads), "it has both pads and auto_pad")

    def check_lists(self, **limits: tuple[int, int]) -> None:
        """Each attribute, unless empty, must have the length and the least value given here."""
        for name, (length, least) in limits.items():
            given = getattr(self, name)
            require(
                not given or (len(given) == length and min(given) >= least),
                f"{name} must be {length} numbers of at least {least}, not {list(given)}",
            )


class Windowed(Strided):
    """An op whose window moves over its input."""

    @property
    def rounds_up(self) -> bool:
        return False

    def kernel(self, *args: Any, **kwargs: Any) -> Ints:
        """The window's size, given the operands' Values."""
        raise NotImplementedError

    def sweeps(self, spatial: Ints, kernel: Ints) -> list[Sweep]:
        return [self.sweep(axis, size, kernel) for axis, size in enumerate(spatial)]

    def sweep(self, axis: int, size: int, kernel: Ints) -> Sweep:
        stride = self.strides[axis] if self.strides else 1
        dilation = self.dilations[axis] if self.dilations else 1
        before, after = self.pads[axis :: len(kernel)] if self.pads else (0, 0)
        extent = (kernel[axis] - 1) * dilation + 1
        if self.auto_pad.startswith("SAME"):
            count = -(-size // stride)
            total = max(0, (count - 1) * stride + extent - size)
            before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        else:
            room = size + before + after - extent
            rounds_up = self.rounds_up and self.auto_pad == "NOTSET"
            count = (-(-room // stride) if rounds_up else room // stride) + 1
            if rounds_up and (count - 1) * stride >= size + before:
                count -= 1  # that window would start in the end padding
        require(count > 0, f"a window of {extent} does not fit a size of {size}")
        return Sweep(size, kernel[axis], stride, dilation, before, after, count)

    def swept_shape(self, x: Value, kernel: Ints, channels: Dim) -> Shape:
        self.check_window(x, kernel)
        batch, spatial, _ = self.split(x.shape)
        counts = [self._positions(axis, dim, kernel) for axis, dim in enumerate(spatial)]
        return self.join(batch, counts, channels)

    def _positions(self, axis: int, dim: Dim, kernel: Ints) -> Dim:
        if isinstance(dim, int):
            return self.sweep(axis, dim, kernel).positions
        if self.strides and self.strides[axis] != 1:
            return UNKNOWN
        # With a stride of 1, the window takes as much from one size as from any other.
        return dim_sum(dim, self.sweep(axis, sys.maxsize, kernel).positions - sys.maxsize)


def padded(x: Array, sweeps: Sequence[Sweep], fill: Any) -> Array:
    """A contiguous channels-last tensor with room for every window."""
    sizes = [s.before + s.size + s.after + s.overhang for s in sweeps]
    if sizes == [s.size for s in sweeps]:
        return np.ascontiguousarray(x)
    result = np.full((len(x), *sizes, x.shape[-1]), fill, x.dtype)
    result[(slice(None), *(slice(s.before, s.before + s.size) for s in sweeps))] = x
    return result


def windows(x: Array, sweeps: Sequence[Sweep], fill: Any) -> Array:
    """A view [batch, *positions, *window, channels] of a channels-last tensor."""
    x = padded(x, sweeps, fill)
    batch, *spatial, channel = x.strides
    # A step beyond the axis is never taken, and its bytes may not fit into an address.
    axes = list(zip(spatial, x.shape[1:-1], sweeps, strict=True))
    return as_strided(
        x,
        (len(x), *(s.positions for s in sweeps), *(s.kernel for s in sweeps), x.shape[-1]),
        (
            batch,
            *(step * min(s.stride, size) for step, size, s in axes),
            *(step * min(s.dilation, size) for step, size, s in axes),
            channel,
        ),
        writeable=False,
    )
