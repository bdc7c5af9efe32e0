"""Random networks through passes, backends, writers and targets, against onnxruntime and LiteRT.

    python -m benchmarks.differential --stop 300  # --start, --kinds, --routes, --steps, --scale

It prints each failure with its seed, and then how often each route was right, refused and wrong.
Under `oclgrind --data-races`, the route opencl-gpu also has each access to memory checked.
"""

import argparse
import random
import time
import traceback
from collections import Counter, defaultdict

import nnkit
from tests.support.differential.routes import ROUTES
from tests.support.differential.subjects import KINDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--stop", type=int, default=100)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--scale", type=int, default=1, help="a factor on the sizes of inputs")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    arguments = parser.parse_args()
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(arguments.start, arguments.stop):
        for kind in arguments.kinds:
            subject = None
            for name in ["subject", *arguments.routes]:
                start, outcome = time.perf_counter(), "right"
                try:
                    if subject is None:
                        subject = KINDS[kind](seed, arguments.steps, arguments.scale)
                    else:
                        ROUTES[name](subject, random.Random(f"{seed} {name}"))
                except nnkit.UnsupportedError as refusal:
                    outcome = "refused"
                    print(f"{kind} {seed} {name} refused: {' '.join(str(refusal).split()):.300}")
                except Exception as error:
                    outcome = "wrong"
                    *_, place = traceback.extract_tb(error.__traceback__)
                    print(f"{kind} {seed} {name} WRONG in {place.name}: {error!r:.500}", flush=True)
                counts[f"{kind} {name}"].update(
                    {outcome: 1, "seconds": time.perf_counter() - start}
                )
                if subject is None:
                    break
    columns = ["right", "refused", "wrong", "seconds"]
    print(f"{'':22}", *(f"{column:>8}" for column in columns))
    for name, own in counts.items():
        print(f"{name:22}", *(f"{own[column]:8.0f}" for column in columns))
    return any(own["wrong"] for own in counts.values())


if __name__ == "__main__":
    raise SystemExit(main())
