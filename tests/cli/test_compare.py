import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from benchmarks.faults import SAMPLES
from nnkit.cli import main
from tests.support.oracles import LiteRT
from tests.support.tflite_files import noise, small_network, with_wrong_weight

BROKEN = with_wrong_weight(small_network(), "expand", 1.05)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.tflite").write_bytes(small_network())
    (tmp_path / "broken.tflite").write_bytes(BROKEN)
    return tmp_path


def compare(arguments, status, first="net.tflite"):
    result = CliRunner().invoke(
        main, ["compare", first, *arguments.split()], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.output


def test_a_culprit_is_explained_and_written_out(folder):
    text = compare("broken.tflite --backends litert numpy -o r.csv --reproducer bug", 1)
    assert "  expand: expand/weights[" in text
    assert "culprit" in (folder / "r.csv").read_text("utf-8-sig")
    assert (folder / "bug/second.tflite").exists()


def test_tolerances_and_pairs_can_be_set():
    compare("broken.tflite --rtol 0.1", 0)
    assert "'project'" in compare("net.tflite --pair project stem", 1)


def test_a_dump(folder):
    run = LiteRT(BROKEN, {"image": noise(1, 12, 12, 3)})
    np.savez("dump.npz", **{name: run[name] for name in ("image", "stem", "expand", "scores")})
    assert "Different at 'expand' (3 of 9" in compare("dump.npz", 1)


def test_a_folder_of_images(folder):
    (folder / "photos").mkdir()
    for color in ("red", "blue"):
        Image.new("RGB", (20, 20), color).save(folder / f"photos/{color}.png")
    text = compare("broken.tflite -i photos --mean 0.4,0.5,0.6 --std 0.2 --bgr", 1)
    assert "on 2 inputs; top-1 agrees on 100.0%" in text
    assert text.partition("move them most:")[2].split()[4] == "expand"


def test_the_structure_alone():
    assert "changed  expand" in compare("broken.tflite --structure", 1)
    compare("net.tflite --structure", 0)


def test_unrelated_models_get_no_table(folder):
    (folder / "other.onnx").write_bytes((SAMPLES / "digits_inception.onnx").read_bytes())
    text = compare("other.onnx", 1, first=str(SAMPLES / "digits_mobilenet.tflite"))
    assert "nothing lines up" in text.splitlines()[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("broken.tflite -o r.txt", "must end in"),
        ("--backends numpy cuda", "no backend 'cuda'"),
        ("--backends numpy litert:fast", "reference, optimized, xnnpack"),
        ("--backends numpy numpy:tiling=gpu", "no option 'tiling'"),
        ("broken.tflite --mean a,b", "0.485"),
        ("broken.tflite --rtol -1", "tolerance"),
        ("broken.tflite -i .", "holds no"),
        ("--structure", "second model"),
        ("absent.npz", "absent.npz"),
    ],
)
def test_an_error_exits_with_2(arguments, cause):
    assert cause in compare(arguments, 2)
