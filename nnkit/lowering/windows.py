"""The padding of convolutions and pools as numbers."""

from __future__ import annotations

from collections.abc import Mapping

from nnkit.errors import GraphError, UnsupportedError
from nnkit.ir import Ints, Value, size_of
from nnkit.lowering.patch import need
from nnkit.ops.nn.conv import ConvTranspose
from nnkit.ops.nn.window import Sweep, Windowed


def margins(op: Windowed, x: Value, kernel: Ints) -> dict[int, tuple[int, int]]:
    """For each spatial axis of `x`, the padding after which a VALID window does the same."""
    found = {}
    for index, axis in enumerate(op.split(range(x.rank))[1]):
        size, extent = x.shape[axis], (kernel[index] - 1) * listed(op.dilations, kernel)[index] + 1
        s = op.sweep(index, size if isinstance(size, int) else extent, kernel)
        if isinstance(size, int):
            after = max((s.positions - 1) * s.stride + extent - s.before - size, 0)
        else:
            is_constant = 1 in (s.stride, extent) or not op.auto_pad.startswith("SAME")
            need(is_constant, "its size is not fixed")
            rounds_up = op.rounds_up and op.auto_pad == "NOTSET"
            after = min(s.after + s.stride - 1, extent - 1) if rounds_up else s.after
        found[axis] = s.before, after
    return found


def as_pads(amounts: Mapping[int, tuple[int, int]]) -> Ints:
    """The attribute `pads`: every axis's start, then every axis's end."""
    return tuple(pair[side] for side in (0, 1) for pair in amounts.values())


def transposed_sweeps(op: ConvTranspose, x: Value, kernel: Ints) -> list[Sweep]:
    """Cropping is the same for every size that is large enough, so any such stands for a name."""
    need(not op.output_shape or size_of(op.split(x.shape)[1]), "its sizes are not fixed")
    sizes = (size if isinstance(size, int) else 1 << 20 for size in op.split(x.shape)[1])
    try:
        return [op.sweep(axis, size, kernel) for axis, size in enumerate(sizes)]
    except GraphError:
        raise UnsupportedError("its padding fits no size of its input") from None


def listed(numbers: Ints, kernel: Ints) -> Ints:
    """Strides or dilations, which are 1 unless given."""
    return numbers or (1,) * len(kernel)
