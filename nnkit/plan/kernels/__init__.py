"""Kernel generators, a file for each family, and their OpenCL C templates."""

# Importing a family registers its generators.
from nnkit.plan.kernels import (  # noqa: F401
    attention,
    gathering,
    movement,
    normalization,
    pooling,
    products,
    reduction,
    resizing,
)
from nnkit.plan.kernels.base import GENERATORS, Dispatch, Job, sizes
from nnkit.plan.kernels.elementwise import generate, suits_device
from nnkit.plan.kernels.formula import Operand, Refusal

__all__ = [
    "GENERATORS",
    "Dispatch",
    "Job",
    "Operand",
    "Refusal",
    "generate",
    "sizes",
    "suits_device",
]
