"""The end of a kernel that sees its result as pixels by channels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nnkit.ir import Ints, Value
from nnkit.plan.kernels.base import Job, sizes
from nnkit.plan.kernels.expressions import with_followers
from nnkit.plan.kernels.formula import DTYPES, Formula, IndexMap, Operand, Refusal, Term
from nnkit.plan.kernels.mapping import launch_map

_EACH_ELEMENT = "pixel * channels + channel"


class Store(NamedTuple):
    """How the variable `v`, the vector at `pixel` and `channel`, gets into `y`."""

    formula: Formula
    result: Term
    indices: dict[str, tuple[str, bool]]
    """For each read, its index, and whether one element serves all lanes."""
    y: Value
    pitch: int

    @classmethod
    def plain(cls, y: Value, kind: str) -> Store:
        return cls(Formula(), Term("v", kind), {}, y, sizes(y)[-1])

    @property
    def operands(self) -> dict[str, Operand | Refusal]:
        reads = {
            name: x for name, (x, _) in self.formula.reads.items() if not isinstance(x, IndexMap)
        }
        return {"y": self.y, **reads, **self.formula.pointers}

    def row_steps(self, pixels: int) -> dict[str, int] | None:
        """The elements of each operand for so many pixels. None if some have no such step."""
        steps = {"y": pixels * self.pitch}
        for name, (index, _) in self.indices.items():
            if index == _EACH_ELEMENT:
                steps[name] = pixels * sizes(self.y)[-1]
            elif "pixel" in index:
                return None
        return steps

    def loads(self, count: int, lanes: int) -> dict[str, tuple[int, int]]:
        """Those of an item that stores `count` vectors."""
        return {name: (count, 1 if one else lanes) for name, (_, one) in self.indices.items()}


@contextmanager
def storing(job: Job, kind: str, formula: Formula, result: Term, channels: int) -> Iterator[Store]:
    """For a kernel whose `v` is of `kind`. Where it cannot apply `formula` and the job's followers
    itself, it stores `v`, and a second launch does."""
    result, shape = with_followers(job, formula, result), sizes(job.y)
    if shape[-1:] == (channels,) and not formula.is_scalar:
        found = {name: _index(x, shape) for name, (x, _) in formula.reads.items()}
        indices = {name: index for name, index in found.items() if index}
        if len(indices) == len(found):
            yield Store(formula, result, indices, job.y, job.storage.pitch(job.y))
            return
    sums = job.scratch(shape, DTYPES[kind])
    yield Store(Formula(), Term("v", kind), {}, sums, channels)
    formula.start_from(sums)
    launch_map(job, formula, result, job.y)


def _index(x: Operand | IndexMap, shape: Ints) -> tuple[str, bool] | None:
    """None unless `x` varies along one run of axes."""
    if isinstance(x, IndexMap):
        return None
    own = (1,) * (len(shape) - len(x.shape)) + sizes(x)
    varying = [axis for axis, size in enumerate(own) if size > 1]
    if not varying:
        return "0", True
    first, stop = varying[0], varying[-1] + 1
    if own[first:stop] != shape[first:stop]:
        return None
    count = math.prod(own[:-1])
    if stop < len(shape):
        return f"pixel / {math.prod(shape[stop:-1])} % {count}", True
    if count == 1:
        return "channel", False
    if count == math.prod(shape[:-1]):
        return _EACH_ELEMENT, False
    return f"pixel % {count} * channels + channel", False
