"""Gemm, MatMul, Einsum and Det, and `Product`, the base that convolutions share with them."""

from __future__ import annotations

import re
from collections import Counter
from typing import ClassVar

import numpy as np

from nnkit.ir import Array, Dim, Ints, Shape, TensorType, Value, size_of
from nnkit.ops.base import NUMBERS, Op, op, require, require_choice
from nnkit.ops.dims import broadcast, same_dim

ROUNDINGS = ("once", "twice", "16_bit")
DYNAMIC_RANGES = ("none", "symmetric", "asymmetric")
_EINSUM_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class Product(Op):
    """Sums of inputs times weights. ONNX lacks these attributes; float nodes leave them alone."""

    widens_float16 = True
    quantizable = True
    weight_ports: ClassVar[Ints] = (1, 2)

    rounding: str = "once"
    """How integer sums become the output. "once": times a float factor. "twice": times a 32-bit
    fraction and then shifted, each with its own rounding; for a float output, times the weights'
    scale and then the input's. "16_bit": times a 16-bit fraction, as 64-bit sums leave room for."""
    dynamic_range: str = "none"
    """How a float input is quantized at run time, a sample or a matrix row at a time."""

    @property
    def quantizes_dynamically(self) -> bool:
        return self.dynamic_range != "none"

    def check_arithmetic(self) -> None:
        require_choice("rounding", self.rounding, ROUNDINGS)
        require_choice("dynamic_range", self.dynamic_range, DYNAMIC_RANGES)


@op
class Gemm(Product):
    """alpha * A @ B + beta * C, where A and B may be stored transposed."""

    family = "dense"

    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False

    def infer(self, a: Value, b: Value, c: Value | None = None) -> TensorType:
        self.check_arithmetic()
        require(a.rank == b.rank == 2, f"it needs two matrices, not {a.type} and {b.type}")
        rows, depth = a.shape[::-1] if self.transA else a.shape
        other_depth, columns = b.shape[::-1] if self.transB else b.shape
        same_dim(depth, other_depth, "the matrices' inner sizes")
        product = a.type.with_shape((rows, columns))
        if c:
            fits = product.admits(broadcast(product.shape, c.shape))
            require(fits, f"the bias {c.type} is larger than the product {product}")
        return product

    def run(self, a: Array, b: Array, c: Array | None = None) -> Array:
        y: Array = (a.T if self.transA else a) @ (b.T if self.transB else b)
        if self.alpha != 1:
            y *= self.alpha
        if c is not None and self.beta:
            y += c * self.beta
        return y

    def channel_axis(self, weights: Value) -> int:
        return 0 if self.transB else 1

    def macs(self, output: Value, a: Value, b: Value, c: Value | None = None) -> int | None:
        return size_of((*output.shape, b.shape[self.transB]))


@op
class MatMul(Product):
    """NumPy's matmul."""

    family = "dense"
    kinds = NUMBERS
    weight_ports = (1,)

    def infer(self, a: Value, b: Value) -> TensorType:
        self.check_arithmetic()
        require(a.rank and b.rank, "it cannot multiply scalars")
        same_dim(a.shape[-1], b.shape[-min(b.rank, 2)], "the matrices' inner sizes")
        columns = b.shape[-1:] if b.rank > 1 else ()
        return a.type.with_shape(broadcast(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns)

    def run(self, a: Array, b: Array) -> Array:
        if a.dtype.kind in "iu" and _magnitude(a) * _magnitude(b) * a.shape[-1] <= 2**53:
            # BLAS has no integers, but float64 holds these sums exactly.
            sums = np.asarray(a.astype(np.float64) @ b.astype(np.float64))
            return sums.astype(np.int64).astype(a.dtype)
        return np.asarray(a @ b)

    def channel_axis(self, weights: Value) -> int:
        return weights.rank - 1

    def macs(self, output: Value, a: Value, b: Value) -> int | None:
        return size_of((*output.shape, a.shape[-1]))


def _magnitude(integers: Array) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


@op
class Einsum(Op):
    family = "dense"
    kinds = NUMBERS
    widens_float16 = True

    equation: str

    def terms(self) -> tuple[list[str], str]:
        """The labels of the operands' axes and the result's, with "." for an ellipsis."""
        left, arrow, right = self.equation.replace(" ", "").partition("->")
        is_valid = all(map(_EINSUM_TERM.fullmatch, [*left.split(","), right]))
        require(is_valid, f"{self.equation!r} is not an equation")
        if not arrow:
            once = (label for label, count in Counter(left).items() if count == 1)
            right = "." * ("." in left) + "".join(sorted(filter(str.isalpha, once)))
        return left.replace("...", ".").split(","), right.replace("...", ".")

    def _labelled(self, operands: tuple[Value, ...]) -> dict[str, Shape]:
        """The dims that each label stands for."""
        terms, _ = self.terms()
        require(len(terms) == len(operands), f"{self.equation!r} needs {len(terms)} inputs")
        shapes: dict[str, Shape] = {".": ()}
        for term, operand in zip(terms, operands, strict=True):
            spare = operand.rank - len(term.replace(".", ""))
            require(spare == 0 or (spare > 0 and "." in term), f"{operand.type} is not {term!r}")
            dims = iter(operand.shape)
            own: dict[str, Dim] = {}
            for label in term:
                shape = tuple(next(dims) for _ in range(spare if label == "." else 1))
                if label != ".":
                    own[label] = same_dim(own.get(label, shape[0]), shape[0], "a diagonal's sides")
                shapes[label] = broadcast(shapes.get(label, ()), shape)
        return shapes

    def infer(self, first: Value, *others: Value) -> TensorType:
        shapes, result = self._labelled((first, *others)), self.terms()[1]
        is_sound = len(set(result)) == len(result) and set(result) <= shapes.keys()
        require(is_sound and ("." in result or not shapes["."]), f"it cannot give {result!r}")
        return first.type.with_shape([dim for label in result for dim in shapes[label]])

    def run(self, *operands: Array) -> Array:
        equation = self.equation.replace(" ", "")
        return np.asarray(np.einsum(equation, *operands, optimize=True), operands[0].dtype)

    def macs(self, output: Value, *operands: Value) -> int | None:
        dims = [dim for shape in self._labelled(operands).values() for dim in shape]
        return size_of(dims) if len(operands) > 1 else 0


@op
class Det(Op):
    family = "reduction"
    widens_float16 = True

    def infer(self, x: Value) -> TensorType:
        require(x.rank >= 2, f"it needs matrices, not {x.type}")
        same_dim(x.shape[-2], x.shape[-1], "a matrix's sides")
        return x.type.with_shape(x.shape[:-2])

    def run(self, x: Array) -> Array:
        return np.asarray(np.linalg.det(x))
