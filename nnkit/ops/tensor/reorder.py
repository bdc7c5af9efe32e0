"""Ops that put the same elements in another order."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Dim, Ints, TensorType, Value, dim_product, dim_quotient
from nnkit.ops.base import Permuted, op, require, require_choice
from nnkit.ops.dims import same_dim
from nnkit.ops.nn.window import Spatial
from nnkit.ops.tensor.shape import Movement


def _divided(dim: Dim, divisor: int) -> Dim:
    if isinstance(dim, str):
        return dim_quotient(dim, divisor)
    require(dim % divisor == 0, f"the size {dim} is no multiple of {divisor}")
    return dim // divisor


def _check_blocks(x: Value, blocksize: int) -> None:
    require(x.rank == 4, f"it needs a rank of 4, not {x.type}")
    require(blocksize > 0, f"its blocksize cannot be {blocksize}")


@op
class SpaceToDepth(Movement, Spatial):
    blocksize: int

    def infer(self, x: Value) -> TensorType:
        _check_blocks(x, size := self.blocksize)
        batch, spatial, channels = self.split(x.shape)
        deeper = dim_product(channels, size, size)
        return x.type.with_shape(self.join(batch, [_divided(d, size) for d in spatial], deeper))

    def run(self, x: Array) -> Array:
        size, (batch, (height, width), depth) = self.blocksize, self.split(x.shape)
        rows, columns = height // size, width // size
        blocks = self.to_channels_last(x).reshape(batch, rows, size, columns, size, depth)
        y = blocks.swapaxes(2, 3).reshape(batch, rows, columns, size * size * depth)
        return self.from_channels_last(y)


@op
class DepthToSpace(Movement, Spatial):
    blocksize: int
    mode: str = "DCR"
    """In DCR a channel's number counts the output's channels fastest, in CRD slowest."""

    def infer(self, x: Value) -> TensorType:
        _check_blocks(x, size := self.blocksize)
        require_choice("mode", self.mode, ("DCR", "CRD"))
        batch, spatial, channels = self.split(x.shape)
        larger = [dim_product(dim, size) for dim in spatial]
        return x.type.with_shape(self.join(batch, larger, _divided(channels, size * size)))

    def run(self, x: Array) -> Array:
        size, (batch, (rows, columns), channels) = self.blocksize, self.split(x.shape)
        x, depth = self.to_channels_last(x), channels // size**2
        if self.mode == "DCR":
            blocks = x.reshape(batch, rows, columns, size, size, depth)
        else:
            blocks = np.moveaxis(x.reshape(batch, rows, columns, depth, size, size), 3, -1)
        y = blocks.swapaxes(2, 3).reshape(batch, rows * size, columns * size, depth)
        return self.from_channels_last(y)


@op
class ReverseSequence(Movement):
    """Reverses the first `lengths[b]` steps of each sequence b."""

    control_ports = {1: "i"}
    length_port = 1

    batch_axis: int = 1
    time_axis: int = 0

    def infer(self, x: Value, lengths: Value) -> TensorType:
        leading = {self.batch_axis, self.time_axis} == {0, 1} and x.rank >= 2
        require(leading, "batch and time must be the first two axes")
        require(lengths.rank == 1, f"its lengths must be a vector, not {lengths.type}")
        same_dim(x.shape[self.batch_axis], lengths.shape[0], "the numbers of sequences and lengths")
        return x.type

    def run(self, x: Array, lengths: Array) -> Array:
        steps = x.shape[self.time_axis]
        require(np.all((lengths >= 0) & (lengths <= steps)), f"a length is outside 0 to {steps}")
        time, ends = np.arange(steps), lengths[:, None]
        source = np.where(time < ends, ends - 1 - time, time)
        by_batch = x.swapaxes(0, self.batch_axis)
        return by_batch[np.arange(len(lengths))[:, None], source].swapaxes(0, self.batch_axis)

    def indexed_axes(self, x: Value, lengths: Value) -> Ints:
        return (self.time_axis,)

    def permuted(self, perm: Ints, x: Value, lengths: Value) -> Permuted | None:
        return Permuted((0,), perm) if perm[:2] == (0, 1) else None
