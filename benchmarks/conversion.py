"""Time TFLite to ONNX beside tflite2onnx, each as a whole process, and give its peak memory.

usage: python benchmarks/conversion.py MODEL.tflite ...

It needs `pip install tflite2onnx`, and Linux or macOS. A process starts, imports, loads and saves;
nnkit's check against the source is off. Each figure is the median of interleaved runs, after one
that warms the file cache and compiles the bytecode, as an installation does.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 7
PEER = "tflite2onnx"
PROGRAMS = {
    "nnkit": "import sys, nnkit; nnkit.load(sys.argv[1]).save(sys.argv[2])",
    "nnkit convert": "import sys, nnkit.cli as c; c.main(['convert', '--no-check', *sys.argv[1:]])",
    PEER: "import sys, tflite2onnx; tflite2onnx.convert(*sys.argv[1:])",
}
RSS_UNIT = 1 if sys.platform == "darwin" else 1024
QUIET = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]


def run(program, source, suffix=".onnx"):
    """Seconds and peak megabytes, or None if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [sys.executable, "-c", program, source, f"{folder}/model{suffix}"]
        start = time.perf_counter()
        child = os.posix_spawn(sys.executable, arguments, os.environ, file_actions=QUIET)
        _, status, usage = os.wait4(child, 0)
        return None if status else (time.perf_counter() - start, usage.ru_maxrss * RSS_UNIT / 1e6)


def measure(source):
    samples = {name: [] for name, program in PROGRAMS.items() if run(program, source)}
    for _ in range(ROUNDS):
        for name, runs in samples.items():
            runs.append(run(PROGRAMS[name], source))
    return {
        name: [statistics.median(column) for column in zip(*runs, strict=True)]
        for name, runs in samples.items()
    }


def main(paths):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for path in paths:
        print(Path(path).stem)
        medians = measure(path)
        for name in PROGRAMS:
            if name not in medians:
                print(f"  {name}: failed, or is not installed")
                continue
            seconds, megabytes = medians[name]
            ratio = f" ({seconds / medians[PEER][0]:.2f}x)" if PEER in medians else ""
            print(f"  {name}: {seconds:.2f} s{ratio}, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
