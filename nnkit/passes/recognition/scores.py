"""What happens to an attention's scores between their product and the Softmax."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnkit.ir import Shape, Value
from nnkit.ops.bounds import bounds_of
from nnkit.rewrite import Patch
from nnkit.rewrite.matching.patterns import Skipped, scalar
from nnkit.rewrite.shape_code import ShapeCode, reshaped
from nnkit.rewrite.views import REGROUPINGS, View, length_of

# Adding a float32 score to this leaves it as it is, so it can replace a score by being added.
_SWALLOWING = -1e30
# A score below this is no weight beside any other, and is itself beyond float32's precision.
_HIDING = -1e9


class Scores:
    """softcap * tanh(scale * product / softcap) + bias, in the `shape` that Attention gives them.

    `factors` vary between heads or queries only, so they can multiply the queries.
    """

    def __init__(self, patch: Patch, product: Value, shape: Shape) -> None:
        self._patch, self._shape, self._dtype = patch, shape, product.dtype
        self.current = product.shape
        """Their shape in the graph after the steps so far."""
        self.scale, self.softcap = 1.0, 0.0
        self.factors: list[tuple[str, Value]] = []
        self.bias: Value | None = None
        self.is_finite = True
        """Whether the bias is known to hide no key by -inf."""
        self._is_replaced = False

    def take(self, step: Skipped) -> str | None:
        """Follow a step, or say why Attention cannot."""
        node, x, y = step
        operands = self._patch.operands(node)
        others = [operand for operand in operands if operand is not x]
        if len(others) != len(operands) - 1:
            return "uses the scores twice"
        if node.op in REGROUPINGS:
            if x.shape != self.current or y.shape[-2:] != x.shape[-2:]:
                return "changes the axes of queries and keys"
            self.current = y.shape
            return None
        if x.rank != y.rank or any(a == 1 != b for a, b in zip(x.shape, y.shape, strict=True)):
            return "broadcasts the scores"
        if node.op == "Cast":
            return None if y.dtype.kind == "f" and y.dtype >= self._dtype else "rounds the scores"
        if self._is_replaced:
            return "follows a mask that does not outweigh it"
        return _STEPS[node.op](self, step, *others)

    def _multiply(self, step: Skipped, other: Value) -> str | None:
        name, number = step.node.op, scalar(other)
        if name == "Div" and step.node.inputs[0] == other.name:
            return "divides by the scores"
        if name == "Mul" and self._is_outweighed(step, other):
            return None
        if number is None:
            if self.bias or self.softcap or other.shape[-1:] not in ((), (1,)):
                return "multiplies the scores by a tensor"
            if not (factor := self._term(other)):
                return "has a factor that Attention cannot hold"
            self.factors.append((name, factor))
            return None
        if not 0 < number < math.inf:
            return f"scales by {number:g}"
        number = 1 / number if name == "Div" else number
        self.scale, self.softcap = self.scale * number, self.softcap * number
        if self.bias:
            self.bias, self.is_finite = self._patch.shared("Mul", self.bias, number), False
        return None

    def _is_outweighed(self, step: Skipped, factor: Value) -> bool:
        """tf2onnx spells a mask as a factor of 0 or 1, and a term that hides the same keys."""
        add = self._patch.graph.only_consumer(step.output.name)
        terms = [x.data for x in self._patch.operands(add) if x.data is not None] if add else []
        if self.bias or factor.data is None or not (add and add.op == "Add" and terms):
            return False
        return bool(np.all((factor.data == 1) | ((factor.data == 0) & (terms[0] <= _SWALLOWING))))

    def _cap(self, step: Skipped) -> str | None:
        if self.bias or self.softcap:
            return "comes after a mask or another Tanh"
        self.softcap = 1.0
        return None

    def _add(self, step: Skipped, other: Value) -> str | None:
        if step.node.op == "Sub" and step.node.inputs[0] == other.name:
            return "subtracts the scores"
        bounds = bounds_of(self._patch.graph, other)
        if bounds == (0, 0):
            return None
        if not (term := self._term(other)):
            return "adds a tensor that Attention cannot hold"
        term = self._patch.shared("Neg", term) if step.node.op == "Sub" else term
        # Two finite masks may add up to -inf.
        self.is_finite = not self.bias and all(map(math.isfinite, bounds))
        self.bias = self._patch.shared("Add", self.bias, term) if self.bias else term
        return None

    def _replace(self, step: Skipped, condition: Value, other: Value) -> str | None:
        least, greatest = bounds_of(self._patch.graph, other)
        if least != greatest or least > _HIDING or (least > _SWALLOWING and self.bias):
            return "replaces scores by something else than a very low number"
        if not (visible := self._term(condition)):
            return "has a condition that Attention cannot hold"
        # Unlike the graph's own number, this one gives a row of hidden keys equal weights too.
        self._is_replaced = least > _SWALLOWING
        with np.errstate(over="ignore"):
            hidden = np.array(min(least, _SWALLOWING), self._dtype)
        if math.isfinite(least) and not np.isfinite(hidden):
            return f"hides keys by a number beyond the range of {self._dtype}"
        choices = self.bias or np.zeros_like(hidden), hidden
        is_first = step.node.inputs[1] == step.operand.name
        self.bias = self._patch.shared("Where", visible, *choices[:: 1 if is_first else -1])
        self.is_finite &= bool(np.isfinite(hidden))
        return None

    def _limit(self, step: Skipped, *others: Value) -> str | None:
        """Some models keep a sum of masks from becoming -inf."""
        least = scalar(others[0]) if len(others) == 1 else None
        if least is None or least > _SWALLOWING or self._dtype.itemsize < 4:
            return "limits the scores"
        if self.bias:
            self.bias = self._patch.shared("Max", self.bias, least)
        self.is_finite = math.isfinite(least)
        return None

    def _term(self, x: Value) -> Value | None:
        """`x`, which broadcasts against the scores in the graph, as it must for Attention."""
        patch = self._patch
        while (expand := patch.producer(x, "Expand")) and not patch.operands(expand)[0].quant:
            x = patch.operands(expand)[0]
        if x.dtype != bool and x.dtype != self._dtype:
            return None
        if self.current == self._shape or all(dim == 1 for dim in x.shape[:-2]):
            return reshaped(patch, x, x.shape[-2:]) if x.rank > 4 else x
        view = View.of(x).expanded((*self.current[:-2], *x.shape[-2:]))
        if not (view := view and view.reshaped((*self._shape[:-2], *x.shape[-2:]))):
            return None
        axes = [axis if any(run.stride != 0 for run in axis) else () for axis in view.axes]
        runs = [run for axis in axes for run in axis]
        y: Value | None = x
        if any(run.stride == 0 for run in runs):
            y = reshaped(patch, x, tuple(1 if run.stride == 0 else run.size for run in runs))
            counts = ShapeCode.near(patch).vector(
                [1 if run.stride != 0 else run.size for run in runs]
            )
            y = y and counts and patch.op("Expand", y, counts)
        return y and reshaped(patch, y, tuple(map(length_of, axes)))


_STEPS: dict[str, Callable[..., str | None]] = {
    "Mul": Scores._multiply,
    "Div": Scores._multiply,
    "Tanh": Scores._cap,
    "Add": Scores._add,
    "Sub": Scores._add,
    "Where": Scores._replace,
    "Max": Scores._limit,
}
STEPS = (*_STEPS, "Cast", *REGROUPINGS)
