"""Rewriting a graph until a target takes every node. The writers and the OpenCL plan use it."""

from nnkit.lowering.base import BaseTarget
from nnkit.lowering.causes import with_causes
from nnkit.lowering.legalizer import legalize, refusals
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import Lowering, Lowerings, lowering
from nnkit.lowering.target import Target

__all__ = [
    "BaseTarget",
    "Lowering",
    "Lowerings",
    "NodePatch",
    "Target",
    "legalize",
    "lowering",
    "need",
    "refusals",
    "with_causes",
]
