"""The NumPy backend: each op's own reference, one after the other."""

from nnkit.ops import Interpreter


class NumPyBackend(Interpreter):
    description = "numpy"

    def host_layers(self) -> tuple[str, ...]:
        return ()
