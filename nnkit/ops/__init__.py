"""The op set, a file for each family, and the interpreter that runs it on NumPy."""

import importlib
import pkgutil

from nnkit.ops.base import OPS, OPSET, Op, Permuted, given_attributes, op_of
from nnkit.ops.interpreter import Interpreter, Kernel, Visitor
from nnkit.ops.opaque import refuse_nodes, refuse_opaque

# Importing a family registers its ops.
for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

__all__ = [
    "OPS",
    "OPSET",
    "Interpreter",
    "Kernel",
    "Op",
    "Permuted",
    "Visitor",
    "given_attributes",
    "op_of",
    "refuse_nodes",
    "refuse_opaque",
]
