"""Time a new process up to its first result on OpenCL, and size the arena.

usage: python benchmarks/startup.py MODEL ...

The first process has empty caches of compiled programs. The warm figure is the median of the next.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CACHES = ("POCL_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH")
WARM_RUNS = 5
FIRST_RESULT = """
import sys, time
import nnkit
from nnkit.data.feeds import seeded_feeds

model = nnkit.load(sys.argv[1])
runner = model.compile("opencl")
runner.run(seeded_feeds(model.graph, 0))
print(time.time(), runner.backend.plan.arena_size / runner.backend.plan.live_size)
"""


def first_result(path, cache):
    env, start = os.environ | dict.fromkeys(CACHES, cache), time.time()
    printed = subprocess.check_output([sys.executable, "-c", FIRST_RESULT, path], env=env)
    end, arena = map(float, printed.split())
    return end - start, arena


def main(paths):
    for path in paths:
        with tempfile.TemporaryDirectory() as cache:
            cold, arena = first_result(path, cache)
            warm = statistics.median(first_result(path, cache)[0] for _ in range(WARM_RUNS))
        print(
            f"{Path(path).name}: cold {cold:.1f} s, warm {warm:.2f} s, "
            f"arena {arena:.3f} times the largest set of live tensors"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
