"""`nnkit check`, `convert --target` and `codegen --target micro`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from nnkit.targets import TARGETS
from tests.cli.test_commands import folder, nnkit  # noqa: F401
from tests.support.devices import require
from tests.support.exports import parsed

GELU = "(float[N, 4] x) => (float[N, 4] y) { y = Gelu (x) }"
SUMS = "(float[1, 4] x) => (float[1, 4] y) { t = Tanh (x) y = CumSum (t, axis) }"
BOARD = """
import nnkit

class Board(nnkit.Target):
    def why_not(self, graph, node):
        return "it has no kernel" if node.op == "Gelu" else None
"""


@pytest.fixture(autouse=True)
def models(folder):  # noqa: F811
    onnx.save(parsed(GELU), "gelu.onnx")
    onnx.save(parsed(SUMS, axis=np.array(1)), "sums.onnx")


def test_check_lists_each_target():
    onnx.save(parsed("(float[1, 4] x) => (float[1, 4] y) { y = Tanh (x) }"), "tanh.onnx")
    assert nnkit("check tanh.onnx").stdout.count("takes every layer") == 3
    assert "litert:micro refuses 1 layer" in nnkit("check gelu.onnx", 1).stdout
    [row] = json.loads(nnkit("check gelu.onnx --target litert:micro --json", 1).stdout)[
        "litert:micro"
    ]
    assert row["can_lower"] and "GELU" in row["reason"]
    assert "litert:gpu" in nnkit("check net.tflite --target gpu", 2).output


def test_convert_says_what_changed_and_checks_on_the_runtime():
    require("micro")
    np.save("rows.npy", np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4))
    text = nnkit("convert gelu.onnx out.tflite --target litert:micro -i rows.npy").stdout
    assert "the input 'x' is float32[1, 4] instead of float32[N, 4]" in text
    assert "out.tflite on litert (micro) against" in text
    nnkit("check out.tflite --target litert:micro")


def test_convert_says_if_the_runtime_is_missing(monkeypatch, tmp_path):
    Path("tflite_micro.py").write_text("import no_such_module")
    monkeypatch.syspath_prepend(tmp_path)
    text = nnkit("convert gelu.onnx out.tflite --target litert:micro").stdout
    assert "Not checked on litert:micro itself" in text
    assert "out.tflite on litert (optimized) against" in text


def test_a_file_that_is_not_taken_whole_fails_unless_that_was_asked(monkeypatch):
    monkeypatch.setattr(type(TARGETS["litert:xnnpack"]), "check", staticmethod(lambda _: None))
    command = "convert sums.onnx out.tflite --target litert:xnnpack"
    assert "leaves some of the file" in nnkit(command, 1).stdout
    assert "not taken whole" in nnkit(f"{command} --cpu-fallback").stdout


def test_a_users_target():
    Path("board.py").write_text(BOARD)
    assert "it has no kernel" in nnkit("check gelu.onnx --target board.py:Board", 1).stdout
    nnkit("convert gelu.onnx out.onnx --target board.py:Board")
    assert "Gelu" not in {node.op_type for node in onnx.load("out.onnx").graph.node}


def test_codegen_reports_flash_and_ram():
    text = nnkit("codegen net.tflite --target micro -o board").stdout
    ram = text.partition("RAM: ")[2].split()[0].replace(",", "")
    assert f"kArenaSize = {ram};" in Path("board/model.h").read_text()
    assert "Flash: " in text
