"""For each family of ops: the builtins that say them, and the forms that those need."""

import importlib
import pkgutil

from nnkit.lowering.decompositions import einsum, functions, grid_sample, onnx_recurrent  # noqa: F401

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
