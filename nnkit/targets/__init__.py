"""The built-in targets: the runtimes that take a TFLite file on a device."""

from nnkit.targets.litert import LiteRTTarget
from nnkit.targets.runtimes import TARGETS, resolved

__all__ = ["TARGETS", "LiteRTTarget", "resolved"]
