"""The operators that LiteRT's GPU accelerator (ML Drift) takes and computes rightly."""

from __future__ import annotations

from nnkit.targets.constraints.gpu import elementwise, layers, movement
from nnkit.targets.constraints.gpu.tensors import check_tensors, is_float16_weights
from nnkit.targets.operators import Operator


def check(op: Operator) -> None:
    """Raise an UnsupportedError with the reason, unless the runtime takes `op`."""
    if not is_float16_weights(op):
        check_tensors(op)
        for module in (elementwise, layers, movement):
            module.CHECKS.run(op)
