"""Col2Im and DeformConv, which treat each tap of a window by itself."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from nnkit.ir import UNKNOWN, Array, Ints, TensorType, Value, size_of
from nnkit.ops.base import NUMBERS, Op, op, require
from nnkit.ops.dims import known_ints, length_of, listed_dims, mapped, same_dim
from nnkit.ops.nn.conv import Conv
from nnkit.ops.nn.interpolation import LINEAR
from nnkit.ops.nn.window import Sweep, Windowed


@op
class Col2Im(Op):
    """Adds patches, given as [batch, channels * taps, positions], up to an image."""

    family = "shape"
    kinds = NUMBERS
    control_ports = {1: "i", 2: "i"}
    widens_float16 = True
    takes_sizes = True

    strides: Ints = ()
    dilations: Ints = ()
    pads: Ints = ()

    @property
    def _window(self) -> Windowed:
        return Windowed(strides=self.strides, dilations=self.dilations, pads=self.pads)

    def infer(self, x: Value, image: Value, block: Value) -> TensorType:
        sizes, kernel = listed_dims(image), known_ints(block)
        fits = x.rank == 3 and len(sizes) == length_of(block) > 0
        require(fits, f"it cannot fold {x.type} into {len(sizes)} axes")
        require(all(isinstance(size, str) or size > 0 for size in sizes), "its image is empty")
        y = x.type.with_shape((x.shape[0], UNKNOWN, *sizes))
        if kernel is None:
            return y
        swept = self._window.swept_shape(Value("image", y), kernel, UNKNOWN)
        same_dim(x.shape[2], size_of(swept[2:]) or UNKNOWN, "the numbers of patches and positions")
        taps = math.prod(kernel)
        require(isinstance(x.shape[1], str) or x.shape[1] % taps == 0, f"a patch has {taps} taps")
        return y.with_shape((x.shape[0], mapped(x.shape[1], lambda rows: rows // taps), *sizes))

    def run(self, x: Array, image: Array, block: Array) -> Array:
        kernel = tuple(block.tolist())
        sweeps = self._window.sweeps(tuple(image.tolist()), kernel)
        leading = len(x), x.shape[1] // math.prod(kernel)
        patches = x.reshape(*leading, *kernel, *(s.positions for s in sweeps))
        y = np.zeros((*leading, *(s.before + s.size + s.after for s in sweeps)), x.dtype)
        for tap in np.ndindex(kernel):
            y[:, :, *map(Sweep.under, sweeps, tap)] += patches[:, :, *tap]
        return y[:, :, *(slice(s.before, s.before + s.size) for s in sweeps)]


@op
class DeformConv(Op):
    """A convolution whose taps are each moved by `offsets` and weighed by `mask`."""

    family = "convolution"
    widens_float16 = True

    strides: Ints = ()
    dilations: Ints = ()
    pads: Ints = ()
    group: int = 1
    offset_group: int = 1

    @property
    def _rigid(self) -> Conv:
        return Conv(
            strides=self.strides, dilations=self.dilations, pads=self.pads, group=self.group
        )

    def infer(
        self,
        x: Value,
        weights: Value,
        offsets: Value,
        bias: Value | None = None,
        mask: Value | None = None,
    ) -> TensorType:
        y, groups = self._rigid.infer(x, weights, bias), self.offset_group
        channels = int(weights.shape[1]) * self.group
        require(groups > 0 and channels % groups == 0, f"{x.type} lacks {groups} offset groups")
        require(0 not in x.shape[2:], f"there is nothing to sample in {x.type}")
        taps = groups * math.prod(map(int, weights.shape[2:]))
        for value, count in ((offsets, taps * (x.rank - 2)), (mask, taps)):
            fits = value is None or value.type.admits((y.shape[0], count, *y.shape[2:]))
            require(fits, f"its offsets or its mask do not fit the output {y}")
        return y

    def run(
        self,
        x: Array,
        weights: Array,
        offsets: Array,
        bias: Array | None = None,
        mask: Array | None = None,
    ) -> Array:
        require(np.all(np.abs(offsets) < 2**40), "an offset is not finite")
        (batch, channels, *spatial), (filters, depth, *kernel) = x.shape, weights.shape
        sweeps, places = self._rigid.sweeps(tuple(spatial), tuple(kernel)), offsets.shape[2:]
        grouped = batch, self.offset_group
        images = np.moveaxis(x.reshape(*grouped, channels // grouped[1], *spatial), 2, -1)
        offsets = offsets.reshape(*grouped, *kernel, len(kernel), *places)
        y = np.zeros((batch, self.group, filters // self.group, math.prod(places)), x.dtype)
        for tap in np.ndindex(*kernel):
            starts = np.ix_(
                *(np.r_[s.under(t)] - s.before for s, t in zip(sweeps, tap, strict=True))
            )
            positions = [start + offsets[:, :, *tap, axis] for axis, start in enumerate(starts)]
            samples = _sampled(images, positions)
            if mask is not None:
                samples *= mask.reshape(*grouped, *kernel, *places, 1)[:, :, *tap]
            columns = np.moveaxis(samples, -1, 2).reshape(batch, self.group, depth, y.shape[-1])
            y += weights[..., *tap].reshape(self.group, -1, depth) @ columns
        y = y.reshape(batch, filters, *places)
        return y if bias is None else y + bias.reshape(-1, *(1,) * len(places))

    def macs(self, output: Value, x: Value, weights: Value, *others: Value | None) -> int | None:
        return self._rigid.macs(output, x, weights)


def _sampled(images: Array, positions: list[Array]) -> Array:
    """Linear samples of [batch, groups, *spatial, channels], which is 0 beyond its ends."""
    owners = np.indices(positions[0].shape, sparse=True)[:2]
    samples = np.zeros((*positions[0].shape, images.shape[-1]), images.dtype)
    axes = []
    for along, size in zip(positions, images.shape[2:], strict=False):
        indices, weights = (np.moveaxis(array, -1, 0) for array in LINEAR.taps(along))
        inside = np.clip(indices, 0, size - 1)
        axes.append(zip(inside, weights * (inside == indices), strict=True))
    for corner in itertools.product(*axes):
        places, factors = zip(*corner, strict=True)
        samples += images[*owners, *places] * functools.reduce(np.multiply, factors)[..., None]
    return samples
