"""What an integer kernel is given, and where it is registered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnkit.ir import Array, Quantization


class Stored(NamedTuple):
    """An operand's stored elements; `quant` is None for one that is not quantized."""

    data: Array
    quant: Quantization | None

    @property
    def real(self) -> Array:
        return self.quant.dequantize(self.data) if self.quant else self.data


IntegerKernel = Callable[..., Array | Sequence[Array] | None]
"""Takes the op, its output's Quantization (None if there is none, a list for several outputs)
and then each operand as Stored or None. Returns None for a case that it does not cover."""

INTEGER_KERNELS: dict[str, IntegerKernel] = {}


def exact(*ops: str) -> Callable[[IntegerKernel], IntegerKernel]:
    def register(kernel: IntegerKernel) -> IntegerKernel:
        INTEGER_KERNELS.update(dict.fromkeys(ops, kernel))
        return kernel

    return register
