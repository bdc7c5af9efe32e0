"""Patterns of ops, for rules. The rule's function gets what the pattern names as keywords.

>>> from nnkit.patterns import op, tensor
>>> x = tensor("x")
>>> @nnkit.rule(x * op("Sigmoid", x))
... def harden(patch, node, x):
...     return patch.fuse("HardSwish", x)
"""

from nnkit.rewrite.matching.formulas import formula
from nnkit.rewrite.matching.patterns import Pattern, constant, number, op, skipping, tensor

__all__ = ["Pattern", "constant", "formula", "number", "op", "skipping", "tensor"]
