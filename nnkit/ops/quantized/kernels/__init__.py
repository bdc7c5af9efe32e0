"""Exact integer kernels: the arithmetic of LiteRT's reference kernels, bit for bit.

An op on quantized tensors that has no kernel here dequantizes, computes and quantizes.
"""

import importlib
import pkgutil

from nnkit.ops.quantized.kernels.base import INTEGER_KERNELS, Stored

# Importing a family registers its kernels.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["INTEGER_KERNELS", "Stored"]
