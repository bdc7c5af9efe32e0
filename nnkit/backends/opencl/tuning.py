"""Choosing schedules by timing them on the device.

Each problem is tried once, on noise, apart from the layers around it. One round tries the next
candidate of every problem, since a driver takes long over each program.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnkit.backends.opencl.device import KernelsTooLarge
from nnkit.backends.opencl.session import DeviceSession
from nnkit.errors import DeviceError
from nnkit.ir import Array, Graph, Node, Value
from nnkit.ops import Kernel
from nnkit.plan import Choice, Plan, make_plan
from nnkit.progress import progress

_RUNS = 7
# A GPU idles for about so many seconds between two kernels, which their events leave out.
_GAP = 2e-6
# What a candidate must gain to replace the rule's choice. Less is within the noise.
_MARGIN = 0.04
# Of the largest result, for weights in float32 and in float16.
_TOLERANCES = {False: 1e-4, True: 1e-2}


class _Trial(NamedTuple):
    """A layer with tensors of its own, and what NumPy makes of its inputs."""

    choice: Choice
    node: Node
    values: list[Value]
    feeds: dict[str, Array]
    expected: Array
    tolerance: float

    def accepts(self, result: Array) -> bool:
        return np.allclose(result, self.expected, 0, self.tolerance, equal_nan=True)


def best_schedules(context: cl.Context, plan: Plan, float16: bool) -> dict[str, str]:
    """For each problem of `plan` that its tiling has no schedule for, the fastest right one."""
    untuned = {
        choice.problem: (choice, stage.nodes[0])
        for stage in plan.stages
        for choice in stage.choices
        if len(choice.candidates) > 1
        and plan.tiling.schedules.get(choice.problem) not in choice.candidates
    }
    trials = [
        _trial(plan.graph, index, choice, node, float16)
        for index, (choice, node) in enumerate(untuned.values())
    ]
    times: dict[str, dict[str, float]] = {}
    rounds = max((len(trial.choice.candidates) for trial in trials), default=0)
    with progress(f"Tuning {plan.graph.name!r}", rounds) as round_done:
        for turn in range(rounds):
            left = [trial for trial in trials if turn < len(trial.choice.candidates)]
            for problem, seconds in _timed(context, plan, left, turn, float16).items():
                name = untuned[problem][0].candidates[turn]
                times.setdefault(problem, {})[name] = seconds * (1 + _MARGIN * (turn > 0))
            round_done()
    for problem, own in times.items():
        if min(own.values()) == math.inf:
            device, layer = context.devices[0].name.strip(), untuned[problem][1].describe()
            raise DeviceError(f"{device} computes {layer} wrongly with every schedule")
    return {problem: min(own, key=own.__getitem__) for problem, own in times.items()}


def _trial(graph: Graph, index: int, choice: Choice, node: Node, float16: bool) -> _Trial:
    def own(value: Value) -> Value:
        return Value(f"{index} {value.name}", value.type, value.known)

    operands, [y, *others] = graph.inputs_of(node), graph.outputs_of(node)
    values = [own(x) for x in (*filter(None, operands), y, *others)]
    inputs = [x and own(x) for x in operands]
    rng, kernel, largest = np.random.default_rng(index), Kernel(graph, node), 0.0
    # A few results may all be near zero by chance, and would then set too tight a tolerance.
    for _ in range(1 if (y.type.size or 0) > 64 else 8):
        feeds = {x.name: _noise(x, rng) for x in inputs if x and x.data is None}
        expected = kernel([feeds.get(x.name, x.data) if x else None for x in inputs])[0]
        largest = np.abs(expected, dtype=float).max(initial=largest, where=np.isfinite(expected))
    tolerance = _TOLERANCES[float16] * largest + 1e-6
    if y.dtype.kind != "f":
        tolerance = 0 if choice.is_exact else 1
    renamed = replace(
        node,
        inputs=tuple(x.name if x else None for x in inputs),
        outputs=tuple(own(value).name for value in (y, *others)),
    )
    return _Trial(choice, renamed, values, feeds, expected.astype(float), tolerance)


def _noise(value: Value, rng: np.random.Generator) -> Array:
    shape = tuple(map(int, value.shape))
    if value.dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape, np.float32))
    least, greatest = value.quant.limits if value.quant else (0, 127)
    return np.asarray(rng.integers(least, greatest, shape, endpoint=True)).astype(value.dtype)


def _graph_of(name: str, trials: Iterable[_Trial]) -> Graph:
    graph = Graph(name)
    for trial in trials:
        for value in trial.values:
            graph.put_value(value)
        graph.put_node(trial.node)
        graph.inputs += tuple(trial.feeds)
        graph.outputs += trial.node.outputs
    return graph


def _timed(
    context: cl.Context, plan: Plan, trials: list[_Trial], turn: int, float16: bool
) -> Mapping[str, float]:
    """The seconds that each problem's candidate takes, which are infinite if it is wrong.

    One that the device has no room for is left out.
    """
    schedules = {trial.choice.problem: trial.choice.candidates[turn] for trial in trials}
    tiling = replace(plan.tiling, schedules=schedules, merges=False)
    tried = make_plan(_graph_of(plan.graph.name, trials), {}, tiling, float16=float16)
    try:
        session = DeviceSession(context, tried)
    except KernelsTooLarge as refusal:
        fitting = {
            choice.problem
            for stage in tried.stages
            for choice in stage.choices
            if refusal.kernels.isdisjoint(launch.kernel for launch in stage.launches)
        }
        rest = [trial for trial in trials if trial.choice.problem in fitting]
        return _timed(context, plan, rest, turn, float16) if rest else {}
    feeds = {name: array for trial in trials for name, array in trial.feeds.items()}
    results = session.run(feeds)
    # Other work on the machine can only add time.
    seconds = np.min([session.seconds(feeds) for _ in range(_RUNS)], axis=0)
    gap = 0 if tiling.for_cpu else _GAP
    spent = {
        choice.problem: time + gap * len(stage.launches)
        for stage, time in zip(tried.stages, seconds, strict=True)
        for choice in stage.choices
    }
    return {
        trial.choice.problem: spent[trial.choice.problem]
        if trial.accepts(results[trial.node.outputs[0]])
        else math.inf
        for trial in trials
    }
