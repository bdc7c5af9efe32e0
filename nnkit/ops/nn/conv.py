"""Convolutions and their transposes."""

from __future__ import annotations

import string

import numpy as np

from nnkit.ir import UNKNOWN, Array, Ints, TensorType, Value, size_of
from nnkit.ops.base import op, require
from nnkit.ops.chunks import blocks
from nnkit.ops.dims import same_dim
from nnkit.ops.math.matmul import Product
from nnkit.ops.nn.window import Strided, Sweep, Windowed, windows

# The most elements that are copied out of overlapping windows at a time.
_PATCH_ELEMENTS = 1 << 19
# From this many channels on, an inner loop over them alone is as fast as a longer one.
_LONG_RUN = 256


class Convolution(Product, Strided):
    family = "convolution"

    group: int = 1

    def check_operands(self, x: Value, weights: Value, bias: Value | None) -> int:
        """The number of output channels."""
        self.check_arithmetic()
        require(weights.type.size, f"its weights, {weights.type}, must have a fixed, nonzero size")
        count, _, depth = self.split(weights.shape)
        require(
            self.group > 0 and count % self.group == 0,
            f"{count} filters do not divide into {self.group} groups",
        )
        channels, filters = self.channels(count, depth * self.group)
        same_dim(self.split(x.shape)[2], channels, "the input's and weights' channels")
        if bias:
            require(bias.type.admits([filters]), f"{filters} filters have the bias {bias.type}")
        return filters

    def channels(self, count: int, depth: int) -> tuple[int, int]:
        """The input's and the output's, for `count` filters that together are `depth` deep."""
        raise NotImplementedError

    def sums(self, x: Array, weights: Array) -> Array:
        """The op without its bias, from channels-last operands into a new channels-last array."""
        raise NotImplementedError

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        y = self.sums(self.to_channels_last(x), self.to_channels_last(weights))
        if bias is not None:
            y += bias
        return self.from_channels_last(y)


@op
class Conv(Convolution, Windowed):
    """A depthwise convolution is one with a group for each input channel."""

    def kernel(self, x: Value, weights: Value, bias: Value | None = None) -> Ints:
        return self.split(weights.shape)[1]

    def channels(self, count: int, depth: int) -> tuple[int, int]:
        return depth, count

    def infer(self, x: Value, weights: Value, bias: Value | None = None) -> TensorType:
        filters = self.check_operands(x, weights, bias)
        return x.type.with_shape(self.swept_shape(x, self.kernel(x, weights), filters))

    def sums(self, x: Array, weights: Array) -> Array:
        filters, *kernel, depth = weights.shape
        sweeps = self.sweeps(x.shape[1:-1], tuple(kernel))
        if self.group == 1 and all(s.is_pointwise for s in sweeps):
            y = x.reshape(-1, depth) @ weights.reshape(filters, depth).T
            return np.asarray(y.reshape(*x.shape[:-1], filters))
        if depth > 1 or self.group == 1:
            return _grouped(windows(x, sweeps, 0), weights, self.group)
        x = x if filters == self.group else np.repeat(x, filters // self.group, axis=-1)
        return _depthwise(windows(x, sweeps, 0), weights)

    def macs(
        self, output: Value, x: Value, weights: Value, bias: Value | None = None
    ) -> int | None:
        return size_of(output.shape + weights.shape[1:])


def _grouped(patches: Array, weights: Array, groups: int) -> Array:
    """A matrix product for each group, whose rows are the windows."""
    filters, depth, length = len(weights), weights.shape[-1], weights[0].size
    positions = patches.shape[: weights.ndim - 1]
    columns = weights.reshape(groups, -1, length).transpose(0, 2, 1)
    y = np.empty((*positions, filters), patches.dtype)
    for block in blocks(positions, _PATCH_ELEMENTS // (groups * length)):
        part = patches[block]
        rows = np.moveaxis(part.reshape(*part.shape[:-1], groups, depth), -2, 0)
        products = y[block].reshape(-1, groups, filters // groups).transpose(1, 0, 2)
        np.matmul(rows.reshape(groups, -1, length), columns, out=products)
    return y


def _depthwise(patches: Array, weights: Array) -> Array:
    rank, channels = weights.ndim - 2, len(weights)
    positions, window = patches.shape[: rank + 1], string.ascii_uppercase[:rank]
    over_windows = f"...{window}c,{window}c->...c"
    taps = np.ascontiguousarray(np.moveaxis(weights[..., 0], 0, -1))
    is_adjacent = patches.strides[rank] == channels * patches.itemsize
    if channels >= _LONG_RUN or (channels >= _LONG_RUN // 4 and not is_adjacent):
        return np.asarray(np.einsum(over_windows, patches, taps))
    # NumPy is slow on short runs, so a whole row of pixels becomes one run of channels.
    y = np.empty((*positions, channels), patches.dtype)
    taps, rows = np.tile(taps, positions[-1]), np.moveaxis(patches, rank, -2)
    for block in blocks(positions[:-1], _PATCH_ELEMENTS // taps.size):
        part, sums = rows[block], y[block]
        runs = part.reshape(*part.shape[:-2], taps.shape[-1])
        sums = sums.reshape(*sums.shape[:-2], taps.shape[-1])
        np.einsum(over_windows, runs, taps, out=sums)
    return y


@op
class ConvTranspose(Convolution):
    """Each input element adds a window to the output, which `pads` then crop.

    The weights' first axis is the input's channels: IOHW, or IHWO with channels last.
    """

    output_padding: Ints = ()
    output_shape: Ints = ()
    """The spatial sizes. They take the place of `pads`."""

    def channels(self, count: int, depth: int) -> tuple[int, int]:
        return count, depth

    def channel_axis(self, weights: Value) -> int:
        return weights.rank - 1 if self.channels_last else 1

    def sweep(self, axis: int, positions: int, kernel: Ints) -> Sweep:
        """How the window moves over the output."""
        stride = self.strides[axis] if self.strides else 1
        dilation = self.dilations[axis] if self.dilations else 1
        before, after = self.pads[axis :: len(kernel)] if self.pads else (0, 0)
        full = (positions - 1) * stride + (kernel[axis] - 1) * dilation + 1
        full += self.output_padding[axis] if self.output_padding else 0
        if self.output_shape or self.auto_pad.startswith("SAME"):
            total = full - (self.output_shape[axis] if self.output_shape else positions * stride)
            require(total >= 0, f"its windows reach a size of only {full}; give output_padding")
            before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        size = full - before - after
        require(positions > 0 and size > 0, f"nothing is left of a size of {positions}")
        return Sweep(size, kernel[axis], stride, dilation, before, after, positions)

    def infer(self, x: Value, weights: Value, bias: Value | None = None) -> TensorType:
        filters, kernel = self.check_operands(x, weights, bias), self.split(weights.shape)[1]
        self.check_window(x, kernel)
        self.check_lists(output_padding=(len(kernel), 0), output_shape=(len(kernel), 1))
        batch, spatial, _ = self.split(x.shape)
        sizes = [
            UNKNOWN if isinstance(dim, str) else self.sweep(axis, dim, kernel).size
            for axis, dim in enumerate(spatial)
        ]
        return x.type.with_shape(self.join(batch, self.output_shape or sizes, filters))

    def sums(self, x: Array, weights: Array) -> Array:
        channels, *kernel, depth = weights.shape
        sweeps = [self.sweep(axis, size, tuple(kernel)) for axis, size in enumerate(x.shape[1:-1])]
        uncropped = [s.before + s.size + s.after for s in sweeps]
        y = np.zeros((len(x), *uncropped, self.group * depth), x.dtype)
        rows = x.reshape(-1, self.group, channels // self.group).transpose(1, 0, 2)
        for tap in np.ndindex(*kernel):
            columns = weights[:, *tap].reshape(self.group, channels // self.group, depth)
            products = (rows @ columns).transpose(1, 0, 2)
            y[:, *map(Sweep.under, sweeps, tap)] += products.reshape(*x.shape[:-1], y.shape[-1])
        return y[:, *(slice(s.before, s.before + s.size) for s in sweeps)]

    def macs(
        self, output: Value, x: Value, weights: Value, bias: Value | None = None
    ) -> int | None:
        return size_of(x.shape + weights.shape[1:])
