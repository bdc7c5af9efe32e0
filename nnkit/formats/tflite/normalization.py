"""How an image's pixels become a model's input, from a user's numbers or from metadata."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkit.data.images import SURELY_PIXELS
from nnkit.errors import FileError, InputError
from nnkit.formats.tflite.metadata_schema import KEY, Record, entries_of, unpacked
from nnkit.ir import Array, Graph, Module, Value
from nnkit.ops.axis_roles import axis_roles, channel_places

Numbers = float | Sequence[float]

_OPTIONS = "NormalizationOptions"


class Normalization(NamedTuple):
    """(pixel - mean) / std, for pixels from 0 to 255. Both have one entry, or one a channel."""

    mean: Array
    std: Array

    @classmethod
    def of(
        cls, mean: Numbers | None, std: Numbers | None, range_: Sequence[float] | None
    ) -> Normalization | None:
        """Pixels are scaled to `range_`, and then standardized. None if nothing is given."""
        if mean is None and std is None and range_ is None:
            return None
        try:
            means, stds = np.broadcast_arrays(
                np.array(0 if mean is None else mean, float).ravel(),
                np.array(1 if std is None else std, float).ravel(),
            )
            black, white = map(float, _implied_range(means, stds) if range_ is None else range_)
            with np.errstate(all="ignore"):
                step = np.float64(white - black) / 255
                found = cls((means - black) / step, stds / step)
            if not (means.size and np.isfinite(found).all() and (stds > 0).all()):
                raise ValueError(found)
        except (TypeError, ValueError):
            raise InputError(
                "range must be two different numbers, and mean and a positive std one number or "
                f"one for each channel, not {range_}, {mean} and {std}"
            ) from None
        return found

    @classmethod
    def in_metadata(cls, entry: Record) -> Normalization | None:
        for kind, options in (
            unit.get("options", ("", {})) for unit in entry.get("process_units", ())
        ):
            if kind == _OPTIONS:
                return cls.of(options.get("mean"), options.get("std"), (0, 255))
        return None

    @property
    def is_identity(self) -> bool:
        return bool(np.allclose(self.mean, 0) and np.allclose(self.std, 1))

    def __call__(self, pixels: Array) -> Array:
        return np.asarray((pixels - self.mean) / self.std)

    def stored_offset(self, x: Value) -> int | None:
        """What an 8-bit quantized input stores for black, if it stores pixels as they are."""
        if x.quant is None or x.quant.axis is not None or x.dtype.itemsize != 1:
            return None
        pixels, limits = np.arange(256)[:, None], x.quant.limits
        exact = np.clip(self(pixels) / x.quant.scale + x.quant.zero_point, *limits)
        # Half a step is a tie, which may round either way.
        return limits[0] if np.abs(exact - pixels - limits[0]).max() < 0.501 else None

    def write_to(self, entry: Record, x: Value) -> None:
        """State it in the metadata of the input `x`, with the stored values that it gives."""
        units = [u for u in entry.get("process_units", ()) if u.get("options", [""])[0] != _OPTIONS]
        options = {"mean": self.mean.tolist(), "std": self.std.tolist()}
        entry["process_units"] = [{"options": (_OPTIONS, options)}, *units]
        ends = self(np.array([[0], [255]]))
        least, greatest = np.sort(x.quant.quantize(ends) if x.quant else ends, 0).tolist()
        entry["stats"] = {"min": least, "max": greatest}


PIXELS = Normalization(np.zeros(1), np.ones(1))


def stated_in(module: Module, name: str) -> Normalization | None:
    """What the metadata says of that input."""
    if KEY not in module.metadata or not module.is_first_signature:
        return None
    try:
        entries = entries_of(unpacked(module.metadata[KEY]), "input", module.graph.own_inputs)
        return Normalization.in_metadata(entries.get(name, {}))
    except (FileError, InputError) as error:
        raise InputError(
            f"the metadata of {module.name} does not tell how to scale an image ({error}); "
            "give range, or mean and std"
        ) from None


def _implied_range(mean: Array, std: Array) -> tuple[int, int]:
    largest = max(np.abs(mean).max(), std.max())
    if largest > SURELY_PIXELS and std.min() >= 1:
        return 0, 255
    if largest > 1 or (not mean.any() and (std == 1).all()):
        raise InputError(
            f"a mean of {mean.tolist()} and a std of {std.tolist()} do not tell how pixels are "
            "scaled before them: add range=(0, 1) or range=(0, 255)"
        )
    return 0, 1


def channel_axis_of(graph: Graph, x: Value) -> int | None:
    """By the spatial ops, or else by its being the only place that can hold an image's channels."""
    if place := channel_places(graph, axis_roles(graph)).get(x.name):
        return place.axis
    places = [
        axis for axis in (x.rank - 3, x.rank - 1) if x.rank > 2 and x.shape[axis] in (1, 3, 4)
    ]
    return places[0] if len(places) == 1 else None


def check_channels(normalization: Normalization, x: Value, axis: int) -> None:
    if (count := normalization.mean.size) not in (1, x.shape[axis]):
        raise InputError(
            f"{x.name!r} is {x.type}, with {x.shape[axis]} channels on axis {axis}, "
            f"but the mean and the std are for {count}"
        )
