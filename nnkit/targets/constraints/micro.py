"""The operators that micro takes."""

from __future__ import annotations

from nnkit.targets.operators import Operator


def check(op: Operator) -> None:
    """Raise an UnsupportedError with the reason, unless the runtime takes `op`."""
