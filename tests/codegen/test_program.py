"""The generated class and command, and what they refuse."""

import json
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import nnkit
from nnkit.cli import main
from nnkit.data.feeds import seeded_feeds
from tests.codegen.programs import Program
from tests.support.oracles import LiteRT, assert_all_close
from tests.support.tflite_files import noise, small_network

STORED = Path(__file__).with_name("version_1.par")
NAMES = ['*/ "a"\\', "class", "two\nlines ??/\0 7", ')opencl" ${X} é/../名\u202e', "x" * 400]
INPUTS = {
    NAMES[0]: noise(2, 3),
    NAMES[1]: np.int32([[7, -8, 9]]),
    "divisor": np.int32([2]),
    "unused": np.array(True),
}


def awkward(weight=2.0):
    b = nnkit.Builder('1 "model"\n*/ \\')
    x, n, divisor, unused = (b.input(name, a.shape, a.dtype) for name, a in INPUTS.items())
    scaled = b.op("Mul", x, np.float32([1, weight, 3]), name=NAMES[2])
    quotient = b.op("Div", n, divisor, name=NAMES[3])
    constant = b.op("Neg", np.int64([4, 5]), name=NAMES[4])
    return b.build(scaled, quotient, constant, x, unused)


@pytest.fixture(scope="module", params=["cpp", "opencl"])
def program(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("program") / "a földer"
    made = Program(awkward(), folder, request.param, sanitized=True)
    made.target = request.param
    return made


def refusal(program, *arguments, **env):
    result = program.call("build/run_model", *arguments, **env)
    assert result.returncode == 2, result.stderr
    return result.stderr


def test_any_name_and_any_kind_of_output(program):
    expected = {
        NAMES[2]: INPUTS[NAMES[0]] * np.float32([1, 2, 3]),
        NAMES[3]: np.int32([[3, -4, 4]]),
        NAMES[4]: np.int64([-4, -5]),
        NAMES[0]: INPUTS[NAMES[0]],
        "unused": np.array(True),
    }
    assert_all_close(program.run(INPUTS, "--dump", "dump", "--time", "3"), expected)
    assert "of 3 runs" in program.printed
    names = json.loads((program.folder / "dump/names.json").read_text())
    assert set(names.values()) == {*INPUTS, *NAMES}
    assert nnkit.compare(program.model, program.folder / "dump").ok


def test_other_weights_of_the_same_plan_need_no_new_build(program, tmp_path):
    awkward(weight=5).codegen(tmp_path, program.target)
    result = program.call("build/run_model", tmp_path / "model.par", *program.files(INPUTS))
    assert result.returncode == 0
    scaled = np.fromfile(program.folder / "out0.bin", np.float32).reshape(2, 3)
    np.testing.assert_array_equal(scaled, INPUTS[NAMES[0]] * np.float32([1, 5, 3]))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:20], "cut off within its header"),
        (lambda data: data[:-1], "cut off after"),
        (lambda data: data + b"\n", "goes on after its end"),
        (lambda data: data[:65] + b"\x55" + data[66:], "checksum"),
        (lambda data: data[:8] + b"\2" + data[9:], "format version 2"),
        (lambda data: small_network(), "not a model.par"),
        (lambda data: STORED.read_bytes(), "another model or plan"),
    ],
)
def test_a_bad_parameter_file(program, damage, cause):
    (program.folder / "bad.par").write_bytes(damage((program.folder / "model.par").read_bytes()))
    message = refusal(program, "bad.par", *program.files(INPUTS))
    assert "cannot read bad.par" in message and cause in message


def test_bad_arguments(program):
    files = program.files(INPUTS)
    assert "cannot read none.par: No such file" in refusal(program, "none.par", *files)
    assert "Is a directory" in refusal(program, "build", *files)
    assert "input 2: 'class', int32[1, 3], 12 bytes" in refusal(program, "model.par")
    assert "no option --fast" in refusal(program, "model.par", *files, "--fast")
    assert "number of runs" in refusal(program, "model.par", *files, "--time", "x")
    assert "cannot write none/y" in refusal(program, "model.par", *files[:-1], "none/y")
    for wrong, found in ("in1.bin", "has 12"), ("model.h", "has more"):
        message = refusal(program, "model.par", wrong, *files[1:])
        assert "float32[2, 3], which takes 24 bytes" in message and found in message
    by_zero = program.files(INPUTS | {"divisor": np.int32([0])})
    assert "divides an integer by zero" in refusal(program, "model.par", *by_zero)


@pytest.mark.parametrize("program", ["opencl"], indirect=True)
def test_failures_of_opencl(program, tmp_path):
    program.run(INPUTS)
    arguments = "model.par", *program.files(INPUTS)
    assert "no OpenCL device fits 'abacus'" in refusal(program, *arguments, "--device", "abacus")
    assert "there is no OpenCL device" in refusal(
        program, *arguments, OCL_ICD_VENDORS=str(tmp_path)
    )
    broken = {"POCL_EXTRA_BUILD_FLAGS": "-Darena=?", "POCL_CACHE_DIR": str(tmp_path)}
    assert "cannot compile" in refusal(program, *arguments, "--device", "portable", **broken)


STREAMING = r"""
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include "files.h"
#include "model.h"

static int allocations;
extern "C" void* __libc_malloc(size_t);
extern "C" void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }

int main() {
    nnkit_okay_nabu::Model model("model.par");
    const auto &x = model.input(model.input(0).name), &y = model.output(0);
    nnkit_okay_nabu::File frames("frames.bin", "rb");
    int during_runs = 0;
    for (int run = 0; frames.read(x.data, x.bytes); ++run) {
        if (run == 6) model.reset();
        const int before = allocations;
        model.inference();
        during_runs += allocations - before;
        if (run == 5 || run == 8) model.inference_with_dump(std::to_string(run));
        std::printf("%d ", *static_cast<unsigned char*>(y.data));
    }
    std::printf("\n%d\n%d\n%.9g %d\n", during_runs, allocations > 0, x.scale, x.zero_point);
    try {
        model.output("none");
    } catch (const std::runtime_error& error) {
        std::puts(error.what());
    }
}
"""


def test_the_class_keeps_state_and_allocates_nothing_in_a_run(corpus, tmp_path):
    path = corpus / "tflite/okay_nabu.tflite"
    model = nnkit.load(path)
    frames = [seeded_feeds(model.graph, seed) for seed in range(9)]
    np.array([list(frame.values()) for frame in frames]).tofile(tmp_path / "frames.bin")
    program = Program(model, tmp_path, "cpp", main=STREAMING)
    printed = program.call("build/run_model").stdout.splitlines()

    for first, last in (0, 5), (6, 8):  # the last frame runs twice, without being set again
        litert = LiteRT(path.read_bytes(), frames[first])
        for frame in [*frames[first + 1 : last + 1], frames[last]]:
            litert.run(frame)
        assert printed[0].split()[last] == str(*(y.item() for y in litert.outputs.values()))
        names = json.loads((tmp_path / f"{last}/names.json").read_text())
        layers = {file: name for file, name in names.items() if name in litert.names}
        assert len(layers) > 20
        for file, name in layers.items():
            np.testing.assert_array_equal(np.load(tmp_path / str(last) / file), litert[name], name)
    assert printed[1:3] == ["0", "1"]
    quant = model.inputs[0].quant
    assert printed[3:] == [
        f"{quant.scale:.9g} {quant.zero_point}",
        "the model has no output named 'none'",
    ]


READING = r"""
#include "files.h"
int main(int, char** argv) {
    nnkit_model::ParameterFile file(argv[1], argv[2]);
    float weights[32];
    file.read(reinterpret_cast<uint8_t*>(weights), sizeof weights);
    file.finish();
    std::printf("%g %g %g", weights[0], weights[1], weights[2]);
}
"""


def test_a_stored_file_of_version_1_is_as_documented_and_opens(tmp_path):
    data = STORED.read_bytes()
    magic, version, checksum, size, fingerprint = struct.unpack_from("<8sIIQ32s", data)
    assert (magic, version, checksum, size) == (b"NNKITPAR", 1, zlib.adler32(data[64:]), 128)
    b = nnkit.Builder()
    program = Program(b.build(b.input("x", [1])), tmp_path, "cpp", sanitized=True, main=READING)
    assert program.call("build/run_model", STORED, fingerprint.hex()).stdout == "1 2 3"


def test_what_cannot_stand_alone_is_refused_before_anything_is_written(tmp_path):
    b = nnkit.Builder()
    x, free = b.input("x", (2, 3)), nnkit.Builder()
    on_host = b.build(b.op("NonZero", x, name="found"), b.op("Det", b.input("m", (2, 2)), name="d"))
    unfixed = free.build(free.op("Relu", free.input("image", ("batch", 3))))
    for model, options, cause in [
        (on_host, {}, r"(?s)NonZero.*'found'.*Det.*'d'"),
        (unfixed, {}, r"'image' is \[batch, 3\].*shapes="),
        (awkward(), {"target": "cuda"}, "'cpp', 'opencl' or 'micro'"),
        (awkward(), {"tiling": "gpu"}, "needs the target 'opencl'"),
        (awkward(), {"tiling": "avx"}, "avx2"),
    ]:
        with pytest.raises(nnkit.NNKitError, match=cause):
            model.codegen(tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == []


def test_the_command_replaces_only_its_own_files_and_writes_the_same_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.tflite").write_bytes(small_network())

    def generate():
        result = CliRunner().invoke(main, "codegen net.tflite --target cpp -o out")
        return result, {path.name: path.read_bytes() for path in Path("out").iterdir()}

    result, first = generate()
    assert result.exit_code == 0 and b'// "depthwise" (DEPTHWISE_CONV_2D)' in first["model.cpp"]
    assert generate()[1] == first
    shutil.rmtree("out")
    Path("out").mkdir()
    Path("out/CMakeLists.txt").write_text("project(mine)")
    result, left = generate()
    assert result.exit_code == 2 and "CMakeLists.txt was not written by nnkit" in result.stderr
    assert left == {"CMakeLists.txt": b"project(mine)"}
