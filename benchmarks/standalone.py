"""Time the generated programs beside onnxruntime and the Python backend, and weigh their memory.

usage: python benchmarks/standalone.py MODEL.tflite ...

onnxruntime runs MODEL.onnx. CXX chooses the compiler. The program and the Python backend should
use one OpenCL driver. Each time is the median of interleaved rounds of warm runs.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import suppress
from pathlib import Path

from inference import onnx_runtime
from timing import PAUSE

import nnkit
from nnkit.data.feeds import seeded_feeds

ROUNDS, RUNS = 5, 11
COMMAND = ["build/run_model", "model.par", "x.bin", "y.bin", "--time", str(RUNS)]


def build(model, x, folder, target):
    model.codegen(folder, target)
    x.tofile(folder / "x.bin")
    for command in (["cmake", "-B", "build"], ["cmake", "--build", "build"], COMMAND):
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def program_ms(folder):
    printed = subprocess.run(COMMAND, cwd=folder, check=True, capture_output=True, text=True).stdout
    return float(re.match(r"median (\S+) ms", printed)[1])


def python_ms(run):
    run()
    return 1000 * statistics.median(timeit.repeat(run, repeat=RUNS, number=1))


def peak_bytes(folder):
    """From /proc, since the figure of getrusage starts at that of the parent."""
    process, peak = subprocess.Popen(COMMAND, cwd=folder, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(OSError, TypeError):  # it has just ended
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        time.sleep(0.002)
    return peak


def planned_bytes(folder):
    source = (folder / "model.cpp").read_text()
    return sum(map(int, re.findall(r"(?:ARENA|WEIGHT)_BYTES = (\d+)", source)))


def measure(path, folder, driver_bytes):
    model = nnkit.load(path)
    [x] = seeded_feeds(model.graph, 0).values()
    cpp, opencl = folder / "cpp", folder / "opencl"
    build(model, x, cpp, "cpp")
    build(model, x, opencl, "opencl")
    runner, peer = model.compile("opencl"), onnx_runtime(path.with_suffix(".onnx"), [x])
    contestants = {
        "cpp": lambda: program_ms(cpp),
        "onnxruntime": lambda: python_ms(peer),
        "opencl": lambda: program_ms(opencl),
        "Python backend": lambda: python_ms(lambda: runner.run(x)),
    }
    samples = {name: [] for name in contestants}
    for _ in range(ROUNDS):
        for name, timed in contestants.items():
            time.sleep(PAUSE)
            samples[name].append(timed())
    ms = {name: statistics.median(times) for name, times in samples.items()}
    print(f"{path.stem}: {', '.join(f'{name} {t:.1f} ms' for name, t in ms.items())}")
    print(f"  cpp over onnxruntime: {ms['cpp'] / ms['onnxruntime']:.2f}")
    print(f"  opencl over the Python backend: {ms['opencl'] / ms['Python backend']:.2f}")
    for program, beside in (cpp, 0), (opencl, driver_bytes):
        peak, planned = peak_bytes(program), planned_bytes(program)
        print(
            f"  {program.name}: {peak / 1e6:.1f} MB, weights and arena {planned / 1e6:.1f} MB, "
            f"{(peak - beside) / planned:.2f} times{' without the driver' * bool(beside)}"
        )


def main(paths):
    with tempfile.TemporaryDirectory() as name:
        b, folder = nnkit.Builder(), Path(name)
        least = b.build(b.op("Relu", b.input("x", [1])))
        build(least, *seeded_feeds(least.graph, 0).values(), folder, "opencl")
        driver_bytes = peak_bytes(folder)
        print(f"the driver, with a model of one op: {driver_bytes / 1e6:.1f} MB")
        for path in map(Path, paths):
            measure(path, folder / path.stem, driver_bytes)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
