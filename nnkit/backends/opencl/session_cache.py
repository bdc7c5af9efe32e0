"""Keeping a runner's compiled plans, one for each set of input shapes, in bounded memory."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from nnkit.backends.opencl.session import DeviceSession
from nnkit.ir import Array, Graph
from nnkit.plan import Plan

# The most recent sessions keep their device buffers: so many, and more while they fit in the bytes.
MIN_SESSIONS, SESSION_BYTES = 4, 256 << 20
MAX_PLANS = 512


class SessionCache:
    """An older session gives up its buffers, but its plan and its compiled program stay."""

    def __init__(self, context: cl.Context, graph: Graph) -> None:
        self._context = context
        self._sessions: dict[object, DeviceSession] = {}
        self._idle: dict[object, tuple[Plan, cl.Program | None]] = {}
        self._model_arrays = {id(v.data): v.data for v in graph.values if v.data is not None}
        self._by_content = WeakValueDictionary[object, Array]()

    def get(self, key: object, make_plan: Callable[[], Plan]) -> DeviceSession:
        if session := self._sessions.pop(key, None):
            self._sessions[key] = session
            return session
        plan, program = self._idle.get(key) or (make_plan(), None)
        self._sessions[key] = session = DeviceSession(self._context, plan, program)
        self._idle.pop(key, None)
        while len(self._sessions) > MIN_SESSIONS and self._buffer_bytes() > SESSION_BYTES:
            oldest = self._sessions.pop(oldest_key := next(iter(self._sessions)))
            self._idle[oldest_key] = self._sharing_arrays(oldest.plan), oldest.program
        if len(self._idle) + len(self._sessions) > MAX_PLANS:
            older = self._idle or self._sessions
            del older[next(iter(older))]
        return session

    def _buffer_bytes(self) -> int:
        return sum(s.plan.arena_size + s.plan.weights_size for s in self._sessions.values())

    def _sharing_arrays(self, plan: Plan) -> Plan:
        """Each plan packs and folds the weights anew, mostly with the same result as others."""
        known = self._model_arrays | {id(array): array for array in self._by_content.values()}

        def shared(array: Array) -> Array:
            if id(array) in known:
                return array
            digest = hashlib.sha256(np.ascontiguousarray(array).data).digest()
            return self._by_content.setdefault((array.dtype, array.shape, digest), array)

        for value in plan.graph.values:
            if value.data is not None and (data := shared(value.data)) is not value.data:
                plan.graph.put_value(replace(value, data=data))
        return replace(plan, weights=tuple((at, shared(array)) for at, array in plan.weights))
