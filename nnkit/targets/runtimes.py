"""XNNPACK, LiteRT's GPU accelerator and TFLite Micro."""

from __future__ import annotations

from nnkit.errors import InputError
from nnkit.lowering import Target
from nnkit.lowering.target import checked_target
from nnkit.targets.constraints import gpu, micro, xnnpack
from nnkit.targets.litert import LiteRTTarget


class Xnnpack(LiteRTTarget):
    name = "litert:xnnpack"
    check = staticmethod(xnnpack.check)


class Gpu(LiteRTTarget):
    name = "litert:gpu"
    check = staticmethod(gpu.check)


class Micro(LiteRTTarget):
    name = "litert:micro"
    check = staticmethod(micro.check)


TARGETS = {target.name: target for target in (Xnnpack(), Gpu(), Micro())}


def resolved(target: object) -> Target:
    """A built-in target by its name, or a user's own."""
    if not isinstance(target, str):
        return checked_target(target)
    if target not in TARGETS:
        raise InputError(f"there is no target {target!r}; there are {', '.join(TARGETS)}")
    return TARGETS[target]
