"""`runner.profile`, `nnkit bench` and `nnkit devices`."""

import numpy as np
import pytest
from click.testing import CliRunner

import nnkit
from nnkit.cli import main
from tests.support.tflite_files import load_bytes, noise, small_network

pytestmark = pytest.mark.usefixtures("opencl")


def test_a_row_for_each_layer():
    model = load_bytes(small_network())
    table, summary = model.compile("opencl").profile(runs=2), model.summary()
    assert list(table) == ["layer", "op", "ms", "gflops", "bytes", "launches", "note"]
    assert table[["layer", "op"]].equals(summary[["layer", "op"]])
    assert list(table["ms"] > 0) == list(table["launches"] > 0)
    rows, macs = table.set_index("layer"), summary.set_index("layer")["macs"]
    assert rows.loc["add", "note"] == "fused into project"
    stem = rows.loc["stem"]
    assert stem["gflops"] * stem["ms"] == pytest.approx(2e-6 * macs["stem"])
    assert rows.loc["scores", "bytes"] == 2 * 5 * 4


def test_host_steps_and_aliases_are_noted():
    b = nnkit.Builder()
    y = b.op("Det", b.op("Reshape", b.input("x", ("n", 4)), [-1, 2, 2]))
    table = b.build(y).compile("opencl").profile(noise(3, 4), runs=1)
    assert list(table["note"]) == ["in place", "host step"]
    assert list(table["ms"] > 0) == [False, True]
    assert np.isnan(table["gflops"]).all()


def test_what_cannot_be_profiled():
    model = load_bytes(small_network())
    with pytest.raises(nnkit.NNKitError, match="only OpenCL"):
        model.compile().profile()
    with pytest.raises(nnkit.NNKitError, match="runs must be"):
        model.compile("opencl").profile(runs=0)


def test_bench_prints_the_profile(tmp_path):
    (path := tmp_path / "net.tflite").write_bytes(small_network())
    result = CliRunner().invoke(main, ["bench", str(path), "--runs", "2", "--device", "0"])
    assert result.exit_code == 0, result.output
    assert result.stdout.split()[:5] == ["layer", "op", "ms", "gflops", "bytes"]
    assert "fused into project" in result.stdout
    assert "ms a run" in result.stdout
    result = CliRunner().invoke(main, ["bench", str(path), "--device", "abacus"])
    assert result.exit_code == 2
    assert "no OpenCL device fits 'abacus'; there is 0: " in result.stderr


def test_devices_can_be_chosen_as_they_are_listed():
    lines = CliRunner().invoke(main, ["devices"], catch_exceptions=False).stdout.splitlines()
    number = lines[-1].removeprefix("The default is ").rstrip(".")
    [name] = [line.split(": ", 1)[1] for line in lines if line.startswith(f"{number}: ")]
    model = load_bytes(small_network())
    for choice in None, int(number), name.upper():
        assert name in repr(model.compile("opencl", device=choice))
