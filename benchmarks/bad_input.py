"""Damaged files of every kind that nnkit reads: each must give a result or an NNKitError.

    python -m benchmarks.bad_input run LOG --stop 1000000  # skips the seeds that LOG has
    python -m benchmarks.bad_input tally LOG
    python -m benchmarks.bad_input again LOG               # the seeds that failed; --only TEXT

A worker process takes the cases in turn. If one crashes it or uses up its time, that is a fault,
and a new worker goes on. It needs Linux.
"""

import argparse
import faulthandler
import itertools
import json
import multiprocessing
import resource
import signal
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import nnkit
from tests.support.fuzzing.kinds import SHARES, kind_of, tried
from tests.support.fuzzing.trials import Trial, place_of

SECONDS = 10
"""Of processor time for one case, so that a busy machine or a pause is no fault."""
MEMORY = 4 << 30
LIMITS = {"tensor_bytes": 16 << 20, "loop_rounds": 1000}
"""The defaults allow more work than the caps."""
ROUND = 1000
# A worker is replaced after so many cases, since they fill its caches.
_LIFETIME = 20 * ROUND

Outcome = dict[str, Any]


def _work(seeds: Sequence[int], folder: Path, results: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        start = time.process_time()
        trial = tried(seed, folder)
        faults = [
            [stage, place_of(error), "".join(traceback.format_exception(error, limit=-5))[-1500:]]
            for stage, error in trial.faults
        ]
        results.send((trial.passed, faults, time.process_time() - start))


def outcomes(seeds: Sequence[int]) -> Iterator[Outcome]:
    for name, value in LIMITS.items():
        setattr(nnkit.limits, name, value)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        for kind in {kind_of(seed) for seed in seeds[:ROUND]}:  # workers inherit what these build
            for seed in range(3):
                kind(Trial(seed, folder))
        done = 0
        while batch := seeds[done : done + _LIFETIME]:
            results, sender = multiprocessing.Pipe(duplex=False)
            worker = multiprocessing.get_context("fork").Process(
                target=_work, args=(batch, folder, sender), daemon=True
            )
            worker.start()
            sender.close()
            for seed in batch:
                done += 1
                try:
                    passed, faults, seconds = results.recv()
                except EOFError:
                    worker.join()
                    is_slow = worker.exitcode == -signal.SIGPROF
                    fault = "out of time" if is_slow else f"exit code {worker.exitcode}"
                    faults = [["any", f"{fault} in {kind_of(seed).__name__}", ""]]
                    yield {"seed": seed, "passed": [], "faults": faults, "seconds": SECONDS}
                    break
                yield {"seed": seed, "passed": passed, "faults": faults, "seconds": seconds}
            worker.join()


def _rounds(log: Path) -> list[dict[str, Any]]:
    """Of a round that two runs have made, the later."""
    lines = map(json.loads, log.read_text().splitlines() if log.exists() else ())
    return list({line["round"]: line for line in lines}.values())


def run(log: Path, start: int, stop: int, only_kind: str | None) -> None:
    """Adds a line to the log for each round of seeds."""
    done = {each["round"] for each in _rounds(log)}
    seeds = [seed for seed in range(start, stop) if seed // ROUND not in done]
    seeds = [seed for seed in seeds if only_kind in (None, kind_of(seed).__name__)]
    for number, found in itertools.groupby(outcomes(seeds), lambda x: x["seed"] // ROUND):
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        faults = []
        for outcome in found:
            seed = outcome["seed"]
            counts[kind_of(seed).__name__].update(["cases", *outcome["passed"]])
            counts[kind_of(seed).__name__]["seconds"] += outcome["seconds"]
            faults += [[seed, *fault[:2]] for fault in outcome["faults"]]
        with log.open("a") as file:
            print(json.dumps({"round": number, "counts": counts, "faults": faults}), file=file)


def _print_faults(faults: Sequence[Sequence[Any]]) -> None:
    seeds = defaultdict(set)
    for seed, _, place in faults:
        seeds[place].add(seed)
    for place, found in sorted(seeds.items(), key=lambda pair: -len(pair[1])):
        print(f"{len(found):6} {place}, as with {sorted(found)[:3]}")
    print(f"{len({seed for seed, *_ in faults}):,} cases failed, in {len(seeds)} places")


def tally(log: Path) -> None:
    rounds, columns = _rounds(log), ["cases", "load", "use", "view", "run"]
    columns += ["save onnx", "save tflite", "seconds"]
    totals: dict[str, Counter[str]] = {kind.__name__: Counter() for kind in SHARES}
    for each in rounds:
        for kind, counts in each["counts"].items():
            totals[kind].update(counts)
    print(f"{'':14}", *(f"{column:>11}" for column in columns))
    for kind, counts in (totals | {"all": sum(totals.values(), Counter())}).items():
        print(f"{kind:14}", *(f"{counts[column]:11,.0f}" for column in columns))
    _print_faults([fault for each in rounds for fault in each["faults"]])


def again(log: Path, only: str, most: int | None) -> None:
    by_place = defaultdict(list)
    for seed, _, place in (fault for each in _rounds(log) for fault in each["faults"]):
        if only in place:
            by_place[place].append(seed)
    faults, shown = [], set()
    for outcome in outcomes(sorted({seed for seeds in by_place.values() for seed in seeds[:most]})):
        for stage, place, trace in outcome["faults"]:
            faults.append([outcome["seed"], stage, place])
            if place not in shown:
                shown.add(place)
                print(f"seed {outcome['seed']}, {stage}: {place}\n{trace}", flush=True)
    _print_faults(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=["run", "tally", "again"])
    parser.add_argument("log", type=Path)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--stop", type=int, default=1_000_000)
    parser.add_argument("--kind", choices=[kind.__name__ for kind in SHARES], help="run only these")
    parser.add_argument("--only", default="", help="run again the faults whose place has this text")
    parser.add_argument("--most", type=int, help="run again at most so many seeds for each place")
    arguments = parser.parse_args()
    if arguments.action == "run":
        run(arguments.log, arguments.start, arguments.stop, arguments.kind)
    elif arguments.action == "tally":
        tally(arguments.log)
    else:
        again(arguments.log, arguments.only, arguments.most)
