"""The limits beyond which nnkit refuses, so that a damaged file cannot exhaust a machine."""

from __future__ import annotations

from dataclasses import dataclass, fields

from nnkit.errors import InputError

MAX_RANK = 32


@dataclass
class Limits:
    """Set one to raise it for the whole process, as in `nnkit.limits.loop_rounds = 10**8`."""

    ops: int = 500_000
    """Operators or layers in one graph of a file."""
    nesting: int = 32
    """Subgraphs and functions inside one another."""
    unfolding: int = 200
    """How many times over a file's operators are read, as each call reads its subgraph anew."""
    tensor_bytes: int = 4 << 30
    """One tensor that nnkit has to make: a result, a variable, or sparse weights expanded."""
    loop_rounds: int = 1_000_000
    """Rounds of one loop in one run."""
    unrolled_nodes: int = 2_000
    """The nodes that one loop may become, or the terms that one op may be spelled out in."""
    runtime_seconds: int = 300
    """The wait for XNNPACK, LiteRT's GPU or TFLite Micro to load a file, or to run it once."""

    def __setattr__(self, name: str, value: int) -> None:
        if name not in (names := [field.name for field in fields(self)]):
            raise InputError(f"there is no limit {name!r}; there are {', '.join(names)}")
        if not isinstance(value, int) or value < 1:
            raise InputError(f"the limit {name} must be a positive int, not {value!r}")
        super().__setattr__(name, value)


limits = Limits()


def beyond(name: str) -> str:
    """The end of a refusal."""
    return f"beyond the limit of {getattr(limits, name):,} (nnkit.limits.{name}, or --limit)"
