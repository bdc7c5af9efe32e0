"""What an op is: a frozen dataclass whose fields are its attributes.

Names and meanings are those of ONNX opset `OPSET`, unless the op sets `in_onnx = False`.
"""

from __future__ import annotations

import difflib
import functools
import inspect
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import Array, Ints, Node, Quantization, Step, TensorType, Value

OPSET = 22
NUMBERS = "fiu"
ANYTHING = "fiubc"
OTHER = "other"
"""The family of an op that states none."""
WEIGHTED_FAMILIES = ("convolution", "dense", "recurrent")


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


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Op:
    """An op defines `infer` and `run`, and states the facts by which passes and comparisons treat
    it. The defaults promise nothing. A subclass states a fact as in `elementwise = True`, and one
    that is a property here may also depend on its attributes, so read those from `op_of(node)`."""

    family: ClassVar[str] = OTHER
    """The kind of layer, which groups and colours it."""
    kinds: ClassVar[str] = "f"
    """The NumPy dtype kinds allowed for the data operands, which all have one dtype. Empty if
    `infer` checks dtypes itself."""
    port_names: ClassVar[tuple[str, ...]] = ()
    """The ports, if they are too many to be the parameters of `infer`. Any may be absent."""
    widens_float16: ClassVar[bool] = False
    """It computes float16 in float32 and rounds once. NumPy is also far faster that way."""
    in_onnx: ClassVar[bool] = True
    folds: ClassVar[bool] = True
    """It may be computed ahead of a run, once its operands are known."""

    elementwise: ClassVar[bool] = False
    """Each output element depends only on the operands' elements at its place, with NumPy's
    broadcasting. The op then follows any change of layout."""
    moves_data: ClassVar[bool] = False
    """Its outputs hold only elements of its data operands, whose values do not decide which."""
    rearranges: ClassVar[bool] = False
    """It only changes shape or layout: its output holds each element of its first operand once."""
    converts: ClassVar[bool] = False
    """It only changes how the numbers of its first operand are stored."""
    affine: ClassVar[bool] = False
    """With constants for its other operands, it scales and shifts its first."""
    rectifies: ClassVar[bool] = False
    """It is elementwise and changes only the numbers beyond fixed limits, as Relu and Clip do."""
    quantizable: ClassVar[bool] = False
    """On 8-bit tensors it is within a step of the float op, whatever their parameters."""
    takes_sizes: ClassVar[bool] = False
    """Its control operands hold sizes or positions, which may suit only one shape of its first."""

    control_ports: ClassVar[Mapping[int, str]] = {}
    """Operands that are not data, such as shapes and conditions, with their dtype kinds."""
    scalar_ports: ClassVar[Ints] = ()
    """Single numbers of the data's dtype that configure it, such as limits and fill values."""
    weight_ports: ClassVar[Ints] = ()
    """If it multiplies its first operand by weights: their port, then that of any bias."""
    index_port: ClassVar[int | None] = None
    """The operand that holds indices along `indexed_axes`."""
    length_port: ClassVar[int | None] = None
    """The operand that holds the lengths of sequences along `indexed_axes`."""
    input_scale_ports: ClassVar[Mapping[int, int]] = {}
    """For each operand of plain integers that it dequantizes, the port of the scale. The zero
    point is at the next port."""
    output_scale_port: ClassVar[int | None] = None
    """Likewise for an output that it quantizes to plain integers."""

    @property
    def selects(self) -> bool:
        """Its first output holds only elements of its data operands, or a 0 that it implies,
        chosen by position or by comparison. So it commutes with increasing functions that keep 0,
        such as rounding."""
        return self.moves_data

    @property
    def exact(self) -> bool:
        """No runtime rounds its float results."""
        return self.selects

    @property
    def quantizes_dynamically(self) -> bool:
        """It quantizes with scales that are found at run time, or multiplies such integers."""
        return False

    def channel_axis(self, weights: Value) -> int:
        """For an op with `weight_ports`: the axis of the weights that lists output channels."""
        return 0

    def indexed_axes(self, *operands: Any) -> Ints:
        """For an op with an `index_port` or a `length_port`: the axes of its first operand."""
        return (0,)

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
        operands = [(port, value) for port, value in enumerate(args) if value]
        if not self.elementwise or any(value.rank > len(perm) for _, value in operands):
            return None
        # A single element broadcasts the same way in any layout.
        ports = (port for port, x in operands if x.type.size != 1 or x.rank == len(perm))
        return Permuted(tuple(ports), perm)

    def as_step(self, x: Value, output: Value) -> Step | None:
        """The change of layout from first operand to output, if the op does nothing else."""
        return None

    def moved_quantization(self, quant: Quantization, x: Value) -> Quantization | None:
        """For an op that moves data: the output's parameters, if the integers can stay."""
        return quant if quant.axis is None else None


OPS: dict[str, type[Op]] = {}
T = TypeVar("T")
OpClass = TypeVar("OpClass", bound=type[Op])


def op(cls: OpClass) -> OpClass:
    """Add an op to the op set, under its class's name. It replaces a user's op of that name."""
    name = cls.__name__
    require(issubclass(cls, Op), f"{name} must derive from Op")
    if not is_built_in(cls):
        is_taken = name in OPS and is_built_in(OPS[name])
        require(not is_taken, f"nnkit has an op named {name}; give yours another name")
    for base in reversed(cls.__mro__):
        if issubclass(base, Op) and _needs_dataclass(base):
            dataclass(frozen=True, kw_only=True)(base)
    for spec in fields(cls):
        require(
            not hasattr(Op, spec.name),
            f"{name} cannot have an attribute {spec.name!r}; state that fact with no annotation",
        )
    OPS[name] = cls
    ports_of.cache_clear()
    return cls


def _needs_dataclass(cls: type[Op]) -> bool:
    # Most of ours only inherit their attributes, and making a dataclass slows down every import.
    inherits_all = is_built_in(cls) and len(cls.__bases__) == 1 and not cls.__annotations__
    return not inherits_all and "__dataclass_fields__" not in vars(cls)


def is_built_in(cls: type[Op]) -> bool:
    return cls.__module__.startswith("nnkit.")


def op_of(node: Node) -> Op:
    return OPS[node.op](**node.attrs)


def names_of(base: type[Op]) -> tuple[str, ...]:
    """The ops so far that derive from `base`."""
    return tuple(name for name, cls in OPS.items() if issubclass(cls, base))


def data_ports(node: Node) -> list[int]:
    """The ports of the operands that the node computes on, and that are quantized if it is."""
    others = (*OPS[node.op].control_ports, *OPS[node.op].scalar_ports)
    return [port for port, name in enumerate(node.inputs) if name and port not in others]


def without_controls(op: Op, operands: Sequence[T | None]) -> list[T]:
    """The operands that are present, and are not at `control_ports`."""
    return [x for port, x in enumerate(operands) if x and port not in op.control_ports]


def is_unary(node: Node) -> bool:
    """Whether it is an elementwise function from one tensor to one other."""
    cls = OPS[node.op]
    tensors = [port for port, x in enumerate(node.inputs) if x and port not in cls.scalar_ports]
    return cls.elementwise and tensors == [0] and len(node.outputs) == 1


def attributes(instance: Op) -> dict[str, Any]:
    return {spec.name: getattr(instance, spec.name) for spec in fields(instance)}


def given_attributes(instance: Op) -> dict[str, Any]:
    """The attributes that differ from their defaults."""
    return {
        spec.name: value
        for spec in fields(instance)
        if isinstance(value := getattr(instance, spec.name), np.ndarray) or value != spec.default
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
    "tuple[int, ...]": (lambda items: tuple(map(operator.index, items)), "a list of integers"),
    "int": (operator.index, "an integer"),
    "float": (float, "a number"),
    "bool": (_flag, "true or false"),
    "str": (str, "text"),
    "dtype": (np.dtype, "a NumPy dtype"),
}
_MODULE_PREFIX = re.compile(r"\w+\.")
_ALIASES = {"Ints": "tuple[int, ...]", "dtype[Any]": "dtype"}


def _type_name(annotation: Any) -> str:
    """The same for a type and for its text, which `from __future__ import annotations` leaves."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    name = _MODULE_PREFIX.sub("", text)
    return _ALIASES.get(name, name)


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
        elif coercion := _COERCIONS.get(_type_name(spec.type)):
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
