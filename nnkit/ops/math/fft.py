"""Fourier transforms. ONNX's keep real and imaginary parts on a last axis; TFLite's is complex."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnkit.ir import UNKNOWN, Array, Dim, TensorType, Value
from nnkit.ops.base import Op, op, require
from nnkit.ops.dims import axis_of, known_ints, listed_dims, mapped, same_dim
from nnkit.ops.math.elementwise import Unary, define

_TRANSFORMS: dict[tuple[bool, bool], Callable[..., Array]] = {
    (False, False): np.fft.fft,
    (False, True): np.fft.ifft,
    (True, False): np.fft.rfft,
    (True, True): np.fft.irfft,
}
"""By `onesided` and `inverse`."""


def _check_parts(x: Value, allowed: tuple[int, ...]) -> None:
    fits = x.rank >= 2 and (isinstance(x.shape[-1], str) or x.shape[-1] in allowed)
    require(fits, f"the last axis of {x.type} must have size {' or '.join(map(str, allowed))}")


def _length(value: Value) -> Dim:
    require(value.type.size in (1, None), f"{value.name!r} must be one number")
    [length] = known_ints(value) or (UNKNOWN,)
    require(isinstance(length, str) or length > 0, f"{value.name!r} must be positive")
    return length


def _onesided_length(length: int) -> int:
    return length // 2 + 1


def _from_parts(x: Array) -> Array:
    joined = np.result_type(x.dtype, np.complex64) if x.shape[-1] == 2 else x.dtype
    return np.ascontiguousarray(x).view(joined)[..., 0]


def _to_parts(numbers: Array, like: Array) -> Array:
    parts = [numbers.real, numbers.imag] if numbers.dtype.kind == "c" else [numbers]
    return np.stack(parts, -1).astype(like.dtype)


class Transform(Op):
    family = "arithmetic"
    widens_float16 = True


@op
class DFT(Transform):
    """With `onesided`, between a real signal and its frequencies that are not negative."""

    control_ports = {1: "i", 2: "i"}

    inverse: bool = False
    onesided: bool = False

    def infer(self, x: Value, length: Value | None = None, axis: Value | None = None) -> TensorType:
        _check_parts(x, (1 + self.inverse,) if self.onesided else (1, 2))
        to_real = self.onesided and self.inverse
        require(axis is None or axis.type.size in (1, None), "its axis must be one number")
        shape = list(x.shape[:-1])
        if listed := known_ints(axis) if axis else (-2,):
            along = axis_of(listed[0], x.rank)
            require(along < len(shape), "it cannot transform along the last axis")
            size = mapped(shape[along], lambda bins: 2 * bins - 2) if to_real else shape[along]
            size = _length(length) if length else size
            require(isinstance(size, str) or size > 0, f"{x.type} is too short")
            shape[along] = mapped(size, _onesided_length) if self.onesided and not to_real else size
        elif length or self.onesided:
            shape = [UNKNOWN] * len(shape)
        return x.type.with_shape((*shape, 1 if to_real else 2))

    def run(self, x: Array, length: Array | None = None, axis: Array | None = None) -> Array:
        along = (-2 if axis is None else axis.item()) % x.ndim
        size = None if length is None else length.item()
        return _to_parts(_TRANSFORMS[self.onesided, self.inverse](_from_parts(x), size, along), x)


@op
class STFT(Transform):
    """The DFT of each whole frame of a signal, as [batch, frames, frequencies, 2]."""

    control_ports = {1: "i", 3: "i"}

    onesided: bool = True

    def infer(
        self, x: Value, step: Value, window: Value | None = None, length: Value | None = None
    ) -> TensorType:
        _check_parts(x, (1,) if self.onesided else (1, 2))
        require(x.rank == 3, f"it needs a batch of signals, not {x.type}")
        require(window.rank == 1 if window else length, "it needs a window or a frame's length")
        size, stride, total = _length(length) if length else UNKNOWN, _length(step), x.shape[1]
        size = same_dim(window.shape[0], size, "the window and the frame") if window else size
        frames: Dim = UNKNOWN
        if isinstance(size, int) and isinstance(total, int):
            require(0 < size <= total, f"a frame of {size} does not fit {x.type}")
            frames = mapped(stride, lambda hop: (total - size) // hop + 1)
        bins = mapped(size, _onesided_length) if self.onesided else size
        return x.type.with_shape((x.shape[0], frames, bins, 2))

    def run(
        self, x: Array, step: Array, window: Array | None = None, length: Array | None = None
    ) -> Array:
        weights = np.ones(np.asarray(length).item()) if window is None else window
        frames = sliding_window_view(_from_parts(x), len(weights), 1)[:, :: step.item()] * weights
        return _to_parts(_TRANSFORMS[self.onesided, False](frames), x)


@op
class Rfft2d(Op):
    """Over the last two axes, cut or padded with zeros to `lengths`. Of the last axis's
    frequencies, it gives those that are not negative."""

    family = "arithmetic"
    control_ports = {1: "i"}
    in_onnx = False

    def infer(self, x: Value, lengths: Value) -> TensorType:
        sizes = listed_dims(lengths)
        require(x.rank >= 2 and len(sizes) == 2, "it needs two axes and a length for each")
        require(all(isinstance(n, str) or n > 0 for n in sizes), "its lengths must be positive")
        bins = mapped(sizes[1], _onesided_length)
        return TensorType(np.result_type(x.dtype, np.complex64), (*x.shape[:-2], sizes[0], bins))

    def run(self, x: Array, lengths: Array) -> Array:
        # In float64, or weak frequencies would drown in the rounding of strong ones.
        spectrum = np.fft.rfft2(x.astype(np.float64), lengths.tolist())
        return spectrum.astype(np.result_type(x.dtype, np.complex64))


class ComplexPart(Unary):
    kinds = "c"
    in_onnx = False

    def infer(self, x: Value) -> TensorType:
        return TensorType(np.finfo(x.dtype).dtype, x.shape)


define(ComplexPart, {"Real": np.real, "Imag": np.imag, "ComplexAbs": np.abs})
