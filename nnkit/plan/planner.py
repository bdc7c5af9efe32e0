"""Choosing each node's kernel, and laying out the memory that the kernels share."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from nnkit.errors import UnsupportedError
from nnkit.ir import Array, Graph, Shape, Value
from nnkit.ops import op_of, refuse_opaque
from nnkit.plan.attention_views import attend_in_place
from nnkit.plan.data import ALIGNMENT, Check, Launch, Plan, PlanStage, Tiling, aligned
from nnkit.plan.float16 import OVERFLOW, weights_fit
from nnkit.plan.fusion import Group, fused
from nnkit.plan.inlining import inline
from nnkit.plan.kernels import GENERATORS, Dispatch, Job, Operand, Refusal, generate
from nnkit.plan.memory import Memory
from nnkit.plan.merging import Batch, Merged, merged, separate
from nnkit.plan.preparation import decomposed, prepared
from nnkit.plan.program import PROGRESS_BYTES, Program
from nnkit.plan.strips import join_in_strips
from nnkit.plan.work import Work

# Offsets are 32-bit arguments.
MAX_BYTES = 2**32 - 1
# Weights are compared in full only if so many of their elements agree.
_SAMPLED = 1024
# In cycles: what a core takes on at a time, what another will wait for, and one call of `run`.
_BATCH_EFFORT, _LONG_EFFORT, _CHAIN_EFFORT = 6_000, 500_000, 60_000_000


def make_plan(
    graph: Graph,
    shapes: Mapping[str, Shape],
    tiling: Tiling,
    keep: Collection[str] = (),
    float16: bool = False,
    wide: Collection[str] = (),
) -> Plan:
    """Plan `graph` for inputs of `shapes`. No fusion hides a value in `keep`.

    With `float16`, float32 weights and inner tensors are stored as float16, except for the
    tensors of the plan's graph that `wide` names.
    """
    refuse_opaque(graph, "run")
    graph = prepared(graph, shapes, keep)
    # What a decomposition adds stays float32, as the inside of a kernel does.
    as_float16 = {value.name for value in graph.values} - set(wide) if float16 else None
    planned = partial(_planned, tiling=tiling, keep=set(keep), as_float16=as_float16)
    lowered = decomposed(graph, (node for node in graph.nodes if node.op not in GENERATORS), tiling)
    # A plan that is too large falls back on host steps, which need no room in the arena.
    try:
        plan = planned(lowered)
    except UnsupportedError:
        if lowered is graph:
            raise
        return planned(graph)
    # Whether a generator covers a node shows only once it has been tried.
    hosted = (stage.nodes[0] for stage in plan.stages if stage.on_host)
    further = decomposed(lowered, (node for node in hosted if node.op in GENERATORS), tiling)
    try:
        return plan if further is lowered else planned(further)
    except UnsupportedError:
        return plan


def _planned(
    graph: Graph, tiling: Tiling, keep: Collection[str], as_float16: Collection[str] | None
) -> Plan:
    float16 = as_float16 is not None
    kept = {v.name for v in graph.values if any(origin.tensor in keep for origin in v.origins)}
    groups = fused(graph, stored := kept.union(graph.outputs))
    memory = Memory(graph, groups, tiling, as_float16 or ())
    work = [
        item for group in groups for item in _choose_kernels(graph, group, memory, tiling, float16)
    ]

    operands = [x for stage in work for x in _operands(stage.dispatches or ())]
    overflow = [Refusal(OVERFLOW)] if float16 else []
    refusals = dict.fromkeys(x for x in (*overflow, *operands) if isinstance(x, Refusal))
    counters = PROGRESS_BYTES if tiling.for_cpu else 0
    checks = {x: Check(counters + 4 * index, x.message) for index, x in enumerate(refusals)}
    header = aligned(counters + 4 * len(checks))
    if tiling.for_cpu:
        unstored = attend_in_place(graph, work, memory, stored)
        unstored |= join_in_strips(graph, work, memory, tiling, stored)
    else:
        unstored = inline(graph, work, memory, tiling, stored)
    batches = (
        merged(work, tiling, stored) if tiling.merges and not tiling.for_cpu else separate(work)
    )
    places, size, live_size = memory.lay_out(_touched(graph, batches, unstored), header)
    program, weights, chain = Program(tiling, memory.dtype), _Weights(), _Chain()

    def offset(operand: Operand | Refusal) -> int:
        if isinstance(operand, Refusal):
            return checks[operand].offset
        if isinstance(operand, Value):
            return places[operand.name].offset if operand.data is None else offset(operand.data)
        return weights.add(operand)

    def launch(kernels: Merged) -> Launch:
        offsets = [tuple(map(offset, _operands([part]))) for part in kernels.parts]
        if not tiling.for_cpu:
            return program.add_merged(kernels, offsets)
        [dispatch], [arguments] = kernels.parts, offsets
        batch = min(dispatch.items, -(-_BATCH_EFFORT // max(dispatch.effort, 1)))
        arguments += tuple(dispatch.numbers.values())
        return Launch(program.add(dispatch), arguments, dispatch.items, batch, chain.add(dispatch))

    stages = []
    for members, launches in batches:
        if members[0].dispatches is None:
            chain.end()
        stages.append(_stage(graph, members[0], tuple(map(launch, launches)), memory))
        stages += [_stage(graph, stage, (), memory) for stage in members[1:]]
    # A vector that starts inside the last tensor may end beyond it.
    arena_size, weights_size = header + size + ALIGNMENT, weights.size + ALIGNMENT
    if max(arena_size, weights_size) > MAX_BYTES:
        raise UnsupportedError(f"{graph.name} needs a buffer of more than 4 GB on the device")
    return Plan(
        graph=graph,
        tiling=tiling,
        prelude=program.prelude(overflow_at=counters if float16 else None),
        kernels=program.kernels(),
        entry=program.entry([launch for stage in stages for launch in stage.launches]),
        stages=tuple(stages),
        weights=tuple(weights.placed),
        weights_size=weights_size,
        places={name: place for name, place in places.items() if name in graph},
        hidden=frozenset().union(*(stage.hidden for stage in work)),
        checks=tuple(checks.values()),
        header_size=header,
        arena_size=arena_size,
        live_size=live_size,
    )


def _choose_kernels(
    graph: Graph, group: Group, memory: Memory, tiling: Tiling, float16: bool
) -> Iterator[Work]:
    if memory.is_alias(group[0]):
        yield Work(group, [])
        return
    job = Job(graph, group, tiling, memory, float16 and weights_fit(graph, group[0]))
    made = generate(job)
    if made is not None or len(group) == 1:
        yield Work(group, made, tuple(job.choices) if made else ())
    else:
        for node in group:
            yield from _choose_kernels(graph, (node,), memory, tiling, float16)


def _operands(dispatches: Iterable[Dispatch]) -> list[Operand | Refusal]:
    return [x for dispatch in dispatches for _, x in dispatch.stored_operands()]


def _touched(graph: Graph, batches: Sequence[Batch], unstored: set[str]) -> list[list[Value]]:
    """The arena's tensors that the caller, each batch, and the caller again need."""
    needed = [[graph.value(name) for name in graph.inputs]]
    on_device: set[str] = set()
    for stages, _ in batches:
        needed.append([])
        for stage in stages:
            inner = {name for node in stage.nodes[:-1] for name in node.outputs}
            names = [name for node in stage.nodes for name in node.present_inputs + node.outputs]
            values = [graph.value(x) for x in names if x not in inner and x not in unstored]
            values += [x for x in _operands(stage.dispatches or ()) if isinstance(x, Value)]
            needed[-1] += values
            if stage.dispatches is not None:
                on_device.update(value.name for value in values if value.data is None)
    needed.append([graph.value(name) for name in graph.outputs])
    return [[value for value in values if value.name in on_device] for values in needed]


def _stage(graph: Graph, work: Work, launches: tuple[Launch, ...], memory: Memory) -> PlanStage:
    user = work
    while user.part_of:
        user = user.part_of
    return PlanStage(
        nodes=work.nodes,
        launches=launches,
        on_host=work.dispatches is None,
        macs=_macs(graph, work.nodes),
        traffic=_traffic(work.dispatches or (), memory),
        choices=work.choices,
        part_of=None if user is work else user.nodes[0],
    )


def _macs(graph: Graph, nodes: Group) -> int:
    head = nodes[0]
    return op_of(head).macs(graph.value(head.outputs[0]), *graph.inputs_of(head)) or 0


def _traffic(dispatches: Sequence[Dispatch], memory: Memory) -> int:
    operands = {id(x): x for x in _operands(dispatches)}
    return sum(
        (x.type.size or 0) * memory.dtype(x).itemsize if isinstance(x, Value) else x.nbytes
        for x in operands.values()
        if not isinstance(x, Refusal)
    )


class _Chain:
    """A core that waits long leaves its call of `run`, so calls end soon after that can happen."""

    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self._effort = _CHAIN_EFFORT

    def add(self, dispatch: Dispatch) -> bool:
        """Whether it joins the launch before."""
        joins = self._effort < _CHAIN_EFFORT
        self._effort = self._effort * joins + dispatch.items * dispatch.effort
        if dispatch.effort > _LONG_EFFORT:
            self.end()
        return joins


class _Weights:
    def __init__(self) -> None:
        self.placed: list[tuple[int, Array]] = []
        self.size = 0
        self._similar: dict[object, list[tuple[int, Array]]] = {}

    def add(self, array: Array) -> int:
        """The offset of `array`. One that several kernels share is stored once."""
        sample = array.flat[:: max(array.size // _SAMPLED, 1)]
        similar = self._similar.setdefault((array.nbytes, sample.tobytes()), [])
        for offset, other in similar:
            if other is array or other.tobytes() == array.tobytes():
                return offset
        similar.append((self.size, array))
        self.placed.append((self.size, array))
        self.size += aligned(array.nbytes)
        return similar[-1][0]
