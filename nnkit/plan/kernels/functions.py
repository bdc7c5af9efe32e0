"""The C expression of each elementwise op on numbers that are not quantized."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from nnkit.ir import Node, Value
from nnkit.plan.kernels.base import need
from nnkit.plan.kernels.formula import C_TYPES, Formula, Term, kind_of, literal

_BUILT_IN = "Ceil Floor Expm1 Log Log1p Sqrt Sin Cos Tan Sinh Cosh Asin Acos Atan"
_BUILT_IN += " Asinh Acosh Atanh"

# These also work on vectors. One with two operands is applied to further ones in turn.
FLOAT_FUNCTIONS = {name: f"{name.lower()}({{0}})" for name in _BUILT_IN.split()} | {
    "Abs": "fabs({0})",
    "Clip": "MINIMUM(MAXIMUM({0}, {1}), {2})",
    "Dequantize": "{0}",
    "Elu": "{0} < ALL(0) ? {alpha} * expm1({0}) : {0}",
    "Erf": "ERF({0})",
    "Exp": "EXP({0})",
    "Gelu": "0.5f * {0} * ERFC({0} * -0.70710678f)",
    "HardSigmoid": "MINIMUM(MAXIMUM({0} * {alpha} + {beta}, ALL(0)), ALL(1))",
    "HardSwish": "{0} * (MINIMUM(MAXIMUM({0} + 3.0f, ALL(0)), ALL(6)) * 0.16666667f)",
    "LeakyRelu": "{0} < ALL(0) ? {0} * {alpha} : {0}",
    "Neg": "-{0}",
    "Quantize": "{0}",
    "Reciprocal": "DIVIDE(ALL(1), {0})",
    "Relu": "MAXIMUM({0}, ALL(0))",
    "Round": "RINT({0})",
    "Rsqrt": "1.0f / sqrt({0})",
    "Sigmoid": "1.0f / (1.0f + EXP(-{0}))",
    "Sign": "{0} > ALL(0) ? ALL(1) : {0} < ALL(0) ? ALL(-1) : {0}",
    "Softplus": "MAXIMUM({0}, ALL(0)) + log1p(EXP(-fabs({0})))",
    "Tanh": "TANH({0})",
    "Add": "{0} + {1}",
    "Atan2": "atan2({0}, {1})",
    "Div": "DIVIDE({0}, {1})",
    "Max": "MAXIMUM({0}, {1})",
    "Min": "MINIMUM({0}, {1})",
    "Mod": "fmod({0}, {1})",
    "Mul": "{0} * {1}",
    "PRelu": "{0} < ALL(0) ? {0} * {1} : {0}",
    "Pow": "pow({0}, {1})",
    "SquaredDifference": "({0} - {1}) * ({0} - {1})",
    "Sub": "{0} - {1}",
    "Sum": "{0} + {1}",
}
_GELU_BY_TANH = "{0} / (1.0f + EXP({0} * (-1.5957691f - 0.071354816f * {0} * {0})))"
_VARIADIC = ("Max", "Min", "Sum")

_ANY_FUNCTIONS = {
    "Equal": "{0} == {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "IsNaN": "{0} != {0}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Where": "{0} ? {1} : {2}",
}
# Unsigned arithmetic wraps around as NumPy's does. The least integer over -1 would trap.
_INTEGER_FUNCTIONS = {
    "Abs": "{0} < 0 ? -(ulong){0} : (ulong){0}",
    "Add": "(ulong){0} + (ulong){1}",
    "And": "{0} && {1}",
    "BitwiseAnd": "{0} & {1}",
    "BitwiseNot": "~{0}",
    "BitwiseOr": "{0} | {1}",
    "BitwiseXor": "{0} ^ {1}",
    "Clip": "LEAST(GREATEST({0}, {1}), {2})",
    "Div": "{1} == 0 || ({1} < 0 && {1} + 1 == 0) ? -(ulong){0} : (ulong)({0} / {1})",
    "Max": "GREATEST({0}, {1})",
    "Min": "LEAST({0}, {1})",
    "Mul": "(ulong){0} * (ulong){1}",
    "Neg": "-(ulong){0}",
    "Not": "!{0}",
    "Or": "{0} || {1}",
    "Relu": "GREATEST({0}, 0)",
    "Sign": "({0} > 0) - ({0} < 0)",
    "Sub": "(ulong){0} - (ulong){1}",
    "Xor": "!{0} != !{1}",
}


def on_floats(
    formula: Formula, node: Node, operands: Sequence[Term | None], numbers: Mapping[str, str]
) -> Term | None:
    """None unless it is a function from floats to floats."""
    if node.op not in FLOAT_FUNCTIONS or any(x and x.kind != "float" for x in operands):
        return None
    text = _GELU_BY_TANH if node.attrs.get("approximate") == "tanh" else FLOAT_FUNCTIONS[node.op]
    if node.op == "Clip":
        x, low, high = (*operands, None, None)[:3]
        bounds = low or literal(-np.inf), high or literal(np.inf)
        return formula.let("float", text.format(x, *bounds))
    if node.op == "Pow" and operands[1] == (literal(2), "float"):
        text = "{0} * {0}"
    return _called(formula, node, "float", text, list(filter(None, operands)), numbers)


def on_scalars(formula: Formula, node: Node, operands: Sequence[Term | None], y: Value) -> Term:
    terms, dtype = list(filter(None, operands)), y.type.real.dtype
    formula.is_scalar = True
    if node.op == "Clip":  # a missing bound is one that changes nothing
        x, low, high = terms[0], *(*operands, None, None)[1:3]
        terms = [x, low or x, high or formula.let(x.kind, f"GREATEST({x}, {low or x})")]
    if node.op == "Cast":
        text = _cast(terms[0], dtype)
    elif node.op in _ANY_FUNCTIONS:
        text = _ANY_FUNCTIONS[node.op]
    else:
        need(node.op in _INTEGER_FUNCTIONS and dtype.kind != "f")
        text = _INTEGER_FUNCTIONS[node.op]
    if node.op == "Div":
        formula.refuse(f"{terms[1]} == 0", node.describe(), "it divides an integer by zero")
    return _called(formula, node, kind_of(dtype), f"({C_TYPES[dtype.name]})({text})", terms, {})


def _cast(x: Term, to: np.dtype[np.generic]) -> str:
    if to.kind == "b":
        return "{0} != 0"
    if x.kind != "float" or to.kind == "f":
        return "{0}"
    limits, name = np.iinfo(to.name), C_TYPES[to.name]
    fitting = f"({name})GREATEST({{0}}, {literal(limits.min)})"
    return f"{{0}} < {literal(limits.max)} ? {fitting} : ({name}){limits.max}UL"


def _called(
    formula: Formula,
    node: Node,
    kind: str,
    text: str,
    terms: list[Term],
    numbers: Mapping[str, str],
) -> Term:
    if node.op not in _VARIADIC:
        return formula.let(kind, text.format(*terms, **numbers))
    result, *others = terms
    for other in others:
        result = formula.let(kind, text.format(result, other))
    return result
