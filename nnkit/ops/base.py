"""What an op is: a frozen dataclass whose fields are its attributes.

Names and meanings are those of ONNX opset `OPSET`, unless the op sets `in_onnx = False`.
"""

from __future__ import annotations

import difflib
import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import Array, Ints, Node, Quantization, Step, TensorType, Value

OPSET = 22
NUMBERS = "fiu"
ANYTHING = "fiubc"


@dataclass(frozen=True)
class Permuted:
    """How to compute an op on transposed operands."""

    ports: Ints
    """The operands to transpose. One of lower rank is first raised, as broadcasting would."""
    result: Ints
    """The permutation by which the outputs then differ from the original ones."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    operands: Mapping[int, Array] = field(default_factory=dict)
    """New contents for operands that list axes or hold an entry for each axis."""
    reordered: Mapping[int, Ints] = field(default_factory=dict)
    """For such operands that are computed: the new order of their entries."""
    op: str | None = None
    """Another op that then takes its place, with `attrs` alone."""

    @classmethod
    def reordering(cls, perm: Ints, entries: Value, order: Ints) -> Permuted | None:
        """For an op whose second operand, `entries`, must be put in `order`."""
        if entries.shape != (len(order),):
            return None
        if entries.known is None:
            return cls((0,), perm, reordered={1: order})
        return cls((0,), perm, operands={1: entries.known[list(order)]})


@dataclass(frozen=True, kw_only=True)
class Op:
    family: ClassVar[str]
    kinds: ClassVar[str] = "f"
    """The NumPy dtype kinds allowed for the data operands, which all have one dtype. Empty if
    `infer` checks dtypes itself."""
    control_ports: ClassVar[Mapping[int, str]] = {}
    """Operands that are not data, such as shapes and conditions, with their dtype kinds."""
    port_names: ClassVar[tuple[str, ...]] = ()
    """The ports, if they are too many to be the parameters of `infer`. Any may be absent."""
    moves_data: ClassVar[bool] = False
    """Its outputs hold only elements of its data operands."""
    widens_float16: ClassVar[bool] = False
    """It computes float16 in float32 and rounds once. NumPy is also far faster that way."""
    in_onnx: ClassVar[bool] = True
    folds: ClassVar[bool] = True
    """It may be computed ahead of a run, once its operands are known."""

    def infer(self, *args: Any, **kwargs: Any) -> TensorType | Sequence[TensorType]:
        """The output types for the operands' Values, or a GraphError. Its parameters are the
        op's ports. A quantized operand arrives as the float32 that it stands for."""
        raise NotImplementedError

    def run(self, *args: Any, **kwargs: Any) -> Array | Sequence[Array]:
        """The NumPy reference, on operands that `infer` accepts. It must not write to them."""
        raise NotImplementedError

    def decompose(self, *args: Any, **kwargs: Any) -> Value | Sequence[Value] | None:
        """The outputs in terms of other ops, for a target that lacks this one, or None.

        It gets a Patch, then the operands. nnkit's own decompositions are in `nnkit.lowering`.
        """
        return None

    def macs(self, output: Value, *args: Any, **kwargs: Any) -> int | None:
        """Multiply-accumulates in one run, or None if that depends on a named dim."""
        return 0

    def permuted(self, perm: Ints, *args: Any, **kwargs: Any) -> Permuted | None:
        """How the op follows `perm`, or None if it cannot."""
        return None

    @property
    def carries_dims(self) -> bool:
        """Whether names of dims pass through it when it works on a shape."""
        return self.moves_data

    def as_step(self, x: Value, output: Value) -> Step | None:
        """The change of layout from first operand to output, if the op does nothing else."""
        return None

    def moved_quantization(self, quant: Quantization, x: Value) -> Quantization | None:
        """For an op that moves data: the output's parameters, if the integers can stay."""
        return quant if quant.axis is None else None


OPS: dict[str, type[Op]] = {}
OpClass = TypeVar("OpClass", bound=type[Op])


@dataclass_transform(frozen_default=True, kw_only_default=True)
def op(cls: OpClass) -> OpClass:
    """Add an op to the op set, under its class's name."""
    # Most ops only inherit their attributes, and making a dataclass slows down every import.
    inherits_all = len(cls.__bases__) == 1 and not cls.__annotations__
    OPS[cls.__name__] = cls if inherits_all else dataclass(frozen=True, kw_only=True)(cls)
    return cls


def op_of(node: Node) -> Op:
    return OPS[node.op](**node.attrs)


def attributes(instance: Op) -> dict[str, Any]:
    return {spec.name: getattr(instance, spec.name) for spec in fields(instance)}


def given_attributes(instance: Op) -> dict[str, Any]:
    """The attributes that differ from their defaults."""
    return {
        spec.name: value
        for spec in fields(instance)
        if (value := getattr(instance, spec.name)) != spec.default
    }


@functools.cache
def ports_of(name: str) -> tuple[inspect.Parameter, ...]:
    if names := OPS[name].port_names:
        kind = inspect.Parameter.POSITIONAL_ONLY
        return tuple(inspect.Parameter(port, kind, default=None) for port in names)
    return tuple(inspect.signature(OPS[name].infer).parameters.values())[1:]


def _flag(value: Any) -> bool:
    if value not in (0, 1):
        raise ValueError(value)
    return bool(value)


_COERCIONS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "Ints": (lambda items: tuple(map(operator.index, items)), "a list of integers"),
    "int": (operator.index, "an integer"),
    "float": (float, "a number"),
    "bool": (_flag, "true or false"),
    "str": (str, "text"),
    "np.dtype[Any]": (np.dtype, "a NumPy dtype"),
}


def make_op(name: str, attrs: Mapping[str, Any]) -> Op:
    """An op from a name and attributes as a user types them."""
    if name not in OPS:
        by_lower = {known.lower(): known for known in OPS}
        close = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
        hint = f"; did you mean {by_lower[close[0]]}?" if close else ""
        raise GraphError(f"there is no op named {name!r}{hint}")
    specs = {spec.name: spec for spec in fields(OPS[name])}
    if unknown := sorted(attrs.keys() - specs.keys()):
        raise GraphError(f"it has no attribute {unknown[0]!r}; it has {', '.join(specs) or 'none'}")
    clean = dict(attrs)
    for key, spec in specs.items():
        if key not in attrs:
            require(spec.default is not MISSING, f"it needs the attribute {key!r}")
        elif coercion := _COERCIONS.get(str(spec.type)):
            try:
                clean[key] = coercion[0](attrs[key])
            except (TypeError, ValueError):
                raise GraphError(f"{key} must be {coercion[1]}, not {attrs[key]!r}") from None
    return OPS[name](**clean)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise GraphError(complaint)


def require_choice(name: str, value: str, choices: Sequence[str]) -> None:
    require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}")
