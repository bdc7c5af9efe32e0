"""What `compare` costs on many inputs, over a plain run of each of its two sides on them.

    python -m benchmarks.many_inputs FIRST SECOND [--inputs 100] [--backends numpy numpy]

A SECOND of "qdq" stands for the Q/DQ twin that onnxruntime's quantizer makes of FIRST. Each figure
is the least CPU time of a few interleaved rounds, on seeded noise. Loading is not counted.
Set OPENBLAS_NUM_THREADS=1, since BLAS's threads use CPU time while they wait.
"""

import argparse
import logging
import tempfile
from pathlib import Path
from types import SimpleNamespace

import nnkit
from benchmarks.comparison_cost import least_times
from nnkit.data.feeds import seeded_feeds


def qdq_twin(path: str, inputs: list) -> nnkit.Model:
    from onnxruntime.quantization import quantize_static

    logging.disable(logging.WARNING)
    feeds = iter(inputs)
    with tempfile.TemporaryDirectory() as folder:
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        quantize_static(path, twin := Path(folder, "qdq.onnx"), reader)
        return nnkit.load(twin)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first")
    parser.add_argument("second")
    parser.add_argument("--inputs", type=int, default=100)
    parser.add_argument("--backends", nargs=2, default=("numpy", "numpy"))
    given = parser.parse_args()
    first = nnkit.load(given.first)
    inputs = [seeded_feeds(first.graph, seed) for seed in range(given.inputs)]
    second = qdq_twin(given.first, inputs) if given.second == "qdq" else nnkit.load(given.second)
    others = [seeded_feeds(second.graph, seed) for seed in range(given.inputs)]
    runners = first.compile(given.backends[0]), second.compile(given.backends[1])
    reports = []
    plain, comparison = least_times(
        lambda: [
            runner.run(x) for runner, xs in zip(runners, (inputs, others), strict=True) for x in xs
        ],
        lambda: reports.append(
            nnkit.compare(first, second, inputs=inputs, backends=given.backends).result
        ),
    )
    cost = f"{1e3 * comparison / given.inputs:.0f} ms an input, {comparison / plain:.2f} times"
    print(f"{first.name} against {second.name}, {reports[0]}: {cost}")


if __name__ == "__main__":
    main()
