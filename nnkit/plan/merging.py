"""Sparing a GPU launches, by running several kernels in one.

Kernels that do not depend on each other, like the branches of an Inception block, each take some
of a launch's work-groups. Small ones that follow each other, like those of squeeze-and-excitation,
are run in turn by a single work-group. Either way each computes what it would alone.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnkit.plan.data import Tiling
from nnkit.plan.kernels import Dispatch
from nnkit.plan.work import LAUNCH_CYCLES, Work, instructions

# More would lengthen the compilation, and every part gets the registers of the greediest.
_MAX_PARTS = 6
# Copies are short, and need few registers.
_MAX_COPIES = 32
# A stage moves ahead of no more than so many, since its result then has to be kept for longer.
_LOOKAHEAD = 48
# In cycles: a work-group's wait for its first load and its last store, and for each further load.
_START, _WAIT = 600, 40


class Merged(NamedTuple):
    """The kernels of one launch, which all have work-groups of one size."""

    parts: Sequence[Dispatch]
    is_serial: bool = False


class Batch(NamedTuple):
    """Stages whose tensors are all alive together, and the launches that compute them."""

    stages: list[Work]
    launches: list[Merged]


def separate(work: Iterable[Work]) -> list[Batch]:
    return [Batch([stage], [Merged([x]) for x in stage.dispatches or ()]) for stage in work]


def merged(work: Sequence[Work], tiling: Tiling, stored: Collection[str]) -> list[Batch]:
    """The stages in a new order. The host can reach each value in `stored` before it is used."""
    batches: list[Batch] = []
    for batch in _side_by_side(work, tiling):
        if batches and _can_follow(batches[-1], batch, tiling, stored):
            earlier = batches.pop()
            for stage in earlier.stages:
                stage.hidden = stage.outputs
            parts = _parts(earlier) + _parts(batch)
            batch = Batch(earlier.stages + batch.stages, [Merged(parts, is_serial=True)])
        elif len(batch.launches) > 1 and _is_small(_parts(batch), tiling):
            batch = batch._replace(launches=[Merged(_parts(batch), is_serial=True)])
        batches.append(batch)
    for stages, launches in batches:
        launches[:] = [x._replace(parts=_regrouped(x.parts, tiling)) for x in launches]
        for stage in stages[1:]:
            stage.part_of = stages[0] if stage.dispatches else stage.part_of
    return batches


def _side_by_side(work: Sequence[Work], tiling: Tiling) -> Iterator[Batch]:
    """Each batch ends with the stages that need no launch and are ready then, such as Reshapes."""
    waiting, inputs = list(work), {stage: stage.inputs for stage in work}
    pending = {name for stage in work for name in stage.outputs}

    def ready() -> Iterator[Work]:
        ahead = itertools.takewhile(lambda x: x.dispatches is not None, waiting[:_LOOKAHEAD])
        return (stage for stage in ahead if pending.isdisjoint(inputs[stage]))

    while waiting:
        stages = [waiting.pop(0)]
        for stage in ready() if stages[0].dispatches else ():
            if stage.dispatches and _fit_together([*stages, stage], tiling):
                stages.append(stage)
                waiting.remove(stage)
        pending.difference_update(*(stage.outputs for stage in stages))
        levels = _levels(stages)
        for stage in ready() if levels else ():
            if not stage.dispatches:
                stages.append(stage)
                waiting.remove(stage)
                pending.difference_update(stage.outputs)
        # The slowest work-groups start first.
        yield Batch(stages, [Merged(sorted(x, key=instructions, reverse=True)) for x in levels])


def _levels(stages: Iterable[Work]) -> list[list[Dispatch]]:
    """The first step of each stage, the second of each, and so on."""
    rows = itertools.zip_longest(*(_steps(stage) for stage in stages), fillvalue=[])
    return [list(itertools.chain(*row)) for row in rows]


def _steps(stage: Work) -> Iterator[list[Dispatch]]:
    """Its dispatches, with those together that can run at once, like the copies of a Concat."""
    for together, run in itertools.groupby(stage.dispatches or (), lambda x: x.is_independent):
        while step := list(itertools.islice(run, _MAX_COPIES if together else 1)):
            yield step


def _fit_together(stages: Sequence[Work], tiling: Tiling) -> bool:
    """Kernels that keep the device busy for long gain nothing."""
    return len(stages) <= _MAX_PARTS and all(
        len(_fixed_groups(level)) <= 1 and all(x.items <= 4 * tiling.busy_items for x in level)
        for level in _levels(stages)
    )


def _fixed_groups(parts: Iterable[Dispatch]) -> set[int]:
    """Items that share no local memory can run in work-groups of any size."""
    return {part.group for part in parts if part.local_bytes}


def _regrouped(parts: Sequence[Dispatch], tiling: Tiling) -> list[Dispatch]:
    group = max(_fixed_groups(parts), default=tiling.group)
    return [replace(part, group=group) for part in parts] if len(parts) > 1 else list(parts)


def _parts(batch: Batch) -> list[Dispatch]:
    return [part for launch in batch.launches for part in launch.parts]


def _is_small(parts: Sequence[Dispatch], tiling: Tiling) -> bool:
    """Whether one work-group would soon have done what each of them spreads over several."""
    return (
        len(parts) <= _MAX_PARTS
        and len(_fixed_groups(parts)) <= 1
        and all((x.teams - 1) * _cycles(x) <= LAUNCH_CYCLES // 2 for x in _regrouped(parts, tiling))
    )


def _cycles(dispatch: Dispatch) -> int:
    loads = sum(count for count, _ in dispatch.loads.values())
    return _START + _WAIT * loads + 2 * instructions(dispatch)


def _can_follow(earlier: Batch, batch: Batch, tiling: Tiling, stored: Collection[str]) -> bool:
    if not (earlier.launches and batch.launches):
        return False
    if any(name in stored for stage in earlier.stages for name in stage.outputs):
        return False
    # Parts that would have run side by side take turns.
    waits = sum(map(_cycles, _parts(batch))) - sum(_cycles(x.parts[0]) for x in batch.launches)
    if not earlier.launches[0].is_serial:
        waits += sum(_cycles(part) for launch in earlier.launches for part in launch.parts[1:])
    return waits <= LAUNCH_CYCLES // 2 and _is_small(_parts(earlier) + _parts(batch), tiling)
