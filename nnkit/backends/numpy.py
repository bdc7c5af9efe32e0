"""The NumPy backend: each op's own reference, one after the other."""

from nnkit.backends.base import GraphBackend
from nnkit.ops import Interpreter


class NumPyBackend(Interpreter, GraphBackend):
    description = "numpy"
    is_reference = can_inject = can_override_constants = is_unchanged_by_visits = True
