"""The operators that LiteRT's GPU accelerator (ML Drift) takes and computes rightly."""

from __future__ import annotations

from nnkit.lowering import need
from nnkit.targets.constraints.gpu import elementwise, layers, movement
from nnkit.targets.constraints.gpu.tensors import check_tensors, is_float16_weights
from nnkit.targets.operators import Operator

_CHECKS = elementwise.CHECKS | layers.CHECKS | movement.CHECKS


def check(op: Operator) -> None:
    """Raise an UnsupportedError with the reason, unless the runtime takes `op`."""
    if is_float16_weights(op):
        return
    need(op.name in _CHECKS, "the GPU has no such operator")
    check_tensors(op)
    _CHECKS[op.name](op)
