"""How long it takes to compare a text encoder with its quantized twin.

    python -m benchmarks.quantized_twin FLOAT QUANTIZED

The files are onnx/model.onnx and onnx/model_quantized.onnx of Xenova/all-MiniLM-L6-v2 on Hugging
Face, or another pair with BERT's inputs and vocabulary. Loading is not counted.
"""

import argparse
import time

import numpy as np

import nnkit

# The engineer moved the small network to a phone and wanted to know whether it still gave the same
# answers today
SENTENCE = (
    *(1996, 3992, 2333, 1996, 2235, 2897, 2000, 1037, 3042, 1998, 2359),
    *(2000, 2113, 3251, 2009, 2145, 2435, 1996, 2168, 6998, 2651, 1012),
)
START, END = 101, 102


def tokens(count: int) -> dict[str, np.ndarray]:
    ids = np.array([[START, *np.resize(SENTENCE, count - 2), END]], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs=2)
    models = [nnkit.load(path) for path in parser.parse_args().files]
    cases = {"24 tokens": tokens(24), "128 tokens": tokens(128), "default inputs": None}
    for label, inputs in cases.items():
        for first, second in models, models[::-1]:
            start = time.perf_counter()
            report = nnkit.compare(first, second, inputs=inputs)
            seconds = time.perf_counter() - start
            outcome = f"{report.result}, {len(report.culprits)} culprits"
            print(f"{first.name} against {second.name}, {label}: {seconds:.1f} s, {outcome}")


if __name__ == "__main__":
    main()
