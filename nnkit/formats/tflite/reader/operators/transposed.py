"""Transposed convolutions. TFLite gives the output's shape, where ONNX gives what to crop."""

from __future__ import annotations

import struct
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import tflite

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.reader.context import TfliteCall, reads, window_attrs
from nnkit.formats.tflite.reader.operators.layers import require_floats, volume_attrs
from nnkit.formats.tflite.reader.operators.weights import dynamic_range, fixed_point, layer_operands
from nnkit.ir import Ints, Shape, Value, format_shape, size_of
from nnkit.ops.base import require
from nnkit.ops.dims import listed_dims
from nnkit.ops.nn.window import Windowed

# MediaPipe's options are a C struct, whose enum differs from the schema's.
_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
_MEDIAPIPE_PADDINGS = {1: tflite.Padding.SAME, 2: tflite.Padding.VALID}


@reads("TRANSPOSE_CONV")
def transpose_conv(
    call: TfliteCall, shape: Value, weights: Value, x: Value, bias: Value | None = None
) -> Value:
    """In dynamic range, nnkit sums integers and LiteRT scaled products, so the last bits differ."""
    options = call.options("TransposeConvOptions")
    require(weights.rank == 4, f"its weights cannot be {weights.type}")
    weights, bias = layer_operands(call, x, weights, bias, axis=0)
    attrs = window_attrs(options)
    if x.quant:
        attrs |= fixed_point(x, bias, options.quantized_bias_type)
    elif weights.quant:
        attrs |= dynamic_range(asymmetric=True)
    y = _to_shape(call, shape, x, call.sketch.transpose(weights, (3, 1, 2, 0)), bias, attrs)
    return call.activated(y, options.fused_activation_function)


@reads("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    call: TfliteCall, shape: Value, weights: Value, x: Value, bias: Value | None = None
) -> Value:
    """Floats only, as in LiteRT."""
    options = call.options("Conv3DOptions")
    require(weights.rank == 5, f"its weights cannot be {weights.type}")
    require_floats(x, weights, bias)
    idhwo = call.sketch.transpose(weights, (4, 0, 1, 2, 3))
    y = _to_shape(call, shape, x, idhwo, bias, volume_attrs(options))
    return call.activated(y, options.fused_activation_function)


@reads("Convolution2DTransposeBias")
def mediapipe_transpose_conv(call: TfliteCall, x: Value, weights: Value, bias: Value) -> Value:
    """The output has its declared size, as in LiteRT, or the computed size if that does not fit."""
    packed = call.operator.custom_options
    require(len(packed) >= _MEDIAPIPE_OPTIONS.size, "its options are cut off")
    padding, stride_w, stride_h = _MEDIAPIPE_OPTIONS.unpack_from(packed)
    if padding not in _MEDIAPIPE_PADDINGS:
        raise UnsupportedError(f"the padding mode {padding}")
    require(weights.rank == 4, f"its weights cannot be {weights.type}")
    require_floats(x, weights, bias)
    attrs = window_attrs(
        SimpleNamespace(padding=_MEDIAPIPE_PADDINGS[padding], stride_h=stride_h, stride_w=stride_w)
    )
    ihwo = call.sketch.transpose(weights, (3, 1, 2, 0))
    window = _Window(attrs, x, ihwo)
    sizes = call.declared[0].shape[1:-1]
    if size_of(sizes) and size_of(x.shape[1:-1]) and window.leads_to(sizes, x):
        cropping = window.cropping(cast("Ints", sizes))
    else:
        cropping = window.cropping(window.natural_sizes)
    return call.op("ConvTranspose", x, ihwo, bias, **attrs | cropping)


class _Window:
    """The convolution that is transposed: it leads from the layer's output to its input."""

    def __init__(self, attrs: dict[str, Any], x: Value, weights: Value) -> None:
        if not weights.type.size:
            raise UnsupportedError("weights of a size that is not fixed")
        self._kernel = cast("Ints", weights.shape[1:-1])
        self._forward = Windowed(
            channels_last=True,
            auto_pad=attrs["auto_pad"],
            strides=attrs["strides"],
            dilations=attrs.get("dilations", (1,) * len(self._kernel)),
        )
        self._forward.check_window(x, self._kernel)
        self.is_same = self._forward.auto_pad != "VALID"
        self.strides = np.array(self._forward.strides)
        self.extents = (np.array(self._kernel) - 1) * self._forward.dilations + 1

    @property
    def natural_sizes(self) -> Ints:
        """For an input of size 1. The cropping that they take suits an input of any size."""
        return tuple((self.strides if self.is_same else self.extents).tolist())

    def leads_to(self, sizes: Shape, x: Value) -> bool:
        if len(sizes) != len(self._kernel):
            return False
        if np.any(np.array(sizes) < (1 if self.is_same else self.extents)):
            return False
        counts = [s.positions for s in self._forward.sweeps(cast("Ints", sizes), self._kernel)]
        return x.type.admits([x.shape[0], *counts, x.shape[-1]])

    def cropping(self, sizes: Ints) -> dict[str, Any]:
        """ConvTranspose's attributes for an output of `sizes`."""
        sweeps = self._forward.sweeps(sizes, self._kernel)
        reach = (np.array([s.positions for s in sweeps]) - 1) * self.strides + self.extents
        return {
            "auto_pad": "NOTSET",
            "pads": [s.before for s in sweeps] + [s.after for s in sweeps],
            "output_padding": np.maximum(sizes - reach, 0),
        }


def _to_shape(
    call: TfliteCall,
    shape: Value,
    x: Value,
    weights: Value,
    bias: Value | None,
    attrs: dict[str, Any],
) -> Value:
    window, dims = _Window(attrs, x, weights), listed_dims(shape)
    complaint = f"{x.type} cannot become {format_shape(dims)}"
    require(shape.dtype.kind == "i" and len(dims) == x.rank, complaint)
    if size_of(dims[1:-1]) is None:
        widest = {"auto_pad": "NOTSET", "output_padding": window.strides - 1}
        y = call.result("ConvTranspose", x, weights, bias, **attrs | widest)
        return _cropped(call, y, shape, window)
    require(window.leads_to(dims[1:-1], x), complaint)
    cropping = window.cropping(cast("Ints", dims[1:-1]))
    y = call.result("ConvTranspose", x, weights, bias, **attrs | cropping)
    require(y.type.admits((y.shape[0], *dims[1:])), complaint)
    return y


def _cropped(call: TfliteCall, y: Value, shape: Value, window: _Window) -> Value:
    """Cut `y`, which has the widest output padding, to a shape known only at run time."""
    add, spatial = call.op, list(range(1, y.rank - 1))
    wanted, whole = add("Cast", shape, to=np.int64), add("Shape", y)
    slack = np.pad(window.strides - 1, 1)
    greatest = add("Sub", whole, np.pad(window.extents - 1, 1)) if window.is_same else whole
    starts, sizes = call.sketch.constant(np.zeros_like(slack)), add("Min", wanted, greatest)
    if window.is_same:
        excess = add("Max", add("Sub", add("Sub", whole, slack), sizes), 0)
        starts = add("Div", excess, 2)
    cut = add("Slice", y, starts, add("Add", starts, sizes), strict=True)
    # The cut is no larger than a shape that fits, and this is no smaller, so any other is refused.
    checked = add("Reshape", cut, add("Max", wanted, add("Sub", greatest, slack)), allowzero=True)
    dims = add("Shape", y, end=1), add("Gather", wanted, spatial), add("Shape", y, start=-1)
    return add("Reshape", checked, add("Concat", *dims, axis=0), allowzero=True)
