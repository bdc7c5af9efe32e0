"""Rewrites toward forms that a runtime on a device has. An op's are tried in this order."""

# isort: off
from nnkit.targets.rewrites import arithmetic, selection, movement, layers, ranks  # noqa: F401
from nnkit.targets.rewrites.table import REWRITES

__all__ = ["REWRITES"]
