"""Batch, instance, group, layer, RMS, Lp and local response normalization."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Ints, TensorType, Value
from nnkit.ops.base import Op, Permuted, op, require
from nnkit.ops.dims import axis_of, broadcast, same_dim
from nnkit.ops.nn.activations import AlongAxis
from nnkit.ops.nn.window import Spatial


def _standardized(x: Array, axes: Ints, epsilon: float) -> Array:
    if not x.size:
        return x
    centered = x - x.mean(axes, np.float64, keepdims=True).astype(x.dtype)
    variance = np.square(centered).mean(axes, np.float64, keepdims=True)
    return np.asarray(centered / np.sqrt(variance + epsilon).astype(x.dtype))


class ByChannel(Spatial):
    family = "reduction"
    widens_float16 = True

    epsilon: float = 1e-5

    def check_vectors(self, x: Value, *vectors: Value) -> None:
        require(x.rank >= 2, f"{x.type} has no axis of channels")
        channels = x.shape[-1 if self.channels_last else 1]
        for vector in vectors:
            fits = vector.type.admits([channels])
            require(fits, f"{vector.name!r} is {vector.type}, but there are {channels} channels")
            channels = same_dim(channels, vector.shape[0], "the channels")

    def along_channels(self, vector: Array, x: Array) -> Array:
        return vector if self.channels_last else vector.reshape(-1, *(1,) * (x.ndim - 2))


@op
class BatchNormalization(ByChannel):
    """With the given statistics, as at inference."""

    kinds = ""
    affine = True

    def infer(self, x: Value, scale: Value, bias: Value, mean: Value, var: Value) -> TensorType:
        for value in (x, scale, bias, mean, var):
            require(value.dtype.kind == "f", f"{value.name!r} is {value.dtype}, not a float")
        self.check_vectors(x, scale, bias, mean, var)
        return x.type

    def run(self, x: Array, scale: Array, bias: Array, mean: Array, var: Array) -> Array:
        factor = (scale / np.sqrt(var.astype(np.float64) + self.epsilon)).astype(x.dtype)
        y = x - self.along_channels(mean, x)
        y *= self.along_channels(factor, x)
        y += self.along_channels(bias, x)
        return y.astype(x.dtype, copy=False)


@op
class InstanceNormalization(ByChannel):
    """Each channel of each sample by itself."""

    def infer(self, x: Value, scale: Value, bias: Value) -> TensorType:
        self.split(x.shape)
        self.check_vectors(x, scale, bias)
        return x.type

    def run(self, x: Array, scale: Array, bias: Array) -> Array:
        y = _standardized(x, self.split(range(x.ndim))[1], self.epsilon)
        y = y * self.along_channels(scale, x) + self.along_channels(bias, x)
        return np.asarray(y, x.dtype)


@op
class GroupNormalization(ByChannel):
    """Each group of neighbouring channels of each sample by itself. The weights are by channel."""

    num_groups: int

    def infer(self, x: Value, scale: Value, bias: Value) -> TensorType:
        self.check_vectors(x, scale, bias)
        channels, groups = x.shape[-1 if self.channels_last else 1], self.num_groups
        fits = groups > 0 and (isinstance(channels, str) or not channels % groups)
        require(fits, f"{channels} channels are not {groups} groups")
        return x.type

    def run(self, x: Array, scale: Array, bias: Array) -> Array:
        if not x.size:
            return x
        groups = self.num_groups, len(scale) // self.num_groups
        if self.channels_last:
            y = _standardized(x.reshape(len(x), -1, *groups), (1, 3), self.epsilon)
        else:
            y = _standardized(x.reshape(len(x), *groups, -1), (2, 3), self.epsilon)
        y = y.reshape(x.shape) * self.along_channels(scale, x) + self.along_channels(bias, x)
        return np.asarray(y, x.dtype)


class OverLastAxes(Op):
    """A normalization over all axes from `axis` on."""

    family = "reduction"
    widens_float16 = True

    axis: int = -1
    epsilon: float = 1e-5

    def check_weights(self, x: Value, *weights: Value | None) -> None:
        axis_of(self.axis, x.rank)
        for value in filter(None, weights):
            fits = x.type.admits(broadcast(x.shape, value.shape))
            require(fits, f"{value.name!r} is {value.type}, which does not broadcast to {x.type}")

    def axes(self, rank: int) -> Ints:
        return tuple(range(rank)[self.axis :])

    def permuted(self, perm: Ints, x: Value, *weights: Value | None) -> Permuted | None:
        """If the normalized axes stay the last ones. Its weights must have the shape of those."""
        first = self.axis % x.rank
        order = tuple(axis - first for axis in perm[first:])
        if min(order) < 0 or any(
            w and (w.data is None or w.quant or w.rank != len(order)) for w in weights
        ):
            return None
        moved = {
            port: np.asarray(w.data).transpose(order) for port, w in enumerate(weights, 1) if w
        }
        return Permuted((0,), perm, operands=moved)


@op
class LayerNormalization(OverLastAxes):
    """Over all axes from `axis` on."""

    def infer(self, x: Value, scale: Value, bias: Value | None = None) -> TensorType:
        self.check_weights(x, scale, bias)
        return x.type

    def run(self, x: Array, scale: Array, bias: Array | None = None) -> Array:
        y = _standardized(x, self.axes(x.ndim), self.epsilon) * scale
        return np.asarray(y if bias is None else y + bias, x.dtype)


@op
class RMSNormalization(OverLastAxes):
    """Divides by the root mean square over all axes from `axis` on."""

    in_onnx = False

    def infer(self, x: Value, scale: Value) -> TensorType:
        self.check_weights(x, scale)
        return x.type

    def run(self, x: Array, scale: Array) -> Array:
        if not x.size:
            return x
        mean = np.square(x).mean(self.axes(x.ndim), np.float64, keepdims=True)
        return np.asarray(x / np.sqrt(mean + self.epsilon).astype(x.dtype) * scale, x.dtype)


@op
class LpNormalization(AlongAxis):
    family = "reduction"
    quantizable = True

    p: int = 2

    def infer(self, x: Value) -> TensorType:
        require(self.p in (1, 2), f"p must be 1 or 2, not {self.p}")
        return super().infer(x)

    def run(self, x: Array) -> Array:
        norm = np.linalg.norm(x.astype(np.float64), self.p, self.axis, keepdims=True)
        return np.asarray(x / np.where(norm == 0, 1, norm), x.dtype)


@op
class LRN(Spatial):
    family = "reduction"

    size: int
    alpha: float = 0.0001
    beta: float = 0.75
    bias: float = 1.0

    def infer(self, x: Value) -> TensorType:
        self.split(x.shape)
        require(self.size > 0, f"size must be positive, not {self.size}")
        return x.type

    def run(self, x: Array) -> Array:
        squares = np.square(self.to_channels_last(x), dtype=np.promote_types(x.dtype, np.float32))
        sums = squares.copy()
        for offset in range(1, min(self.size // 2 + 1, squares.shape[-1])):
            sums[..., :-offset] += squares[..., offset:]
            if 2 * offset < self.size:  # an even window reaches one further up than down
                sums[..., offset:] += squares[..., :-offset]
        factors = (self.bias + self.alpha / self.size * sums) ** -self.beta
        return np.asarray(x * self.from_channels_last(factors), x.dtype)
