"""Timing several contestants in turns, so that they see the same conditions."""

import statistics
import time

ROUNDS, TURN = 7, 0.3
# Thread pools spin for a while after a run, and would take cores from the next contestant.
PAUSE = 0.3


def milliseconds(contestants):
    times = {name: [] for name in contestants}
    for _ in range(ROUNDS):
        for name, run in contestants.items():
            time.sleep(PAUSE)
            run()
            end = time.perf_counter() + TURN
            while (start := time.perf_counter()) < end:
                run()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}
