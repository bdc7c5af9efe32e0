"""The names besides a tensor's by which people know a layer: its ONNX node and its module."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_DEEPEST = 24


class SourceNames(NamedTuple):
    """What the source file's node names and module paths stand for. No pass changes that."""

    outputs: Mapping[str, tuple[str, ...]] = {}
    """The source tensors that each node and each module gives."""
    classes: Mapping[str, str] = {}
    """By module path."""


@functools.lru_cache(4096)
def enclosing_modules(path: str) -> tuple[str, ...]:
    """`blocks.1.attn` gives `blocks`, `blocks.1` and itself."""
    steps = path.split(".", _DEEPEST) if path else []
    return tuple(".".join(steps[: depth + 1]) for depth in range(len(steps)))


def common_module(paths: Iterable[str]) -> str:
    """The innermost module that holds them all; the whole model is the empty path."""
    levels = zip(*map(enclosing_modules, set(paths)), strict=False)
    return max((level[0] for level in levels if len(set(level)) == 1), key=len, default="")
