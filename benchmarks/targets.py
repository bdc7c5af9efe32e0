"""Whether each runtime on a device takes a network whole, and computes PyTorch's result.

    python -m benchmarks.targets NETWORKS/*_dynamo.onnx

Beside NAME_dynamo.onnx or NAME_legacy.onnx lies NAME.npz, with the keys `in:...` and `out:...`. A
cell has the worst error as a fraction of the largest output, or what went wrong.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np

import nnkit
from tests.support.corpus import recorded
from tests.support.devices import run_on

# For each column: the target, the runtime, and the error that counts as right.
COLUMNS = {
    "xnnpack": ("litert:xnnpack", "xnnpack", 1e-4),
    "gpu": ("litert:gpu", "gpu", 1e-4),
    "gpu16": ("litert:gpu", "gpu16", 5e-2),
    "micro": ("litert:micro", "micro", 1e-4),
}


def cell(path: Path, column: str) -> tuple[str, bool]:
    target, runtime, allowed = COLUMNS[column]
    feeds, results = recorded(path.with_name(path.stem.rpartition("_")[0]))
    model = nnkit.load(path, shapes={name: x.shape for name, x in feeds.items()})
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        try:
            model.save(file := Path(folder, "model.tflite"), target=target, inputs=feeds)
        except nnkit.UnsupportedError as error:
            print(error)
            return "refused", False
        outcome = run_on(runtime, file.read_bytes(), feeds.values())
    if not outcome.is_whole:
        print(outcome.note)
        return "NOT WHOLE", False
    pairs = zip(outcome.outputs, results.values(), strict=True)
    error = max(np.abs(found - wanted).max() / np.abs(wanted).max() for found, wanted in pairs)
    return (f"{error:.0e}", True) if error <= allowed else (f"WRONG {error:.0e}", False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="+", type=Path)
    parser.add_argument("--on", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    arguments = parser.parse_args()
    print(f"{'network':32}", *(f"{column:>12}" for column in arguments.on))
    passed = dict.fromkeys(arguments.on, 0)
    for path in arguments.networks:
        cells = {column: cell(path, column) for column in arguments.on}
        print(f"{path.stem:32}", *(f"{text:>12}" for text, _ in cells.values()), flush=True)
        passed = {column: passed[column] + cells[column][1] for column in cells}
    print(f"{'whole and right':32}", *(f"{count:12}" for count in passed.values()))


if __name__ == "__main__":
    main()
