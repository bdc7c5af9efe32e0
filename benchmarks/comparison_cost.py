"""What a comparison costs, in plain NumPy runs of the first model, and how that grows with depth.

    python -m benchmarks.comparison_cost FIRST SECOND

Each figure is the least CPU time of a few interleaved rounds. Loading is not counted.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

import nnkit
from nnkit.data.feeds import seeded_feeds

ROUNDS = 3
DEPTHS = (50, 100, 200, 400)


def least_times(*jobs: Callable[[], object]) -> np.ndarray:
    def seconds(job: Callable[[], object]) -> float:
        start = time.process_time()
        job()
        return time.process_time() - start

    return np.min([[seconds(job) for job in jobs] for _ in range(ROUNDS)], axis=0)


def residual_network(depth: int, prefix: str, faults: tuple[int, ...] = ()) -> nnkit.Model:
    """All its tensors have one shape, so that only their numbers tell them apart."""
    b, rng = nnkit.Builder(prefix), np.random.default_rng(0)
    x = b.input(f"{prefix}_input", (1, 16, 16, 16))
    for block in range(depth):
        weights = rng.normal(0, 0.05, (16, 16, 3, 3)).astype(np.float32) * (1 + (block in faults))
        y = b.op("Conv", x, weights, pads=(1, 1, 1, 1), name=f"{prefix}_conv{block}")
        x = b.op("Add", x, b.op("Sin", y, name=f"{prefix}_sin{block}"), name=f"{prefix}_{block}")
    return b.build(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs=2)
    first, second = map(nnkit.load, parser.parse_args().files)
    inputs = seeded_feeds(first.graph, 0)
    run, comparison = least_times(
        lambda: first.run(inputs), lambda: nnkit.compare(first, second, inputs=inputs).table
    )
    print(f"{first.name} against {second.name}: {comparison:.2f} s, or {comparison / run:.1f} runs")
    for depth in DEPTHS:
        faults = (depth // 4, depth // 2, depth - 2)
        models = residual_network(depth, "a"), residual_network(depth, "b", faults)
        assert nnkit.compare(*models).culprits == [f"a_conv{block}" for block in faults]
        [seconds] = least_times(lambda models=models: nnkit.compare(*models).table)
        print(f"{3 * depth:>5} layers: {seconds:.2f} s, or {seconds / depth / 3e-3:.2f} ms a layer")


if __name__ == "__main__":
    main()
