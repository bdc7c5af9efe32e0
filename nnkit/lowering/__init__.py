"""Rewriting a graph until a target takes every node. The writers and the OpenCL plan use it."""

from nnkit.lowering.legalizer import legalize, refusals
from nnkit.lowering.patch import LoweringPatch, need
from nnkit.lowering.registry import Lowering, Lowerings
from nnkit.lowering.target import BuiltinTarget, Target

__all__ = [
    "BuiltinTarget",
    "Lowering",
    "LoweringPatch",
    "Lowerings",
    "Target",
    "legalize",
    "need",
    "refusals",
]
