"""How a command ends when it is interrupted, fails, or cannot print."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import nnkit
from nnkit.cli import main
from tests.support.tflite_files import small_network

posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals and pipes")
NNKIT = [sys.executable, "-m", "nnkit"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.tflite").write_bytes(small_network())
    return tmp_path


@pytest.mark.parametrize(
    ("accident", "status", "text"),
    [
        (KeyboardInterrupt, 130, "Interrupted"),
        (KeyError, 70, "Traceback"),
        (EOFError, 70, "Traceback"),
    ],
)
def test_only_a_difference_exits_with_1(monkeypatch, accident, status, text):
    def fail(*_, **__):
        raise accident

    monkeypatch.setattr("nnkit.formats.read", fail)
    result = CliRunner().invoke(main, "compare net.tflite net.tflite")
    assert result.exit_code == status
    assert text in result.stderr


@posix
def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*NNKIT, "info", "net.tflite"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@posix
@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("nnkit.cli.main(['convert', 'net.tflite', 'old.tflite'])", 128 + signal.SIGTERM),
        ("nnkit.load('net.tflite').save('old.tflite')", -signal.SIGTERM),
    ],
)
def test_sigterm_in_a_save_leaves_only_the_old_file(folder, code, status):
    (folder / "old.tflite").write_text("old")
    setup = "import os, signal, nnkit.cli; os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)"
    assert subprocess.run([sys.executable, "-c", f"{setup}\n{code}"]).returncode == status
    assert sorted(path.name for path in folder.iterdir()) == ["net.tflite", "old.tflite"]
    assert (folder / "old.tflite").read_text() == "old"


def test_a_save_leaves_a_programs_signal_handlers_alone():
    for handler in (signal.SIG_DFL, signal.SIG_IGN, print):
        earlier = signal.signal(signal.SIGTERM, handler)
        nnkit.load("net.tflite").save("new.tflite")
        assert signal.signal(signal.SIGTERM, earlier) is handler


def test_names_that_a_legacy_code_page_lacks_are_escaped():
    b = nnkit.Builder()
    b.build(b.op("Relu", b.input("größe", (2,), np.float32), name="输出")).save("relu.tflite")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*NNKIT, "info", "relu.tflite"], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert all(name in done.stdout.decode("cp1252") for name in ("größe", r"\u8f93\u51fa"))
