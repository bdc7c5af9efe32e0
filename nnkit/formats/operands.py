"""What the ONNX and TFLite readers both need to know about an operator's operands."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable

from nnkit.errors import UnsupportedError
from nnkit.ir import Ints, Value
from nnkit.ops.dims import known_ints


@functools.cache
def parameters_of(reader: Callable[..., object]) -> list[inspect.Parameter]:
    """The parameters of a `@reads` function after the first, which is the call."""
    return list(inspect.signature(reader).parameters.values())[1:]


def fixed(value: Value, what: str) -> Ints:
    """The elements of an operand that must be known on loading."""
    if (numbers := known_ints(value)) is None:
        raise UnsupportedError(f"{what} computed at run time")
    return numbers
