"""What the constraints of XNNPACK and TFLite Micro are written with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from tflite import ActivationFunctionType

from nnkit.formats.tflite.tables import by_name
from nnkit.formats.tflite.writer.drafts import Stored
from nnkit.formats.tflite.writer.kernels import DATA_PORTS
from nnkit.ir import Value
from nnkit.lowering import need
from nnkit.targets.operators import Operator

Check = Callable[[Operator], None]


class Checks:
    """The functions that judge each operator, in the order of their definitions."""

    def __init__(self) -> None:
        self._checks: dict[str, list[Check]] = defaultdict(list)

    def of(self, names: str) -> Callable[[Check], Check]:
        def register(check: Check) -> Check:
            for name in names.split():
                self._checks[name].append(check)
            return check

        return register

    def run(self, op: Operator) -> None:
        for check in self._checks.get(op.name, ()):
            check(op)


def optional(op: Operator, port: int) -> Value | None:
    return op.inputs[port] if port < len(op.inputs) else None


def operand(op: Operator, port: int) -> Value:
    need(x := optional(op, port), f"its input {port} is absent")
    assert x
    return x


def data_of(op: Operator) -> Value:
    """The operand whose type selects the kernel."""
    return operand(op, _DATA_PORTS.get(op.name, 0))


_DATA_PORTS = DATA_PORTS | by_name({"SELECT_V2 EMBEDDING_LOOKUP ASSIGN_VARIABLE": 1})


def tensors_of(op: Operator) -> list[Value]:
    return [x for x in (*op.inputs, *op.outputs) if x]


def kind(x: Value) -> str:
    """The dtype's name, with a "q" in front if it is quantized."""
    if x.quant is None:
        return x.dtype.name
    return f"qint{x.quant.bits}" if x.quant.bits else f"q{x.dtype.name}"


def need_kind(x: Value, kinds: str, role: str = "") -> None:
    found = kind(x)
    spelled = f"quantized {found[1:]}" if x.quant else found
    need(found in kinds.split(), f"it takes no {spelled} {role}".rstrip())


def need_one_scale(values: Iterable[Value]) -> None:
    has_one = all(x.quant is None or x.quant.scale.size == 1 for x in values)
    need(has_one, "it takes no scale for each channel")


def need_equal_scales(values: Iterable[Value], reason: str = "its scales differ") -> None:
    need(len({x.quant for x in values}) == 1, reason)


def need_dense(op: Operator) -> None:
    stored = (x for x in op.draft.inputs if isinstance(x, Stored))
    need(not any(x.tensors.records[x.number].sparsity for x in stored), "its weights are sparse")


def need_clamp(op: Operator, reason: str) -> None:
    """A fused activation, if there is one, must be a RELU of some kind."""
    need(activation(op) <= ActivationFunctionType.RELU6, reason)


def activation(op: Operator) -> int:
    return int(op.options.get("fused_activation_function", 0))


def need_depth_multiplier(op: Operator) -> None:
    """LiteRT's own kernel takes it from the shapes, so some files state a wrong one."""
    channels, multiplier = operand(op, 0).shape[3], op.options.get("depth_multiplier", 0)
    fits = isinstance(channels, str) or channels * multiplier == operand(op, 1).shape[3]
    need(multiplier and fits, "its depth multiplier does not fit its weights")


def scale(x: Value) -> np.float32:
    """Of a tensor with one scale. The runtimes divide scales as float32, too."""
    return np.float32(x.quant.scale.flat[0] if x.quant else 1)


def zero_point(x: Value) -> int:
    return int(x.quant.zero_point.flat[0]) if x.quant else 0


def is_symmetric(x: Value) -> bool:
    return x.quant is None or not x.quant.zero_point.any()


def stored_ints(op: Operator, port: int, role: str, kinds: str = "int32") -> NDArray[np.int64]:
    """The elements of an operand that must be a constant, as a vector."""
    x = operand(op, port)
    need(x.data is not None, f"it takes no computed {role}")
    need_kind(x, kinds, role)
    return np.asarray(x.data, np.int64).ravel()
