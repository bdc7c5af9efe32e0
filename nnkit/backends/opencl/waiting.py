"""Waiting for a queue. On a CPU, waking a thread that sleeps takes as long as a small model."""

from __future__ import annotations

import os
import sys
import time

import pyopencl as cl

# A longer wait gains little from polling, which takes some time from a worker on the same core.
_SHORT_SECONDS = 400e-6
# On a busy machine, a poll can give the core away for milliseconds. So many waits then sleep.
_PAUSE = 200


class Waiter:
    """Polls while the waits are short."""

    def __init__(self, may_poll: bool) -> None:
        self._may_poll, self._sleeps = may_poll, 1

    def finish(self, queue: cl.CommandQueue, last: cl.Event) -> None:
        deadline = time.perf_counter() + _SHORT_SECONDS
        polls = self._may_poll and not self._sleeps
        if sys.platform == "linux" and polls:
            while last.command_execution_status > 0 and time.perf_counter() < deadline:
                os.sched_yield()
        queue.finish()
        if time.perf_counter() < deadline:
            self._sleeps = max(self._sleeps - 1, 0)
        else:
            self._sleeps = _PAUSE if polls else max(self._sleeps, 1)
