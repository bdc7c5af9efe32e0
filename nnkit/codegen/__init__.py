"""A plan, printed as a standalone C++ program."""

from nnkit.codegen.project import TARGETS, write_project
from nnkit.codegen.tilings import TILINGS, default_tiling

__all__ = ["TARGETS", "TILINGS", "default_tiling", "write_project"]
