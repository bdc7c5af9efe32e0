"""What it costs to give an OpenCL runner many input sizes in turn.

    python -m benchmarks.input_sizes ENCODER.onnx [--sizes 12]

The model has BERT's inputs, as onnx/model.onnx of Xenova/all-MiniLM-L6-v2 on Hugging Face has.
Times are CPU times of a run, and memory is what the process holds after each round.
"""

import argparse
import time

import nnkit
from benchmarks.quantized_twin import tokens
from benchmarks.scaling import megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--sizes", type=int, default=12)
    arguments = parser.parse_args()
    runner = nnkit.load(arguments.file).compile("opencl")
    lengths = range(16, 16 + arguments.sizes)
    rounds = {"new sizes": lengths, "the same again": lengths, "one size": [lengths[-1]] * 10}
    for title, sizes in rounds.items():
        start = time.process_time()
        for size in sizes:
            runner.run(tokens(size))
        milliseconds = 1e3 * (time.process_time() - start) / len(sizes)
        print(f"{title}: {milliseconds:.0f} ms, {megabytes('VmRSS'):.0f} MB", flush=True)


if __name__ == "__main__":
    main()
