"""The operators that LiteRT's GPU accelerator (ML Drift) takes and computes rightly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnkit.errors import UnsupportedError
from nnkit.ir import Value
from nnkit.targets.constraints.gpu import elementwise, layers, movement
from nnkit.targets.constraints.gpu.fusions import Fusions
from nnkit.targets.constraints.gpu.tensors import check_tensors, is_float16_weights, need_right
from nnkit.targets.operators import Operator


def check(op: Operator) -> None:
    """Raise an UnsupportedError with the reason, unless the runtime takes `op`."""
    if not is_float16_weights(op):
        check_tensors(op)
        for module in (elementwise, layers, movement):
            module.CHECKS.run(op)


def check_file(
    operators: Sequence[Operator], inputs: Sequence[Value], outputs: Sequence[Value]
) -> Iterator[tuple[int, str]]:
    """By its place, each operator that fails `check` or goes wrong among the others, with why."""
    fusions = Fusions(operators, outputs)
    for index, op in enumerate(operators):
        try:
            check(op._replace(inputs=op.inputs[:2]) if fusions.pads_a_max_pool(op) else op)
            fusions.check(op)
            need_right(index or {*inputs}.isdisjoint(outputs), "where an input is also an output")
            is_once = all(outputs.count(y) < 2 for y in op.draft.outputs)
            need_right(is_once, "for a tensor that is listed as two outputs")
        except UnsupportedError as error:
            yield index, str(error)
