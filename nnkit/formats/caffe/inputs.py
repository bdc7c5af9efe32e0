"""The shapes and preprocessing that input and data layers declare."""

from __future__ import annotations

from typing import TypeVar

from nnkit.formats.caffe.records import Layer, Params
from nnkit.formats.custom import CONVERTERS
from nnkit.ir import Dim, Shape
from nnkit.ops.base import require

T = TypeVar("T")

_AXES = ("batch", "channels", "height", "width")
# Older files have these settings in the data layer's own message.
_TRANSFORMS = ("transform_param", "data_param", "image_data_param", "window_data_param")


def is_source(layer: Layer) -> bool:
    """Whether its tops come from outside the net."""
    reads_data = layer.type in ("Input", "Python") or layer.type.endswith("Data")
    return reads_data and not layer.bottoms and ("caffe", layer.type) not in CONVERTERS


def declared_shape(layer: Layer, port: int) -> Shape | None:
    if layer.type not in ("Input", "DummyData"):
        return None
    p = layer.params("input_param" if layer.type == "Input" else "dummy_data_param")
    shapes = [tuple(shape.dim) for shape in p.shape]
    if "num" in p and layer.type == "DummyData":
        sizes = [p.num, p.channels, p.height, p.width]
        return tuple(for_top(layer, port, listed) for listed in sizes)
    return for_top(layer, port, shapes) if shapes else None


def for_top(layer: Layer, port: int, listed: list[T]) -> T:
    """A setting that is given once for all tops, or once for each."""
    count = len(layer.tops)
    require(len(listed) in (1, count), f"{layer} describes {len(listed)} inputs, but has {count}")
    return listed[port % len(listed)]


def input_shape(layer: Layer, port: int, prefix: str) -> Shape:
    """Where the file gives no size, a dim gets a name that starts with `prefix`."""
    shape = declared_shape(layer, port) or (0, *(_image_shape(layer) if port == 0 else (0, 0, 0)))
    names = _AXES if len(shape) == len(_AXES) else [f"axis{i}" for i in range(len(shape))]
    return tuple(
        dim if int(dim) > 0 else prefix + name for dim, name in zip(shape, names, strict=True)
    )


def _image_shape(layer: Layer) -> tuple[Dim, Dim, Dim]:
    """Channels, height and width, with 0 for what only the data would tell."""
    transform, images, memory = map(
        layer.params, ("transform_param", "image_data_param", "memory_data_param")
    )
    crop = max(layer.params(message).crop_size for message in _TRANSFORMS)
    resize = transform.resize_param
    return (
        memory.channels or _channels(layer, transform),
        crop or resize.height or images.new_height or memory.height,
        crop or resize.width or images.new_width or memory.width,
    )


def _channels(layer: Layer, transform: Params) -> int:
    if layer.type == "ImageData":
        return 3 if layer.params("image_data_param").is_color else 1
    if transform.force_color or transform.force_gray:
        return 3 if transform.force_color else 1
    return len(transform.mean_value) if len(transform.mean_value) > 1 else 0


def preprocessing(layer: Layer) -> list[str]:
    """The settings by which a data layer changes its images' values."""
    settings = []
    for p in map(layer.params, _TRANSFORMS):
        if "mean_file" in p:
            settings.append(f"subtract the mean in {p.mean_file}")
        if "mean_value" in p:
            settings.append(f"subtract {', '.join(f'{mean:g}' for mean in p.mean_value)}")
        if "scale" in p:
            settings.append(f"multiply by {p.scale:g}")
    return settings
