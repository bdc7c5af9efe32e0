"""The peak memory of a whole `nnkit convert` process, without its check and with it.

    python -m benchmarks.peak_memory MODEL ...

Each model is converted into the other format. A number stands for a chain of convolutions with
that many megabytes of weights, in both formats.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.conversion import PROGRAMS, run

UNCHECKED = PROGRAMS["nnkit convert"]
CHECKED = UNCHECKED.replace("'--no-check', ", "")
BLOCKS = 24


def chains(megabytes: int, folder: Path) -> list[Path]:
    """Written by another process, since a child's peak starts from its parent's."""
    channels = round((megabytes * 1e6 / 4 / BLOCKS) ** 0.5)
    program = (
        "import sys, pathlib, benchmarks.scaling as s; "
        f"s.write_chain(pathlib.Path(sys.argv[1]), {BLOCKS}, {channels})"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)
    return sorted(folder.iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    for model in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            for path in chains(int(model), Path(folder)) if model.isdigit() else [Path(model)]:
                suffix = ".tflite" if path.suffix == ".onnx" else ".onnx"
                found = (run(program, str(path), suffix) for program in (UNCHECKED, CHECKED))
                figures = [f"{x[0]:.1f} s, {x[1]:.0f} MB" if x else "failed" for x in found]
                title = f"{path.name}, {path.stat().st_size / 1e6:.0f} MB"
                print(f"{title}: {figures[0]}; with the check, {figures[1]}", flush=True)


if __name__ == "__main__":
    main()
