"""Uses an installed nnkit as a newcomer would, in an empty folder outside the checkout.

A command that needs an extra must work if that is installed, and otherwise name it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
WIDGETS = """
import numpy as np, nnkit
images = np.load("digits.npz")["images"]
model = nnkit.load("digits_mobilenet.tflite")
report = nnkit.compare(model, nnkit.load("digits_mobilenet.onnx"))
widgets = model.view(), report.view(), nnkit.explore(model, [nnkit.passes.simplify])
for widget in *widgets, nnkit.explore_quantization(model, images):
    assert widget._repr_mimebundle_()[0]["text/html"]
"""
COMMANDS = """
info digits_inception.prototxt
convert digits_mobilenet.tflite out.onnx -p simplify
convert digits_inception.onnx out.tflite --target litert:xnnpack
view out.onnx -o graph.html
view out.onnx -o graph.png
quantize digits_mobilenet.tflite small.tflite -i digits.npz
evaluate small.tflite digits.npz -o rows.csv
compare digits_mobilenet.tflite digits_mobilenet.onnx -o report.html
codegen small.tflite -o program
codegen small.tflite --target micro -o micro
"""
# A module of the extra, the extra, and a command that needs it.
EXTRAS = [
    ("pocl_binary_distribution", "pocl", "compare small.tflite"),
    ("onnxruntime", "runtimes", "run out.onnx -b onnxruntime"),
    ("ai_edge_litert", "runtimes", "compare small.tflite --backends numpy litert"),
    ("ai_edge_litert", "runtimes", "run out.tflite -b litert:xnnpack"),
]


def run(command: str, missing: str | None = None) -> None:
    print(f"nnkit {command}" + (f"  # without {missing}" if missing else ""), flush=True)
    nnkit = shutil.which("nnkit", path=Path(sys.executable).parent)
    done = subprocess.run([nnkit, *command.split()], capture_output=True, text=True)
    is_refused = done.returncode == 2 and f"'{missing}' extra" in done.stderr
    if not (is_refused if missing else done.returncode == 0):
        sys.exit(f"{done.stdout}{done.stderr}The exit status was {done.returncode}.")


def main() -> None:
    installed = find_spec("nnkit")
    if not installed or Path(installed.origin).is_relative_to(CHECKOUT / "nnkit"):
        sys.exit("install nnkit from a wheel first, and leave the checkout out of PYTHONPATH")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(CHECKOUT / "sample_models", folder, dirs_exist_ok=True)
        if not find_spec("pocl_binary_distribution"):
            os.environ["OCL_ICD_VENDORS"] = folder  # hides the system's drivers
        run("demo")
        subprocess.run([sys.executable, "-c", WIDGETS], check=True)
        for command in COMMANDS.strip().splitlines():
            run(command)
        for module, extra, command in EXTRAS:
            run(command, None if find_spec(module) else extra)


if __name__ == "__main__":
    main()
