"""How long each node takes on NumPy."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Mapping

from nnkit.ir import Array
from nnkit.ops import Interpreter

# The first run also pays for cold caches. Runs after the second must start within the seconds.
_LEAST_RUNS, _MOST_RUNS, _SECONDS = 2, 7, 1.5


def least_milliseconds(interpreter: Interpreter, feeds: Mapping[str, Array]) -> dict[str, float]:
    """By the name of each computed tensor. In one run, any layer may be held up by a pause."""
    least: dict[str, float] = {}
    start = time.perf_counter()
    for number in range(_MOST_RUNS):
        if number >= _LEAST_RUNS and time.perf_counter() - start > _SECONDS:
            break
        for (_, before), (name, after) in itertools.pairwise(_moments(interpreter, feeds)):
            least[name] = min(least.get(name, math.inf), 1000 * (after - before))
    return least


def _moments(interpreter: Interpreter, feeds: Mapping[str, Array]) -> list[tuple[str, float]]:
    """When a run starts, and when each tensor is ready."""
    moments = [("", time.perf_counter())]
    interpreter.run(feeds, visit=lambda name, _: moments.append((name, time.perf_counter())))
    return moments
