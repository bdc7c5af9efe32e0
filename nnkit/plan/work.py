"""Stages before their memory is laid out, and rough costs of a GPU's launches."""

from __future__ import annotations

from dataclasses import dataclass, field

from nnkit.plan.data import Choice, Tiling
from nnkit.plan.fusion import Group
from nnkit.plan.kernels.base import Dispatch, Inlined, ceil_div

# What one more launch costs a GPU, in cycles: 3 to 4 microseconds.
LAUNCH_CYCLES = 6000
# The items for which a compute unit carries out an instruction in one cycle.
_UNIT_WIDTH = 128
# In instructions: loading one lane, and finding one piece of an inlined tensor.
_LOAD, _PIECE = 4, 8


@dataclass(eq=False)
class Work:
    nodes: Group
    dispatches: list[Dispatch] | None
    """None makes it a host step."""
    choices: tuple[Choice, ...] = ()
    part_of: Work | None = None
    """The stage whose launches compute it."""
    hidden: set[str] = field(default_factory=set)
    """Its results that are never stored, or are used within the launch that stores them."""

    @property
    def inputs(self) -> set[str]:
        return {name for node in self.nodes for name in node.present_inputs} - self.outputs

    @property
    def outputs(self) -> set[str]:
        return {name for node in self.nodes for name in node.outputs}


def instructions(dispatch: Dispatch) -> int:
    """Of one item."""
    return dispatch.effort + sum(
        count * load_instructions(dispatch.operands[name], lanes)
        for name, (count, lanes) in dispatch.loads.items()
    )


def load_instructions(operand: object, lanes: int) -> int:
    if not isinstance(operand, Inlined):
        return _LOAD * lanes
    calls = ceil_div(lanes, operand.lanes)
    return calls * (max(map(instructions, operand.pieces)) + _PIECE * len(operand.pieces))


def cycles_per_instruction(dispatch: Dispatch, tiling: Tiling) -> int:
    """Even an item that has its compute unit to itself waits between instructions."""
    groups = ceil_div(dispatch.teams, tiling.units)
    return max(groups * dispatch.group // _UNIT_WIDTH, 2)
