"""Planning a graph for each input shape, and translating between it and its plans."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nnkit.backends.base import GraphBackend
from nnkit.backends.opencl.device import KernelsTooLarge, context_for, refuse_after_fork, tiling_for
from nnkit.backends.opencl.schedules import add_schedules, read_schedules
from nnkit.backends.opencl.session import DeviceSession, Float16Overflow
from nnkit.backends.opencl.session_cache import SessionCache
from nnkit.backends.opencl.tuning import best_schedules
from nnkit.errors import InputError
from nnkit.ir import Array, Graph, Shape
from nnkit.ops import Visitor, refuse_opaque
from nnkit.plan import Plan, make_plan
from nnkit.plan.float16 import large_tensors

if TYPE_CHECKING:
    import pandas as pd

# An option may come as text, as in "opencl:tune=true".
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class OpenCLBackend(GraphBackend):
    """`device` is a number from `nnkit devices` or part of a name. `tiling`, "cpu" or "gpu",
    follows the device by default. A `storage` of "float16" is for weights and inner tensors.
    `tune` times the schedules of layers for which the device has none cached."""

    can_inject = True

    def __init__(
        self,
        graph: Graph,
        *,
        device: int | str | None = None,
        tiling: str | None = None,
        storage: str = "float32",
        tune: bool | str = False,
    ) -> None:
        refuse_opaque(graph, "run")
        if tiling not in (None, "cpu", "gpu"):
            raise InputError(f"tiling must be 'cpu' or 'gpu', not {tiling!r}")
        if storage not in ("float32", "float16"):
            raise InputError(f"storage must be 'float32' or 'float16', not {storage!r}")
        if (tunes := _TRUTHS.get(str(tune).lower())) is None:
            raise InputError(f"tune must be True or False, not {tune!r}")
        self._tunes = tunes
        self._graph, self.stores_float16 = graph, storage == "float16"
        self._wide = frozenset[str]()  # what has proved too large for float16
        self._context = context_for(device)
        [chosen] = self._context.devices
        how = ", float16 storage" if self.stores_float16 else ""
        self.description = f"opencl ({chosen.name.strip()}{how})"
        limits = tiling_for(chosen, tiling)
        self._tiling = replace(limits, schedules=read_schedules(chosen, limits.for_cpu))
        self._sessions = SessionCache(self._context, graph)
        self._lock = threading.Lock()  # a session has one arena
        self.plan: Plan | None = None
        """That of a plain run on the last inputs. With named dims there is none before one."""
        inputs = [graph.value(name) for name in graph.inputs]
        if all(value.type.size is not None for value in inputs):
            self._session({value.name: value.shape for value in inputs})

    def host_layers(self) -> set[str]:
        stages = self.plan.stages if self.plan else ()
        return {stage.nodes[0].layer_name for stage in stages if stage.on_host}

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        refuse_after_fork()
        wanted = set(keep).difference(self._graph.outputs)
        with self._lock:
            if visit and self.stores_float16:  # a run that has shown tensors cannot start again
                self._widen(feeds)
            while True:
                try:
                    return self._run(feeds, wanted, visit)
                except Float16Overflow:
                    if visit or not self._widen(feeds):
                        raise

    def _widen(self, feeds: Mapping[str, Array]) -> bool:
        """Whether further tensors now stay float32."""
        known = self._wide
        self._wide |= large_tensors(self._session(self._shapes(feeds)).plan.graph, feeds)
        return self._wide != known

    def _run(
        self, feeds: Mapping[str, Array], wanted: set[str], visit: Visitor | None
    ) -> dict[str, Array]:
        session = self._session(self._shapes(feeds))
        if not (visit or wanted):
            return session.run(feeds)
        cuts = wanted - _stored(session.plan)
        if visit:
            cuts |= self._exact_cuts(session, feeds)
        if cuts:
            session = self._cut(session, feeds, cuts)
        kept: dict[str, Array] = {}

        def see(name: str, array: Array) -> Array | None:
            if name in wanted:
                kept[name] = array
            return visit(name, array) if visit else None

        return session.run(feeds, _translated(session.plan, see)) | kept

    def profile(self, feeds: Mapping[str, Array], runs: int) -> pd.DataFrame:
        from nnkit.backends.opencl.profiling import profile_table  # pandas is slow to load

        self.run(feeds)  # a driver may compile at a first launch
        with self._lock:
            session = self._session(self._shapes(feeds))
            seconds = np.median([session.seconds(feeds) for _ in range(runs)], axis=0)
        return profile_table(session.plan, seconds.tolist())

    def _exact_cuts(self, fused: DeviceSession, feeds: Mapping[str, Array]) -> set[str]:
        """The layers inside fused kernels that can be shown without hiding anything.

        They can where separate kernels end in the very bits that the fused one stores.
        """
        hidden = _ends(fused.plan)
        if not hidden:
            return set()
        real: dict[str, Array] = {}
        fused.run(feeds, _translated(fused.plan, real.__setitem__))
        reproduced = set()

        def check(name: str, array: Array) -> Array | None:
            if name in real and np.array_equal(array, real[name], equal_nan=True):
                reproduced.add(name)
                return None
            return real.get(name)

        apart = self._cut(fused, feeds, hidden)
        apart.run(feeds, _translated(apart.plan, check))
        return {name for name, ends in hidden.items() if ends and ends <= reproduced}

    def _cut(
        self, fused: DeviceSession, feeds: Mapping[str, Array], cuts: Collection[str]
    ) -> DeviceSession:
        """One that shows `cuts` too. Its smaller kernels could merge anew, and hide others."""
        return self._session(self._shapes(feeds), _stored(fused.plan).union(cuts))

    def _shapes(self, feeds: Mapping[str, Array]) -> dict[str, Shape]:
        return {name: feeds[name].shape for name in self._graph.inputs}

    def _session(self, shapes: Mapping[str, Shape], keep: Collection[str] = ()) -> DeviceSession:
        key = (*shapes.values(), frozenset(keep), self._wide)
        try:
            session = self._sessions.get(key, lambda: self._plan(shapes, keep))
        except KernelsTooLarge as refusal:
            if refusal.smaller == self._tiling:
                raise
            self._tiling = refusal.smaller
            return self._session(shapes, keep)
        if not keep:
            self.plan = session.plan
        return session

    def _plan(self, shapes: Mapping[str, Shape], keep: Collection[str]) -> Plan:
        plan = make_plan(self._graph, shapes, self._tiling, keep, self.stores_float16, self._wide)
        if self._tunes and (best := best_schedules(self._context, plan, self.stores_float16)):
            add_schedules(self._context.devices[0], self._tiling.for_cpu, best)
            self._tiling = replace(self._tiling, schedules={**self._tiling.schedules, **best})
            return make_plan(
                self._graph, shapes, self._tiling, keep, self.stores_float16, self._wide
            )
        return plan


def _hidden(plan: Plan) -> frozenset[str]:
    return plan.hidden.union(node.outputs[0] for stage in plan.stages for node in stage.nodes[:-1])


def _stored(plan: Plan) -> set[str]:
    hidden = _hidden(plan)
    return {o.tensor for v in plan.graph.values if v.name not in hidden for o in v.origins}


def _ends(plan: Plan) -> dict[str, set[str]]:
    """For each layer inside a kernel, the first ones after it that can be seen."""
    graph, hidden, seen = plan.graph, _hidden(plan), dict[str, set[str]]()
    for node in reversed(graph.nodes):
        for y in graph.outputs_of(node):
            after = (seen[name] for user in graph.consumers(y.name) for name in user.outputs)
            is_seen = y.origins and y.name not in hidden
            seen[y.name] = {o.tensor for o in y.origins} if is_seen else set().union(*after)
    return {origin.tensor: seen[name] for name in hidden for origin in graph.value(name).origins}


def _translated(plan: Plan, visit: Visitor) -> Visitor:
    """A visitor of the plan's values that shows `visit` those of the graph that was asked for."""

    def translate(name: str, array: Array) -> Array | None:
        substitute = None
        for origin in plan.graph.value(name).origins:
            if (other := visit(origin.tensor, origin.to_source(array))) is not None:
                array = substitute = origin.from_source(other, array.shape)
        return substitute

    return translate
