"""Pictures as a model's input."""

from __future__ import annotations

import io
import mimetypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.errors import FileError, InputError
from nnkit.files import read_file
from nnkit.ir import Array, Graph, Ints, Value, format_shape, inverse
from nnkit.ops.axis_roles import axis_roles

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# Python's table of media types lacks these, or has them only in later versions.
_FURTHER_SUFFIXES = (".apng", ".dib", ".dng", ".jfif", ".jp2", ".jxl", ".qoi", ".tga", ".webp")
# Formats that start with a signature, so that no other file is taken for one.
_SIGNED_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_NHWC, _NCHW = (0, 1, 2, 3), (0, 3, 1, 2)
_MOST_CHANNELS = 4
# The share of its contrast on black that a transparent image must keep on white.
_LEAST_CONTRAST = 0.25
# A mean or a deviation above this is one of pixels from 0 to 255, and never of those from 0 to 1.
SURELY_PIXELS = 8
PREPROCESSING_RULE = "add_preprocessing"

Stated = Callable[[str], tuple[Array, Array] | None]
"""Gives the mean and the std that a model states for an input, for pixels from 0 to 255."""


@dataclass(frozen=True)
class Preprocessing:
    range: tuple[float, float] | None = None
    """What black and white become. By default, 0 and 1 with `mean` or `std`, or else what the
    model states, or else -1 and 1 if the input can hold those."""
    mean: float | Sequence[float] | None = None
    """Is subtracted next. One number, or one for each channel in the model's order."""
    std: float | Sequence[float] | None = None
    bgr: bool = False
    crop: bool = False
    """Cut out the middle, rather than stretch the picture."""
    stated: Stated | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], stated: Stated | None = None) -> Preprocessing:
        known = [spec.name for spec in fields(cls) if spec.name != "stated"]
        if not isinstance(options, Mapping) or options.keys() - set(known):
            raise InputError(f"preprocess must be a dict of {', '.join(known)}, not {options!r}")
        return cls(**options, stated=stated)

    def for_input(self, graph: Graph, target: Value) -> Preprocessing:
        """With the model's own scaling, unless the user has given one."""
        if any(given is not None for given in (self.range, self.mean, self.std)):
            return self
        if takes_pixels(graph, target):
            return replace(self, range=(0, 255))
        if numbers := self.stated and self.stated(target.name):
            return replace(self, range=(0, 255), mean=numbers[0].tolist(), std=numbers[1].tolist())
        return self

    def scaled(self, pixels: Array, target: Value) -> Array:
        is_standardized = self.mean is not None or self.std is not None
        try:
            black, white = self.range or ((0, 1) if is_standardized else _default_range(target))
            mean, std = (
                np.broadcast_to(
                    np.asarray(default if given is None else given, float), pixels.shape[-1]
                )
                for given, default in ((self.mean, 0), (self.std, 1))
            )
            if not self.range and max(np.abs(mean).max(), std.max()) > SURELY_PIXELS:
                raise InputError(
                    "the mean and the std seem to be for pixels from 0 to 255, but by default they "
                    "apply to pixels from 0 to 1; add range=(0, 255) (--range 0 255)"
                )
            with np.errstate(all="raise"):
                return np.asarray((black + pixels * ((white - black) / 255) - mean) / std)
        except (TypeError, ValueError, FloatingPointError):
            raise InputError(
                f"range must be two numbers, and mean and a nonzero std one or {pixels.shape[-1]}, "
                f"not {self.range}, {self.mean} and {self.std}"
            ) from None


def takes_pixels(graph: Graph, x: Value) -> bool:
    """Whether `add_preprocessing` has put the input's normalization into the model."""
    is_edited = (PREPROCESSING_RULE, f"{x.name}/inner") in graph.log
    makers = ((node.made_by, *(s.op for s in node.sources)) for node in graph.consumers(x.name))
    return is_edited or any(PREPROCESSING_RULE in each for each in makers)


def _default_range(target: Value) -> tuple[float, float]:
    """An 8-bit input that was quantized for 0 to 1, or to 255, would lose most of -1 to 1."""
    quant = target.quant
    if quant and quant.axis is None and target.dtype.itemsize == 1:
        least, greatest = quant.dequantize(np.array(quant.limits, target.dtype)).tolist()
        if not (-4 <= least <= -0.5 and 0.5 <= greatest <= 4):
            return least, greatest
    return -1, 1


def is_image(path: Path) -> bool:
    """By its suffix, also if it is of a kind that cannot be read, or else by its first bytes."""
    from PIL import Image

    suffix = path.suffix.lower()
    if suffix in _FURTHER_SUFFIXES or mimetypes.types_map.get(suffix, "").startswith("image/"):
        return True
    try:
        with Image.open(path, formats=_SIGNED_FORMATS):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def read_image(path: Path, graph: Graph, name: str, options: Preprocessing) -> Array:
    """An image as one batch: resized bilinearly, and scaled unless the input is uint8."""
    from PIL import Image, ImageOps

    target = graph.value(name)
    order = _axis_order(graph, target)
    if target.dtype != np.uint8 and target.type.real.dtype.kind != "f":
        raise InputError(f"an image cannot be made {target.dtype}; give a .npy file")
    _, height, width, channels = (target.shape[axis] for axis in inverse(order))
    image = _on_white(_decoded(path), path).convert("L" if channels == 1 else "RGB")
    columns = width if isinstance(width, int) else image.width
    rows = height if isinstance(height, int) else image.height
    resize = ImageOps.fit if options.crop else Image.Image.resize
    pixels = np.asarray(resize(image, (columns, rows), Image.Resampling.BILINEAR))
    pixels = pixels.reshape(1, rows, columns, -1)[..., :: -1 if options.bgr else 1]
    if target.dtype != np.uint8:
        scaled = options.for_input(graph, target).scaled(pixels, target)
        pixels = scaled.astype(target.type.real.dtype)
    return pixels.transpose(order)


def _axis_order(graph: Graph, target: Value) -> Ints:
    """The permutation from NHWC to the input's layout."""
    known, user = axis_roles(graph), graph.only_consumer(target.name)
    roles = known.get(target.name, ())
    # tf2onnx writes the Transpose of an image with one channel as a Reshape.
    if user and user.op == "Reshape" and graph.outputs_of(user)[0].shape[1:] == target.shape[1:]:
        roles = roles or known.get(user.outputs[0], ())
    order = _NCHW if roles[1:2] == ("channel",) else _NHWC
    shapes = ([(1, "H", "W", channels)[axis] for axis in order] for channels in (1, 3))
    advice = "give a .npy file, or another --shape"
    if not any(map(target.type.admits, shapes)):
        wanted = format_shape([("1", "height", "width", "1 or 3")[axis] for axis in order])
        raise InputError(f"{target.name!r} is {target.type}, but an image is {wanted}; {advice}")
    if roles:
        is_clear = roles[order.index(3)] == "channel"
    else:  # a named last dim may as well be a width
        _, rows, _, channels = target.shape
        is_clear = isinstance(channels, int) or (isinstance(rows, int) and rows > _MOST_CHANNELS)
    if not is_clear:
        raise InputError(
            f"{target.name!r} is {target.type}, and the ops that use it do not tell whether it "
            "is NHWC or NCHW; give a .npy file"
        )
    return order


def _decoded(path: Path) -> Picture:
    """Upright, as RGBA. That mode takes in an alpha channel, a palette's alpha and a colour key."""
    from PIL import Image, ImageOps

    data = read_file(path)
    try:
        file = Image.open(io.BytesIO(data))
        # A camera's further frames are previews and depth maps, and Photoshop's are layers.
        frames = 1 if file.format in ("MPO", "PSD") else getattr(file, "n_frames", 1)
        image = ImageOps.exif_transpose(_with_scaled_key(file, data)) or file
        rgba = image.convert("RGBA")
    except Exception as error:  # Pillow's decoders raise errors of many classes
        raise FileError(f"cannot read {path}: it is no whole image, .npy or .npz file") from error
    if image.mode.startswith(("I", "F")):
        raise InputError(f"{path} has more than 8 bits a channel; give a .npy file")
    if frames > 1:
        raise InputError(f"{path} has {frames} frames; save the one that you want as an image")
    return rgba


def _with_scaled_key(image: Picture, data: bytes) -> Picture:
    """Pillow brings a PNG's samples to 8 bits, but not the colour that tRNS makes transparent."""
    if image.format == "PNG" and (key := image.info.get("transparency")) is not None:
        bits = data[24]  # in the header, which is always the first chunk
        if image.mode == "L" and key < 1 << bits:
            image.info["transparency"] = key * 255 // ((1 << bits) - 1)
        elif image.mode == "RGB" and bits == 16:
            image.info["transparency"] = tuple(sample >> 8 for sample in key)
    return image


def _on_white(image: Picture, path: Path) -> Picture:
    """As a page shows it. What a file stores under its transparent pixels is arbitrary."""
    from PIL import Image, ImageStat

    if image.getchannel("A").getextrema()[0] == 255:
        return image
    on_white, on_black = (
        Image.alpha_composite(Image.new("RGBA", image.size, colour), image)
        for colour in ("white", "black")
    )
    light, dark = (max(ImageStat.Stat(each).stddev) for each in (on_white, on_black))
    if light < _LEAST_CONTRAST * dark:
        raise InputError(
            f"{path} is light on a transparent background, so it would vanish on white; "
            "save it with the background that the model expects"
        )
    return on_white
