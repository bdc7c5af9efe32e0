import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

from nnkit.cli import main
from tests.support.oracles import LiteRT, assert_all_close, assert_layers_match
from tests.support.tflite_files import TFLiteFile, noise, small_network, with_wrong_weight

INPUTS = {"image": noise(1, 12, 12, 3)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.tflite").write_bytes(small_network())
    np.save("x.npy", INPUTS["image"])
    return tmp_path


def nnkit(command, status=0):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_demo(folder, opencl):
    text = nnkit("demo").stdout
    truth, *answers = (line.split()[-10:] for line in text.splitlines()[-4:-1])
    assert answers[0] == answers[1]
    assert sum(map(str.__eq__, truth, answers[0])) >= 9
    assert "Passed: digits_vit_int8.tflite" in (
        folder / "nnkit-demo/digits_vit_int8.html"
    ).read_text("utf-8")


def test_demo_on_a_full_size_network(folder, opencl):
    text = nnkit("demo --model mobilenet_v1").stdout
    assert "Untrained" in text
    assert text.count("Equal within tolerance") == 2
    onnx.checker.check_model(folder / "nnkit-demo/mobilenet_v1.onnx", full_check=True)
    assert "block_13/pointwise" in (folder / "nnkit-demo/report.html").read_text("utf-8")


def test_info():
    text = nnkit("info net.tflite --shape image=2x24x24x3").stdout
    assert "DEPTHWISE_CONV_2D" in text
    assert "output scores: float32[2, 5]" in text
    assert "9 layers, 606 parameters" in text


def test_info_lists_what_cannot_run_and_spells_out_control_characters(folder):
    file = TFLiteFile()
    y = file.op("Mystery", [file.input((2,))], file.tensor((2,), name="\x1b[2Jgone"))
    (folder / "odd.tflite").write_bytes(file.to_bytes(y))
    text = nnkit("info odd.tflite").stdout
    assert "Mystery (a custom op)" in text
    assert r"output \x1b[2Jgone" in text


@pytest.mark.parametrize("spec", ["x.npy", "image=x.npy", "all.npz"])
def test_run(spec, backend):
    np.savez("all.npz", **INPUTS)
    nnkit(f"run net.tflite -i {spec} -b {backend} --keep all -o out.npz")
    with np.load("out.npz") as layers:
        assert len(layers) == 9
        assert_layers_match(dict(layers), LiteRT(small_network(), INPUTS))


def test_run_reads_labels_as_a_spreadsheet_saves_them(folder):
    (folder / "plain.txt").write_text("a\nb\nc\nd\ne\n")
    (folder / "table.csv").write_text("id;name\n1;b\n0;a\n2;c\n3;d\n4;e\n")
    plain, table = (nnkit(f"run net.tflite --labels {x}") for x in ("plain.txt", "table.csv"))
    assert table.stdout == plain.stdout


def test_run_on_a_rotated_photo_with_labels_as_windows_saves_them(folder):
    pixels = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(pixels[::-1, ::-1]).save("photo.png", exif=exif)
    (folder / "labels.txt").write_bytes(
        "\ufeffnull\r\neins\r\nzwei\r\ndrei\r\nfünf\r\n\r\n".encode()
    )
    text = nnkit("run net.tflite -i photo.png --range 0 1 --labels labels.txt -o out.npz").stdout

    expected = LiteRT(small_network(), {"image": pixels[None] / np.float32(255)}).outputs
    with np.load("out.npz") as outputs:
        assert_all_close(dict(outputs), expected)
    ranking = [
        ["null", "eins", "zwei", "drei", "fünf"][i] for i in np.argsort(-expected["scores"][0])
    ]
    assert [line.split()[-1] for line in text.splitlines()[1:6]] == ranking


def test_view(folder):
    nnkit("view net.tflite -o page.html")
    nnkit("view net.tflite -o graph.svg --color macs")
    nnkit("view net.tflite -o graph.dot")
    nnkit("view net.tflite -o graph.png")
    for name in ("page.html", "graph.svg", "graph.dot"):
        assert "DEPTHWISE_CONV_2D" in (folder / name).read_text("utf-8")
    assert ">MACs<" in (folder / "graph.svg").read_text("utf-8")
    assert (folder / "graph.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("has_browser", [True, False])
def test_view_opens_a_page_that_only_its_user_can_read(folder, has_browser):
    for name in ("browser", "lynx"):
        (folder / name).write_text(f'#!/bin/sh\necho "$1" >{name}.txt\n')
        (folder / name).chmod(0o755)
    environment = {k: x for k, x in os.environ.items() if not k.endswith(("DISPLAY", "BROWSER"))}
    environment |= {"PATH": str(folder), "TMPDIR": str(folder), "TERM": "xterm"}
    environment |= {"BROWSER": "browser"} if has_browser else {}
    command = [sys.executable, "-m", "nnkit", "view", "net.tflite"]
    text = subprocess.check_output(command, env=environment, text=True, umask=0)
    (page,) = folder.glob("nnkit-*/*")
    assert "DEPTHWISE_CONV_2D" in page.read_text("utf-8")
    assert [path.stat().st_mode & 0o077 for path in (page, page.parent)] == [0, 0]
    assert str(page) in text
    assert ("There is no browser" in text) != has_browser
    opened = {path.stem: path.read_text().strip() for path in folder.glob("*.txt")}
    assert opened == ({"browser": page.as_uri()} if has_browser else {})


def test_compare_exits_with_its_finding(folder, opencl):
    (folder / "broken.tflite").write_bytes(with_wrong_weight(small_network(), "project"))
    assert "opencl" in nnkit("compare net.tflite -i x.npy").stdout
    assert "Equal" in nnkit("compare net.tflite -p to_nchw").stdout
    assert (
        "Different at 'project' (" in nnkit("compare net.tflite broken.tflite -o r.html", 1).stdout
    )
    assert "project" in (folder / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("info absent.tflite", "No such file"),
        ("info .", "directory"),
        ("view cut.tflite -o page.html", "cut off"),
        ("convert net.tflite net.pb", ".onnx"),
        ("compare net.tflite absent.tflite", "absent.tflite"),
        ("run net.tflite -i data=x.npy", "'image'"),
        ("run net.tflite -i x.npy -i x.npy", "no input left"),
        ("run net.tflite -i x.npy -i image=x.npy", "twice"),
        ("run net.tflite -i double.npy", "not float64"),
        ("run net.tflite -i pickled.npy", "not a whole NumPy file"),
        ("run net.tflite -i cut.tflite", "no whole image"),
        ("run net.tflite --labels two.txt", "2 labels, but the model has 5 classes"),
        ("demo -o x.npy", "cannot make the folder"),
    ],
)
def test_a_refusal_is_one_message(folder, command, cause):
    (folder / "cut.tflite").write_bytes(small_network()[:500])
    (folder / "two.txt").write_text("a\nb\n")
    np.save("double.npy", INPUTS["image"].astype(float))
    np.save("pickled.npy", np.array([{}]))
    result = nnkit(command, 2)
    [message] = result.stderr.splitlines()
    assert cause in message
    assert not result.stdout


def test_an_output_option_cannot_overwrite_the_model(folder):
    nnkit("view net.tflite -o net.tflite", 2)
    assert (folder / "net.tflite").read_bytes() == small_network()
