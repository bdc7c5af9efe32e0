"""The rewrites that all built-in targets try at a node that they refuse."""

from nnkit.lowering import Lowerings

REWRITES = Lowerings()
rewrites = REWRITES.register
